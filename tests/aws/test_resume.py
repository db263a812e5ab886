"""Killed at any one of its writes, to AWS or Kubernetes, a rollout is finished by the next run."""

import itertools
import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL

import pytest
from fake_aws import FakeAws
from rig.host import wait_for

from aws import views
from aws.kubernetes import Kubelets
from aws.project import PATIENCE, Project, failure, script
from aws.views import WEB

AT_ONCE = 4
#: Each attempt has an account of its own, with other instance ids, on the one control plane.
SEEDS = itertools.count(1)


def attempt(project, kubelets, kind, is_bad, number, after):
    """Checks one rollout that is killed at its `number`th write. Returns how many it made."""
    aws, web, unit = project.aws, project.web, "web" if kind == "managed" else WEB
    web.update(kind=kind, size={"max": 2}, rollout={"soak": "0s"})
    project.without_store()
    project.apply()
    kubelets.watch()
    for index, node in enumerate(kubelets.nodes()):
        kubelets.pin(f"pod-{index}", node)
    # The canary and one new node join.
    aws.world.fail_boots("bad", failure(), spare=2)
    web.update(node=script("bad" if is_bad else "good"))

    started, first = queue.Queue(), len(aws.writes())
    aws.at_write(number, lambda _: started.get().process.kill(), after=after)
    started.put(running := project.start("apply", "--yes"))
    if number:
        running.finish(expect=-9)
        wait_for("the calls in flight", lambda: all(call.outcome for call in aws.log))
        running = project.start("apply", "--yes")
    text = f"killed at write {number}:\n{running.finish(expect=int(is_bad)).text}"

    kubelets.sync()
    version, group = 1 if is_bad else 2, views.scaling_group(aws)
    assert views.node_versions(aws, unit) == [version] * 2, text
    assert (views.group_version(aws, unit), group["MaxSize"]) == (version, 2), text
    assert (views.leftovers(aws), kubelets.cordoned(), kubelets.killed) == (set(), [], []), text
    assert kind == "managed" or kubelets.fewest == 2, text
    if not is_bad:
        assert views.versions(aws) == [1, 2], text
        assert sum(call.applied for call in aws.calls("UpdateNodegroupVersion")) <= 1, text
    return len(aws.writes()) - first


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "is_bad", "after"),
    [
        slow("self-managed", False, True),
        slow("managed", True, True),
        slow("self-managed", True, True),
        ("managed", False, True),
        *(slow(kind, True, False) for kind in ("managed", "self-managed")),
    ],
)
def test_a_second_apply_finishes_it(front, nodeprep, keys, tmp_path, kind, is_bad, after):
    def run(number):
        with FakeAws(seed=next(SEEDS)) as aws, Kubelets(front, aws) as kubelets:
            project = Project(tmp_path / str(number), nodeprep, aws, keys)
            return attempt(project, kubelets, kind, is_bad, number, after)

    count = run(0)
    assert count >= 9
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(run, range(1, count + 1)))


@pytest.mark.parametrize("signal", [SIGINT, SIGHUP, SIGKILL], ids=lambda signal: signal.name)
def test_no_node_stays_cordoned_after_an_interrupted_drain(project, web, aws, kubelets, signal):
    project.apply()
    kubelets.watch()
    kubelets.pin("db-0", next(iter(kubelets.nodes())), "db")
    kubelets.budget("db", 1)
    web.update(capacity="spot", rollout={"canary": 0})
    running = project.start("apply", "--yes")
    wait_for("a refused eviction", lambda: aws.calls("Evict"), PATIENCE)
    running.process.send_signal(signal)
    running.finish(expect=-9 if signal == SIGKILL else 1)
    if signal == SIGKILL:
        findings = project.run("diagnose", "--json").json["findings"]
        assert [finding["code"] for finding in findings] == ["cordoned"] * 2
        del web["capacity"]
        project.converge()
    assert (kubelets.cordoned(), views.stored(aws, "locks")) == ([], {})
    assert len(kubelets.running("db")) == 1


def test_a_full_stderr_does_not_stop_an_apply(project, aws):
    with open("/dev/full", "w") as full:
        project.start("apply", "--yes", stderr=full).finish()
    assert (views.nodegroup(aws)["status"], views.stored(aws, "locks")) == ("ACTIVE", {})


def test_the_judges_children_end_with_an_interrupted_apply(project, web, kubelets):
    project.apply()
    child = project.folder / "child"
    judge = "sleep 600 & echo $! > pid && mv pid child; wait"
    web.update(node=script(), rollout={"judge": judge})
    running = project.start("apply", "--yes")
    wait_for("the judge", child.exists, PATIENCE)
    running.process.send_signal(SIGHUP)
    running.finish(expect=1)
    # A zombie has no command line.
    line = Path(f"/proc/{child.read_text().strip()}/cmdline")
    assert not line.exists() or line.read_bytes() == b""


def test_a_canary_is_taken_up_if_it_is_still_right(project, web, aws, kubelets):
    def interrupt():
        running = project.start("apply", "--yes")
        assert any("soak" in line and "waiting" in line for line in running.process.stderr)
        running.process.terminate()
        assert "run this again" in running.finish(expect=1).stderr
        return views.node_ids(aws, "web-canary")

    project.apply()
    web.update(node=script("one"), rollout={"soak": "1h"})
    first = interrupt()
    assert interrupt() == first
    web.update(node=script("two"))
    assert interrupt().isdisjoint(first)
    del web["node"]
    assert project.plan().actions == {("delete", "canary")}
    project.converge()
    assert (views.leftovers(aws), views.versions(aws)) == (set(), [1])


def test_credentials_that_expire_are_no_reason_to_roll_back(project, web, aws, kubelets):
    web.update(kind="self-managed")
    project.apply()
    web.update(node=script())
    aws.faults.fail("TerminateInstanceInAutoScalingGroup", "ExpiredToken", skip=1)
    assert "renew your credentials" in project.apply(expect=1).text
    assert views.launched_version(aws) == "2"
    assert ("prove", "canary") not in project.converge().actions
    assert views.node_versions(aws, WEB) == [2, 2]
