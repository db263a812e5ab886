"""The agent on AWS-LC's FIPS module."""

import json
import os

import pytest
from rig.host import background, run, wait_for, write
from rig.pki import Authority
from system.chroot import Chroot
from system.project import file

from release.checkout import REPOSITORY, build_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fips_agent():
    variables = os.environ | {"CARGO_TARGET_DIR": str(build_folder("agents"))}
    built = run(REPOSITORY / "packaging/build-agent", "--fips", env=variables, timeout=3600)
    return REPOSITORY / built.stdout.strip()


def test_it_is_static_and_has_the_module_that_the_manual_names(fips_agent):
    assert "static" in run("file", fips_agent).stdout
    assert run(fips_agent, "--version").stdout.strip().endswith("+fips")
    page = (REPOSITORY / "docs/fips.md").read_text()
    version = page.split("| The module in this build | AWS-LC FIPS ")[1].split()[0]
    assert f"AWS-LC FIPS {version}".encode() in fips_agent.read_bytes()


def test_it_takes_p256_and_refuses_ed25519(fips_agent, project):
    project.nodeprep("keygen", "p256", "--algorithm", "p256")
    for key, status in (("p256", 0), ("fleet", 3)):
        project.build(key=f"{key}.key")
        words = ("--root", project.folder, "--manifest", project.manifest, "--trust", f"{key}.pub")
        done = run(fips_agent, "verify", *words, cwd=project.folder, check=False)
        assert done.returncode == status, done.stderr
    assert "--algorithm p256" in done.stderr


@pytest.mark.parametrize(
    ("suite", "is_approved"),
    [("TLS_AES_256_GCM_SHA384", True), ("TLS_CHACHA20_POLY1305_SHA256", False)],
)
def test_it_prepares_a_node_over_approved_tls_only(
    fips_agent, project, guest_root, tmp_path, suite, is_approved
):
    authority = Authority(tmp_path / "ca", "ca")
    pair = authority.issue("files", "/CN=files", ("files.test",))
    served = write(tmp_path / "served/a", "fetched").parent
    digest = run("sha256sum", served / "a").stdout.split()[0]
    server = ("openssl", "s_server", "-accept", "127.0.0.1:8445", "-WWW", "-tls1_3")
    server += ("-ciphersuites", suite, "-cert", pair.certificate, "-key", pair.key)
    settings = f"node.certs.files.pem = {json.dumps(authority.certificate.read_text())}\n"
    settings += file("/etc/a", url="https://files.test:8445/a", sha256=digest)
    project.nodeprep("keygen", "p256", "--algorithm", "p256")
    for ending in ("key", "pub"):
        (project.folder / f"p256.{ending}").replace(project.folder / f"fleet.{ending}")
    with (
        background("env", "-C", served, *server, log=tmp_path / "log"),
        Chroot(tmp_path / "node", guest_root, fips_agent, project, wired=True) as node,
    ):
        node.write("/etc/hosts", "127.0.0.1 files.test\n")
        node.deliver(settings)
        if is_approved:
            node.prepare()
            assert node.read("/etc/a") == "fetched"
        else:
            node.start("nodeprep-agent run")
            wait_for("a refusal", lambda: "no shared cipher" in (tmp_path / "log").read_text(), 60)
            assert not node.path("/etc/a").exists()
