"""Masks and mount options under the real systemd: at first, after a reboot, and once they go.

One guest goes through all of it, so the tests depend on their order.
"""

import json

import pytest
from rig import node
from rig.fleet import AMI, GROUP
from rig.host import run, wait_for, write
from rig.image import Image, agent_copied
from rig.registry import mirror_url

pytestmark = pytest.mark.slow

PLAIN = f'[groups.{GROUP}]\nami = "{AMI}"\n'
SETTINGS = f"""
    [node]
    certs.private.file = "private-ca.crt"
    mirrors."plain.rig.test".endpoints = ["{mirror_url()}"]
    services_masked = ["legacy", "old-name", "late", "ctrl-alt-del.target", "never-there"]
    mount_options."/dev/shm" = ["nodev", "nosuid", "noexec"]
    mount_options."/tmp" = ["noexec"]
    mount_options."/var" = ["nodev"]
    mount_options."/var/tmp" = ["noexec"]
    checks.no-socket.run = "! systemctl is-active listener.socket"
"""
RESTRICTED = {"/dev/shm": "noexec", "/tmp": "noexec", "/var": "nodev", "/var/tmp": "noexec"}
SERVICE = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
#: The units that run on the image as it is.
RUNNING = "legacy.service", "listener.socket", "renamed.service", "late.service"
UNITS = {
    "etc/systemd/system/legacy.service": SERVICE + "[Unit]\nBefore=nodeprep.service\n",
    "usr/lib/systemd/system/listener.socket": (
        "[Socket]\nListenStream=/run/legacy\nService=legacy.service\n"
        "[Install]\nWantedBy=sockets.target\n"
    ),
    "usr/lib/systemd/system/renamed.service": SERVICE + "Alias=old-name.service\n",
    "usr/lib/systemd/system/late.service": SERVICE + "[Unit]\nAfter=nodeprep.service\n",
    "usr/lib/systemd/system/tmp.mount": (
        "[Mount]\nWhat=tmpfs\nWhere=/tmp\nType=tmpfs\nOptions=mode=1777,nosuid,size=30%%\n"
        "[Install]\nWantedBy=local-fs.target\n"
    ),
}


def with_units(tree):
    for path, text in UNITS.items():
        write(tree / path, text)
    run("systemctl", f"--root={tree}", "enable", "tmp.mount", *RUNNING)


@pytest.fixture(scope="module")
def guest(site, fleet, agent):
    image = Image("al2023", (with_units, agent_copied(agent)))
    with site.launch("masks", image, fleet.build("masks", PLAIN + SETTINGS).user_data) as guest:
        yield guest


def run_agent(guest, fleet, settings):
    build = fleet.build("masks", PLAIN + settings)
    guest.put("/root/manifest.json", build.envelope)
    command = f"nodeprep-agent run --json --manifest /root/manifest.json --digest {build.digest}"
    return json.loads(guest.run(command).stdout)


def shown(guest, name, units=RUNNING):
    return set(guest.sh(f"systemctl show -P {name} {' '.join(units)}").split())


def options(guest, path):
    """A scanner judges every entry of a path, so there must be just one."""
    [entry] = guest.sh(f"findmnt -no OPTIONS --target {path}").split()
    return entry.split(",")


class Holds:
    status = None

    def test_the_steps(self, guest, ready):
        statuses = node.statuses(node.report(guest))
        assert [statuses["services-masked"], statuses["mount-options"]] == [self.status] * 2
        assert statuses["checks"] == "unchanged"

    def test_masks(self, guest):
        assert shown(guest, "LoadState") == {"masked"}
        assert shown(guest, "ActiveState") == {"inactive"}
        assert shown(guest, "LoadState", ["reboot.target"]) == {"loaded"}

    def test_mounts(self, guest):
        for path, option in RESTRICTED.items():
            assert option in options(guest, path), path
        assert "nosuid" in options(guest, "/tmp") and "nodev" in options(guest, "/var/tmp")
        assert guest.sh("stat -c %a /tmp /var/tmp /dev/shm").split() == ["1777"] * 3
        assert "ordering cycle" not in guest.sh("journalctl --boot _PID=1")
        assert guest.sh("systemctl list-units --failed --type=mount --no-legend").strip() == ""

    def test_a_pod_runs(self, pod):
        assert pod


class TestFirstBoot(Holds):
    status = "changed"


@pytest.mark.usefixtures("rebooted")
class TestAfterAReboot(Holds):
    status = "unchanged"


def test_a_unit_that_containerd_needs_is_refused(guest, fleet):
    report = run_agent(guest, fleet, SETTINGS.replace("never-there", "sysinit.target"))
    assert node.step(report, "services-masked")["code"] == "still-needed"
    assert shown(guest, "LoadState", ["sysinit.target"]) == {"loaded"}


def test_all_is_put_back_once_the_entries_go(guest, fleet):
    statuses = node.statuses(run_agent(guest, fleet, ""))
    assert [statuses["services-masked"], statuses["mount-options"]] == ["changed"] * 2
    wait_for("the units", lambda: shown(guest, "ActiveState") == {"active"})
    assert shown(guest, "UnitFileState") == {"enabled"}
    for path, option in RESTRICTED.items():
        assert option not in options(guest, path), path
    assert "nodeprep" not in guest.sh("cat /etc/fstab")
