"""`mount_options` with the real `mount`, in the chroot's own mount namespace."""

import pytest

from system.chroot import AGENT

STEP = "mount-options"
IMAGES_LINES = "# the image's\r\ntmpfs\t/home  tmpfs size=7m,nosuid,noatime 0 0"
ALL = "['nodev', 'nosuid', 'noexec']"


@pytest.fixture(autouse=True, params=["private", "shared"])
def mounted(request, node):
    """systemd makes every mount shared. These have no peer outside the namespace."""
    node.sh(f"mount --make-r{request.param} /")
    node.write("/etc/fstab", IMAGES_LINES, 0o640)
    node.sh("mount /home")


def options(node, path):
    """Those of the topmost mount."""
    return set(node.sh(f"findmnt -no OPTIONS {path}").stdout.split()[-1].split(","))


def can_execute(node, folder):
    node.sh(f"cp /bin/true {folder}/true")
    return node.sh(f"{folder}/true", check=False).returncode == 0


def test_a_mount_keeps_its_other_options_and_gets_back_just_those_that_it_had(node):
    before = options(node, "/home")
    node.deliver(f"node.mount_options.'/home' = {ALL}")
    assert node.converge().statuses[STEP] == "changed"
    assert options(node, "/home") == before | {"nodev", "noexec"}
    assert not can_execute(node, "/home")
    node.sh("umount /home && mount /home")
    assert node.prepare().statuses[STEP] == "unchanged"
    node.deliver("node.mount_options.'/home' = ['nodev']")
    node.converge()
    assert options(node, "/home") == before | {"nodev"}
    node.deliver("")
    node.converge()
    assert options(node, "/home") == before
    assert node.path("/etc/fstab").read_bytes() == IMAGES_LINES.encode()
    assert node.mode("/etc/fstab") == "640 0:0"


def test_a_read_only_mount_stays_so(node):
    node.sh("mount -o remount,bind,ro none /home")
    node.deliver("node.mount_options.'/home' = ['noexec']")
    node.converge()
    assert {"ro", "noexec"} <= options(node, "/home")


def test_a_plain_directory_is_bound_onto_itself_and_its_line_does_the_same(node):
    node.write("/home/shared/file", "kept")
    node.deliver("node.mount_options.'/home/shared' = ['noexec']")
    node.converge()
    assert node.read("/home/shared/file") == "kept"
    assert not can_execute(node, "/home/shared") and can_execute(node, "/home")
    bound = options(node, "/home/shared")
    assert "nosuid" in bound
    node.sh("umount /home/shared && mount --all")
    assert options(node, "/home/shared") == bound
    assert node.prepare().statuses[STEP] == "unchanged"
    node.deliver("")
    node.converge()
    assert node.sh("findmnt /home/shared", check=False).returncode == 1
    assert node.read("/home/shared/file") == "kept" and "shared" not in node.read("/etc/fstab")


def test_no_mount_below_is_hidden_or_lost(node):
    node.sh("mkdir -p /srv/data /srv/tmp; mount -t tmpfs data /srv/data; echo kept >/srv/data/file")
    node.deliver("node.mount_options = { '/srv' = ['noexec'], '/srv/tmp' = ['nodev'] }")
    node.converge()
    assert node.read("/srv/data/file") == "kept\n"
    assert not can_execute(node, "/srv") and not can_execute(node, "/srv/tmp")
    node.deliver("")
    node.converge()
    assert node.read("/srv/data/file") == "kept\n"
    assert can_execute(node, "/srv") and can_execute(node, "/srv/tmp")


def test_what_is_mounted_below_a_bind_has_no_second_entry_for_a_scanner_to_find(node):
    node.sh("mkdir -p /srv/disk /srv/tmp; mount -t tmpfs disk /srv/disk; mkdir /srv/disk/pod")
    node.deliver("node.mount_options = { '/srv' = ['nodev'], '/srv/tmp' = ['noexec'] }")
    node.converge()
    for mount_again in "true", "umount /srv/disk/pod /srv/disk /srv/tmp /srv && mount --all":
        node.sh(f"{mount_again} && mount -t tmpfs pod /srv/disk/pod")
        for path in "/srv/tmp", "/srv/disk/pod":
            assert node.sh(f"grep -c ' {path} ' /proc/mounts").stdout == "1\n"
        assert {"nodev", "noexec"} <= options(node, "/srv/tmp")
        assert "shared" in node.sh("findmnt -no PROPAGATION /srv").stdout


def test_a_mount_on_top_and_a_changed_line_are_drift_that_a_repair_puts_right(node):
    node.deliver("node.mount_options.'/home' = ['noexec']\nnode.watch.on_drift = 'repair'")
    node.prepare()
    for change in "mount -t tmpfs other /home", "sed -i s/,noexec// /etc/fstab":
        node.sh(change)
        assert node.check().steps[STEP]["code"] == "differs"
        # It fails after the repair, since there is no API server.
        node.sh(f"{AGENT} watch", check=False)
        assert node.check().statuses[STEP] == "unchanged"
        assert not can_execute(node, "/home") and "noexec" in node.read("/etc/fstab")


def test_a_link_and_a_volume_that_is_not_mounted_are_refused(node):
    node.sh("umount /home; ln -s /usr/bin /programs")
    for path, words in ("/programs", "is a link to /usr/bin"), ("/home", "it is not mounted"):
        node.deliver(f"node.mount_options.'{path}' = ['noexec']")
        assert words in node.fails(STEP, "wrong-image")
    assert node.path("/etc/fstab").read_bytes() == IMAGES_LINES.encode()
