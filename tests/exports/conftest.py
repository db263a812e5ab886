"""A folder with a key and a fleet file, for each test."""

import pytest

from exports.project import Project


@pytest.fixture
def project(tmp_path, nodeprep):
    return Project(tmp_path, nodeprep)
