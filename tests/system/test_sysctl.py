"""Kernel settings. Only those of the chroot's own network namespace can be written here."""

import pytest

from system.cloud_init import feign_systemd

RESERVED = "net.ipv4.ip_local_reserved_ports"
SETTINGS = """
    [node.sysctl]
    "net.ipv4.tcp_keepalive_time" = 123
    "net.ipv4.ip_local_port_range" = "20000  50000"
    "net.ipv4.conf.lo.log_martians" = 1
"""


@pytest.fixture(autouse=True)
def booted(node):
    feign_systemd(node)


def value(node, name):
    return node.sh(f"sysctl --values {name}").stdout.split()


def test_values_are_set_now_and_on_each_boot(node):
    node.deliver(SETTINGS)
    assert node.converge().statuses["sysctl"] == "changed"
    assert value(node, "net.ipv4.ip_local_port_range") == ["20000", "50000"]
    node.reboot()
    feign_systemd(node)
    node.sh("sysctl net.ipv4.tcp_keepalive_time=7200")
    node.prepare()
    assert value(node, "net.ipv4.tcp_keepalive_time") == ["123"]


def test_systemd_reads_the_file_after_those_of_the_image(node):
    node.write("/etc/sysctl.d/99-theirs.conf", "net.ipv4.tcp_keepalive_time = 9")
    node.deliver(SETTINGS)
    node.prepare()
    node.sh("sysctl net.ipv4.tcp_keepalive_time=7200; /lib/systemd/systemd-sysctl --prefix /net")
    assert value(node, "net.ipv4.tcp_keepalive_time") == ["123"]
    node.deliver("")
    node.converge()
    assert node.sh("grep -rl keepalive /etc/sysctl.d").stdout == "/etc/sysctl.d/99-theirs.conf\n"


@pytest.mark.parametrize(
    ("wanted", "result"), [("9000", "9000,10250-10259"), ("10260,10255,80-81", "80-81,10250-10260")]
)
def test_reserved_ports_are_extended(node, wanted, result):
    node.sh(f"sysctl {RESERVED}=10250-10259")
    node.deliver(f"node.sysctl.'{RESERVED}' = '{wanted}'")
    node.converge()
    assert value(node, RESERVED) == [result]


@pytest.mark.parametrize(
    ("name", "wanted"), [("net.ipv4.no_such_thing", 1), ("net.ipv4.ip_default_ttl", 999)]
)
def test_a_setting_that_the_kernel_refuses_is_named(node, name, wanted):
    node.deliver(f"node.sysctl.'{name}' = {wanted}")
    detail = node.fails("sysctl", None)
    assert name in detail or name.replace(".", "/") in detail
