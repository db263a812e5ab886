"""EBS volumes that the manifest names, with the agent run by hand. For `test_steps.py`."""

import pytest
from rig import node
from rig.guest import EBS_VOLUME, volume
from rig.image import LAYERS

DATA, SPARE = volume(1), volume(2)
#: The group's volumes are attached from /dev/sdf on, in the order of their names.
NAMED = {"sdf": DATA, "sdg": SPARE}
GROUP_KEYS = """
    volumes.spare = { size_gib = 4 }
    volumes.data = { size_gib = 4, snapshot = "snap-0123456789abcdef0" }
"""
MOUNT = "/mnt/data"
ON_DATA = GROUP_KEYS + '[node.disks.data]\nsource = "volume:data"\n'
FROM_A_SNAPSHOT = f"""
    mkdir -p /root/snapshot; echo precious >/root/snapshot/data
    mkfs.ext4 -qF -L theirs -d /root/snapshot {DATA.link}
    udevadm settle
"""
#: Runs a command that alone sees SELinux as on. What it mounts outside /sys is seen by all.
SELINUX = """unshare --mount --propagation unchanged sh -ec '
    mount --make-rprivate /sys
    mount -t tmpfs tmpfs /sys/fs
    mkdir /sys/fs/selinux
    echo 1 >/sys/fs/selinux/enforce
    exec "$@"
' sh"""


def writes(guest, disk):
    name = f"$(basename $(readlink -e {disk.link}))"
    return guest.sh(f"sync; awk '{{print $5, $12}}' /sys/class/block/{name}/stat")


class Volumes:
    @pytest.fixture(autouse=True)
    def blank(self, guest):
        yield
        guest.sh(f"""
            for folder in /srv/kept {MOUNT}; do ! mountpoint -q $folder || umount $folder; done
            ec2-nvme wipe {DATA.serial}
            ec2-nvme attach {DATA.serial}
            sync
        """)
        others = [disk for disk in guest.disks if disk != DATA]
        assert EBS_VOLUME in others
        assert not any(guest.was_written(disk) for disk in others)

    def test_named_volume_is_taken_and_what_is_copied_is_relabelled(self, guest, prepare):
        guest.put("/usr/sbin/restorecon", (LAYERS / "selinux/usr/sbin/restorecon").read_text())
        guest.sh("chmod +x /usr/sbin/restorecon; mkdir -p /srv/kept; echo kept >/srv/kept/file")
        # No directory is moved under a running kubelet.
        guest.sh("systemctl stop kubelet")
        report = prepare(ON_DATA + 'bind = ["/srv/kept"]', under=SELINUX)
        assert node.statuses(report)["disk:data"] == "changed"
        for path in (MOUNT, "/srv/kept/file"):
            assert node.device_under(guest, path) == guest.sh(f"readlink -e {DATA.link}")
        assert "/srv/kept/file" in guest.sh("cat /relabelled").splitlines()

    def test_file_system_from_a_snapshot_is_mounted_only_with_format_never(self, guest, prepare):
        guest.sh(FROM_A_SNAPSHOT)
        before = writes(guest, DATA)
        report = prepare(ON_DATA)
        assert report["result"] == "failed"
        assert "never" in node.step(report, "disk:data")["detail"]
        assert writes(guest, DATA) == before
        assert prepare(ON_DATA + 'format = "never"')["result"] == "ready"
        assert guest.sh(f"cat {MOUNT}/data") == "precious"

    @pytest.mark.slow
    def test_blank_volume_is_not_formatted_with_format_never(self, guest, prepare):
        before = writes(guest, DATA)
        assert node.statuses(prepare(ON_DATA + 'format = "never"'))["disk:data"] == "failed"
        assert writes(guest, DATA) == before

    @pytest.mark.slow
    def test_no_other_disk_stands_in_for_a_volume_that_is_missing(self, guest, prepare):
        guest.sh(f"ec2-nvme detach {DATA.serial}")
        assert node.step(prepare(ON_DATA), "disk:data")["code"] == "no-disk"

    @pytest.mark.slow
    def test_root_is_refused_under_a_volumes_name(self, guest, prepare):
        guest.sh("ln -sf nvme0n1 /dev/sdf")
        try:
            assert node.statuses(prepare(ON_DATA + 'format = "never"'))["disk:data"] == "failed"
        finally:
            guest.sh("rm /dev/sdf")
        assert guest.run(f"mountpoint {MOUNT}").returncode != 0
