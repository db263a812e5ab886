"""`services_masked` as the real `systemctl` reads it, and `checks` as real processes."""

import json

from system.chroot import AGENT
from system.project import UNIT


def check(name, text, **keys):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in (keys | {"run": text}).items())
    return f"[node.checks.{name}]\n" + "".join(lines)


def test_a_baked_mask_keeps_the_units_own_file_for_when_its_entry_goes(node):
    node.write("/etc/systemd/system/own.service", UNIT, 0o600)
    node.write("/usr/lib/systemd/system/own.socket", "[Socket]\nListenStream=/run/own\n")
    node.sh("systemctl enable own")
    node.deliver("node.services_masked = ['own', 'absent']")
    node.sh(f"{AGENT} bake")
    states = node.sh("systemctl is-enabled own own.socket absent", check=False).stdout
    assert states.split() == ["masked"] * 3
    assert node.prepare().statuses["services-masked"] == "unchanged"
    node.deliver("")
    node.converge()
    assert node.sh("systemctl is-enabled own own.socket").stdout.split() == ["enabled", "static"]
    assert node.read("/etc/systemd/system/own.service") == UNIT
    assert node.mode("/etc/systemd/system/own.service") == "600 0:0"


def test_checks_run_side_by_side(node):
    meet = "touch /run/{}; until test -e /run/{}; do sleep 0.05; done"
    node.deliver(check("a", meet.format("a", "b")) + check("b", meet.format("b", "a")))
    assert node.converge().statuses["checks"] == "unchanged"


def test_a_check_that_hangs_or_cannot_start_fails_and_stops_no_other(node):
    node.deliver(
        check("hangs", "echo waiting; setsid sleep 4321", timeout="1s", show_output=True)
        + check("lost", "#!/usr/bin/no-such-shell\ntrue")
        + check("passes", "touch /run/passed")
    )
    first, hangs, lost = node.fails("checks", "check-failed").splitlines()
    assert first == "2 checks failed: hangs, lost"
    assert hangs == "hangs: it timed out after 1 s: waiting"
    assert "no-such-shell" in lost
    assert node.path("/run/passed").exists() and not node.is_running("sleep 4321")
