"""A failure names the operation, the resource and the remedy, and the next apply recovers."""

import pytest

from aws import fleets, views
from aws.project import script
from aws.views import WEB


@pytest.mark.parametrize(
    "action",
    [
        "ec2:DescribeSubnets",
        "ec2:CreateLaunchTemplate",
        "ec2:CreateTags",
        "ec2:RunInstances",
        "eks:CreateNodegroup",
        "eks:CreateAccessEntry",
        "eks:UpdateClusterConfig",
        "iam:PassRole",
        "iam:CreateInstanceProfile",
        "autoscaling:CreateAutoScalingGroup",
        "ssm:GetParameter",
        "s3:PutObject",
        "s3:ListBucket",
        "kms:Sign",
    ],
)
def test_a_denied_call_names_the_missing_permission(project, aws, world, action):
    fleets.everything(project)
    project.file["signing"]["key"] = f"kms:{world.kms_key}"
    aws.state.reads_to_settle = 0
    aws.faults.deny(action)
    text = project.run("apply", "--yes", expect=1).stderr
    assert action in text
    assert "nodeprep iam" in text


def test_a_refused_call_is_named_with_its_resource_and_awss_words(project, aws):
    aws.faults.fail("CreateNodegroup", "ResourceLimitExceededException", "Too many groups")
    text = project.run("apply", "--yes", expect=1).stderr
    for words in ("CreateNodegroup", "web", "ResourceLimitExceededException", "Too many groups"):
        assert words in text
    project.converge()
    assert (views.versions(aws), list(aws.state.nodegroups)) == ([1], ["web"])


@pytest.mark.parametrize(
    "read",
    ["DescribeLaunchTemplates", "ListNodegroups", "DescribeNodegroup", "DescribeAutoScalingGroups"],
)
def test_a_failed_read_is_not_taken_for_an_empty_account(project, aws, read):
    project.apply()
    aws.faults.fail(read, "OptInRequired", times=None)
    for result in (project.apply(expect=1), project.destroy(expect=1)):
        assert (read in result.text, result.writes) == (True, [])


@pytest.mark.slow
def test_a_service_that_does_not_answer(project, aws):
    aws.faults.drop("DescribeCluster", times=None)
    assert "DescribeCluster" in project.run("plan", expect=1).stderr


def test_nodes_that_never_join_fail_the_apply_and_the_next_starts_afresh(project, aws, world):
    world.fail_joins()
    text = project.run("apply", "--yes", expect=1).stderr
    assert "NodeCreationFailure" in text
    assert any(node in text for node in views.node_ids(aws))
    aws.state.failing_joins.clear()
    assert "NodeCreationFailure" in project.plan().details("node group")
    project.converge()
    assert [group["status"] for group in aws.state.nodegroups.values()] == ["ACTIVE"]


@pytest.mark.parametrize("status", ["ACTIVE", "DEGRADED"])
def test_a_failed_update_fails_the_apply_and_is_tried_again(project, web, aws, world, status):
    project.apply()
    aws.state.status_after_failed_update = status
    world.fail_joins()
    web.update(node=script())
    assert "NodeCreationFailure" in project.run("apply", "--yes", expect=1).stderr
    aws.state.failing_joins.clear()
    project.converge()
    assert views.versions(aws) == [1, 2]
    assert views.nodegroup(aws)["launchTemplate"]["version"] == "2"


def test_self_managed_nodes_that_cannot_launch_fail_the_apply(project, web):
    web.update(kind="self-managed", placement={"strategy": "spread", "level": "host"})
    assert "Outpost" in project.run("apply", "--yes", "--timeout", "3s", expect=1).stderr


def test_a_failed_deletion_keeps_the_template_for_the_next_try(project, aws):
    project.apply()
    aws.state.failing_deletes.add("web")
    assert "Ec2SecurityGroupDeletionFailure" in project.destroy(expect=1).text
    assert ("template", WEB) in views.inventory(aws)
    aws.state.failing_deletes.clear()
    project.destroy()
    assert views.inventory(aws) == set()


def test_a_wait_is_bounded_shows_progress_and_is_taken_up_again(project, aws):
    aws.state.reads_to_settle = 10**9
    text = project.run("apply", "--yes", "--timeout", "2s", expect=1).stderr
    for word in ("web", "CREATING", "--timeout"):
        assert word.lower() in text.lower()
    assert ("wait", "node group") in project.plan().actions
    aws.settle()
    assert "CreateNodegroup" not in project.converge().writes


def test_somebody_elses_update_is_waited_for(project, web, aws):
    project.apply()
    aws.state.reads_to_settle = 4
    repair = {"nodeRepairConfig": {"enabled": True}}
    aws.call("eks", "UpdateNodegroupConfig", clusterName="prod", nodegroupName="web", **repair)
    aws.state.reads_to_settle = 1
    web.update(node=script())
    project.converge()
    assert views.nodegroup(aws)["launchTemplate"]["version"] == "2"
