"""Where the agent and its download go with `cluster.fips`. The proxy lets nothing through."""

import pytest
from rig.host import wait_for
from rig.outside import S3_STORE, pulled
from rig.recorder import recording_proxy

from system.cloud_init import COMMAND, seed
from system.project import file

FIPS = 'cluster.fips = true\ncluster.region = "us-east-1"\n'


def first_host(node, command):
    with recording_proxy() as (url, hosts):
        node.start(f"unset AWS_ENDPOINT_URL; export https_proxy={url}; {command}")
        return wait_for("a connection", lambda: hosts, 60)[0]


@pytest.mark.parametrize(
    ("source", "host"),
    [
        ({"secret": "ssm:/token"}, "ssm-fips"),
        ({"secret": "secretsmanager:token"}, "secretsmanager-fips"),
        ({"url": "s3://corp/a", "sha256": "0" * 64}, "corp.s3-fips"),
    ],
)
def test_the_agent(node, outside, source, host):
    node.deliver(FIPS + file("/etc/a", **source))
    assert first_host(node, "nodeprep-agent run") == f"{host}.us-east-1.amazonaws.com:443"


def test_the_download_of_the_agent(node, project, outside):
    node.remove_agent()
    project.build(FIPS, delivery=pulled(S3_STORE))
    seed(node, project.user_data)
    assert first_host(node, COMMAND) == "fleet-store.s3-fips.us-east-1.amazonaws.com:443"
