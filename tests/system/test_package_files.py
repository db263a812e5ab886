"""Package files under real dpkg and rpm, and what a repair under pods may install."""

import hashlib

import pytest
from rig import repository, vendor
from rig.host import run, setting, write
from rig.outside import FILES_URL
from rig.vendor import Package

from system.chroot import AGENT
from system.project import PROXIED

STEP = "package-files"
REPAIRING = "node.watch.on_drift = 'repair'\n"


class Manager:
    """One family's packages, for a node and the server behind its proxy."""

    def __init__(self, node, outside, is_rpm):
        self.node, self._outside, self.is_rpm = node, outside, is_rpm

    def _build(self, package):
        if self.is_rpm:
            return package.rpm(self.node.path("/"), self.node.sh)
        return package.deb(self._outside.files)

    def _file_name(self, package):
        return f"{package.name}-{package.version}.{'rpm' if self.is_rpm else 'deb'}"

    def publish(self, *packages, folder=None):
        """Makes these the image's sources: behind the proxy, or in a `folder` of the node."""
        place = folder or "/published"
        index = ""
        for package in packages:
            content, name = self._build(package), self._file_name(package)
            write(self.node.path(f"{place}/{name}"), content)
            index += f"{package.control()}Filename: ./{name}\nSize: {len(content)}\n"
            index += f"SHA256: {hashlib.sha256(content).hexdigest()}\n\n"
        if self.is_rpm:
            self.node.sh(f"createrepo_c {place}")
        else:
            self.node.write(f"{place}/Packages", index)
        if folder is None:
            served = self._outside.files / ("dnf" if self.is_rpm else "apt")
            run("cp", "--recursive", "--no-target-directory", self.node.path(place), served)
        elif self.is_rpm:
            self.node.write("/etc/yum.repos.d/a.repo", f"[a]\nbaseurl=file://{place}\ngpgcheck=0\n")
        else:
            self.node.write("/etc/apt/sources.list", f"deb [trusted=yes] file:{place} ./\n")

    def install(self, package):
        """Makes one that is published a package of the image."""
        command = "rpm --install" if self.is_rpm else "dpkg --install"
        self.node.sh(f"{command} /published/{self._file_name(package)}")

    def serve(self, package, content=None):
        """Gives the settings that ask for it as `sensor`."""
        content = content or self._build(package)
        name = f"{package.name}-{package.version}"
        write(self._outside.files / name, content)
        keys = vendor.source(f"{FILES_URL}/{name}", content)
        lines = (f"node.package_files.sensor.x86_64.{key} = '{it}'\n" for key, it in keys.items())
        return PROXIED + "".join(lines)

    def offer(self, *names):
        """Puts packages of these names in the image's sources."""
        if self.is_rpm:
            self.node.sh("rm -rf /build")
            repository.rpms(self.node, self._outside.files / "dnf", names)
        else:
            repository.debs(self._outside.files / "apt", {name: {} for name in names})

    def remove(self, *names):
        command = "rpm --erase" if self.is_rpm else "dpkg --remove"
        self.node.sh(f"{command} {' '.join(names)}")

    def version(self, name):
        path = self.node.path(f"/usr/share/{name}/installed")
        return path.read_text() if path.exists() else None

    def repair(self):
        """The check fails in the end, since there is no API server."""
        return self.node.sh(f"{AGENT} watch 2>&1", check=False).stdout


@pytest.fixture(params=["deb", pytest.param("rpm", marks=pytest.mark.slow)])
def family(request):
    return request.param


@pytest.fixture
def guest_root(guest_root, family):
    return f"{guest_root}:{setting('NODEPREP_TOOLS') / 'dnf'}" if family == "rpm" else guest_root


@pytest.fixture
def manager(node, outside, family):
    if family == "rpm":
        repository.use_dnf(node)
    else:
        node.write("/etc/apt/sources.list", f"deb [trusted=yes] {FILES_URL}/apt ./\n")
    return Manager(node, outside, family == "rpm")


def test_it_is_installed_upgraded_and_taken_back_without_the_images_sources(node, outside, manager):
    for version in 1, 2, 1:
        node.deliver(manager.serve(Package("vendor-sensor", version)))
        assert node.converge().statuses[STEP] == "changed"
        assert manager.version("vendor-sensor") == str(version)
    assert not [asked for asked in outside.asked() if "/apt" in str(asked) or "/dnf" in str(asked)]
    outside.forget_requests()
    node.reboot()
    assert node.prepare().steps[STEP]["detail"] == "install vendor-sensor 1-1"
    assert outside.asked() == []
    manager.remove("vendor-sensor")
    assert node.check().steps[STEP]["code"] == "differs"


def test_what_it_needs_comes_from_the_images_sources(node, manager):
    settings = manager.serve(Package("sensor", needs="alpha"))
    manager.offer("alpha")
    node.deliver(settings)
    node.converge()
    assert (manager.version("sensor"), manager.version("alpha")) == ("1", "")


def test_one_whose_script_fails_keeps_the_node_out_until_that_passes(node, manager):
    node.deliver(manager.serve(Package("sensor", after="test -e /fixed")))
    for _ in range(2):
        node.fails(STEP, "tool-failed")
    node.write("/fixed", "")
    node.converge()


def test_another_kind_of_file_and_another_hash_are_named(node, outside, manager):
    settings = manager.serve(Package("sensor"), b"<html>Sign in</html>")
    node.deliver(settings)
    assert "which this image needs" in node.fails(STEP, "wrong-image")
    write(outside.files / "sensor-1", "other")
    node.fails(STEP, "wrong-hash")


@pytest.mark.parametrize(
    "package",
    [
        Package("sensor", files={"/usr/local/bin/kubelet": "#!/bin/sh"}),
        Package("sensor", needs="kubelet"),
    ],
    ids=["it holds kubelet", "it needs kubelet"],
)
def test_under_pods_nothing_replaces_kubelet(node, manager, package):
    settings = manager.serve(package)
    manager.offer("kubelet", "alpha")
    node.deliver(settings + REPAIRING + "node.packages = ['alpha']\n")
    node.prepare()
    manager.remove("sensor", "alpha", *package.needs.split())
    assert "no update does under pods" in manager.repair()
    versions = [manager.version(name) for name in ("alpha", "sensor", "kubelet")]
    assert versions == ["", None, None]
