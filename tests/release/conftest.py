"""A scratch checkout, a fleet that can be built, and a root on which packages are installed."""

import pytest
from system.chroot import Chroot
from system.project import Project

from release.checkout import Checkout
from release.extras import add_rpm


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "a checkout")


@pytest.fixture
def project(tmp_path, nodeprep):
    return Project(tmp_path / "project", nodeprep)


@pytest.fixture(scope="session")
def rpm_layer(tmp_path_factory):
    layer = tmp_path_factory.mktemp("rpm")
    layer.chmod(0o755)
    add_rpm(layer)
    return layer


@pytest.fixture
def node(tmp_path, guest_root, rpm_layer, agent, project):
    """It has dpkg and rpm, and no agent."""
    with Chroot(tmp_path / "node", f"{rpm_layer}:{guest_root}", agent, project) as chroot:
        chroot.remove_agent()
        # The tree was made without documentation, which `dpkg --verify` would miss.
        chroot.sh("rm /etc/dpkg/dpkg.cfg.d/99mmdebstrap")
        yield chroot
