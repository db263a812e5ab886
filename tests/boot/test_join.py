"""Nodes that are prepared and do not join: the console says why, and a later join counts."""

import json

import pytest
from rig import image, node
from rig.fleet import AMI, GROUP
from rig.host import wait_for
from rig.image import Image

pytestmark = pytest.mark.slow

PLAIN = f'[groups.{GROUP}]\nami = "{AMI}"\n'
CRASHES = {
    "kubelet": ('node.kubelet.flags = ["--client-ca-file=/etc/absent.crt"]', "/etc/absent.crt"),
    "containerd": ("node.containerd.config = \"root = '/proc/none'\"", "mkdir /proc/none"),
}


def wait_for_code(guest, code):
    wait_for(code, lambda: f"step=join code={code}" in guest.console())
    return node.summary(guest)["detail"]


def first_time(guest, *filters):
    """The seconds from the kernel's start to the first such line of the journal."""
    lines = guest.sh(f"journalctl --boot --output json {' '.join(filters)}").splitlines()
    return min(int(json.loads(line)["__MONOTONIC_TIMESTAMP"]) for line in lines) / 1e6


@pytest.mark.parametrize("daemon", ["kubelet", "containerd"])
def test_a_crash_is_named_with_the_daemons_own_error(site, fleet, baked, daemon):
    setting, error = CRASHES[daemon]
    user_data = fleet.build("crash", PLAIN + setting).user_data
    with site.launch(f"bad-{daemon}", Image("al2023", (baked,)), user_data, settle=False) as guest:
        assert error in wait_for_code(guest, f"{daemon}-failed")
        guest.wait_for_shell()
        # By the count of the daemon's attempts, which are five seconds apart, and not by a clock.
        told = first_time(guest, f"NODEPREP_CODE={daemon}-failed")
        failures = guest.sh(f"journalctl -o json -u {daemon} --grep 'Failed with result'")
        times = [int(json.loads(line)["__MONOTONIC_TIMESTAMP"]) for line in failures.splitlines()]
        assert len([time for time in times if time / 1e6 < told]) <= 3
        status, check = (guest.run(f"nodeprep-agent {command}") for command in ("status", "check"))
        assert (status.returncode, check.returncode) == (1, 4)
        assert error in status.stdout and error in check.stdout
        assert "nodeprep: joined" not in guest.console()


@pytest.fixture(scope="class")
def guest(site, fleet, baked):
    user_data = fleet.build("slow", PLAIN).user_data
    unlucky = Image("al2023", (baked, image.api_unreachable))
    with site.launch("slow", unlucky, user_data, authorized=False) as guest:
        yield guest


class TestASlowNode:
    def test_api_server_that_is_out_of_reach_is_named(self, guest):
        assert "timeout" in wait_for_code(guest, "api-unreachable").lower()
        assert guest.run("nodeprep-agent status").returncode == 1

    def test_then_its_refusal(self, guest):
        guest.sh("systemctl disable --now firewall")
        assert "Unauthorized" in wait_for_code(guest, "api-refused")

    def test_and_its_later_join_counts(self, guest, site):
        site.authorize(guest)
        assert node.wait_joined(guest) == guest.name
        report = json.loads(guest.sh("nodeprep-agent status --json"))
        assert (report["result"], report["joined"]["node"]) == ("ready", guest.name)
        wait_for("the agent to end", lambda: guest.run("pgrep nodeprep-agent").returncode == 1)

    def test_nodeadm_that_fails_on_a_reboot_is_named(self, guest):
        guest.metadata.user_data = b"broken"
        guest.reboot()
        summary = node.summary(guest)
        assert (summary["step"], summary["code"]) == ("kubelet", "bootstrap-failed")
        assert not node.gate_is_open(guest)
