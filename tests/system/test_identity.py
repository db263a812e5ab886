"""How the agent learns which instance it is on."""

from pathlib import Path

import pytest

from system.chroot import INSTANCE
from system.project import script

SAY = script("a", "echo $NODEPREP_INSTANCE_ID $NODEPREP_REGION >/said")


@pytest.fixture
def imds(node):
    node.write("/imds.py", Path(__file__).with_name("imds.py").read_text())
    node.write("/imds.log", "")
    port = int(node.start("python3 /imds.py").stdout.readline())
    node.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://127.0.0.1:{port}/"


def test_imdsv2_is_asked_and_never_through_a_proxy(node, imds):
    node.sh("rm -r /run/cloud-init")
    node.environment["http_proxy"] = node.environment["HTTP_PROXY"] = "http://127.0.0.1:9"
    node.deliver(SAY)
    node.prepare()
    assert node.read("/said") == "i-0aaaaaaaaaaaaaaaa ap-south-1\n"


def test_it_is_not_asked_for_what_is_known_or_not_needed(node, imds):
    node.deliver("cluster.region = 'eu-west-1'\n" + SAY)
    node.prepare()
    assert node.read("/said") == f"{INSTANCE} eu-west-1\n"
    node.sh("rm -r /run/cloud-init")
    node.deliver("node.mirrors.'a.io'.endpoints = ['https://m']")
    node.prepare()
    assert node.read("/imds.log") == ""


def test_a_script_for_each_instance_does_not_run_on_a_nameless_one(node):
    node.sh("rm -rf /run/cloud-init /etc/machine-id")
    node.deliver(SAY)
    node.fails("script:a", "no-identity")
    assert not node.path("/said").exists()
