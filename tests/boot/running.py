"""A group whose one node is a guest, for the commands that act on running nodes."""

import json

from fake_aws import FakeAws
from rig import network
from rig.host import write

TEMPLATE = "nodeprep.rig.web"


def account(cluster):
    """An account whose cluster is this one."""
    names = ("region", "endpoint", "certificate_authority", "service_cidr")
    return FakeAws(**{name: getattr(cluster, name) for name in names}, cluster=cluster.name)


class Running:
    """The fleet, and the way to the Node called `name`."""

    def __init__(self, folder, project, site, name):
        self.folder, self.project, self.site, self.name = folder, project, site, name
        # The guest is the group's only instance. Any other would be one that has not joined.
        project.web.update(size={"min": 1, "desired": 1}, rollout={"soak": "0s", "canary": 0})
        admin = write(folder / "admin.pem", site.cluster.admin_pem)
        config = {
            "clusters": [
                {"name": "c", "cluster": {"server": f"https://127.0.0.1:{network.API_PORT}"}}
            ],
            "users": [
                {"name": "u", "user": {"client-certificate": str(admin), "client-key": str(admin)}}
            ],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        self._kubeconfig = write(folder / "kubeconfig", json.dumps(config))

    def run(self, *words, expect=0):
        words += ("--kubeconfig", self._kubeconfig, "--group", "web")
        return self.project.run(*words, expect=expect)

    def node(self):
        return self.site.cluster.node(self.name)

    def condition(self):
        conditions = self.node()["status"]["conditions"]
        return next((it for it in conditions if it["type"] == "NodeprepProven"), None)

    def record(self):
        return json.loads(self.node()["metadata"]["annotations"]["nodeprep/proof"])


def alive(guest):
    """What a reboot, or a restart of kubelet or of the pod, would change."""
    # A longer process id widens its column.
    containers = guest.sh("ctr -n k8s.io tasks list | tr -s ' ' | sort")
    return guest.boot_id, guest.sh("pgrep -x kubelet"), set(containers.splitlines())
