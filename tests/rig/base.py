"""The cached Debian tree that every guest starts from. `python -m rig.base` builds it.

It holds only what is slow to make and rarely changes; rig.image adds the rest for each guest.
"""

import fcntl
import hashlib
import shutil
from pathlib import Path

from rig import oci
from rig.host import run, setting, write

PACKAGES = """
    attr ca-certificates cloud-init containerd containernetworking-plugins curl dbus e2fsprogs fdisk
    iproute2 iptables jq kmod linux-image-cloud-amd64 mdadm openssh-server procps python3-toml
    systemd systemd-sysv udev xfsprogs
""".split()  # noqa: SIM905

#: The kernel has NVMe and ext4 built in, so no time is spent on making an initrd.
NO_INITRD = """
    chroot "$1" dpkg-divert --local --rename --add /usr/sbin/update-initramfs
    ln -s /bin/true "$1/usr/sbin/update-initramfs"
"""

#: AL2023 ships its sandbox image inside /var/lib/containerd, under a name that cannot be pulled.
PAUSE_IMAGE = "localhost/kubernetes/pause:latest"
IMPORT_PAUSE_IMAGE = """
    mount -t proc proc /proc
    mount -t tmpfs tmpfs /run
    containerd --config /dev/null &
    ctr --connect-timeout 2m --namespace k8s.io images import /etc/eks/pause.tar
    kill $!
    wait
"""


def _path():
    recipe = Path(__file__).read_bytes() + Path(oci.__file__).read_bytes()
    return setting("NODEPREP_CACHE") / f"guest-{hashlib.sha256(recipe).hexdigest()[:12]}"


def kernel():
    return next((_path() / "boot").glob("vmlinuz-*"))


def copy_to(tree):
    """Makes `tree` a copy of the cached one, which itself is never changed."""
    if not _path().exists():
        raise RuntimeError("the guest's tree is not built: start the suites with tests/run")
    run("cp", "--archive", "--reflink=auto", _path(), tree)
    return tree


def _build(tree):
    run(
        *("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=minbase"),
        "--include=" + ",".join(PACKAGES),
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
        f"--essential-hook={NO_INITRD}",
        *("bookworm", tree, (setting("NODEPREP_TOOLS") / "debian-mirror").read_text().strip()),
        timeout=1800,
    )
    write(tree / "etc/eks/pause.tar", oci.archive(PAUSE_IMAGE))
    run(
        *("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"),
        *("chroot", tree, "sh", "-ec", IMPORT_PAUSE_IMAGE),
    )


def main():
    tree = _path()
    with open(tree.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.exists():
            print(f"building {tree}", flush=True)
            draft = tree.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            _build(draft)
            draft.rename(tree)


if __name__ == "__main__":
    main()
