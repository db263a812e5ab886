"""One guest loses its power in the middle of the certificate and disk steps, twice, and then joins.

Whatever it had not written out is lost, as on a real machine: the test syncs nothing.
"""

import pytest
from boot import prepared
from boot.conftest import baked, cluster, fleet, pod, ready, registry, site  # noqa: F401
from boot.prepared import DISKS, MOUNT, Joined, OnTheArray
from rig import node
from rig.host import wait_for, write
from rig.image import Image
from system.project import script

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

#: Stands in front of a tool. In the boot that `/boots` names, it does `part` of the work and hangs.
HELD = """#!/bin/sh
test "$(wc -l </boots)" = {boot} && {when} || exec {tool} "$@"
{part}
echo "held {tool}" >/dev/console
exec sleep 170
"""
BUNDLE = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
HOLDS = (
    # Our root is in the bundle, and half of the image's are not.
    dict(
        boot=1,
        tool="/usr/bin/update-ca-trust",
        part=f"head -c 100000 {BUNDLE} | cat /etc/pki/ca-trust/source/anchors/* - >/dev/half;"
        f" cat /dev/half >{BUNDLE}; sync {BUNDLE}",
    ),
    # The file system has its label, and little else.
    dict(
        boot=1,
        tool="/usr/sbin/mkfs.xfs",
        part='/usr/sbin/mkfs.xfs "$@"; for last; do :; done;'
        " dd if=/dev/zero of=$last bs=512 seek=1 count=2048 conv=fsync",
    ),
    # The pause image is half copied.
    dict(
        boot=2,
        tool="/usr/bin/cp",
        when='test "$3" = /var/lib/containerd/.',
        part='/usr/bin/cp "$@"; find "$4" -type f -exec truncate -s 1 {} +; sync -f "$4"',
    ),
)


def holding(tree):
    for hold in HOLDS:
        name = hold["tool"].rpartition("/")[2]
        write(tree / "usr/local/sbin" / name, HELD.format(**{"when": "true"} | hold), 0o755)
    write(tree / "boots", "")


@pytest.fixture(scope="module")
def build(fleet):  # noqa: F811
    count = script("count", "echo >>/boots; sync", when="every-boot", phase="early")
    return fleet.build("power-cut", prepared.settings("al2023", ami=True) + prepared.ARRAY + count)


@pytest.fixture(scope="module")
def guest(site, baked, build):  # noqa: F811
    image = Image("al2023", (baked, holding))
    with site.launch("power-cut", image, build.user_data, DISKS, settle=False) as guest:
        for boot in (1, 2):
            lines = [f"held {hold['tool']}" for hold in HOLDS if hold["boot"] == boot]
            for line in lines:
                wait_for(line, lambda line=line: line in guest.console(), timeout=600)
            guest.wait_for_shell()
            assert not node.gate_is_open(guest) and not node.kubelet_has_run(guest)
            guest.cut_power()
            guest.start()
        guest.settle()
        yield guest


class TestThirdBoot(Joined, OnTheArray):
    def test_every_root_of_the_image_is_still_trusted(self, guest):
        def certificates(path):
            blocks = guest.sh(f"cat {path}").split("-----BEGIN CERTIFICATE-----")[1:]
            return {"".join(block.partition("-----END")[0].split()) for block in blocks}

        roots = certificates("/usr/share/pki/ca-trust-source/anchors/roots.pem")
        assert roots and roots <= certificates(BUNDLE)

    def test_the_pause_image_is_whole_and_no_half_copy_is_left(self, guest):
        blobs = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256"
        sums = [line.split() for line in guest.sh(f"cd {blobs}; sha256sum *").splitlines()]
        assert sums and all(digest == name for digest, name in sums)
        assert guest.sh(f"ls {MOUNT}").split() == ["containerd", "kubelet", "pods"]
