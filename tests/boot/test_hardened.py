"""An image with /var, /tmp and /run noexec and a umask of 077: cloud-init can run no part."""

import pytest
from rig.image import Image, agent_copied, with_layer

from boot import prepared
from boot.prepared import DISKS, Joined, OnTheArray

pytestmark = pytest.mark.slow

SCRIPTS = """
    [[node.scripts]]
    name = "plain"
    when = "once"
    run = "echo plain >> /root/ran"

    [[node.scripts]]
    name = "python"
    when = "once"
    run = '''#!/usr/bin/env python3
print("python", file=open("/root/ran", "a"))
'''
"""


@pytest.fixture(scope="module")
def build(fleet):
    return fleet.build("hardened", prepared.settings("al2023", ami=True) + prepared.ARRAY + SCRIPTS)


@pytest.fixture(scope="module")
def guest(site, agent, build):
    image = Image("al2023", (with_layer("hardened", "noexec"), agent_copied(agent)))
    with site.launch("hardened", image, build.user_data, DISKS) as guest:
        yield guest


class TestFirstBoot(Joined, OnTheArray):
    def test_image_is_hardened(self, guest):
        for path in ("/var", "/tmp", "/run"):
            assert "noexec" in guest.sh(f"findmnt -no OPTIONS {path}"), path
        assert guest.sh("systemctl show -P UMask nodeprep cloud-init").split() == ["0077"] * 2

    def test_scripts_ran(self, guest):
        assert guest.sh("cat /root/ran").split() == ["plain", "python"]

    def test_modes_do_not_follow_the_umask(self, guest):
        listing = "find /etc/containerd/certs.d /etc/pki/ca-trust/source/anchors -printf '%y%m\\n'"
        assert set(guest.sh(listing).split()) == {"d755", "f644"}
