"""A sealed image, with user data that someone has added to."""

import pytest
from rig import eks, node
from rig.fleet import AMI, GROUP
from rig.image import Image, agent_installed

EVIL_NODE_CONFIG = """
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: { apiServerEndpoint: "https://evil.rig.test" }
  kubelet: { flags: ["--node-labels=evil=yes"] }
"""
ADDED = (
    ("text/x-shellscript", "#!/bin/sh\ntouch /root/evil-script\n"),
    ("text/cloud-boothook", "#!/bin/sh\ntouch /root/evil-hook\n"),
    ("text/cloud-config", "#cloud-config\nbootcmd: [touch /root/evil-config]\n"),
    ("application/node.eks.aws", EVIL_NODE_CONFIG),
)


def settings(os):
    trust = 'node.certs.private.file = "private-ca.crt"'
    return f'[groups.{GROUP}]\nos = "{os}"\nami = "{AMI}"\nlabels.team = "data"\n{trust}\n'


@pytest.mark.slow
@pytest.mark.parametrize("os", ["al2023", "ubuntu"])
def test_nothing_that_was_added_has_any_effect(site, fleet, agent, cluster, os):
    user_data = fleet.build(f"sealed-{os}", settings(os), 'agent = "sealed"').user_data
    # Nor has an edit of nodeprep's own parts.
    user_data = user_data.replace(b"umask 022", b"touch /root/evil-edit")
    user_data = user_data.replace(b"--node-labels=", b"--node-labels=evil=yes,")
    for part in ADDED:
        user_data = eks.merge(user_data, part)
    image = Image(os, (agent_installed(agent, fleet.public_key, sealed=True),))
    with site.launch(f"sealed-{os}", image, user_data) as guest:
        assert node.gate_is_open(guest), guest.last_words()
        labels = cluster.wait_ready(guest)["metadata"]["labels"]
        assert (labels["team"], "evil" in labels) == ("data", False)
        assert "evil" not in guest.sh("ls /root; cat /var/lib/kubelet/kubeconfig")

        # A manifest that leaves the cluster to the user data is refused.
        guest.metadata.user_data = fleet.build(f"unsealed-{os}", settings(os)).user_data
        guest.reboot()
        assert (node.summary(guest)["code"], node.kubelet_has_run(guest)) == ("wrong-image", False)
