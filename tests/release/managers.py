"""dpkg and rpm at work inside a `Chroot`, and a watch on what they delete."""

import ctypes
import os
import struct
from contextlib import contextmanager, suppress

COMMANDS = {
    "deb": {
        "install": "dpkg --install",
        "foreign": "--force-architecture",
        "remove": "dpkg --remove nodeprep-agent",
        "verify": "dpkg --verify nodeprep-agent",
        "version": "dpkg-query --show --showformat '${Version}' nodeprep-agent",
    },
    "rpm": {
        "install": "rpm --upgrade --replacepkgs",
        "foreign": "--ignorearch",
        "remove": "rpm --erase nodeprep-agent",
        "verify": "rpm --verify nodeprep-agent",
        "version": "rpm --query --queryformat '%{version}' nodeprep-agent",
    },
}
#: Debian's build of rpm says this before each installation.
ADVICE = ("rpm: RPM should not be used directly", "rpm: However assuming you know")
IN_MOVED_FROM, IN_DELETE = 0x40, 0x200


class Manager:
    """Each method fails on a warning too, since rpm exits 0 after a failed script."""

    def __init__(self, kind, node):
        self.kind, self._node, self._commands = kind, node, COMMANDS[kind]

    def _quietly(self, command):
        done = self._node.sh(command)
        assert [line for line in done.stderr.splitlines() if not line.startswith(ADVICE)] == []
        return done.stdout

    def install(self, packages, foreign=False):
        path, install = f"/tmp/package.{self.kind}", self._commands["install"]
        self._node.write(path, packages[self.kind].read_bytes())
        if foreign:
            # dpkg warns of the architecture.
            self._node.sh(f"{install} {self._commands['foreign']} {path}")
        else:
            self._quietly(f"{install} {path}")

    def remove(self):
        self._quietly(self._commands["remove"])

    def altered_files(self):
        return self._quietly(self._commands["verify"])

    def version(self):
        return self._quietly(self._commands["version"])


@contextmanager
def names_removed_from(folders):
    """A list that, after the block, holds each name that left a folder, however briefly."""
    libc = ctypes.CDLL(None)
    watch, names, events = libc.inotify_init1(os.O_NONBLOCK), [], b""
    try:
        for folder in folders:
            assert libc.inotify_add_watch(watch, bytes(folder), IN_MOVED_FROM | IN_DELETE) > 0
        yield names
        with suppress(BlockingIOError):
            events = os.read(watch, 1 << 20)
    finally:
        os.close(watch)
    while events:
        end = 16 + struct.unpack_from("I", events, 12)[0]
        names.append(events[16:end].rstrip(b"\0").decode())
        events = events[end:]
