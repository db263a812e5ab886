"""`bootstrap.sh` is called once, and only on a prepared node."""

import pytest

from system.project import AMI, script

CUSTOM = f"defaults = {{ os = 'ubuntu', ami = '{AMI}' }}\n"
BOOTSTRAP = """#!/bin/sh
echo "$1 $(ls /run/nodeprep | grep -x ready)" >>/calls
printf '%s\\n' "$@" >/arguments
test ! -e /broken || { echo cannot reach the cluster; exit 1; }
"""


@pytest.fixture(autouse=True)
def bootstrap(node):
    node.write("/etc/eks/bootstrap.sh", BOOTSTRAP, 0o755)
    node.write("/calls", "")


def test_it_is_called_once_for_each_instance_with_the_gate_open(node, project):
    node.deliver(CUSTOM + "node.kubelet.flags = ['--v=2']")
    node.prepare()
    node.prepare()
    node.reboot()
    node.prepare()
    assert node.read("/calls") == "prod ready\n"
    words = node.read("/arguments").splitlines()[1:]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert flags.pop("--kubelet-extra-args").endswith(" --v=2")
    assert flags == {
        "--apiserver-endpoint": "https://api.corp.test",
        "--b64-cluster-ca": project.cluster_ca,
        "--dns-cluster-ip": "172.20.0.10",
    }
    node.reboot(instance="i-0fedcba9876543210")
    node.prepare()
    assert node.read("/calls") == "prod ready\n" * 2


def test_its_failure_shuts_the_gate_and_the_next_run_tries_again(node):
    node.deliver(CUSTOM)
    node.write("/broken", "")
    node.fails("hand-over", "bootstrap-failed")
    assert "cannot reach the cluster" in node.read("/dev/console").splitlines()[-1]
    node.path("/broken").unlink()
    node.prepare()
    assert node.read("/calls") == "prod ready\n" * 2


def test_it_is_not_called_after_a_failure_nor_where_eks_calls_it(node):
    node.deliver(CUSTOM + script("a", "exit 2"))
    node.fails("script:a", "script-failed")
    node.deliver("defaults.os = 'al2'")
    node.prepare()
    assert node.read("/calls") == ""


def test_an_image_of_another_family_is_named(node):
    node.deliver("defaults.os = 'al2023'")
    assert "bootstrap.sh" in node.fails("kubelet", "wrong-image")
    node.write("/usr/bin/nodeadm", "")
    node.deliver(CUSTOM)
    assert "nodeadm" in node.fails("kubelet", "wrong-image")
    assert node.read("/calls") == ""
