"""A running node with a pod: its checks, `audit`, and updates by `push`.

One guest goes through all of it, so the tests of the class depend on their order.
"""

import json
from contextlib import ExitStack

import pytest
from aws import views
from aws.project import Project
from fake_aws.instance import InstanceServices
from rig import eks, network, node
from rig import registry as registries
from rig.host import run, wait_for, write
from rig.image import Image, reaches_aws
from rig.pki import Authority

from boot.running import TEMPLATE, Running, alive

HOSTS = "/etc/containerd/certs.d/plain.rig.test/hosts.toml"
CLUSTER_CA = "/etc/kubernetes/pki/ca.crt"


class Live(Running):
    """With the registry whose CA is rotated."""

    def __init__(self, folder, project, site):
        super().__init__(folder, project, site, "live")
        self._registry = ExitStack()
        self.settings = project.web["node"] = {
            "live": True,
            "certs": {"ecr": {"pem": site.registry.authority.certificate.read_text()}},
            "mirrors": {"plain.rig.test": {"endpoints": [registries.GUARDED_URL]}},
            "files": {"/etc/motd": {"content": "one", "controls": ["CM-6"]}},
            "sysctl": {"vm.swappiness": 7},
        }
        self.settings["certs"]["mirror"] = {"pem": self.new_authority("first")}

    def new_authority(self, name):
        authority = Authority(self.folder / name, name)
        self.close()
        served = registries.certified_by(self.site.registry, authority, self.folder / name)
        self._registry.enter_context(served)
        return authority.certificate.read_text()

    def close(self):
        self._registry.close()

    def request(self, serial):
        """As anyone could who may edit Nodes. Gives the code of the node's refusal."""
        patch = {"metadata": {"annotations": {"nodeprep/update": str(serial)}}}
        self.site.cluster.call("PATCH", "/api/v1/nodes/live", patch)
        wait_for("a refusal", lambda: self.record().get("refused", {}).get("serial") == serial)
        return self.record()["refused"]["code"]

    def pulls(self, guest, name):
        self.site.registry.push(name)
        with self.site.cluster.pod(guest, f"plain.rig.test/{name}:1") as pod:
            return self.site.cluster.wait_pod(pod)


@pytest.fixture(scope="module")
def live(tmp_path_factory, nodeprep, agent, aws, site):
    folder = tmp_path_factory.mktemp("live")
    run(nodeprep, "keygen", folder / "first")
    live = Live(folder, Project(folder, nodeprep, aws, folder), site)
    write(folder / "dist/nodeprep-agent-x86_64", agent.read_bytes())
    live.project.apply()
    with InstanceServices(aws, live.project.run("iam", "--json").json["node"], network.AWS_PORT):
        yield live
    live.close()


@pytest.fixture(scope="class")
def guest(site, aws, live):
    user_data = eks.merge(aws.world.user_data(TEMPLATE), eks.node_config(site.cluster))
    # So that EC2 knows the guest, and `audit` its image.
    instance_id = aws.world.instances("web")[0]["InstanceId"]
    image = Image("al2023", (reaches_aws,))
    with site.launch("live", image, user_data, instance_id=instance_id) as guest:
        yield guest


@pytest.mark.usefixtures("pod")
class TestRunning:
    def test_the_node_proves_itself_after_it_joins(self, live, guest):
        assert wait_for("the condition", live.condition)["status"] == "True", live.condition()
        assert guest.sh("systemctl is-active nodeprep-watch.timer") == "active"
        audit = live.run("audit", "--json").json
        [row] = audit["nodes"]
        assert (row["verdict"], audit["controls"]["CM-6"]["proven"]) == ("proven", 1)
        assert row["manifest"] == live.node()["metadata"]["labels"]["nodeprep/manifest"]
        assert row["image"].startswith("ami-")

    def test_the_condition_turns_and_returns(self, live, guest, cluster):
        guest.sh(f"echo two >/etc/motd; sysctl vm.swappiness=9; mv {HOSTS} /root/hosts")
        guest.sh("systemctl start nodeprep-watch")
        assert live.condition()["status"] == "False"
        assert (
            live.run("audit", "--json", expect=4).json["nodes"][0]["detail"]
            == "files, mirrors, sysctl"
        )
        guest.sh(f"printf one >/etc/motd; sysctl vm.swappiness=7; mv /root/hosts {HOSTS}")
        guest.sh("systemctl start nodeprep-watch")
        assert live.condition()["status"] == "True"
        events = cluster.call("GET", "/api/v1/events?fieldSelector=involvedObject.name=live")
        assert "NodeprepDrifted" in {event["reason"] for event in events["items"]}

    def test_the_registrys_ca_is_rotated_under_a_running_pod(self, live, guest, aws):
        before = alive(guest)
        live.settings["certs"]["mirror"] = {"pem": live.new_authority("second")}
        assert "certificate" in live.pulls(guest, "too-early")
        assert "cert mirror changed (live)" in live.run("push", "--yes").stdout
        assert live.pulls(guest, "rotated") == "running"
        after = alive(guest)
        assert after[:2] == before[:2]
        assert {line for line in before[2] if "RUNNING" in line} <= after[2]
        assert len(views.versions(aws, TEMPLATE)) == 1
        live.run("audit")

    @pytest.mark.slow
    def test_an_update_that_cuts_the_node_off_is_undone_by_the_node(self, live, guest, registry):
        before, good = alive(guest), guest.sh(f"cat {CLUSTER_CA}")
        live.settings["files"][CLUSTER_CA] = {"content": registry.authority.certificate.read_text()}
        said = live.run("push", "--yes", expect=1).stderr
        del live.settings["files"][CLUSTER_CA]
        assert "api-unreachable" in said and "it was rolled back" in said
        assert (guest.sh(f"cat {CLUSTER_CA}"), alive(guest)[:2]) == (good, before[:2])
        live.run("audit")

    @pytest.mark.slow
    def test_a_replayed_update_and_another_groups_are_refused(self, live, aws):
        first = live.run("history", "--json").json["groups"][0]["updates"][-1]["serial"]
        assert live.request(first) == "not-newer"
        live.project.groups["other"] = {"node": live.settings}
        [foreign] = live.project.run("publish", "--group", "other", "--json").json["uploaded"]
        del live.project.groups["other"]
        objects = aws.state.buckets[aws.world.bucket]
        [own] = [key for key in objects if "/web/" in key and key.endswith("latest.jsonl")]
        serial = live.record()["update"] + 1000
        objects[own.replace("latest", str(serial))] = objects[foreign.split("/", 3)[3]]
        assert live.request(serial) == "wrong-group"

    @pytest.mark.slow
    @pytest.mark.parametrize("trigger", ["anchors", "/etc/killed", "sysctl.d"])
    def test_an_agent_that_is_killed_goes_back(self, live, guest, trigger):
        written = {
            "anchors": "/etc/pki/ca-trust/source/anchors/*killed*",
            "sysctl.d": "$(grep -ls =.11 /etc/sysctl.d/*) /none",
        }.get(trigger, trigger)
        before = json.dumps(live.settings)
        extra = Authority(live.folder / "killed", "killed").certificate.read_text()
        live.settings["certs"]["killed"] = {"pem": extra}
        live.settings["files"]["/etc/killed"] = {"content": "x"}
        live.settings["sysctl"]["vm.swappiness"] = 11
        killer = (
            f"until set -- {written}; test -e $1; do sleep .05; done; pkill -9 -f 'agent [l]isten'"
        )
        guest.put("/root/killer", killer)
        guest.sh("systemd-run bash /root/killer")
        said = live.run("push", "--yes", expect=1).stderr
        live.settings |= json.loads(before)
        assert "interrupted" in said and "it was rolled back" in said
        assert (guest.exists("/etc/killed"), guest.sh("sysctl -n vm.swappiness")) == (False, "7")
        live.run("audit")

    @pytest.mark.slow
    def test_a_reboot_keeps_the_update_without_the_store(self, live, guest, aws):
        manifest = live.record()["manifest"]
        aws.state.buckets[aws.world.bucket].clear()
        guest.reboot()
        assert (node.gate_is_open(guest), node.report(guest)["manifest"]) == (True, manifest)
