"""Managed node groups: creation, changes in place, and deletion."""

import pytest

from aws import views
from aws.project import script
from aws.views import AUTOSCALER, OURS, WEB


def taints(aws):
    return {(t["key"], t.get("value") or "", t["effect"]) for t in views.nodegroup(aws)["taints"]}


def autoscaler_tags(aws):
    tags = views.tags(views.scaling_group(aws))
    return {k.removeprefix(AUTOSCALER): v for k, v in tags.items() if k.startswith(AUTOSCALER)}


def test_creation(project, web, aws, world):
    web.update(
        capacity="spot",
        instance_types=["m6i.xlarge", "m6i.large"],
        labels={"team": "data"},
        taints=["a=1:NoSchedule", "b:NoExecute", "c=3:PreferNoSchedule"],
        tags={"owner": "platform"},
        rollout={"max_unavailable": 2},
    )
    aws.state.reads_to_settle = 3
    project.apply()

    group = views.nodegroup(aws)
    assert group["status"] == "ACTIVE"
    assert (group["launchTemplate"]["name"], group["launchTemplate"]["version"]) == (WEB, "1")
    assert aws.calls("CreateNodegroup")[0].params["launchTemplate"]["version"] == "1"
    assert (group["capacityType"], group["instanceTypes"]) == ("SPOT", web["instance_types"])
    assert (group["nodeRole"], set(group["subnets"])) == (
        world.node_role,
        set(world.private_subnets),
    )
    assert group["scalingConfig"] == {"minSize": 1, "maxSize": 5, "desiredSize": 2}
    assert group["updateConfig"]["maxUnavailable"] == 2
    assert group["labels"]["team"] == "data"
    assert group["tags"].items() >= (OURS | web["tags"]).items()
    assert taints(aws) == {
        ("a", "1", "NO_SCHEDULE"),
        ("b", "", "NO_EXECUTE"),
        ("c", "3", "PREFER_NO_SCHEDULE"),
    }
    expected = {"/label/team": "data", "/taint/a": "1:NoSchedule", "/taint/b": ":NoExecute"}
    assert autoscaler_tags(aws).items() >= expected.items()


def test_a_second_apply_does_nothing_even_after_the_autoscaler(project, aws, world):
    project.converge()
    world.autoscale("web", 4)
    before = aws.snapshot()
    assert project.plan().json["changes"] == []
    assert project.apply().writes == []
    assert aws.snapshot() == before


def test_desired_counts_at_creation_only(project, web):
    project.apply()
    web.update(size={"desired": 4})
    assert project.plan().json["changes"] == []


@pytest.mark.parametrize(
    ("low", "high", "desired"),
    [(0, 9, None), (5, 9, 5), (1, 3, 3)],
    ids=["wider", "above", "below"],
)
def test_new_bounds_move_the_size_only_if_they_exclude_it(project, web, aws, low, high, desired):
    project.apply()
    aws.world.autoscale("web", 4)
    web.update(size={"min": low, "max": high, "desired": low})
    project.converge("--force")
    assert views.versions(aws) == [1]
    [call] = aws.calls("UpdateNodegroupConfig")
    assert call.params["scalingConfig"].get("desiredSize") == desired
    sizes = {"minSize": low, "maxSize": high, "desiredSize": desired or 4}
    assert views.nodegroup(aws)["scalingConfig"] == sizes


def test_labels_taints_and_tags_for_the_autoscaler_change_in_place(project, web, aws):
    web.update(labels={"team": "data", "old": "yes"}, taints=["a=1:NoSchedule", "b:NoExecute"])
    project.apply()
    nodes = views.node_ids(aws)

    web.update(labels={"team": "search", "new": "yes"}, taints=["a=2:NoSchedule", "b:NoSchedule"])
    project.converge()

    assert (views.versions(aws), views.node_ids(aws)) == ([1], nodes)
    labels = views.nodegroup(aws)["labels"]
    assert {k: v for k, v in labels.items() if "/" not in k} == web["labels"]
    assert taints(aws) == {("a", "2", "NO_SCHEDULE"), ("b", "", "NO_SCHEDULE")}
    found = autoscaler_tags(aws)
    assert "/label/old" not in found
    assert (found["/label/team"], found["/taint/a"]) == ("search", "2:NoSchedule")


def test_max_unavailable_is_set_before_the_nodes_roll(project, web, aws):
    project.apply()
    web.update(rollout={"max_unavailable": 3}, node=script())
    updates = [name for name in project.converge().writes if name.startswith("UpdateNodegroup")]
    assert updates == ["UpdateNodegroupConfig", "UpdateNodegroupVersion"]
    assert views.nodegroup(aws)["updateConfig"]["maxUnavailable"] == 3


class TestOnACustomImage:
    @pytest.fixture(autouse=True)
    def applied(self, project, web, world):
        web.update(ami=world.images["x86_64"], labels={"team": "data", "old": "yes"})
        project.apply()

    def test_a_new_or_changed_label_needs_no_version(self, project, web, aws):
        nodes = views.node_ids(aws)
        web["labels"] |= {"team": "search", "new": "yes"}
        project.converge()
        assert (views.versions(aws), views.node_ids(aws)) == ([1], nodes)
        assert views.nodegroup(aws)["labels"].items() >= web["labels"].items()

    def test_a_removed_label_leaves_the_user_data_too(self, project, web, aws):
        assert b"old=yes" in views.running_user_data(aws)
        del web["labels"]["old"]
        project.converge()
        assert "old" not in views.nodegroup(aws)["labels"]
        assert b"old=yes" not in views.running_user_data(aws)

    def test_a_new_taint_holds_from_registration(self, project, web, aws):
        web.update(taints=["a=1:NoSchedule"])
        project.converge()
        assert taints(aws) == {("a", "1", "NO_SCHEDULE")}
        flags = views.node_config(views.running_user_data(aws))["kubelet"]["flags"]
        assert "--register-with-taints=a=1:NoSchedule" in flags


@pytest.mark.parametrize("custom", [False, True], ids=["eks-image", "custom-image"])
def test_a_then_b_then_a_ends_on_a(project, web, aws, world, custom):
    web.update({"ami": world.images["x86_64"]} if custom else {})
    seen = []
    for text in ("echo a", "echo b", "echo a", "echo b"):
        web.update(node=script(text))
        project.apply()
        seen.append(views.running_user_data(aws))
    assert seen[0] == seen[2] != seen[1] == seen[3]
    for call in aws.calls("UpdateNodegroupVersion"):
        assert call.params["launchTemplate"]["version"].isdecimal()
        assert not call.params.get("force")


def test_tags_change_on_the_group_and_its_nodes(project, web, aws, world):
    web.update(tags={"owner": "platform", "gone": "soon"})
    project.apply()
    web.update(tags={"owner": "search"})
    project.converge()
    on_nodes = [views.tags(instance) for instance in world.instances("web")]
    for tags in (views.nodegroup(aws)["tags"], views.tags(views.template(aws)), *on_nodes):
        assert (tags["owner"], tags.get("gone")) == ("search", None)


def test_a_group_removed_from_the_file_goes_only_with_prune(project, aws, kubelets):
    project.groups["batch"] = {}
    project.apply()
    nodes = views.node_ids(aws, "batch")
    del project.groups["web"]
    result = project.apply()
    assert (result.writes, "--prune" in str(result.json["notes"])) == ([], True)
    plan = project.plan("--prune")
    assert plan.actions == {("delete", "node group"), ("delete", "launch template")}
    assert plan.json["capacity_lost"] == 2
    project.converge("--prune")
    assert list(aws.state.nodegroups) == ["batch"]
    assert ("template", WEB) not in views.inventory(aws)
    assert views.node_ids(aws, "batch") == nodes


def test_group_limits_a_command_to_that_group(project, aws):
    project.groups["batch"] = {}
    project.apply("--group", "web")
    assert list(aws.state.nodegroups) == ["web"]
    project.apply("--group", "batch")
    assert sorted(aws.state.nodegroups) == ["batch", "web"]
    project.destroy("--group", "web")
    assert list(aws.state.nodegroups) == ["batch"]


def test_destroy_waits_until_all_is_gone_and_can_be_repeated(project, aws):
    project.apply()
    aws.state.reads_to_settle = 3
    assert project.destroy().writes == ["DeleteNodegroup", "DeleteLaunchTemplate"]
    assert views.inventory(aws) == set()
    assert project.destroy().writes == []


def test_how_it_rolls_and_repairs_changes_in_place(project, web, aws):
    project.apply()
    web.update(node_repair=True, rollout={"max_unavailable": "25%", "strategy": "minimal"})
    project.converge()
    assert (views.versions(aws), aws.calls("UpdateNodegroupVersion")) == ([1], [])
    group = views.nodegroup(aws)
    assert group["updateConfig"] == {"maxUnavailablePercentage": 25, "updateStrategy": "MINIMAL"}
    assert group["nodeRepairConfig"] == {"enabled": True}
