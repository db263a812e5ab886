"""The agent is killed before each system call that changes something, and so after each too."""

import json
import signal

import pytest
from system.chroot import AGENT

from faults.busy import ONE_MORE_ROOT, Busy
from faults.traced import points, traced

#: The default run takes one point in so many.
SHARES = 15
GATE_OPENS = "rename /run/nodeprep/ready #1"
REPORT = "/var/lib/nodeprep/report.json"
STEPS = {
    *("certs", "proxy", "mirrors", "containerd", "kubelet", "files", "packages", "files-again"),
    *("modules", "sysctl", "labels", "services", "hand-over"),
    *(f"script:{name}" for name in ("early", "bake", "once", "every-boot", "joined")),
}


def kill_and_finish(busy, point, reboots):
    with busy.node() as node:
        done = node.sh(f"{traced(node, '--kill-before', point)} {AGENT} run", check=False)
        assert (done.returncode, points(node)[-1]) == (128 + signal.SIGKILL, point), done.stderr
        is_prepared = busy.points.index(point) > busy.points.index(GATE_OPENS)
        assert node.gate_is_open == is_prepared
        if node.path(REPORT).exists():
            assert json.loads(node.read(REPORT))["result"] == "failed" or is_prepared
        assert node.path("/srv/bootstrapped").exists() <= is_prepared
        busy.assert_whole(node)
        if reboots:
            node.reboot()
        busy.assert_finishes(node)


def kill_at_each(busy, chosen):
    """Every other kill is followed by a reboot, which empties /run."""
    print(f"{len(chosen)} of {len(busy.points)} points")
    failures = []
    for number, point in enumerate(chosen):
        try:
            kill_and_finish(busy, point, reboots=number % 2)
        except AssertionError as error:
            failures.append(f"killed before {point}: {error}")
    assert chosen and not failures, "\n".join(failures)


def test_the_gate_opens_after_every_step_but_the_hand_over(busy):
    assert busy.steps >= STEPS
    later = busy.points[busy.points.index(GATE_OPENS) + 1 :]
    paths = [point.split()[1] for point in later if " /" in point]
    ours = ("/run/nodeprep/", "/var/lib/nodeprep/", "/dev/console")
    assert paths and [path for path in paths if not path.startswith(ours)] == []


@pytest.mark.parametrize(
    "share", [0, *(pytest.param(share, marks=pytest.mark.slow) for share in range(1, SHARES))]
)
def test_the_next_run_finishes(busy, share):
    kill_at_each(busy, sorted(busy.points)[share::SHARES])


@pytest.mark.slow
def test_also_while_it_adds_a_root_by_itself(tmp_path, guest_root, agent, nodeprep, instance):
    with Busy(ONE_MORE_ROOT, tmp_path, guest_root, agent, nodeprep, instance) as busy:
        assert "rename /etc/ssl/certs/ca-certificates.crt #1" in busy.points
        kill_at_each(busy, [point for point in busy.points if "cert" in point])
