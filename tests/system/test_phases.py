"""Scripts that reboot the node or label it."""

import pytest

from system.cloud_init import feign_systemd
from system.project import script

REBOOTING = (
    script("before", "echo before >>/ran")
    + script("fips", "echo fips >>/ran", reboot=True, check="echo check >>/ran; test ! -e /undone")
    + script("after", "echo after >>/ran")
)


@pytest.fixture
def rebooting(node):
    feign_systemd(node)
    node.deliver(REBOOTING)
    node.run()
    assert not node.gate_is_open
    assert node.read("/ran").split() == ["before", "fips"]


def test_the_gate_stays_shut_until_the_reboot_has_happened(node, rebooting):
    assert "nodeprep: rebooting" in node.read("/dev/console")
    assert "reboot" in node.read("/systemctl.log").split()
    assert node.run().steps["script:fips"]["code"] == "rebooting"
    assert not node.gate_is_open
    node.reboot()
    node.converge()
    assert node.read("/ran").split()[:4] == ["before", "fips", "check", "after"]


def test_a_reboot_that_did_not_help_is_not_repeated(node, rebooting):
    node.write("/undone", "")
    for _ in range(2):
        node.reboot()
        node.fails("script:fips", "check-failed")
    assert node.read("/ran").split() == ["before", "fips", "check", "check"]


def test_a_script_that_fails_does_not_reboot(node):
    feign_systemd(node)
    node.deliver(script("a", "exit 2", reboot=True))
    node.fails("script:a", "script-failed")
    assert "rebooting" not in node.read("/dev/console")


@pytest.mark.parametrize(
    "line", ["no-value", "a=b c", "a=b,c=d", "a=$(id)", "kubernetes.io/a=b", "nodeprep/group=other"]
)
def test_a_label_that_kubelet_would_refuse_or_that_is_ours_fails_the_script(node, line):
    node.deliver(script("a", f"echo '{line}' >>\"$NODEPREP_LABELS\""))
    for _ in range(2):
        node.fails("script:a", "bad-label")


def test_a_run_by_hand_never_powers_off(node):
    feign_systemd(node)
    node.deliver("node.on_failure = 'poweroff'\n" + script("a", "exit 2"))
    node.fails("script:a", "script-failed")
    assert "poweroff" not in node.read("/systemctl.log")
