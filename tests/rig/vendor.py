"""Stand-ins for a vendor's package, as a real deb or rpm."""

import hashlib
import shutil
from dataclasses import dataclass, field

from rig.host import run, write

SPEC = """
Name: {name}
Version: {version}
Release: 1
Summary: {name}
License: none
BuildArch: noarch
AutoReqProv: no
# Debian's shell belongs to no rpm.
Provides: /bin/sh
{requires}
{replaces}
%description
{name}
%install
cp -a /build/files/. %{{buildroot}}
%post
{after}
%preun
{before_removal}
%files
{paths}
"""


@dataclass
class Package:
    name: str
    version: int = 1
    files: dict[str, str] = field(default_factory=dict)
    #: The shell that runs once its files are in place.
    after: str = "true"
    needs: str = ""
    before_removal: str = "true"
    #: Only an rpm has it.
    obsoletes: str = ""

    def _lay_out(self, tree):
        shutil.rmtree(tree, ignore_errors=True)
        files = self.files | {f"/usr/share/{self.name}/installed": str(self.version)}
        for path, text in files.items():
            write(tree / path[1:], text, 0o755 if text.startswith("#!") else 0o644)
        return files

    def control(self):
        """The deb's fields. Its version is `VERSION-1`, as the rpm's is."""
        control = f"Package: {self.name}\nVersion: {self.version}-1\nArchitecture: all\n"
        control += f"Maintainer: none\nDescription: {self.name}\n"
        if self.needs:
            control += f"Depends: {self.needs}\n"
        return control

    def deb(self, folder):
        tree, deb = folder / "vendor", folder / "vendor.deb"
        self._lay_out(tree)
        write(tree / "DEBIAN/control", self.control())
        write(tree / "DEBIAN/prerm", f"#!/bin/sh\n{self.before_removal}\n", 0o755)
        write(tree / "DEBIAN/postinst", f"#!/bin/sh\n{self.after}\n", 0o755)
        run("dpkg-deb", "--root-owner-group", "--build", tree, deb)
        return deb.read_bytes()

    def rpm(self, root, sh):
        """Made with the tools under `root`, in which `sh` runs a command."""
        shutil.rmtree(root / "build", ignore_errors=True)
        paths = "\n".join(self._lay_out(root / "build/files"))
        requires = f"Requires: {self.needs}" if self.needs else ""
        replaces = f"Obsoletes: {self.obsoletes}" if self.obsoletes else ""
        spec = SPEC.format(paths=paths, requires=requires, replaces=replaces, **vars(self))
        write(root / "build/spec", spec)
        sh("rpmbuild --define '_topdir /build' --define '__os_install_post :' -bb /build/spec")
        [built] = (root / "build/RPMS").rglob("*.rpm")
        return built.read_bytes()


def source(url, content):
    """The keys of one architecture in `package_files`."""
    return {"url": url, "sha256": hashlib.sha256(content).hexdigest()}
