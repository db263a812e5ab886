"""The user data that `apply` put in a launch template, on an image that has no agent.

The agent and a manifest too large for user data both come from the store, with the node's role.
"""

import hashlib

import pytest
from aws import views
from aws.project import PREFIX, Project, large_script
from fake_aws.instance import InstanceServices
from rig import eks, node
from rig.host import run, write
from rig.image import Image, reaches_aws
from rig.network import AWS_PORT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory, nodeprep, agent, aws):
    folder = tmp_path_factory.mktemp("applied")
    run(nodeprep, "keygen", folder / "first")
    project = Project(folder, nodeprep, aws, folder)
    write(folder / "dist/nodeprep-agent-x86_64", agent.read_bytes())
    project.web.update(node=large_script(size=200_000))
    project.apply()
    return project


@pytest.fixture(scope="module")
def services(project, aws):
    with InstanceServices(aws, project.run("iam", "--json").json["node"], AWS_PORT) as services:
        yield services


@pytest.fixture(scope="module")
def user_data(site, aws, services):
    template = views.nodegroup(aws)["launchTemplate"]
    ours = aws.world.user_data(template["name"], template["version"])
    return eks.merge(ours, eks.node_config(site.cluster))


@pytest.fixture(scope="class")
def guest(site, user_data):
    with site.launch("applied", Image("al2023", (reaches_aws,)), user_data) as guest:
        yield guest


class TestPulled:
    def test_node_is_ready_with_the_stored_manifest(self, ready, aws):
        [envelope] = views.stored(aws, "manifests").values()
        expected = {"nodeprep/group": "web", "nodeprep/manifest": views.digest(envelope)[:12]}
        assert ready["metadata"]["labels"].items() >= expected.items()

    def test_agent_and_manifest_came_with_valid_signatures(self, guest, services, aws, agent):
        pin = hashlib.sha256(agent.read_bytes()).hexdigest()
        [manifest] = views.stored(aws, "manifests")
        assert services.fetches == [
            (f"{PREFIX}/agents/{pin}", "header", "ok"),
            (f"{PREFIX}/manifests/{manifest}", "header", "ok"),
        ]
        assert guest.sh("sha256sum /usr/bin/nodeprep-agent").split()[0] == pin

    def test_large_script_ran_before_nodeadm(self, guest, project):
        assert (
            f"'END'\n{guest.sh('cat /root/large')}\nEND" in project.web["node"]["scripts"][0]["run"]
        )
        assert [call.gate for call in guest.calls("nodeadm-run")] == ["open"]

    def test_roles_credentials_are_in_no_log(self, guest):
        logs = guest.sh(
            "journalctl --boot; cat /var/log/cloud-init*.log /var/lib/nodeprep/report.json"
        )
        assert "nodeprep" in logs
        for secret in ("testing/secret", "testing//token", "X-Amz-Signature"):
            assert secret not in logs + guest.console()

    def test_reboot_fetches_nothing(self, guest, services, cluster):
        services.fetches.clear()
        guest.reboot()
        assert node.gate_is_open(guest), guest.last_words()
        cluster.wait_ready(guest)
        assert services.fetches == []


def test_an_altered_agent_is_not_run_and_the_node_stays_out(site, aws, user_data, agent):
    key = f"{PREFIX}/agents/{hashlib.sha256(agent.read_bytes()).hexdigest()}"
    altered = b"#!/bin/sh\ntouch /root/ran\n"
    aws.call("s3", "PutObject", Bucket=aws.world.bucket, Key=key, Body=altered)
    with site.launch("altered", Image("al2023", (reaches_aws,)), user_data) as guest:
        assert node.summary(guest)["code"] == "agent-altered"
        assert not guest.exists("/root/ran")
        assert not node.gate_is_open(guest)
        assert not node.kubelet_has_run(guest)
