"""What a rollout does when the cluster's own API is out of reach."""

import socket

import pytest

from aws import views
from aws.project import failure, script
from aws.views import WEB


@pytest.fixture
def silent(world):
    """An endpoint that takes the connection and never answers, as behind a firewall."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        world.cluster["endpoint"] = f"https://127.0.0.1:{server.getsockname()[1]}"
        yield


def test_it_is_said_first_with_what_is_judged_instead(project, web, aws, request):
    project.apply()
    request.getfixturevalue("silent")
    web.update(node=script())
    result = project.apply()
    first, second, *_ = result.stderr.splitlines()
    assert "cannot be reached: no answer in 5s" in first
    assert "EKS's status and their consoles" in second
    assert "ACTIVE" in result.details("canary")
    assert "without Kubernetes" in str(result.json["notes"])
    assert (views.node_versions(aws), views.leftovers(aws)) == ([2, 2], set())


def test_a_caller_without_access_is_told_what_to_add(project, web, aws, kubelets):
    kubelets.endpoint.admits = False
    assert "access entry" in project.apply().stderr
    web.update(node=script())
    assert project.apply("--require-cluster", expect=1).writes == []


def test_a_certificate_of_another_ca_gets_no_token(project, aws, world, kubelets):
    world.rotate_ca()
    assert "cannot be reached" in project.run("status").stderr
    assert aws.calls("kubernetes:*") == []


@pytest.mark.parametrize("account", [{"region": "cn-north-1"}])
def test_the_token_is_made_for_the_partition(project, kubelets):
    assert project.run("status", "--json").json["sees_nodes"] is True


@pytest.mark.parametrize("joins", [False, None], ids=["EKS gives up", "EKS waits"])
def test_a_failing_canary_still_stops_it(project, web, aws, world, unit, joins):
    project.apply()
    before = aws.snapshot()
    world.fail_boots("broken", failure(), joins=joins)
    web.update(node=script("broken"))
    assert "no such mirror" in project.apply(expect=1).text
    assert aws.snapshot() == before


def test_a_soak_that_was_asked_for_watches_eks(project, web, aws, world):
    project.apply()
    web.update(node=script(), rollout={"soak": "1h"})
    running = project.start("apply", "--yes")
    assert any("soak" in line and "waiting" in line for line in running.process.stderr)
    world.degrade("web-canary", "ClusterUnreachable", "Nodes cannot reach the cluster")
    assert "ClusterUnreachable" in running.finish(expect=1).stderr
    assert (views.versions(aws), views.leftovers(aws)) == ([1], set())


def test_no_self_managed_node_is_ended_undrained(project, web, aws):
    web.update(kind="self-managed")
    project.apply()
    nodes = views.node_ids(aws, WEB)
    web.update(node=script())
    assert "2 nodes will keep an earlier one" in project.converge().stdout
    assert (views.launched_version(aws), views.node_ids(aws, WEB)) == ("2", nodes)
    assert views.leftovers(aws) == set()


def test_a_failing_node_of_a_managed_roll_shows_before_eks_gives_up(project, web, aws, world):
    project.apply()
    world.fail_boots("broken", failure(), joins=None)
    web.update(node=script("broken"), rollout={"canary": 0})
    running = project.start("apply", "--yes")
    assert any("no such mirror" in line for line in running.process.stderr)
    with aws.lock:
        assert views.nodegroup(aws)["status"] == "UPDATING"
        for instance in world.instances("web"):
            instance["_joins"] = instance.get("_joins", True) or False
    assert "rolled back to version 1" in running.finish(expect=1).stderr
    assert views.node_versions(aws) == [1, 1]


def test_a_first_node_that_fails_shows_before_eks_gives_up(project, web, aws, world):
    world.fail_boots("broken", failure(), joins=None)
    web.update(node=script("broken"))
    assert "no such mirror" in project.apply(expect=1).text
    assert views.nodegroup(aws)["status"] == "CREATING"
    web.update(node=script("mended"))
    project.converge()
    assert views.node_versions(aws) == [2, 2]


def test_a_reboot_is_no_failure_and_nor_is_a_denied_console(project, web, aws, world):
    project.apply()
    world.fail_boots("fips", failure("rebooting") + b"nodeprep: rebooting\r\n", joins=True)
    web.update(node=script("fips"))
    project.converge()
    aws.faults.deny("ec2:GetConsoleOutput")
    web.update(node=script())
    assert project.converge().stderr.count("will not be noticed early") == 1


def test_groups_go_in_the_order_given_and_the_first_failure_stops_the_rest(project, aws, world):
    project.groups.update(batch={}, zoo={})
    project.apply()
    project.file["node"] = script()
    world.fail_joins("web-canary")
    project.apply("--group", "zoo", "--group", "web", "--group", "batch", expect=1)
    assert [views.group_version(aws, name) for name in ("zoo", "web", "batch")] == [2, 1, 1]


def test_the_canary_of_a_template_is_a_node_group(project, web, aws):
    web.update(kind="template")
    result = project.run("canary", "--json")
    assert result.writes[-4:] == [
        *("CreateLaunchTemplate", "CreateNodegroup"),
        *("DeleteNodegroup", "DeleteLaunchTemplate"),
    ]
    # The guide says that this takes a managed group's rights.
    project.seen.clear()


@pytest.mark.parametrize("account", [{"authentication_mode": "CONFIG_MAP"}])
def test_a_canary_does_not_take_a_shared_role_out_of_aws_auth(project):
    result = project.run("canary", expect=2)
    assert ("aws-auth" in result.text, result.writes) == (True, [])


def test_the_longest_names_leave_room_for_a_canary(project, aws):
    project.file["groups"] = {"g" * 63: {"placement": {"strategy": "spread"}}}
    project.apply()
    project.file["node"] = script()
    project.converge()
    assert (views.node_versions(aws, "g" * 63), views.leftovers(aws)) == ([2, 2], set())


def test_a_full_reservation_is_named_before_the_first_write(project, web, aws, world):
    reservation = world.add_capacity_reservation("m6i.large")
    web.update(capacity_reservation=reservation, subnets=world.private_subnets[:1])
    project.apply()
    aws.state.capacity_reservations[reservation]["AvailableInstanceCount"] = 0
    web.update(node=script())
    assert "rollout.canary = 0" in project.refused()
