"""The time that preparing a node takes, in a guest that has booted."""

import json
from collections.abc import Iterator
from pathlib import Path

import rig.site
import workload
from figure import Figure
from rig import eks
from rig.fleet import GROUP, Fleet
from rig.guest import Guest, instance_store
from rig.host import setting
from rig.image import Image, agent_copied

#: Ubuntu's is the one guest with a real trust tool.
UBUNTU = f'[groups.{GROUP}]\nos = "ubuntu"\n'


def timed(guest: Guest, command: str, timeout: int = 600) -> tuple[float, str]:
    """Seconds by the guest's own clock, and what the command printed."""
    *lines, start, end = guest.sh(
        f"s=$EPOCHREALTIME; {command}; echo; echo $s; echo $EPOCHREALTIME", timeout=timeout
    ).split("\n")
    return float(end) - float(start), "\n".join(lines)


def race(guest: Guest, folder: str, rounds: int) -> list[list[float]]:
    """For each round: the baseline, the agent, its longest step, and its second run."""
    agent = f"nodeprep-agent run --json --manifest {folder}/manifest.json --trust /root/fleet.pub"
    rows = []
    for _ in range(rounds):
        guest.sh("bash /root/reset.sh")
        baseline, _ = timed(guest, f"bash /root/baseline.sh {folder} >/dev/null")
        expected = guest.sh(f"bash /root/describe.sh {folder}")
        guest.sh("bash /root/reset.sh")
        first, report = timed(guest, agent)
        second, idle = timed(guest, agent)
        if (found := guest.sh(f"bash /root/describe.sh {folder}")) != expected:
            raise RuntimeError(f"the nodes differ.\nThe baseline's:\n{expected}\nOurs:\n{found}")
        if any(step.get("actions") for step in json.loads(idle)["steps"]):
            raise RuntimeError(f"the second run acted: {idle}")
        steps = {step["name"]: step["duration_ms"] / 1000 for step in json.loads(report)["steps"]}
        print(f"<!-- {folder}: {steps} -->", flush=True)
        rows.append((baseline, first, max(steps.values()), second))
    return [list(column) for column in zip(*rows, strict=True)]


def prepare(folder: Path, rounds: int) -> Iterator[Figure]:
    """One guest, put back to its first boot's state, with cold caches, before each run."""
    pems = workload.authorities(folder / "pki")
    image = Image("ubuntu", (agent_copied(setting("NODEPREP_AGENT")),))
    with (
        rig.site.serve(folder / "site") as site,
        site.launch("bench", image, eks.EMPTY, instance_store(2)) as guest,
    ):
        fleet = Fleet(folder / "fleet", setting("NODEPREP_CONTROLLER"), site.cluster, site.registry)
        files = {name: workload.script(name) for name in ("baseline.sh", "describe.sh", "reset.sh")}
        files |= {f"all/{name}.crt": pem for name, pem in pems.items()}
        for name, certs in (("all", workload.certs(pems)), ("bare", "")):
            build = fleet.build(name, UBUNTU + certs + workload.MIRRORS + workload.DISKS)
            files[f"{name}/manifest.json"] = build.envelope
        guest.sh("mkdir /root/all /root/bare")
        for name, text in (files | {"fleet.pub": fleet.public_key.read_text()}).items():
            guest.put(f"/root/{name}", text)

        baseline, first, longest, second = race(guest, "/root/all", rounds)
        yield Figure("Preparing a node / the baseline", first, baseline, 0.5)
        yield Figure("Preparing a node / its own longest step", first, longest, 1.2)
        yield Figure("A run with nothing to do / the baseline's first", second, baseline, 0.1)
        baseline, first, *_ = race(guest, "/root/bare", rounds)
        yield Figure("Preparing without certificates / the baseline", first, baseline, 0.8)
