"""ami-build's scripts in a chroot, given what Packer gives them. boot/test_baked.py boots."""

import base64

import pytest
from rig.host import write
from rig.pki import Authority

from release.checkout import REPOSITORY, packages_of

KEPT = """
    node.certs.kept.file = "root.crt"
    node.mirrors."docker.io".endpoints = ["https://mirror.corp.test"]
"""
RETIRED = """
    node.certs.retired.file = "retired.crt"
    node.mirrors."quay.io".endpoints = ["https://mirror.corp.test"]
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory, agent):
    return packages_of(agent, tmp_path_factory.mktemp("checkout"))


@pytest.fixture
def install(node, project, packages):
    def install(kind="deb", key="fleet.pub", manifest=""):
        node.write("/usr/bin/cloud-init", "#!/bin/sh\n", 0o755)
        node.write("/tmp/install.sh", (REPOSITORY / "ami-build/scripts/install.sh").read_text())
        node.write(f"/tmp/upload/an agent.{kind}", packages[kind].read_bytes())
        if manifest:
            node.write(f"/tmp/upload/{manifest}", project.manifest.read_text())
        keys = base64.b64encode((project.folder / key).read_bytes()).decode()
        given = f"UPLOAD=/tmp/upload PACKAGE='an agent.{kind}' MANIFEST='{manifest}' KEYS={keys}"
        return node.sh(f"umask 077; {given} bash /tmp/install.sh", check=False)

    return install


@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_an_image_made_from_a_baked_one_has_only_the_new_key(install, node, project, kind):
    project.nodeprep("keygen", "next")
    clean = (project.folder / "next.pub").read_text()
    write(project.folder / "windows.pub", "\ufeff" + clean.replace("\n", "\r\n"))
    for key in ("fleet.pub", "windows.pub"):
        done = install(kind, key)
        assert done.returncode == 0, done.stderr
    assert [key.read_text() for key in node.path("/etc/nodeprep/trust.d").iterdir()] == [clean]
    assert not node.path("/tmp/upload").exists()


def test_a_manifest_of_another_signer_fails_the_build(install, node, project):
    project.nodeprep("keygen", "other")
    project.build(KEPT, key="other.key")
    assert install(manifest="manifest.json").returncode == 3
    assert not node.path("/etc/containerd/certs.d/docker.io").exists()


def test_the_wrong_kind_of_package_is_named(install, node):
    node.sh("rm /usr/bin/rpm")
    done = install("rpm")
    assert done.returncode == 1
    assert "the deb for ubuntu" in done.stderr


def test_what_leaves_the_manifest_leaves_the_image_and_nothing_else_does(install, node, project):
    def files():
        return set(node.sh("find /etc /usr/local ! -type d -printf '%p %l\\n'").stdout.splitlines())

    Authority(project.folder, "retired")
    theirs = Authority(project.folder, "theirs").certificate.read_text()
    node.write("/usr/local/share/ca-certificates/theirs.crt", theirs)
    node.write("/etc/containerd/certs.d/ghcr.io/hosts.toml", '[host."https://theirs.test"]\n')
    project.build(KEPT + RETIRED)
    assert install(manifest="manifest.json").returncode == 0
    baked = files()

    node.deliver(KEPT)
    node.prepare()
    gone = baked - files()
    # The anchor, the link to it, and that link's alias under the subject's hash.
    of_the_ca = {line for line in gone if "nodeprep-retired-" in line}
    assert len(of_the_ca) == 3
    assert gone - of_the_ca == {"/etc/containerd/certs.d/quay.io/hosts.toml "}
    bundle = node.read("/etc/ssl/certs/ca-certificates.crt")
    assert theirs in bundle
    assert (project.folder / "retired.crt").read_text() not in bundle


def test_only_an_image_builder_is_cleaned(install, node):
    node.write("/tmp/clean.sh", (REPOSITORY / "ami-build/scripts/clean.sh").read_text())
    node.write("/var/log/messages", "precious")
    without_an_agent = node.sh("bash /tmp/clean.sh", check=False)
    install()
    node.deliver("")
    node.prepare()
    for done in (without_an_agent, node.sh("bash /tmp/clean.sh", check=False)):
        assert (done.returncode, done.stderr.partition(":")[0]) == (1, "not cleaning")
    assert node.read("/var/log/messages") == "precious"
