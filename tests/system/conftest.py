"""A fleet that can be built, and a node on which the agent runs for real."""

import pytest

from system.chroot import Chroot
from system.project import Project


@pytest.fixture
def project(tmp_path, nodeprep):
    return Project(tmp_path / "project", nodeprep)


@pytest.fixture
def node(tmp_path, guest_root, agent, project):
    with Chroot(tmp_path / "node", guest_root, agent, project) as chroot:
        yield chroot
