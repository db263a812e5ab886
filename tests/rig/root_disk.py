"""A guest's root disk, made from a tree with no mount and no loop device."""

import struct

from rig.host import run

SIZE = 3 << 30
SECTOR = 512
#: What lies between the first sector and the partition holds GRUB's core.
PARTITION_START = 1 << 20
GRUB_FILES = "boot/grub/i386-pc"

#: What any guest's kernel is told, after its root device.
KERNEL_OPTIONS = (
    "rootwait rw console=ttyS0 quiet systemd.show_status=error mitigations=off "
    "nvme_core.multipath=0 cryptomgr.notests no_timer_check panic=-1"
)
WHOLE, PARTITION = "/dev/nvme0n1", "/dev/nvme0n1p1"


def has_grub(tree):
    return (tree / GRUB_FILES / "core.img").exists()


def _first_sector(code):
    """A master boot record: the code, the disk's id, and one bootable Linux partition."""
    start, end = PARTITION_START // SECTOR, SIZE // SECTOR
    table = struct.pack("<B3xB3xII", 0x80, 0x83, start, end - start)
    return struct.pack("<440s4s2x64s2s", code, b"root", table, b"\x55\xaa")


def make(tree, file):
    """One file system on the whole disk or, for a tree that has GRUB, in a partition after it."""
    with open(file, "wb") as disk:
        disk.truncate(SIZE)
    start = PARTITION_START if has_grub(tree) else 0
    size = f"{(SIZE - start) >> 10}k"
    run("mke2fs", "-q", "-t", "ext4", "-E", f"offset={start}", "-d", tree, file, size)
    if start:
        with open(file, "r+b") as disk:
            disk.write(_first_sector((tree / GRUB_FILES / "boot.img").read_bytes()))
            # As it is built, that code looks for the core in the very next sector.
            disk.write((tree / GRUB_FILES / "core.img").read_bytes())
