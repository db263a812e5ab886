"""What `rehearse` adds to the boot of an image."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from figure import Figure, seconds
from rig import disk_image, eks
from rig.host import run, setting, tool, write

FLEET = """
version = 1
cluster.name = "prod"
delivery = { agent = "pulled", agent_dir = "." }
node.sysctl."vm.max_map_count" = 262144
node.scripts = [{ name = "setup", when = "once", run = "echo done > /etc/setup" }]
"""
#: Keeps QEMU's arguments and the folder that they name, for the plain boot.
RECORDER = """#!/bin/sh
printf '%s\\n' "$@" | sed "s|$TMPDIR|{folder}/plain|g" >{folder}/arguments
rm -rf {folder}/plain && cp -r "$TMPDIR" {folder}/plain
exec {qemu} "$@"
"""
WATCH = """#!/bin/sh
systemd-run --no-block -p DefaultDependencies=no sh -c "journalctl -b -f -n all -o cat -u kubelet |
  (grep -qF 'Starting Kubelet Plugin Manager' && echo STARTED >/dev/console)"
"""


def plain_boot(folder: Path, qemu: Path) -> None:
    """The same guest until kubelet runs, with no part of nodeprep's in its user data."""
    parts = (folder / "plain/seed/user-data").read_text().split("\n--nodeprep-boundary")
    [config] = [part.partition("\n\n")[2] for part in parts if "InstanceIdNodeName" in part]
    user_data = eks.merge(eks.EMPTY, ("application/node.eks.aws", config))
    user_data = eks.merge(user_data, ("text/cloud-boothook", WATCH))
    served = hashlib.sha256(b"latest/user-data").hexdigest()
    for name in ("seed/user-data", f"services/{served}"):
        write(folder / "plain" / name, user_data)
    command = ["timeout", "600", str(qemu), *(folder / "arguments").read_text().splitlines()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guest:
        has_started = any(b"STARTED" in line for line in guest.stdout or ())
        guest.terminate()
    if not has_started:
        raise RuntimeError("the plain guest ended before kubelet started")


def rehearse(folder: Path, rounds: int) -> Iterator[Figure]:
    image, qemu = disk_image.make(folder / "disk.raw", "al2023"), tool("qemu-system-x86_64")
    write(folder / "nodeprep.toml", FLEET)
    shutil.copy(setting("NODEPREP_AGENT"), folder / "nodeprep-agent-x86_64")
    write(folder / "bin" / qemu.name, RECORDER.format(folder=folder, qemu=qemu), 0o755)
    env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    command = setting("NODEPREP_CONTROLLER"), "rehearse", "--json", "--accel=tcg", "--image", image
    ours, theirs = [], []
    results: list[subprocess.CompletedProcess[str]] = []
    for _ in range(rounds):
        ours.append(seconds(lambda: results.append(run(*command, cwd=folder, env=env))))
        steps = json.loads(results[-1].stdout)["agent_ms"] / 1000
        theirs.append(seconds(lambda: plain_boot(folder, qemu)) + steps)
    yield Figure("`rehearse` / the image's plain boot and the steps", ours, theirs, 1.2)
