"""Which scripts run, when, and what their failure means."""

import hashlib
import json

import pytest

from system.chroot import INSTANCE
from system.project import script


def noting(name, **keys):
    return script(name, f"echo {name} >>/ran", **keys)


def test_scripts_run_in_order_around_the_other_steps_with_the_gate_shut(node):
    probe = "echo {} $(ls /etc/containerd/certs.d) $(ls /run/nodeprep | grep -x ready) >>/ran"
    node.deliver(
        "node.mirrors.'a.io'.endpoints = ['https://m']\n"
        + script("z", "sleep 0.2; " + probe.format("z"))
        + script("a", probe.format("a"))
        + script("early", probe.format("early"), phase="early")
    )
    node.prepare()
    assert node.read("/ran") == "early\nz a.io\na a.io\n"


def test_once_is_for_each_instance_and_every_boot_for_each_boot(node):
    node.deliver(noting("once") + noting("boot", when="every-boot"))
    node.prepare()
    assert {step["status"] for step in node.prepare().steps.values()} <= {"unchanged", "skipped"}
    node.reboot()
    node.prepare()
    assert node.read("/ran").split() == ["once", "boot", "boot"]
    node.reboot(instance="i-0fedcba9876543210")
    node.prepare()
    assert node.read("/ran").split()[3:] == ["once", "boot"]


def test_only_new_text_or_variables_run_a_script_again(node):
    for text, keys, runs in [
        ("echo >>/ran", {}, 1),
        ("echo >>/ran", {"timeout": "1m", "check": "true"}, 1),
        ("echo >>/ran # changed", {}, 2),
        ("echo >>/ran # changed", {"env.A": "1"}, 3),
    ]:
        node.deliver(script("a", text, **keys))
        node.prepare()
        assert node.read("/ran") == "\n" * runs


def test_a_failure_shuts_the_gate_and_the_console_says_why(node):
    failing = script("harden", "test -e /fixed && exit; echo first; echo last >&2; exit 2")
    node.deliver(noting("before") + failing + noting("after"))
    node.fails("script:harden", "script-failed")
    summary = node.read("/dev/console").splitlines()[-1]
    for piece in ("result=failed", "step=script:harden", "exited with code 2", r"first\nlast"):
        assert piece in summary
    assert node.read("/ran") == "before\n"
    node.write("/fixed", "")
    node.prepare()
    assert node.read("/ran") == "before\nafter\n"


@pytest.mark.parametrize(
    ("text", "code", "says"),
    [
        ("curl -fsS http://127.0.0.1:9/install.sh | bash", "script-failed", "code 7"),
        ("false\ntrue", "script-failed", "code 1"),
        ("kill -KILL $$", "script-failed", "signal 9"),
        ("read -r answer", "script-failed", "code 1"),
        ("#!/usr/bin/ruby\nexit 0", "tool-missing", "/usr/bin/ruby"),
    ],
)
def test_a_failure_is_not_missed(node, text, code, says):
    node.deliver(script("a", text))
    assert says in node.fails("script:a", code)


def test_a_script_that_is_not_required_is_reported_and_tried_again(node):
    node.deliver(script("a", "echo a >>/ran; exit 1", required=False) + noting("b"))
    for _ in range(2):
        assert node.prepare().steps["script:a"]["status"] == "failed"
    assert node.read("/ran").split() == ["a", "b", "a"]


def test_retries_are_further_attempts_and_cover_the_check(node):
    node.deliver(script("a", "echo >>/ran", check="test $(wc -l </ran) = 3", retries=1))
    assert "2 attempts" in node.fails("script:a", "check-failed")
    assert node.read("/ran") == "\n\n"
    node.prepare()
    assert node.read("/ran") == "\n\n\n"


def test_the_check_runs_on_every_boot(node):
    node.deliver(script("a", "true", check="echo >>/checked; test ! -e /undone"))
    node.prepare()
    node.reboot()
    assert node.prepare().steps["script:a"]["status"] == "unchanged"
    # In each boot: in its turn, and again just before the gate.
    assert node.read("/checked") == "\n" * 4
    node.reboot()
    node.write("/undone", "")
    node.fails("script:a", "check-failed")


def test_the_environment_names_the_node(node, project):
    value = "a 'b' \"c\" $d %e\né"
    dump = "#!/usr/bin/env python3\nimport json, os\njson.dump(dict(os.environ), open('/env', 'w'))"
    node.deliver("cluster.region = 'eu-west-1'\n" + script("a", dump, **{"env.OWN": value}))
    node.prepare()
    found = json.loads(node.read("/env"))
    expected = {
        "NODEPREP_CLUSTER": "prod",
        "NODEPREP_GROUP": "default",
        "NODEPREP_INSTANCE_ID": INSTANCE,
        "NODEPREP_REGION": "eu-west-1",
        "NODEPREP_MANIFEST": "sha256:" + hashlib.sha256(project.payload).hexdigest(),
        "OWN": value,
    }
    assert {name: found.get(name) for name in expected} == expected


def test_awkward_text_runs_byte_for_byte(node):
    text = '#!/usr/bin/env rbash\ncp "$0" /copy; exit\n${x} %{ {{ y }} \'é🙂\\\nEOF\n--//\n\t '
    node.deliver(script("a", text))
    node.prepare()
    assert node.read("/copy") == text


def test_noexec_mounts_and_a_strict_umask_change_nothing(node):
    node.sh("for d in /tmp /var /run; do mount --bind $d $d; mount -o remount,bind,noexec $d; done")
    node.write("/run/probe", "#!/bin/sh", 0o755)
    assert node.sh("/run/probe", check=False).returncode == 126
    node.deliver(
        "node.certs.a.file = 'root.crt'\nnode.mirrors.'a.io'.endpoints = ['https://m']\n"
        + script("a", "#!/bin/sh -e\ntouch /made", check="test -e /made")
    )
    node.prepare(before="umask 077")
    files = "/made /usr/local/share/ca-certificates/*.crt /etc/ssl/certs/ca-certificates.crt"
    mirror = "/etc/containerd/certs.d/a.io/hosts.toml /etc/containerd/certs.d/a.io"
    assert node.sh(f"stat -c %a {files} {mirror}").stdout.split() == ["644"] * 4 + ["755"]
