"""Updates and terminations that take long, and what AWS leaves open."""

import time

import pytest

from aws import views
from aws.project import failure, script
from aws.views import WEB

pytestmark = pytest.mark.slow


def with_time_passing(project, step, *arguments, every=0.5):
    """Applies, while the fake's clock moves `step` seconds at each tick."""
    running = project.start("apply", "--yes", "--json", *arguments)
    while running.process.poll() is None:
        time.sleep(every)
        project.aws.advance(step)
    return running


def test_a_managed_roll_that_makes_progress_outlasts_the_timeout(project, web, aws):
    web.update(size={"max": 12, "desired": 12}, rollout={"canary": 0})
    project.apply()
    aws.state.replacement_time = 300
    web.update(node=script())
    with_time_passing(project, 300, "--timeout", "6s", every=1).finish()
    assert views.node_versions(aws) == [2] * 12


def test_one_that_makes_none_does_not(project, web, aws):
    web.update(rollout={"canary": 0})
    project.apply()
    aws.state.replacement_time = 300
    web.update(node=script())
    assert "Done" not in project.run("apply", "--yes", "--timeout", "1s", expect=1).text


def test_a_full_reservation_rolls_though_instances_end_slowly(
    project, web, aws, world, kubelets, unit
):
    reservation = world.add_capacity_reservation("m6i.large")
    web.update(capacity_reservation=reservation, subnets=world.private_subnets[:1])
    web.update(rollout={"canary": 0})
    project.apply()
    # How long EKS itself waits for room is not documented.
    aws.state.termination_time = 900 if unit == WEB else 0
    web.update(node=script())
    with_time_passing(project, 300).finish()
    assert views.node_versions(aws, unit) == [2, 2]


@pytest.mark.parametrize("replaces", [True, False])
def test_rolled_back_is_said_only_if_no_bad_node_is_left(project, web, aws, world, replaces):
    web.update(size={"max": 4, "desired": 4}, rollout={"canary": 0})
    web.update(subnets=world.private_subnets[:1])
    project.apply()
    aws.state.same_version_replaces = replaces
    world.fail_boots("flaky", failure(), spare=2)
    web.update(node=script("flaky"))
    said = project.apply(expect=1).text
    left = [i["InstanceId"] for i in world.instances("web") if i["_source"]["Version"] != "1"]
    assert ("rolled back to" in said, left == []) == (replaces, replaces)
    assert replaces or left[0] in said


@pytest.mark.parametrize("deletes", [True, False])
def test_a_canary_that_fails_while_it_is_creating_goes(project, web, aws, world, deletes):
    project.apply()
    aws.state.deletes_while_creating = deletes
    world.fail_boots("broken", failure(), joins=None)
    web.update(node=script("broken"))
    running = project.start("apply", "--yes")
    assert any("no such mirror" in line for line in running.process.stderr)
    with aws.lock:
        for instance in aws.state.instances.values():
            instance["_joins"] = instance.get("_joins", True) or False
    running.finish(expect=1)
    assert (views.leftovers(aws), views.versions(aws)) == (set(), [1])


def test_only_the_newest_activities_are_read(project, web, aws, kubelets):
    web.update(kind="self-managed", rollout={"canary": 0})
    project.apply()
    aws.state.activities[:0] = aws.state.activities[:1] * 3000
    aws.state.capacity = 2
    web.update(node=script())
    assert "sufficient m6i.large capacity" in project.apply("--timeout", "1s", expect=1).text
    asked = [call.params for call in aws.calls("DescribeScalingActivities")]
    assert {(p["AutoScalingGroupName"], p.get("NextToken")) for p in asked} == {(WEB, None)}
