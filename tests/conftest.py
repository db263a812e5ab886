"""What every suite shares: the closed network, the two programs, and the `--full` switch."""

import os
import shutil

import pytest
from rig import base, host, network


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked slow")


def pytest_configure():
    os.umask(0o022)
    network.isolate()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: needs tests/run --full"))


@pytest.fixture(scope="session")
def nodeprep():
    """The path of the controller."""
    return host.setting("NODEPREP_CONTROLLER")


@pytest.fixture(scope="session")
def agent():
    """The path of the static agent."""
    return host.setting("NODEPREP_AGENT")


@pytest.fixture(scope="session")
def guest_root(tmp_path_factory):
    """This run's own copy of the guest's Debian tree: systemd, cloud-init, containerd, curl.

    For a tree with an EKS flavour's units in it, use `rig.image.Image(flavour).unpack(path)`.
    """
    tree = base.copy_to(tmp_path_factory.mktemp("guest") / "root")
    yield tree
    shutil.rmtree(tree)
