"""Changes that give the guest's Debian tree what an EKS image has for installing software."""

import tempfile
from pathlib import Path

from rig.host import run, setting, write

SHELL_PACKAGE = """
Name: shell
Version: 1
Release: 1
Summary: Tells rpm of the tree's shell
License: none
BuildArch: noarch
Provides: /bin/sh
%description
%files
"""


def _copy(name, tree):
    source = setting("NODEPREP_TOOLS") / "guest-extras" / name
    run("cp", "--archive", source / "usr", source / "etc", tree)


def add_rpm(tree):
    """The real rpm, with a database that knows of /bin/sh alone. `tree` is a plain folder."""
    _copy("rpm", tree)
    write(tree / "etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    with tempfile.TemporaryDirectory() as top:
        spec = write(Path(top) / "shell.spec", SHELL_PACKAGE)
        run("env", f"HOME={top}", "rpmbuild", "-bb", "--define", f"_topdir {top}", spec)
        [package] = Path(top).glob("RPMS/noarch/*.rpm")
        run("rpm", "--root", tree, "--dbpath", "/var/lib/rpm", "--install", "--justdb", package)


def add_sudo(tree):
    _copy("sudo", tree)
    write(tree / "etc/sudoers", "Defaults !fqdn\nALL ALL=(ALL) NOPASSWD:ALL\n", 0o440)
