"""A fleet that can be built, and a node on which the agent runs for real."""

import pytest
import rig.outside
from rig.pki import Authority

from system.chroot import Chroot
from system.project import REGION, Project


@pytest.fixture
def project(tmp_path, nodeprep):
    return Project(tmp_path / "project", nodeprep)


@pytest.fixture
def node(request, tmp_path, guest_root, agent, project):
    """In a test that asks for `outside`, it can reach the proxy and the metadata service."""
    wired = "outside" in request.fixturenames
    with Chroot(tmp_path / "node", guest_root, agent, project, wired) as chroot:
        if wired:
            chroot.environment |= rig.outside.variables("127.0.0.1")
            # Without the public roots, the trust store's tool is quick.
            chroot.sh(": >/etc/ca-certificates.conf; find /etc/ssl/certs -type l -delete")
        yield chroot


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    with rig.outside.serve(folder, Authority(folder, "public-ca"), REGION) as outside:
        yield outside


@pytest.fixture
def outside(servers, project, agent):
    """The proxy and what is behind it, with no file, object or secret yet."""
    servers.reset()
    servers.equip(project.folder, agent)
    return servers
