"""Killed before or after any one of its writes, a command is finished by the next run."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig.host import wait_for

from aws import fleets, views
from aws.project import script

#: There is no cluster to drain in here; test_resume.py has one.
APPLY, DESTROY = ("apply", "--yes", "--force"), ("destroy", "--yes", "--force")
#: A run mostly waits, so several go at once.
AT_ONCE = 4


def first_apply(project):
    fleets.everything(project)
    project.file["defaults"]["rollout"] = {"canary": 0}
    return APPLY


def change(project):
    project.run(*first_apply(project))
    fleets.change(project)
    return APPLY


def replacement(project):
    project.run(*first_apply(project))
    fleets.replace(project)
    return APPLY


def replacement_after_a_canary(project):
    command = replacement(project)
    project.web.update(rollout={"canary": 1})
    return command


def destruction(project):
    project.run(*first_apply(project))
    return DESTROY


def adoption(project):
    project.aws.world.add_nodegroup("web")
    project.adopts = ["--adopt", "web"]
    return (*APPLY, "--adopt", "web")


def change_without_a_store(project):
    project.without_store()
    project.apply()
    project.web.update(node=script(), taints=["a=1:NoSchedule"], tags={"owner": "platform"})
    return APPLY


def change_of_kind_and_role(project):
    project.file["defaults"] |= {"size": {"min": 0, "desired": 0}, "rollout": {"canary": 0}}
    project.groups["own"] = {"kind": "self-managed"}
    project.apply()
    project.web.update(kind="self-managed")
    project.groups["own"].update(node_role=project.aws.world.other_role)
    return APPLY


def killed_and_rerun(project, folder, command, number, after):
    """The write at which `command` was killed, and the account once it has been run again."""
    with project.aws.fork() as aws:
        project, started, fatal = project.copy(folder, aws), queue.Queue(), []

        def kill(call):
            fatal.append(call.name)
            started.get().process.kill()

        aws.at_write(number, kill, after=after)
        started.put(running := project.start(*command))
        running.finish(expect=-9)
        wait_for("the calls in flight", lambda: all(call.outcome for call in aws.log))
        rerun = project.run(*command, expect=None)
        assert rerun.code == 0, f"killed at write {number}, {fatal}:\n{rerun.text}"
        return fatal[0], aws.snapshot()


@pytest.mark.parametrize(
    "after", [pytest.param(False, marks=pytest.mark.slow), True], ids=["before", "after"]
)
@pytest.mark.parametrize(
    "scenario",
    [
        first_apply,
        destruction,
        *(
            pytest.param(scenario, marks=pytest.mark.slow)
            for scenario in (
                change,
                replacement,
                adoption,
                change_without_a_store,
                change_of_kind_and_role,
                replacement_after_a_canary,
            )
        ),
    ],
)
def test_the_rerun_reaches_the_same_state(project, aws, tmp_path, scenario, after):
    command = scenario(project)
    with aws.fork() as calm:
        project.copy(tmp_path / "calm", calm).run(*command)
        expected, count = calm.snapshot(), sum(call.applied for call in calm.writes())
        assert expected != aws.snapshot()
        assert views.stored(calm, "locks") == {}

    def attempt(number):
        return killed_and_rerun(project, tmp_path / str(number), command, number, after)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        for write, found in pool.map(attempt, range(1, count + 1)):
            assert found == expected, f"killed at {write}"
