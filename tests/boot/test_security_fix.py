"""A fix reaches a node that has a pod: modules, package files, images, services and scripts.

The node has the settings of the examples for a sensor and for gVisor. One guest of each family
goes through all of it, so the tests of the class depend on their order.
"""

import copy
import json
import re
import tomllib
from pathlib import Path

import pytest
from aws.project import Project
from fake_aws.instance import InstanceServices
from rig import base, eks, network, node, vendor
from rig.host import run, setting, wait_for, write
from rig.image import Image, reaches_aws
from rig.vendor import Package

from boot.running import TEMPLATE, Running, account, alive

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
SENSORCTL = """#!/bin/sh
case $1 in
    enrol) cat >>/var/lib/sensor-tokens ;;
    is-enrolled) test -s /var/lib/sensor-tokens ;;
esac
"""
UNIT = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
SENSOR = {"/opt/sensor/sensorctl": SENSORCTL, "/etc/systemd/system/sensor.service": UNIT}
#: It notes each call, and leaves the work to runc's shim.
SHIM = '#!/bin/sh\necho "$@" >>/run/runsc-calls\nexec containerd-shim-runc-v2 "$@"\n'
MODULE = "nbd"
JOURNAL = "journalctl --unit nodeprep-updates --output cat"
#: The agent logs each action as it begins it.
KILLER = f"""
grep --quiet --line-regexp --fixed-strings --file /root/action \\
    <({JOURNAL} --follow --after-cursor "$1")
systemctl kill --signal KILL nodeprep-updates
"""


def example(name):
    return tomllib.loads((EXAMPLES / name / "nodeprep.toml").read_text())["node"]


def as_debian(tree):
    """The agent goes by os-release, and the guest has real dpkg and apt."""
    write(tree / "usr/lib/os-release", 'ID=debian\nVERSION_ID="12"\n')


def with_dnf(tree):
    run(
        "cp",
        "--archive",
        "--no-clobber",
        f"{setting('NODEPREP_TOOLS') / 'dnf'}/.",
        tree,
        check=False,
    )
    write(tree / "etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    run("chroot", tree, "ldconfig")


class Fix(Running):
    def __init__(self, folder, project, site, aws, family):
        super().__init__(folder, project, site, f"fix-{family}")
        self.aws, self.family, self.services = aws, family, None
        self.settings = project.web["node"] = example("gvisor") | example("sensor")
        authority = site.registry.authority.certificate.read_text()
        endpoint = f"https://mirror.rig.test:{network.MIRROR_PORT}"
        self.settings["mirrors"] = {
            "plain.rig.test": {"endpoints": [endpoint], "ca_pem": authority}
        }
        if family == "rpm":
            base.copy_to(folder / "builder")
            with_dnf(folder / "builder")
        self.offer(Package("sensor", 1, SENSOR))
        self.offer(Package("runsc", 1, {"/usr/bin/containerd-shim-runsc-v1": SHIM}))

    def offer(self, package):
        """Puts it in the bucket, and in the fleet file."""
        if self.family == "rpm":
            builder = self.folder / "builder"
            content = package.rpm(builder, lambda line: run("chroot", builder, "sh", "-c", line))
        else:
            content = package.deb(self.folder)
        key = f"vendor/{package.name}-{package.version}"
        self.aws.call("s3", "PutObject", Bucket=self.aws.world.bucket, Key=key, Body=content)
        source = vendor.source(f"s3://{self.aws.world.bucket}/{key}", content)
        self.settings["package_files"][package.name] = {"x86_64": source}

    def use(self, settings):
        self.settings = self.project.web["node"] = settings
        return self

    def push(self, *words, expect=0):
        self.services.policy = self.project.run("iam", "--json").json["node"]
        return self.run("push", "--yes", *words, expect=expect)

    def audit(self, expect=0):
        [row] = self.run("audit", "--json", expect=expect).json["nodes"]
        return row


@pytest.fixture(scope="class", params=["rpm", "deb"])
def family(request):
    return request.param


@pytest.fixture(scope="class")
def aws(cluster, family):
    """An account for each family."""
    with account(cluster) as fake:
        yield fake


@pytest.fixture(scope="class")
def fix(tmp_path_factory, nodeprep, agent, aws, site, family):
    folder = tmp_path_factory.mktemp("fix")
    run(nodeprep, "keygen", folder / "first")
    fix = Fix(folder, Project(folder, nodeprep, aws, folder), site, aws, family)
    write(folder / "dist/nodeprep-agent-x86_64", agent.read_bytes())
    fix.project.apply()
    policy = fix.project.run("iam", "--json").json["node"]
    with InstanceServices(aws, policy, network.AWS_PORT) as fix.services:
        fix.services.secrets.stored["sensor"] = json.dumps({"token": "first-token"})
        yield fix
    site.cluster.call("DELETE", f"/api/v1/nodes/{fix.name}")


@pytest.fixture(scope="class")
def guest(site, aws, fix):
    user_data = eks.merge(aws.world.user_data(TEMPLATE), eks.node_config(site.cluster))
    instance_id = aws.world.instances("web")[0]["InstanceId"]
    image = Image("al2023", (reaches_aws, with_dnf if fix.family == "rpm" else as_debian))
    with site.launch(fix.name, image, user_data, instance_id=instance_id) as guest:
        yield guest


@pytest.fixture(scope="class")
def at_first(guest, pod):
    """The boot, kubelet, and the pod's two processes."""
    boot, kubelet, tasks = alive(guest)
    running = {line for line in tasks if "RUNNING" in line}
    assert len(running) == 2, tasks
    return boot, kubelet, running


@pytest.fixture(autouse=True)
def undisturbed(guest, at_first):
    """No test restarts the node, kubelet or the pod."""
    yield
    boot, kubelet, tasks = alive(guest)
    assert (boot, kubelet, tasks & at_first[2]) == at_first


def pinned(guest):
    return guest.sh("ctr -n k8s.io images list -q 'labels.\"io.cri-containerd.pinned\"==pinned'")


def installed(guest, name):
    return guest.sh(f"cat /usr/share/{name}/installed 2>/dev/null || true")


def journal_cursor(guest):
    return guest.sh("journalctl --lines 0 --show-cursor").rpartition("cursor: ")[2]


def actions_since(guest, cursor):
    """The lines with which the agent began them. A check changes nothing."""
    log = guest.sh(f"{JOURNAL} --after-cursor '{cursor}'")
    return re.findall(r"^\S+: (?:write|run|install|enable|start|pull) .*", log, re.MULTILINE)


def writing(word):
    """A live script."""
    run, check = f"echo {word} >/etc/patched", f"grep {word} /etc/patched"
    return {"name": "patch", "live": True, "when": "once", "run": run, "check": check}


def looks(guest):
    """What an update of every section would change."""
    return {
        "loaded": guest.exists(f"/sys/module/{MODULE}"),
        "blocked": guest.exists("/etc/modprobe.d/nodeprep.conf"),
        "sensor": installed(guest, "sensor"),
        "runs": guest.sh("systemctl is-active helper || true") == "active",
        "enabled": guest.sh("find /etc/systemd/system/*.wants -name helper.service") != "",
        "pinned": "plain.rig.test" in pinned(guest),
        "patched": guest.sh("cat /etc/patched"),
    }


class TestUnderAPod:
    def test_the_sensor_is_enrolled_and_a_pod_runs_under_the_other_runtime(self, fix, guest, site):
        assert wait_for("the condition", fix.condition)["status"] == "True", fix.condition()
        assert guest.sh("cat /var/lib/sensor-tokens; systemctl is-active sensor").split() == [
            "first-token",
            "active",
        ]
        runtime = {"metadata": {"name": fix.name}, "handler": "runsc"}
        site.cluster.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
        site.registry.push("sandboxed")
        with site.cluster.pod(guest, "plain.rig.test/sandboxed:1", runtime=fix.name) as pod:
            assert site.cluster.wait_pod(pod) == "running"
        assert guest.exists("/run/runsc-calls")

    def test_one_push_blocks_a_module_upgrades_a_package_and_pulls_images(self, fix, guest, site):
        guest.sh(f"modprobe {MODULE} nbds_max=1")
        for name in "needed", "later":
            site.registry.push(name)
        fix.settings["modules"] = {MODULE: {"blocked": True}}
        fix.settings["images"] = {
            "plain.rig.test/needed:1": {"required": True},
            "plain.rig.test/later:1": {},
        }
        fix.offer(Package("sensor", 2, SENSOR))
        fix.push()
        guest.sh(f"if modprobe {MODULE}; then exit 1; fi")
        assert not guest.exists(f"/sys/module/{MODULE}")
        assert installed(guest, "sensor") == "2"
        assert "needed:1" in pinned(guest)
        wait_for("the pull in the background", lambda: "later:1" in pinned(guest))
        row = fix.audit()
        assert (row["kernel"], row["packages"]["sensor"]) == (guest.sh("uname -r"), "2-1")

    def test_a_rollback_undoes_all_of_it(self, fix, guest):
        fix.run("rollback", "--yes")
        assert guest.exists(f"/sys/module/{MODULE}") and installed(guest, "sensor") == "1"
        assert "plain.rig.test" not in pinned(guest) and "pause" in pinned(guest)
        del fix.settings["images"]

    def test_a_module_in_use_is_named_until_it_is_free(self, fix, guest):
        guest.sh("systemd-run --unit holder sh -c 'exec sleep infinity </dev/nbd0'")
        said = fix.push("--json", expect=4).json
        assert {"node": fix.name, "why": "still-exposed"}.items() <= said["unreached"][0].items()
        assert fix.audit(expect=4)["exposed"] == [MODULE]
        guest.sh("systemctl stop holder")
        wait_for("the module to go", lambda: "exposed" not in fix.record())
        assert not guest.exists(f"/sys/module/{MODULE}")
        fix.push()
        fix.audit()

    def test_a_new_token_runs_the_live_script_again(self, fix, guest):
        fix.services.secrets.stored["sensor"] = json.dumps({"token": "second-token"})
        fix.push("--secrets")
        assert guest.sh("cat /var/lib/sensor-tokens").split() == ["first-token", "second-token"]

    def test_packages_that_fail_half_way_are_taken_back(self, fix, guest):
        before = copy.deepcopy(fix.settings)
        fix.offer(Package("added", 1))
        fix.offer(Package("sensor", 3, SENSOR, after="false"))
        said = fix.push(expect=1).stderr
        fix.settings |= before
        assert "tool-failed" in said and "rolled back" in said
        assert (installed(guest, "sensor"), installed(guest, "added")) == ("2", "")
        fix.audit()

    def test_an_agent_that_is_killed_inside_the_package_manager_goes_back(self, fix, guest):
        before = copy.deepcopy(fix.settings)
        killing = "systemctl kill --signal KILL nodeprep-updates; sleep 60"
        fix.offer(Package("sensor", 4, SENSOR, after=killing))
        said = fix.push(expect=1).stderr
        fix.settings |= before
        assert "interrupted" in said and installed(guest, "sensor") == "2"
        assert fix.audit()["packages"]["sensor"] == "2-1"

    def test_no_image_takes_the_disk_past_kubelets_threshold(self, fix, guest, site):
        def free_share():
            free, total = guest.sh("stat -fc '%a %b' /var/lib/containerd").split()
            return int(free) / int(total)

        free, total = map(int, guest.sh("df -B1 --output=avail,size /var/lib").split()[2:])
        guest.sh(f"fallocate -l {free - int(total * 0.17) - (20 << 20)} /var/lib/ballast")
        before = free_share()
        site.registry.push("large", padding=60 << 20)
        fix.settings["images"] = {"plain.rig.test/large:1": {"required": True}}
        said = fix.push(expect=1).stderr
        del fix.settings["images"]
        assert "past kubelet's threshold" in said and free_share() > 0.15
        wait_for("its layers to go", lambda: free_share() > before - (8 << 20) / total)
        guest.sh("rm /var/lib/ballast")

    def test_an_agent_that_is_killed_at_any_action_goes_back_by_itself(self, fix, guest):
        del fix.settings["modules"]
        old = copy.deepcopy(fix.settings)
        old["scripts"].append(writing("old"))
        fix.offer(Package("sensor", 5, SENSOR | {"/etc/systemd/system/helper.service": UNIT}))
        new = copy.deepcopy(fix.settings)
        new["scripts"].append(writing("new"))
        new["services"].append("helper")
        new["modules"] = {MODULE: {"blocked": True}}
        new["images"] = {"plain.rig.test/needed:1": {"required": True}}

        # One whole update shows which actions there are.
        fix.use(old).push()
        before, cursor = looks(guest), journal_cursor(guest)
        fix.use(new).push()
        after, actions = looks(guest), actions_since(guest, cursor)
        assert [key for key in before if before[key] == after[key]] == []
        steps = {action.split(": ")[0] for action in actions}
        assert steps == {"modules", "package-files", "services", "images", "script:patch"}
        fix.use(old).push()

        fix.use(new)
        guest.put("/root/killer", KILLER)
        for action in actions:
            print(action)
            guest.put("/root/action", action)
            guest.sh(f"systemd-run bash /root/killer '{journal_cursor(guest)}'")
            assert "interrupted" in fix.push("--no-rollback", expect=1).stderr, action
            assert looks(guest) == before, action
            assert fix.condition()["status"] == "True", action
        fix.push()
        assert looks(guest) == after
        fix.audit()

    def test_what_leaves_the_file_leaves_the_node(self, fix, guest):
        for key in "services", "scripts":
            del fix.settings[key]
        del fix.settings["package_files"]["sensor"]
        fix.settings["watch"] = {"every": "5m"}
        fix.push()
        assert guest.sh("systemctl is-active sensor || true") == "inactive"
        assert (installed(guest, "sensor"), fix.record()["every_seconds"]) == ("", 300)
        assert "5min" in guest.sh("systemctl show -p TimersMonotonic nodeprep-watch.timer")
        assert node.gate_is_open(guest)
        fix.audit()
