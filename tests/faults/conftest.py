"""The system suite's node, and the services that a node asks."""

import pytest
from fake_aws import FakeAws
from fake_aws.instance import InstanceServices
from rig import base
from system.conftest import node, project  # noqa: F401
from system.project import REGION

from faults.busy import BOOTED, DOWNLOAD, SECRETS, Busy


@pytest.fixture(scope="session")
def guest_root():
    """The cached tree itself, which here is only ever the lower layer of an overlay."""
    return base.kernel().parents[1]


@pytest.fixture(scope="session")
def aws():
    with FakeAws(REGION) as aws:
        aws.state.buckets["store"] = {}
        aws.call("s3", "PutObject", Bucket="store", Key="tool", Body=DOWNLOAD)
        yield aws


@pytest.fixture(scope="session")
def instance(aws):
    """The metadata service, S3 and the secrets, in good health."""
    actions = ["s3:GetObject", "ssm:GetParameter"]
    policy = {"Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]}
    with InstanceServices(aws, policy) as services:
        services.secrets.parameters |= SECRETS
        yield services


@pytest.fixture(scope="session")
def busy(tmp_path_factory, guest_root, agent, nodeprep, instance):
    with Busy(BOOTED, tmp_path_factory.mktemp("busy"), guest_root, agent, nodeprep, instance) as it:
        yield it
