"""Who trusts the successor of the cluster's CA, while EKS rotates that."""

import base64
from datetime import UTC, datetime

import pytest

from aws import views
from aws.karpenter import OF_KARPENTER
from aws.project import large_script
from aws.test_other_tools import as_terraform_would, export

#: EKS may date a certificate back, so that an instance's age tells nothing.
LONG_AGO = datetime(2025, 1, 1, tzinfo=UTC)


def behind(project, expect):
    """By group: whether new nodes lack it, and the nodes that do. `status` must agree."""
    report = project.run("plan", "--json", "--exit-code", expect=expect).json["ca_rotation"]
    assert project.run("status", "--json").json["ca_rotation"] == report
    return {it["name"]: (it["new_nodes"], set(it["nodes"])) for it in report["behind"]}


def karpenter_node(world, bundle, **fields):
    script = f"#!/bin/bash\n/etc/eks/bootstrap.sh 'prod' --b64-cluster-ca '{bundle}'\n"
    encoded = base64.b64encode(script.encode()).decode()
    gone = {
        "aws:ec2launchtemplate:id": f"lt-{len(bundle):017}",
        "aws:ec2launchtemplate:version": "1",
    }
    return world.add_instance(world.node_role, OF_KARPENTER | gone, _user_data=encoded, **fields)


def test_one_ca_takes_no_call_and_no_word(project, aws):
    project.apply()
    assert project.plan().json["ca_rotation"] is None
    assert "CA" not in project.run("status").stdout
    assert aws.calls("DescribeInstanceAttribute") == []


@pytest.mark.parametrize(
    "edit",
    [{}, {"os": "bottlerocket"}, {"os": "ubuntu"}, {"os": "ubuntu", "node": large_script()}],
    ids=["al2023", "bottlerocket", "ubuntu", "stored manifest"],
)
def test_a_managed_group_is_named_until_apply_has_rolled_it(project, web, aws, world, edit):
    web.update(edit)
    project.apply()
    world.append_ca(LONG_AGO)
    assert behind(project, 4) == {"web": (True, views.node_ids(aws))}
    for command in ("plan", "status"):
        said = project.run(command).stdout
        assert all(node in said for node in views.node_ids(aws)) and "No changes" not in said
    assert project.plan().json["nodes_replaced"] == 2
    project.converge()
    assert behind(project, 0) == {}
    assert "Every node trusts it" in project.run("status").stdout


def test_trust_that_is_not_known_is_no_pass(project, aws, world):
    world.append_ca(LONG_AGO)
    project.apply()
    assert behind(project, 0) == {}
    # Somebody else's node is named, and is not the file's to settle.
    world.add_instance(world.node_role, OF_KARPENTER)
    assert behind(project, 0) == {}
    aws.faults.deny("ec2:DescribeInstanceAttribute")
    assert behind(project, 4) == {}
    assert "No changes" not in project.plan().stdout


def test_nor_is_a_pool_whose_next_nodes_may_lack_it(project, web, world, karpenter):
    web.update(managed_by="karpenter")
    world.append_ca(LONG_AGO)
    export(project, "karpenter")
    project.run("publish")
    karpenter.sync(project.folder / "karpenter/web.yaml")
    assert project.plan().json["exported"][0]["is_current"]
    assert behind(project, 4) == {}


def test_old_nodes_are_named_although_new_ones_would_trust_it(project, web, aws, world):
    web.update(kind="self-managed", rollout={"canary": 0})
    project.apply()
    old = views.node_ids(aws, views.WEB)
    world.append_ca(LONG_AGO)
    project.apply("--no-roll")
    world.autoscale(views.WEB, 3)
    assert behind(project, 4) == {"web": (False, old)}


def test_so_are_exported_groups_empty_ones_and_other_peoples(project, web, aws, world):
    web.update(managed_by="terraform", release="latest")
    export(project, "terraform")
    as_terraform_would(project, "web")
    world.add_nodegroup("idle", scalingConfig={"minSize": 0, "maxSize": 1, "desiredSize": 0})
    world.append_ca(LONG_AGO)
    world.add_nodegroup("new")
    wanted = {"web": (True, views.node_ids(aws)), "node group idle": (True, set())}
    assert behind(project, 4) == wanted


def test_karpenters_nodes_go_by_their_own_user_data_or_their_age(project, aws, world):
    project.file["groups"] = {"batch": {"managed_by": "karpenter"}}
    outgoing = world.cluster["certificateAuthority"]["data"]
    both = world.append_ca(LONG_AGO)
    older = world.add_instance(world.node_role, OF_KARPENTER, LaunchTime=datetime(2024, 6, 1))
    stale = [karpenter_node(world, outgoing) for _ in range(2)]
    ids = {node["InstanceId"] for node in (older, *stale)}
    assert behind(project, 4) == {"batch": (False, ids)}
    result = project.plan()
    assert "restart Karpenter" in result.stdout and "the next nodes of batch" in result.stdout
    assert [call.operation for call in result.calls].count("DescribeInstanceAttribute") == 1

    karpenter_node(world, both)
    assert behind(project, 4) == {"batch": (False, ids)}
    assert "next CA" not in str(project.plan().json["unchecked"])

    aws.faults.deny("ec2:DescribeInstanceAttribute")
    assert behind(project, 4) == {"batch": (False, {older["InstanceId"]})}
    for command in ("plan", "status"):
        assert "Not checked: whether 3 nodes" in project.run(command).stdout


def test_a_stale_ca_in_the_file_puts_off_the_roll_of_ekss_image(project, world):
    project.file["cluster"]["certificate_authority"] = world.cluster["certificateAuthority"]["data"]
    project.apply()
    both = world.append_ca(LONG_AGO)
    assert project.plan().json["changes"] == []
    project.file["cluster"]["certificate_authority"] = both
    project.converge()
    assert behind(project, 0) == {}


def test_a_ca_in_the_file_must_gain_the_successor_before_nodes_start(project, web, world):
    project.file["cluster"]["certificate_authority"] = world.cluster["certificateAuthority"]["data"]
    web.update(ami=world.images["x86_64"])
    project.apply()
    both = world.append_ca(LONG_AGO)
    assert "copy `cluster.certificate_authority`" in project.run("plan").stdout
    web.update(tags={"new": "yes"})
    assert "lacks the successor" in project.refused()
    project.file["cluster"]["certificate_authority"] = both
    project.converge()
    # The outgoing CA's end is no reason to replace a node that has both.
    world.delete_outgoing_ca()
    project.run("plan", "--exit-code")
