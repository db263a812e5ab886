"""A machine that is full, read-only, short of a tool, wrong about the date, or has bad state."""

import json
import os

import pytest
from system.chroot import AGENT, Result
from system.project import file, script

from faults.busy import GROUP, ORIGINALS, entry
from faults.traced import points, traced

STATE = "/var/lib/nodeprep"
CACHED = f"{STATE}/manifest.json"
DAMAGE = {
    "empty": lambda _: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "not text": lambda content: b"\xff\xfe\xfd" + content,
    "of another shape": lambda _: b"[1]",
}


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


@pytest.fixture
def booting(busy):
    with busy.node() as node:
        yield node


def console_code(node):
    return node.read("/dev/console").rpartition(" code=")[2].split()[0]


@pytest.mark.parametrize("folder", ["/etc", *map(slow, (STATE, "/run", "/opt"))])
def test_a_full_disk_is_named_wherever_it_strikes(busy, booting, folder):
    """The folder moves to a small file system, which gains one page after each failure."""
    node, small = booting, "/dev/small"
    node.sh(f"mkdir {small}; mount -t tmpfs -o size=8m,mode=755 tmpfs {small}")
    node.sh(f"cp -a {folder}/. {small}; mount --bind {small} {folder}")
    filler = node.path(f"{small}/.filler")
    node.sh(f"cat /dev/urandom >{small}/.filler", check=False)
    pages = 4 if folder == "/opt" else 1
    failures = 0
    while (result := node.run()).status != 0:
        failed = result.steps[result.report["failed_step"]]
        assert (result.status, node.gate_is_open) == (1, False)
        assert failed["code"] == console_code(node) in ("io", "tool-failed", "script-failed"), (
            failed
        )
        assert "No space left" in failed["detail"] or "I/O error" in failed["detail"], failed
        busy.assert_whole(node, moved=folder)
        os.truncate(filler, filler.stat().st_size - pages * 4096)
        failures += 1
    assert failures > 1
    filler.unlink()
    busy.assert_finishes(node, moved=folder)


@pytest.mark.parametrize("folder", ["/etc", "/var"])
def test_a_read_only_folder_is_named(busy, booting, folder):
    booting.sh(f"mount --bind {folder} {folder}; mount -o remount,bind,ro {folder}")
    detail = booting.fails(None, "io")
    assert f" {folder}/" in detail and "writable" in detail
    assert console_code(booting) == "io"
    busy.assert_whole(booting)
    booting.sh(f"umount {folder}")
    busy.assert_finishes(booting)


@pytest.mark.parametrize(
    ("tool", "disks"), [("mdadm", 2), ("mkfs.xfs", 2), ("mkfs.xfs", 1), ("blkid", 1)]
)
def test_a_missing_tool_is_named_before_any_disk_is_touched(node, tool, disks):
    """The disks are plain files, which the chroot's own /sys describes."""
    devices = [f"/dev/nvme{number}n1" for number in range(1, disks + 1)]
    for device in devices:
        model = f"/sys/block/{device.removeprefix('/dev/')}/device/model"
        node.write(model, "Amazon EC2 NVMe Instance Storage\n")
        node.write(device, bytes(1 << 20))
    node.sh(f"rm $(command -v {tool})")
    node.deliver("node.disks.scratch = {}")
    assert f"`{tool}` is not on this image" in node.fails("disks", "tool-missing")
    assert [node.path(device).read_bytes() for device in devices] == [bytes(1 << 20)] * disks
    assert not node.path(f"{STATE}/disks.pending").exists()


def test_a_clock_at_1970_changes_nothing_that_needs_no_tls(busy, booting):
    booting.sh(f"{traced(booting, '--date', 0)} {AGENT} run")
    assert booting.gate_is_open and busy.changes(booting) == busy.prepared


def test_a_clock_that_jumps_past_the_expiry_stops_only_a_new_node(node):
    def run_in(year):
        words = traced(node, "--date", (year - 1970) * 31_556_952)
        return Result(node.sh(f"{words} {AGENT} run --json", check=False))

    node.deliver("signing.expires = '2100-01-01'")
    assert run_in(2101).steps["verify"]["code"] == "expired"
    assert run_in(1970).status == 0
    node.reboot()
    assert run_in(2101).status == 0


def test_agents_that_start_together_do_the_work_once(busy, booting):
    agents = [booting.start(f"{AGENT} run --json 2>/dev/null") for _ in range(4)]
    reports = [json.loads(agent.communicate()[0]) for agent in agents]
    assert [report["result"] for report in reports] == ["ready"] * 4
    changed = [any(step["status"] == "changed" for step in it["steps"]) for it in reports]
    assert sorted(changed) == [False, False, False, True]
    assert busy.changes(booting) == busy.prepared


@pytest.mark.parametrize("damage", [it if it == "zeroed" else slow(it) for it in DAMAGE])
def test_damaged_state_is_made_again_and_costs_no_original(busy, booting, damage):
    """A mark says all by its name, and a secret or an original cannot be told from a good one."""
    booting.prepare()
    names = ("report.json", "manifest.json", "files.json", "hooks/containerd.json")
    for path in (booting.path(f"{STATE}/{name}") for name in names):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    booting.reboot()
    status = booting.sh(f"{AGENT} status", check=False)
    assert status.returncode == 1 and f"{STATE}/report.json" in status.stderr
    # containerd may try to start before the agent has run, and must not do so without its mirrors.
    hook = booting.sh(f"{AGENT} hook containerd", check=False)
    assert hook.returncode == 1 and f"{STATE}/hooks/containerd.json" in hook.stderr
    busy.assert_finishes(booting, but=f"{STATE}/files.json")
    booting.sh(f"{AGENT} status && {AGENT} hook containerd")
    booting.deliver(GROUP)
    booting.prepare()
    assert {path: booting.read(path) for path in ORIGINALS} == ORIGINALS


@pytest.mark.parametrize("damage", [*DAMAGE, "another payload"])
def test_a_damaged_cache_is_never_acted_on(node, project, damage):
    node.deliver(script("a", "touch /ran"))
    other = json.loads(project.manifest.read_text())["payload"]
    node.deliver(file("/etc/a", content="a"))
    node.prepare()
    node.sh("rm /etc/nodeprep/manifest.json /etc/a")
    good = node.path(CACHED).read_bytes()
    swapped = json.dumps(json.loads(good) | {"payload": other}).encode()
    node.path(CACHED).write_bytes(DAMAGE[damage](good) if damage in DAMAGE else swapped)
    node.reboot()
    result = Result(node.sh(f"{traced(node)} {AGENT} run --json", check=False))
    expected = (2, "no-manifest") if damage in DAMAGE else (3, "bad-signature")
    assert (result.status, result.steps["verify"]["code"]) == expected
    assert (node.gate_is_open, entry(node, "/ran"), entry(node, "/etc/a")) == (False, None, None)
    assert not any(" /etc/" in point for point in points(node))
    node.path(CACHED).write_bytes(good)
    node.prepare()
