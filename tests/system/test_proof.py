"""Every step is observed once more before the gate opens."""

import pytest

from system.cloud_init import feign_systemd
from system.project import file, script

STEPS = (
    """
    node.certs.a.file = "root.crt"
    node.mirrors."a.io".endpoints = ["https://m"]
    node.sysctl."net.ipv4.tcp_keepalive_time" = 123
    """
    + file("/etc/a", content="a")
    + script("first", "touch /made", check="test -e /made")
)
UNDOING = {
    "certs": "rm /usr/local/share/ca-certificates/*.crt",
    "mirrors": "rm -r /etc/containerd/certs.d",
    "sysctl": "sysctl net.ipv4.tcp_keepalive_time=9",
    "files": "chmod 666 /etc/a",
    "script:first": "rm /made",
}


@pytest.mark.parametrize("step", UNDOING)
def test_a_step_that_a_script_undoes_keeps_the_node_out(node, step):
    feign_systemd(node)
    node.deliver(STEPS + script("vendor", UNDOING[step]))
    assert "script:vendor" in node.fails(step, "undone")
    assert f"step={step} code=undone" in node.read("/dev/console").splitlines()[-1]


def test_every_undone_step_is_named_and_the_next_run_mends_them(node):
    feign_systemd(node)
    node.deliver(STEPS + script("vendor", f"{UNDOING['certs']}; {UNDOING['sysctl']}"))
    codes = {name: step.get("code") for name, step in node.run().steps.items()}
    assert [name for name, code in codes.items() if code == "undone"] == ["certs", "sysctl"]
    node.converge()
    assert node.check().status == 0


def test_an_undone_script_that_is_not_required_is_only_reported(node):
    first = script("first", "touch /made", check="test -e /made", required=False)
    node.deliver(first + script("vendor", "rm /made"))
    assert node.prepare().steps["script:first"]["code"] == "undone"
