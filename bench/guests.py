"""The figures that need a guest: preparing a node, and the time from power-on to Ready."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import rig.site
import workload
from fake_aws import FakeAws
from fake_aws.instance import InstanceServices
from figure import Figure, in_turn, seconds
from rig import eks, network
from rig.fleet import AMI, GROUP, Fleet
from rig.guest import Guest, instance_store
from rig.host import setting, wait_for, write
from rig.image import Image, agent_copied, agent_installed, reaches_aws

#: Ubuntu's is the one guest with a real trust tool.
UBUNTU = f'[groups.{GROUP}]\nos = "ubuntu"\n'


def timed(guest: Guest, command: str) -> tuple[float, str]:
    """Seconds by the guest's own clock, and what the command printed."""
    *lines, start, end = guest.sh(
        f"s=$EPOCHREALTIME; {command}; echo; echo $s; echo $EPOCHREALTIME"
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


def shell_user_data(cluster: Any, pems: dict[str, str] | None) -> bytes:
    """A script that runs the baseline with `pems`, unless that is None, and then the bootstrap."""
    kind, bootstrap = eks.bootstrap_script(cluster)
    text = "#!/bin/bash\nset -e\nexport PATH=$PATH:/snap/bin\n"
    if pems is not None:
        files = {f"{name}.crt": pem for name, pem in pems.items()}
        for name, content in (files | {"baseline.sh": workload.script("baseline.sh")}).items():
            text += f"cat >/root/{name} <<'WHOLE'\n{content}WHOLE\n"
        text += "bash /root/baseline.sh /root\n"
    return bytes(eks.merge(eks.EMPTY, (kind, text + bootstrap)))


def power_on(folder: Path, rounds: int) -> Iterator[Figure]:
    agent, pems, numbers = setting("NODEPREP_AGENT"), workload.authorities(folder / "pki"), count()
    with rig.site.serve(folder / "site") as site, FakeAws(site.cluster.region) as aws:
        fleet = Fleet(folder / "fleet", setting("NODEPREP_CONTROLLER"), site.cluster, site.registry)
        steps = f'{UBUNTU}ami = "{AMI}"\n{workload.certs(pems)}{workload.MIRRORS}{workload.DISKS}'
        write(fleet.folder / "dist/nodeprep-agent-x86_64", agent.read_bytes())
        store = f'agent = "pulled", agent_dir = "dist", store = "s3://{aws.world.bucket}"'
        baked, pulled = fleet.build("baked", steps), fleet.build("pulled", steps, store)
        fleet.nodeprep("pulled", "publish", "--out", folder / "store")
        for file in (folder / "store").glob("*/*"):
            key = str(file.relative_to(folder / "store"))
            aws.call("s3", "PutObject", Bucket=aws.world.bucket, Key=key, Body=file.read_bytes())
        policy = json.loads(fleet.nodeprep("pulled", "iam", "--json").stdout)["node"]

        def trusts_ecr(tree: Path) -> None:
            """For the sandbox image. Go reads this folder, and no trust tool here does."""
            write(
                tree / "etc/pki/tls/certs/ecr.pem", site.registry.authority.certificate.read_text()
            )

        def is_ready(name: str) -> bool:
            conditions = (site.cluster.node(name) or {}).get("status", {}).get("conditions", [])
            return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)

        def boot(user_data: bytes, *changes: Any) -> float:
            name = f"node-{next(numbers)}"
            image = Image("ubuntu", (reaches_aws, trusts_ecr, *changes))
            with site.launch(name, image, user_data, instance_store(2), settle=False):
                return seconds(lambda: wait_for(name, partial(is_ready, name), 300))

        with InstanceServices(aws, policy, network.AWS_PORT):
            idle, baseline, *ours = in_turn(
                rounds,
                partial(boot, shell_user_data(site.cluster, None)),
                partial(boot, shell_user_data(site.cluster, pems)),
                partial(boot, baked.user_data, agent_installed(agent, fleet.public_key)),
                partial(boot, pulled.user_data),
            )
    for name, times in zip(("baked", "pulled"), ours, strict=True):
        yield Figure(f"Power-on to Ready, {name} / the baseline", times, baseline)
        yield Figure(f"Power-on to Ready, {name} / no steps and no agent", times, idle)
