"""What an update may do with packages under pods, and its way back, with real apt and dnf.

A chroot has no API server to ask for an update. So each is put where the agent keeps the one that
it has accepted, and a repair takes the node there, by the steps that an update runs.
"""

import hashlib
import shutil

import pytest
from rig.outside import S3_STORE
from rig.vendor import Package

from system import test_package_files
from system.chroot import INSTANCE
from system.project import PROXIED
from system.test_package_files import REPAIRING

family = test_package_files.family
guest_root = test_package_files.guest_root
manager = test_package_files.manager

KUBELET, SHIM = "/usr/bin/kubelet", "/usr/bin/shim-of-the-image"
THE_IMAGES, OTHER = "#!/bin/sh\necho image\n", "#!/bin/sh\necho other\n"
UNTIL_FIXED = "echo ran >>/runs; test -e /fixed"
only_rpm = pytest.mark.parametrize("family", [pytest.param("rpm", marks=pytest.mark.slow)])
only_deb = pytest.mark.parametrize("family", ["deb"])


class Live:
    def __init__(self, project, manager):
        self._project, self._manager, self._node = project, manager, manager.node

    def _store(self, settings):
        project = self._project
        settings = PROXIED + REPAIRING + "node.live = true\n" + settings.replace(PROXIED, "")
        delivery = f'agent = "baked", store = "{S3_STORE}", certs = ["proxy"]'
        project.build(settings, delivery=delivery)
        tree = project.folder / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        project.nodeprep("publish", "--out", tree)
        [update] = tree.rglob("latest.jsonl")
        base = hashlib.sha256(project.payload).hexdigest()[:12]
        place = f"/var/lib/nodeprep/instances/{INSTANCE}/updates/{base}/current"
        self._node.write(place, update.read_text(), 0o600)

    def boot(self, settings=""):
        self._store(settings)
        key = (self._project.folder / "fleet.pub").read_text()
        self._node.write("/etc/nodeprep/manifest.json", self._project.manifest.read_text())
        self._node.write("/etc/nodeprep/trust.d/fleet.pub", key)
        self._node.prepare()

    def _drift_after(self, settings):
        self._store(settings)
        log = self._manager.repair()
        statuses = self._node.check().statuses
        return [step for step, status in statuses.items() if status == "failed"], log

    def takes(self, settings=""):
        drifted, log = self._drift_after(settings)
        assert drifted == [], log

    def fails(self, settings, step):
        """Gives the agent's log."""
        drifted, log = self._drift_after(settings)
        assert drifted == [step], log
        return log

    def listing(self, *entries):
        """Each entry is a name, or a package whose version is pinned."""
        pin = "{0.name}-{0.version}-1" if self._manager.is_rpm else "{0.name}={0.version}-1"
        names = [it if isinstance(it, str) else pin.format(it) for it in entries]
        return f"node.packages = {names}\n"


@pytest.fixture
def live(project, manager):
    return Live(project, manager)


@pytest.mark.parametrize("entry", ["node-tools", "top"])
def test_no_package_of_the_sources_writes_over_kubelet(node, manager, live, entry):
    holder = Package("node-tools", files={KUBELET: OTHER})
    manager.publish(holder, Package("top", needs=holder.name))
    live.boot()
    node.write(KUBELET, THE_IMAGES, 0o755)
    assert f"it would replace {KUBELET}" in live.fails(live.listing(entry), "packages")
    assert (node.read(KUBELET), manager.version(holder.name)) == (THE_IMAGES, None)


def test_nor_does_one_of_a_source_on_the_nodes_own_disk(node, manager, live):
    packages = Package("node+tools", files={KUBELET: OTHER}), Package("plain")
    manager.publish(*packages, folder="/srv/repo")
    live.boot()
    node.write(KUBELET, THE_IMAGES, 0o755)
    assert f"it would replace {KUBELET}" in live.fails(live.listing("node+tools"), "packages")
    live.takes(live.listing("plain"))
    live.takes()
    assert (node.read(KUBELET), manager.version("plain")) == (THE_IMAGES, None)


@only_deb
@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "words"), [(500, f"it would replace {KUBELET}"), (6000, "more than can be examined")]
)
def test_a_long_list_of_files_does_not_hide_kubelet(node, manager, live, count, words):
    folder = "/usr/share" + f"/{'d' * 200}" * 15
    files = {f"{folder}/{number}": "" for number in range(count)}
    settings = manager.serve(Package("sensor", files=files | {KUBELET: OTHER}))
    live.boot()
    node.write(KUBELET, THE_IMAGES, 0o755)
    assert words in live.fails(settings, "package-files")
    assert node.read(KUBELET) == THE_IMAGES


def test_a_fix_that_was_published_after_the_boot_is_found(manager, live):
    first, fixed = Package("lib", 1), Package("lib", 2)
    manager.publish(first)
    live.boot(live.listing(first))
    manager.publish(first, fixed)
    live.takes(live.listing(fixed))
    assert manager.version("lib") == "2"
    live.takes(live.listing(first))
    assert manager.version("lib") == "1"


def test_an_upgrade_whose_script_fails_is_not_proven_by_a_second_try(node, manager, live):
    first, failing = Package("lib", 1), Package("lib", 2, after=UNTIL_FIXED)
    manager.publish(first, failing, Package("other"))
    manager.install(first)
    live.boot()
    live.fails(live.listing(failing), "packages")
    live.takes(live.listing("other"))
    live.fails(live.listing(failing, "other"), "packages")
    node.write("/fixed", "")
    node.write("/runs", "")
    for _ in range(2):
        live.takes(live.listing(failing, "other"))
    assert node.read("/runs") == "ran\n"


@only_rpm
@pytest.mark.parametrize("step", ["packages", "package-files"])
def test_much_output_does_not_hide_a_dependency_that_fails(node, manager, live, step):
    top = Package("top", needs="dep", after="seq 4000")
    manager.publish(Package("dep", after=UNTIL_FIXED), top)
    settings = live.listing("top") if step == "packages" else manager.serve(top)
    live.boot()
    assert "own script failed" in live.fails(settings, step)
    live.takes()
    live.fails(settings, step)
    node.write("/fixed", "")
    live.takes(settings)


@pytest.mark.parametrize("source", ["packages", "package_files"])
@pytest.mark.parametrize("is_at_boot", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_file_of_the_image_returns_when_the_package_goes(node, manager, live, source, is_at_boot):
    first, second = (Package("fix", version, files={SHIM: OTHER}) for version in (1, 2))
    manager.publish(first, second)
    ask = live.listing if source == "packages" else manager.serve
    node.write(SHIM, THE_IMAGES, 0o750)
    live.boot(ask(first) if is_at_boot else "")
    for package in first, second:
        live.takes(ask(package))
    assert node.read(SHIM) == OTHER
    live.takes()
    assert (node.read(SHIM), node.path(SHIM).stat().st_mode & 0o777) == (THE_IMAGES, 0o750)
    assert manager.version("fix") is None


@only_rpm
class TestObsoletes:
    @pytest.fixture(autouse=True)
    def packages(self, manager):
        old = Package("old", 2)
        manager.publish(
            old, Package("new", obsoletes="old < 3"), Package("other", obsoletes="old < 2")
        )
        manager.install(old)

    def test_an_update_removes_no_package_that_it_does_not_name(self, manager, live):
        live.boot()
        for settings, step in (
            (live.listing("new"), "packages"),
            (manager.serve(Package("new", obsoletes="old")), "package-files"),
        ):
            assert "it would replace the package old" in live.fails(settings, step)
        live.takes(live.listing("other"))
        assert [manager.version(name) for name in ("old", "new", "other")] == ["2", None, "1"]

    def test_one_that_took_anothers_place_at_the_boot_stays(self, manager, live):
        live.boot(live.listing("new"))
        live.takes()
        assert (manager.version("old"), manager.version("new")) == (None, "1")


def test_going_back_from_a_renamed_package_file_needs_no_source(outside, manager, live):
    earlier = manager.serve(Package("old"))
    live.boot(earlier)
    live.takes(manager.serve(Package("new")))
    assert manager.version("old") is None
    (outside.files / "old-1").unlink()
    live.takes(earlier)
    assert (manager.version("old"), manager.version("new")) == ("1", None)


def test_a_package_that_will_not_go_is_drift_and_blocks_nothing(node, manager, live):
    live.boot(manager.serve(Package("sensor", before_removal="test -e /fixed")))
    live.fails("", "dropped-packages")
    node.reboot()
    node.prepare()
    node.write("/fixed", "")
    live.takes()
    assert manager.version("sensor") is None


def test_a_pin_and_a_file_of_one_package_are_never_both_proven(manager, live):
    pinned = Package("vendor", 1)
    manager.publish(pinned)
    live.boot(live.listing(pinned))
    live.fails(manager.serve(Package("vendor", 2)) + live.listing(pinned), "packages")
