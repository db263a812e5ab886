"""A new account and fleet file for each test, and the check that `iam` covers its calls."""

import pytest
from fake_aws import FakeAws
from rig.host import run

pytest.register_assert_rewrite("aws.project")

from aws.project import Project  # noqa: E402


@pytest.fixture(scope="session")
def keys(nodeprep, tmp_path_factory):
    """A folder with the Ed25519 pairs `first` and `second`, and the P-256 pair `p256`."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("first", "second"):
        run(nodeprep, "keygen", folder / name)
    run(nodeprep, "keygen", folder / "p256", "--algorithm", "p256")
    return folder


@pytest.fixture
def account():
    """Arguments for the fake. Parametrize this name to change them."""
    return {}


@pytest.fixture
def aws(account):
    with FakeAws(**account) as fake:
        yield fake


@pytest.fixture
def world(aws):
    return aws.world


@pytest.fixture
def project(tmp_path, nodeprep, aws, keys):
    project = Project(tmp_path / "project", nodeprep, aws, keys)
    yield project
    assert project.uncovered() == []


@pytest.fixture
def web(project):
    """The table `[groups.web]`."""
    return project.web
