"""What packaging/build-release makes. The aarch64 programs here only have that label."""

import hashlib
import tarfile

import pytest
from rig.host import run, write

from release.checkout import DEBIAN_NAMES, Checkout, relabelled


def release(folder, agent, controller, **options):
    checkout = Checkout(folder / "checkout")
    for arch in DEBIAN_NAMES:
        checkout.add_agent(arch, relabelled(agent, arch))
    # CI's artifacts lose their modes.
    write(folder / "controller", controller, 0o600)
    write(checkout.folder / "examples/fleet/keys/fleet.key", "secret")
    checkout.script("build-release", "controller", cwd=folder, **options)
    return checkout


def digests(checkout):
    files = (checkout.dist / "release").iterdir()
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


@pytest.fixture(scope="module")
def controller(nodeprep, tmp_path_factory):
    """Stripped as a release is, since compressing the symbols takes long."""
    stripped = tmp_path_factory.mktemp("controller") / "nodeprep"
    run("strip", "-o", stripped, nodeprep)
    return stripped.read_bytes()


@pytest.fixture(scope="module")
def released(tmp_path_factory, agent, controller):
    return release(tmp_path_factory.mktemp("release"), agent, controller)


@pytest.fixture(scope="module")
def archive(released):
    return released.dist / f"release/nodeprep-{released.version}-linux-x86_64.tar.gz"


def test_checksums_cover_every_file(released, archive):
    version = released.version
    expected = {archive.name}
    for arch, debian in DEBIAN_NAMES.items():
        expected.add(f"nodeprep-agent-{arch}")
        expected.add(f"nodeprep-agent_{version}_{debian}.deb")
        expected.add(f"nodeprep-agent-{version}-1.{arch}.rpm")
    checked = run("sha256sum", "--strict", "--check", "SHA256SUMS", cwd=archive.parent).stdout
    assert {line.removesuffix(": OK") for line in checked.splitlines()} == expected
    assert set(digests(released)) == expected | {"SHA256SUMS"}


@pytest.mark.parametrize("arch", DEBIAN_NAMES)
def test_packages_name_their_architecture(released, arch):
    [deb] = released.dist.glob(f"release/*_{DEBIAN_NAMES[arch]}.deb")
    [rpm] = released.dist.glob(f"release/*.{arch}.rpm")
    assert run("dpkg-deb", "--field", deb, "Architecture").stdout.strip() == DEBIAN_NAMES[arch]
    assert run("rpm", "--query", "--package", "--queryformat", "%{arch}", rpm).stdout == arch


def test_archive_has_the_guides_and_no_stray_file(archive):
    with tarfile.open(archive) as tar:
        names = {member.name.partition("/")[2] for member in tar}
        assert {(member.uid, member.mode) for member in tar} == {(0, 0o644), (0, 0o755)}
    assert names >= {"LICENSE", "docs/bake.md", "ami-build/build.pkr.hcl"}
    assert not [name for name in names if name.endswith(".key")]


def test_unpacked_controller_pins_the_agents_beside_it(released, archive, tmp_path):
    run("tar", "--extract", "--strip-components", 1, "--file", archive, cwd=tmp_path)
    released.script("check-programs", "nodeprep", "nodeprep-agent-x86_64", cwd=tmp_path)
    fleet = """
        version = 1
        cluster = { name = "prod", region = "us-east-1" }
        delivery = { agent = "pulled", store = "s3://bucket/prefix" }
    """
    folder = write(tmp_path / "fleet/nodeprep.toml", fleet).parent
    run(tmp_path / "nodeprep", "keygen", "k", cwd=folder)
    run(tmp_path / "nodeprep", "build", "--key", "k.key", "--out", "out", cwd=folder)
    user_data = (folder / "out/default/user-data").read_text()
    for arch in DEBIAN_NAMES:
        assert digests(released)[f"nodeprep-agent-{arch}"] in user_data


def test_same_programs_give_the_same_bytes(released, agent, controller, tmp_path):
    (tmp_path / "a temporary folder").mkdir()
    elsewhere = {"TZ": "Asia/Tokyo", "TMPDIR": str(tmp_path / "a temporary folder")}
    write(tmp_path / "home/.rpmmacros", "%packager someone\n")
    again = release(
        tmp_path / "else where",
        agent,
        controller,
        umask=0o077,
        HOME=str(tmp_path / "home"),
        **elsewhere,
    )
    assert digests(again) == digests(released)


def test_a_failed_run_leaves_the_last_release_alone(released):
    before = digests(released)
    done = released.script("build-release", "README.md", check=False)
    assert done.returncode == 1
    assert "README.md is not a Linux program" in done.stderr
    assert digests(released) == before


def test_check_of_the_programs_fails_with_a_broken_agent(released, nodeprep):
    done = released.script("check-programs", nodeprep, "/bin/false", check=False)
    assert done.returncode == 1
