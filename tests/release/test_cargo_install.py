"""`cargo package`, and `cargo install` from those packages.

To spare a build of the AWS SDK, the install is `--no-default-features --debug`: nodeprep-aws and
nodeprep-kube are packaged and resolved, but not compiled.
"""

import hashlib
import json
import shutil
import tomllib

import pytest
from rig.host import run, write

from release.cargo import cargo, install, vendored
from release.checkout import REPOSITORY

CRATES = [
    "nodeprep",
    *(f"nodeprep-{name}" for name in ("agent", "aws", "core", "kube", "manifest")),
]


@pytest.fixture
def packages(checkout, tmp_path):
    """The path of each crate's package, by name."""
    words = ("package", "--workspace", "--locked", "--offline", "--no-verify")
    cargo(*words, cwd=checkout.folder, CARGO_TARGET_DIR=str(tmp_path))
    return {name: tmp_path / f"package/{name}-{checkout.version}.crate" for name in CRATES}


def unpack(package, folder):
    run("tar", "--extract", "--file", package, cwd=folder)
    return folder / package.stem


def works_on_its_own(nodeprep, folder):
    folder.mkdir()
    run("env", "-i", nodeprep, "init", "--cluster", "prod", cwd=folder)
    with open(folder / "nodeprep.toml", "a") as fleet:
        fleet.write('[node.mirrors."docker.io"]\nendpoints = ["https://mirror.corp.test"]\n')
    run("env", "-i", nodeprep, "try", "--out", "tried", cwd=folder)
    [hosts] = (folder / "tried").rglob("hosts.toml")
    [hook] = (folder / "tried").rglob("zz-nodeprep-mirrors.conf")
    assert "mirror.corp.test" in hosts.read_text()
    assert hook.read_text() == (REPOSITORY / "systemd/containerd-hook.conf").read_text()


def test_every_crate_is_packaged_with_what_its_code_includes(packages, checkout, tmp_path):
    unpacked = {name: unpack(package, tmp_path) for name, package in packages.items()}
    workspace = tomllib.loads((checkout.folder / "Cargo.toml").read_text())["workspace"]
    assert len(workspace["members"]) == len(unpacked)
    for member in workspace["members"]:
        source = checkout.folder / member
        package = unpacked[tomllib.loads((source / "Cargo.toml").read_text())["package"]["name"]]
        for file in (path for path in (source / "src").rglob("*") if path.is_file()):
            assert (package / file.relative_to(source)).read_bytes() == file.read_bytes()
    for unit in (checkout.folder / "systemd").iterdir():
        packaged = unpacked["nodeprep-manifest"] / "systemd" / unit.name
        assert not packaged.parent.is_symlink()
        assert packaged.read_bytes() == unit.read_bytes()


@pytest.mark.slow
def test_install_from_the_packages(packages, checkout, tmp_path):
    registry = vendored()
    shutil.rmtree(checkout.folder)
    published = [unpack(package, registry) for package in packages.values()]
    for folder, package in zip(published, packages.values(), strict=True):
        checksums = {"files": {}, "package": hashlib.sha256(package.read_bytes()).hexdigest()}
        write(folder / ".cargo-checksum.json", json.dumps(checksums))
    try:
        words = ("--locked", "--no-default-features", "--debug", "nodeprep")
        nodeprep = install(*words, registry=registry, folder=tmp_path) / "nodeprep"
    finally:
        for folder in published:
            shutil.rmtree(folder)
    works_on_its_own(nodeprep, tmp_path / "fleet")
