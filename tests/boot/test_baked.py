"""Images that Packer made with ami-build/, and the nodes that boot from them."""

import shutil
from dataclasses import dataclass

import pytest
from release import bakery
from release.checkout import packages_of
from release.extras import add_rpm, add_sudo
from rig import node, pki
from rig.host import run, write
from rig.image import Image
from rig.registry import mirror_url

from boot import prepared
from boot.prepared import Joined

pytestmark = pytest.mark.slow

BAKEABLE = """
    [node.files."/etc/motd"]
    content = "Authorised use only"

    [node.sysctl]
    "vm.max_map_count" = 262145

    [node.modules.br_netfilter]

    [[node.scripts]]
    name = "ahead"
    phase = "bake"
    when = "once"
    run = 'printf %s "$https_proxy" | sha256sum >> /opt/ran'
"""
RETIRED = f"""
    [node.certs.retired]
    file = "retired.crt"

    [node.mirrors."closed.rig.test"]
    endpoints = ["{mirror_url()}"]
"""
BAKED_STEPS = ("certs", "mirrors", "files", "sysctl", "modules", "script:ahead")
THEIR_CA = "usr/local/share/ca-certificates/theirs.crt"
THEIR_MIRROR = "etc/containerd/certs.d/theirs.rig.test/hosts.toml"
BUILD_ONLY = "http://proxy-of-the-build.rig.test:3128/?it's=$odd"

#: What EC2's own services leave behind, some of it only as they stop.
TRACES = """
    mkdir -p /etc/eks/nodeadm/udev-net-manager/{id} /var/lib/amazon/ssm/{id}
    mkdir -p /etc/iscsi /lib/open-iscsi
    touch /lib/open-iscsi/startup-checks.sh
    echo InitiatorName=iqn.{id} > /etc/iscsi/initiatorname.iscsi
    systemd-run --remain-after-exit -p 'ExecStop=/bin/sh -c "echo {id} > /var/log/last-words"' true
"""
IDENTITY = """
    cat /etc/machine-id /proc/sys/kernel/random/boot_id
    hostname
    cut -d' ' -f2 /etc/ssh/ssh_host_*.pub /root/.ssh/authorized_keys
"""


@dataclass(frozen=True)
class Result:
    image: bakery.Baked
    #: Strings that belong to the instance that the image was built on.
    identity: list[str]


def settings(flavour, ami=True, retired=True):
    return prepared.settings(flavour, ami) + BAKEABLE + (RETIRED if retired else "")


@pytest.fixture(scope="module")
def authorities(site, fleet):
    found = {name: pki.Authority(site.folder / name, name) for name in ("retired", "theirs")}
    shutil.copy(found["retired"].certificate, fleet.public_key.with_name("retired.crt"))
    return found


@pytest.fixture(scope="module")
def packages(tmp_path_factory, agent):
    return packages_of(agent, tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="module")
def bake(site, fleet, nodeprep, packages, authorities):
    """Gives the `Result` of a flavour's image build, which runs once."""
    results = {}

    def theirs(tree):
        write(tree / THEIR_CA, authorities["theirs"].certificate.read_text())
        run("chroot", tree, "env", "-i", "PATH=/usr/sbin:/usr/bin", "update-ca-certificates")
        write(tree / THEIR_MIRROR, f'[host."{mirror_url()}"]\n')

    def build(flavour):
        folder = site.folder / f"packer-{flavour}"
        # The AMI's id is not known yet, so this manifest is not quite the one that nodes get.
        ahead = fleet.build(f"ahead-{flavour}", settings(flavour, ami=False))
        write(folder / "out/manifest.json", ahead.envelope)
        run(nodeprep, "keygen", folder / "next/fleet")
        run(nodeprep, "keygen", folder / "former")

        def former_key(tree):
            write(tree / "etc/nodeprep/trust.d/former.pub", (folder / "former.pub").read_text())

        changes = (add_sudo, former_key, add_rpm if flavour == "al2023" else theirs)
        with site.launch(f"builder-{flavour}", Image(flavour, changes), b"") as guest:
            bakery.add_user(guest)
            guest.sh(TRACES.format(id=guest.instance_id))
            identity = [guest.instance_id, BUILD_ONLY, *guest.sh(IDENTITY).split()]
            done = bakery.provision(
                *(guest, folder),
                package=str(packages["rpm" if flavour == "al2023" else "deb"]),
                trust=[str(fleet.public_key), "next/fleet.pub"],
                manifest="out/manifest.json",
                environment={"https_proxy": BUILD_ONLY},
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return Result(bakery.snapshot(guest, folder / "tree"), identity)

    def once(flavour):
        if flavour not in results:
            results[flavour] = build(flavour)
        return results[flavour]

    yield once
    for result in results.values():
        shutil.rmtree(result.image.tree)


class Baked(Joined):
    flavour: str

    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, bake):
        return bake(cls.flavour)

    @pytest.fixture(scope="class")
    @classmethod
    def build(cls, fleet, authorities):
        return fleet.build(f"baked-{cls.flavour}", settings(cls.flavour))

    @pytest.fixture(scope="class")
    @classmethod
    def guest(cls, site, result, build):
        with site.launch(f"baked-{cls.flavour}", result.image, build.user_data) as guest:
            yield guest

    def test_baked_steps_are_unchanged(self, guest):
        statuses = node.statuses(node.report(guest))
        assert {name: statuses[name] for name in BAKED_STEPS} == dict.fromkeys(
            BAKED_STEPS, "unchanged"
        )

    def test_bake_script_ran_once_with_the_builds_variables(self, guest):
        assert guest.sh("cat /opt/ran") == run("sha256sum", input=BUILD_ONLY).stdout.strip()

    def test_image_holds_nothing_of_the_instance_that_built_it(self, result):
        tree = result.image.tree
        places = [tree / name for name in ("etc", "home", "opt", "root", "tmp", "var")]
        patterns = [word for text in result.identity for word in ("-e", text)]
        assert run("grep", "-rlF", *patterns, *places, check=False).stdout == ""
        names = run("find", *places, "-printf", "%p %l\n").stdout
        assert [text for text in result.identity if text in names] == []
        assert (tree / "etc/machine-id").read_text() == ""
        for path in (
            "var/lib/systemd/random-seed",
            "tmp/nodeprep-build",
            "var/lib/cloud/instances",
        ):
            assert not (tree / path).exists(), path

    def test_node_has_an_identity_of_its_own(self, guest, result):
        own = guest.sh(IDENTITY).split()
        assert len(own) >= 5
        assert set(own) & set(result.identity) == set()

    def test_image_trusts_the_listed_keys_and_no_other(self, site, fleet, result):
        keys = result.image.tree / "etc/nodeprep/trust.d"
        listed = (fleet.public_key, site.folder / f"packer-{self.flavour}/next/fleet.pub")
        assert {key.read_text() for key in keys.iterdir()} == {key.read_text() for key in listed}

    def test_gate_holds_through_an_upgrade_and_goes_with_the_package(self, guest, ready, packages):
        kind = "rpm" if self.flavour == "al2023" else "deb"
        kubelet = node.KUBELET_UNITS[self.flavour]
        guest.sh(f"base64 -d > /tmp/agent.{kind}", input=run("base64", packages[kind]).stdout)
        upgrade, remove = {
            "rpm": ("rpm -U --replacepkgs /tmp/agent.rpm", "rpm -e nodeprep-agent"),
            "deb": ("dpkg -i /tmp/agent.deb", "dpkg -r nodeprep-agent"),
        }[kind]
        running = f"systemctl show -P InvocationID nodeprep containerd {kubelet}"
        before = guest.sh(running)
        guest.sh(f"rm /run/nodeprep/ready; {upgrade}")
        assert guest.sh(running) == before
        assert guest.run(f"systemctl restart {kubelet}").returncode != 0

        guest.sh(remove)
        # The snap's unit is not ordered after containerd.
        guest.sh("systemctl reset-failed; systemctl restart containerd")
        guest.sh(f"systemctl restart {kubelet}")
        assert guest.sh(f"systemctl is-active containerd {kubelet}").split() == ["active"] * 2


class TestAl2023(Baked):
    flavour = "al2023"


class TestUbuntu(Baked):
    flavour = "ubuntu"


class TestUbuntuWithLess:
    """The same image, on a manifest that has lost a CA and a mirror since."""

    @pytest.fixture(scope="class")
    @classmethod
    def guest(cls, site, fleet, bake):
        build = fleet.build("baked-less", settings("ubuntu", retired=False))
        with site.launch("baked-less", bake("ubuntu").image, build.user_data) as guest:
            yield guest

    def test_bundle_loses_that_ca_alone(self, guest, ready, bake, authorities):
        def certificates(text):
            return {part.strip() for part in text.split("-----END CERTIFICATE-----")}

        bundle = "etc/ssl/certs/ca-certificates.crt"
        baked = certificates((bake("ubuntu").image.tree / bundle).read_text())
        retired, theirs = (
            certificates(a.certificate.read_text()) - {""} for a in authorities.values()
        )
        assert retired | theirs <= baked
        assert certificates(guest.sh(f"cat /{bundle}")) == baked - retired

    def test_only_their_files_are_gone(self, guest, ready, bake):
        tree = bake("ubuntu").image.tree
        listing = "find etc opt usr/local ! -type d -printf '%p %l\\n'"
        baked = set(run("sh", "-c", listing, cwd=tree).stdout.splitlines())
        gone = baked - set((guest.sh(f"cd /; {listing}; echo .")).splitlines())
        # The anchor, the link to it, and that link's alias under the subject's hash.
        of_the_ca = {line for line in gone if "nodeprep-retired-" in line}
        assert len(of_the_ca) == 3
        assert gone - of_the_ca == {"etc/containerd/certs.d/closed.rig.test/hosts.toml "}
        for path in (THEIR_CA, THEIR_MIRROR):
            assert guest.sh(f"cat /{path}") == (tree / path).read_text().strip()
