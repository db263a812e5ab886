"""`packages_absent` under real dpkg and rpm. No package source is in reach."""

import pytest
from rig import repository
from rig.host import setting
from rig.vendor import Package

from system.chroot import AGENT

STEP = "packages-absent"


@pytest.fixture(params=["deb", pytest.param("rpm", marks=pytest.mark.slow)])
def family(request):
    return request.param


@pytest.fixture
def guest_root(guest_root, family):
    return f"{guest_root}:{setting('NODEPREP_TOOLS') / 'dnf'}" if family == "rpm" else guest_root


@pytest.fixture
def install(node, family, tmp_path):
    def install(*packages):
        for package in packages:
            if family == "rpm":
                node.write("/package.rpm", package.rpm(node.path("/"), node.sh))
                node.sh("rpm --install /package.rpm")
            else:
                node.write("/package.deb", package.deb(tmp_path))
                node.sh("dpkg --install /package.deb")

    if family == "rpm":
        repository.use_dnf(node)
        # An empty database is no pass.
        install(Package("filesystem"))
    return install


def present(node, *names):
    return [name for name in names if node.path(f"/usr/share/{name}/installed").exists()]


def test_only_those_that_are_named_go_and_a_repair_removes_one_that_returns(node, install):
    legacy = Package("legacy", needs="library")
    install(Package("library"), legacy, Package("legacy-docs"))
    settings = "node.packages_absent = ['Legacy', 'never-there']\n"
    node.deliver(settings + "node.watch.on_drift = 'repair'")
    assert node.converge().statuses[STEP] == "changed"
    assert present(node, "legacy", "library", "legacy-docs") == ["library", "legacy-docs"]
    install(legacy)
    assert node.check().steps[STEP]["code"] == "differs"
    # It fails after the repair, since there is no API server.
    node.sh(f"{AGENT} watch", check=False)
    assert present(node, "legacy") == []


def test_one_that_another_needs_stays_with_all_the_rest_until_that_is_named_too(node, install):
    names = "library", "client", "loner"
    install(Package("library"), Package("client", needs="library"), Package("loner"))
    node.deliver("node.packages_absent = ['loner', 'library']")
    assert "client" in node.fails(STEP, "still-needed").splitlines()[0]
    assert present(node, *names) == list(names)
    node.deliver("node.packages_absent = ['loner', 'library', 'client']")
    node.converge()
    assert present(node, *names) == []


@pytest.mark.parametrize("family", ["rpm"])
def test_a_name_with_its_version_is_no_pass(node, install, family):
    install(Package("legacy"))
    version = node.sh("rpm --query --queryformat '%{VERSION}' legacy").stdout
    node.deliver(f"node.packages_absent = ['legacy-{version}']")
    assert "write `legacy`" in node.fails(STEP, "not-proven")


def test_one_that_holds_kubelet_under_another_name_stays(node, install):
    install(Package("node-tools", files={"/opt/eks/bin/kubelet": "#!/bin/sh"}))
    node.deliver("node.packages_absent = ['node-tools']")
    assert "/opt/eks/bin/kubelet" in node.fails(STEP, "still-needed")
    assert present(node, "node-tools")


def test_a_database_that_is_damaged_or_missing_is_no_pass(node, install, family):
    install(Package("legacy"))
    database = "/var/lib/rpm/rpmdb.sqlite" if family == "rpm" else "/var/lib/dpkg/status"
    node.deliver("node.packages_absent = ['legacy']")
    for damage in f"rm -f {database}?*; echo nonsense >{database}", f"rm -f {database}*":
        node.sh(damage)
        node.fails(STEP, "tool-failed")


@pytest.mark.parametrize("family", ["deb"])
def test_a_deb_whose_configuration_is_left_is_absent(node, family):
    node.write("/deb/etc/legacy.conf", "kept")
    node.write("/deb/DEBIAN/conffiles", "/etc/legacy.conf\n")
    fields = "Package: legacy\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a\n"
    node.write("/deb/DEBIAN/control", fields)
    node.sh("dpkg-deb --build /deb /legacy.deb && dpkg --install /legacy.deb")
    node.deliver("node.packages_absent = ['legacy']")
    node.converge()
    assert "config-files" in node.sh("dpkg --status legacy").stdout
    assert node.read("/etc/legacy.conf") == "kept"
