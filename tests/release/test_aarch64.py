"""The aarch64 agent, cross-built by packaging/build-agent and run under qemu-user."""

import json
import os
import shutil

import pytest
from rig.host import run, setting, tool, write
from system.chroot import AGENT

from release.checkout import Checkout, build_folder
from release.managers import Manager

pytestmark = pytest.mark.slow

FLEET = """
    node.certs.corp.file = "root.crt"
    node.mirrors."docker.io".endpoints = ["https://mirror.corp.test/hub"]
    node.files."/etc/motd".content = "Authorised use only"
    node.sysctl."vm.max_map_count" = 262144
"""


@pytest.fixture(scope="module")
def built():
    """A checkout that keeps its place, so that Cargo builds only what has changed."""
    folder = build_folder("aarch64")
    shutil.rmtree(folder / "checkout", ignore_errors=True)
    checkout = Checkout(folder / "checkout")
    checkout.script(
        *("build-agent", "aarch64"),
        PATH=f"{setting('NODEPREP_TOOLS') / 'rust-with-aarch64'}:{os.environ['PATH']}",
        CARGO_TARGET_DIR=str(folder / "target"),
        CARGO_NET_OFFLINE="true",
    )
    return checkout


@pytest.fixture
def arm(built):
    return (tool("qemu-aarch64-static"), built.dist / "nodeprep-agent-aarch64")


def prepare(program, project, root, key="fleet.pub"):
    write(root / "etc/os-release", "ID=amzn\n")
    options = ("--root", root, "--manifest", project.manifest, "--trust", project.folder / key)
    done = run(*program, "run", "--json", *options, check=False)
    return done.returncode, json.loads(done.stdout)


def files(root):
    found = (path for path in root.rglob("*") if path.is_file() and path.name != "report.json")
    return {str(path.relative_to(root)): (path.stat().st_mode, path.read_bytes()) for path in found}


def test_it_is_static_and_for_aarch64(arm):
    headers = run("readelf", "--file-header", "--program-headers", arm[1]).stdout
    assert "AArch64" in headers
    assert "INTERP" not in headers


@pytest.mark.parametrize("algorithm", ["ed25519", "p256"])
def test_it_prepares_a_root_as_the_x86_agent_does(arm, agent, project, tmp_path, algorithm):
    project.nodeprep("keygen", "--algorithm", algorithm, "signer")
    project.build(FLEET, key="signer.key")
    for name, program in (("arm", arm), ("x86", (agent,))):
        status, report = prepare(program, project, tmp_path / name, "signer.pub")
        assert (status, report["result"]) == (0, "ready")
    prepared = files(tmp_path / "arm")
    assert prepared["etc/motd"][1].startswith(b"Authorised use only")
    assert b"mirror.corp.test/v2/hub" in prepared["etc/containerd/certs.d/docker.io/hosts.toml"][1]
    assert prepared == files(tmp_path / "x86")


def test_it_refuses_a_payload_that_the_signature_is_not_for(arm, project, tmp_path):
    project.build("")
    other = json.loads(project.manifest.read_text())
    project.build(FLEET)
    envelope = json.loads(project.manifest.read_text()) | {"signatures": other["signatures"]}
    project.manifest.write_text(json.dumps(envelope))
    status, report = prepare(arm, project, tmp_path / "root")
    assert (status, report["failed_step"]) == (3, "verify")
    assert set(files(tmp_path / "root")) == {"etc/os-release", "run/nodeprep/lock"}


@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_its_package_installs_and_removes(built, arm, node, kind):
    manager = Manager(kind, node)
    manager.install(built.packages("aarch64"), foreign=True)
    assert manager.altered_files() == ""
    node.write("/tmp/qemu", arm[0].read_bytes(), 0o755)
    assert node.sh(f"/tmp/qemu {AGENT} --version").stdout == f"nodeprep-agent {built.version}\n"
    manager.remove()
    assert node.sh("find /etc /usr -name '*nodeprep*'").stdout == ""
