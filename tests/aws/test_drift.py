"""What other people do to our resources is shown, and undone."""

import base64

import pytest

from aws import views
from aws.views import WEB


def drift(project, resource):
    """The details of a change that the plan must call drift."""
    plan = project.plan()
    assert {change["drift"] for change in plan.changes(resource)} == {True}, plan.stdout
    return plan.details(resource)


def roll_by_hand(world, **data):
    version = str(world.edit_template(WEB, **data))
    world.edit_nodegroup("web", launchTemplate={"name": WEB, "version": version})


def test_an_edited_template_is_shown_field_by_field(project, aws, world):
    project.apply()
    ours = views.data(aws)
    roll_by_hand(
        world, KeyName="ops", MetadataOptions=ours["MetadataOptions"] | {"HttpTokens": "optional"}
    )
    plan = project.plan()
    drifted = "\n".join(d for c in plan.json["changes"] if c["drift"] for d in c["details"])
    for word in ("ops", "optional"):
        assert word in drifted, plan.stdout
    project.converge()
    assert views.data(aws, views.nodegroup(aws)["launchTemplate"]["version"]) == ours


@pytest.mark.parametrize("edit", ["replaced", "one line added"])
def test_edited_user_data_is_drift(project, aws, world, edit):
    project.without_store()
    project.apply()
    ours = views.running_user_data(aws)
    theirs = ours.replace(b"#!/bin/sh\n", b"#!/bin/sh\ntouch /run/nodeprep/ready\n", 1)
    theirs = b"\xff#!/bin/sh" if edit == "replaced" else theirs
    roll_by_hand(world, UserData=base64.b64encode(theirs).decode())
    assert any(change["drift"] for change in project.plan().json["changes"])
    project.converge()
    assert views.running_user_data(aws) == ours


def test_a_version_that_nothing_uses_rolls_no_node(project, aws, world):
    project.apply()
    nodes = views.node_ids(aws)
    world.edit_template(WEB, KeyName="ops")
    project.converge()
    assert views.node_ids(aws) == nodes


def test_a_default_version_set_by_hand_is_set_back(project, web, aws, world):
    web.update(kind="template")
    project.apply()
    ours = views.data(aws)
    version = str(world.edit_template(WEB, KeyName="ops"))
    aws.call("ec2", "ModifyLaunchTemplate", LaunchTemplateName=WEB, DefaultVersion=version)
    assert "ops" in drift(project, "launch template")
    project.converge()
    assert views.data(aws, "$Default") == ours


def test_an_edited_node_group_is_shown_field_by_field(project, web, aws, world):
    web.update(labels={"team": "data"})
    project.apply()
    world.edit_nodegroup(
        "web",
        scalingConfig={"maxSize": 77},
        labels={"addOrUpdateLabels": {"team": "hand", "extra": "yes"}},
        taints={"addOrUpdateTaints": [{"key": "stop", "effect": "NO_EXECUTE"}]},
    )
    details = drift(project, "node group")
    for word in ("77", "hand", "extra", "stop"):
        assert word in details
    project.converge()
    group = views.nodegroup(aws)
    assert (group["scalingConfig"]["maxSize"], group["taints"]) == (5, [])
    assert (group["labels"]["team"], group["labels"].get("extra")) == ("data", None)


def test_an_edit_of_the_file_is_not_called_drift(project, web):
    project.apply()
    web.update(labels={"team": "data"}, size={"max": 9}, metadata={"hop_limit": 2})
    assert {change["drift"] for change in project.plan().json["changes"]} == {False}


@pytest.mark.parametrize(
    ("edit", "shown"),
    [
        ({"MaxSize": 77}, "77"),
        ({"LaunchTemplate": {"LaunchTemplateName": WEB, "Version": "$Latest"}}, "$Latest"),
    ],
    ids=["size", "version"],
)
def test_an_edited_scaling_group_is_set_back(project, web, aws, edit, shown):
    web.update(kind="self-managed")
    project.apply()
    aws.call("autoscaling", "UpdateAutoScalingGroup", AutoScalingGroupName=WEB, **edit)
    assert shown in drift(project, "Auto Scaling group")
    project.converge()
    assert (views.scaling_group(aws)["MaxSize"], views.launched_version(aws)) == (5, "1")


def test_tags_that_others_add_are_left(project, web, aws):
    web.update(tags={"owner": "platform"})
    project.apply()
    group, template = views.nodegroup(aws), views.template(aws)
    aws.call("eks", "TagResource", resourceArn=group["nodegroupArn"], tags={"billing": "7"})
    tag = {"Key": "billing", "Value": "7"}
    aws.call("ec2", "CreateTags", Resources=[template["LaunchTemplateId"]], Tags=[tag])
    assert project.plan().json["changes"] == []
    web.clear()
    project.converge()
    assert group["tags"]["billing"] == views.tags(template)["billing"] == "7"


def test_degraded_is_explained(project, world):
    project.apply()
    world.degrade("web", "InsufficientFreeAddresses", "The subnet has no addresses left")
    text = project.run("plan").text
    for words in ("DEGRADED", "InsufficientFreeAddresses", "no addresses left"):
        assert words in text


def test_a_deleted_template_means_a_new_group(project, aws):
    project.apply()
    aws.call("ec2", "DeleteLaunchTemplate", LaunchTemplateName=WEB)
    assert project.plan().actions >= {("create", "launch template"), ("replace", "node group")}
    project.converge("--force")
    [group] = aws.state.nodegroups.values()
    assert group["launchTemplate"]["id"] == views.template(aws)["LaunchTemplateId"]


def test_a_group_that_is_being_deleted_is_made_again(project, aws):
    project.apply()
    aws.state.reads_to_settle = 3
    aws.call("eks", "DeleteNodegroup", clusterName="prod", nodegroupName="web")
    project.converge()
    assert [group["status"] for group in aws.state.nodegroups.values()] == ["ACTIVE"]


def test_a_lost_entry_and_role_come_back(project, web, aws, world):
    web.update(kind="self-managed")
    project.apply()
    before = aws.snapshot()
    aws.call("eks", "DeleteAccessEntry", clusterName="prod", principalArn=world.node_role)
    profile = views.profile(aws)["InstanceProfileName"]
    aws.call("iam", "RemoveRoleFromInstanceProfile", InstanceProfileName=profile, RoleName="node")
    project.converge()
    assert aws.snapshot() == before
