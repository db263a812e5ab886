"""Package repositories. Each package holds one file, /usr/share/NAME/installed."""

import hashlib

from rig import image
from rig.host import run, write
from rig.outside import FILES_URL

SPEC = """
Name: {name}
Version: 1
Release: 1
Summary: {name}
License: none
BuildArch: noarch
%description
{name}
%install
mkdir -p %{{buildroot}}/usr/share/{name}
touch %{{buildroot}}/usr/share/{name}/installed
%files
/usr/share/{name}
"""
#: Keeps apt from dpkg, as the timers of a fresh image do, until /release exists.
HOLDER = """
import fcntl, os, sys, time
with open(sys.argv[1], "w") as lock:
    fcntl.lockf(lock, fcntl.LOCK_EX)
    print("held", flush=True)
    while not os.path.exists("/release"):
        time.sleep(0.1)
"""


def debs(folder, packages):
    """Fills `folder` with a flat apt repository. `packages` maps names to further files."""
    index = ""
    for name, files in packages.items():
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: none\n"
        control += f"Description: {name}\n"
        tree, deb = folder / name, folder / f"{name}.deb"
        files = files | {"DEBIAN/control": control, f"usr/share/{name}/installed": ""}
        for path, text in files.items():
            write(tree / path, text, 0o755 if text.startswith("#!") else 0o644)
        run("dpkg-deb", "--root-owner-group", "--build", tree, deb)
        digest = hashlib.sha256(deb.read_bytes()).hexdigest()
        index += (
            f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n\n"
        )
    write(folder / "Packages", index)


def rpms(node, folder, names):
    """Fills `folder` with a dnf repository, made with the node's own tools."""
    for name in names:
        node.write("/build/spec", SPEC.format(name=name))
        node.sh("rpmbuild --define '_topdir /build' --define '__os_install_post :' -bb /build/spec")
    node.sh("createrepo_c /build/RPMS")
    run("cp", "--recursive", node.path("/build/RPMS"), folder)


def use_dnf(node):
    """Makes a chroot with dnf's layer Amazon Linux, with no apt, and with the source `dnf`."""
    node.sh("rm /usr/bin/apt-get /usr/bin/dpkg /usr/bin/dpkg-query")
    node.write("/usr/lib/os-release", 'ID="amzn"\nVERSION_ID="2023"\nID_LIKE="fedora"\n')
    node.write("/etc/dnf/vars/releasever", "2023")
    node.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    node.write("/etc/yum.repos.d/a.repo", f"[a]\nname=a\nbaseurl={FILES_URL}/dnf\ngpgcheck=0\n")
    image.rpm_trust_store(node.path("/"))
