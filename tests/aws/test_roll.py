"""Rolls, drains and automatic rollbacks, with real evictions and real disruption budgets."""

import pytest

from aws import views
from aws.project import failure, script
from aws.views import WEB

pytestmark = pytest.mark.usefixtures("kubelets")


def sizes(aws):
    group = views.scaling_group(aws)
    return group["MinSize"], group["DesiredCapacity"], group["MaxSize"]


@pytest.fixture
def own(web):
    web.update(kind="self-managed")


def test_a_good_change_moves_every_pod_within_its_budget(project, web, aws, kubelets, own):
    web.update(size={"min": 3, "max": 3, "desired": 3})
    project.apply()
    kubelets.watch()
    kubelets.deploy("shop", 6)
    kubelets.budget("shop", 5)
    kubelets.pin("daemon", next(iter(kubelets.nodes())), owner="DaemonSet")
    running = []
    aws.after_write.append(lambda _: running.append(len(kubelets.running("shop"))))

    web.update(node=script())
    assert "3 nodes will be replaced" in project.plan().details("Auto Scaling group")
    project.converge()

    assert (views.node_versions(aws, WEB), sizes(aws)) == ([2, 2, 2], (3, 3, 3))
    assert len({i["Placement"]["AvailabilityZone"] for i in aws.world.instances(WEB)}) == 3
    assert (kubelets.fewest, min(running), kubelets.killed) == (3, 5, [])
    assert not any("daemon" in call.params["path"] for call in aws.calls("Evict"))
    assert (kubelets.cordoned(), views.leftovers(aws)) == ([], set())


def test_a_then_b_then_a_ends_on_a(project, web, aws, kubelets, unit):
    seen = []
    for text in ("echo a", "echo b", "echo a"):
        web.update(node=script(text))
        project.converge()
        seen.append(kubelets.manifests())
    assert seen[0] == seen[2] != seen[1]
    assert (len(seen[2]), views.node_versions(aws, unit)) == (2, [3, 3])


class TestAFailureMidRoll:
    @pytest.fixture(autouse=True)
    def failing(self, project, web, world, kubelets, unit):
        """The canary and the first two new nodes join. The next does not."""
        web.update(size={"max": 4, "desired": 4}, subnets=world.private_subnets[:1])
        project.apply()
        kubelets.watch()
        world.fail_boots("flaky", failure(), spare=3)
        web.update(node=script("flaky"))

    def test_is_rolled_back(self, project, web, aws, kubelets, unit):
        before, aws.state.shows_failed_version = kubelets.manifests(), True
        [error] = project.apply(expect=1).json["errors"]
        for words in ("to version 2 failed", "no such mirror", "rolled back to version 1"):
            assert words in error["message"]
        assert (views.group_version(aws, unit), views.node_versions(aws, unit)) == (1, [1] * 4)
        assert (kubelets.manifests(), sizes(aws)) == (before, (1, 4, 4))
        assert (kubelets.cordoned(), views.leftovers(aws)) == ([], set())
        assert unit == "web" or kubelets.fewest == 4
        del web["node"]
        assert project.plan().json["changes"] == []

    def test_stays_if_told_to_until_rollback(self, project, aws, kubelets, unit):
        assert "--no-rollback" in project.apply("--no-rollback", expect=1).text
        assert set(views.node_versions(aws, unit)) == {1, 2}
        [group] = project.run("status", "--json").json["groups"]
        assert (group["roll"]["stage"], len(group["nodes"])) == ("stopped", 2)
        project.run("rollback", "--yes")
        assert (views.node_versions(aws, unit), sizes(aws)) == ([1] * 4, (1, 4, 4))
        assert views.leftovers(aws) == set()

    def test_is_overtaken_by_a_fixed_file(self, project, web, aws, unit):
        project.apply("--no-rollback", expect=1)
        web.update(node=script("fixed"))
        assert "returns to version 1" in project.plan().stdout
        project.converge()
        assert (views.node_versions(aws, unit), sizes(aws)) == ([3] * 4, (1, 4, 4))


def test_a_budget_that_blocks_is_named_and_never_broken(project, web, aws, kubelets, unit):
    project.apply()
    kubelets.watch()
    [first, second] = kubelets.nodes()
    kubelets.pin("db-0", first, "db")
    kubelets.pin("db-1", second, "db")
    kubelets.budget("db", 2)
    web.update(node=script())
    [error] = project.apply("--timeout", "3s", expect=1).json["errors"]
    assert ("PodEvictionFailure" if unit == "web" else "db-budget") in error["message"]
    assert "PodDisruptionBudget" in error["remedy"]
    assert sorted(kubelets.running("db")) == sorted([first, second])
    assert (views.group_version(aws, unit), views.node_versions(aws, unit)) == (1, [1, 1])
    assert kubelets.cordoned() == []

    kubelets.budget("db", 0)
    project.converge()
    assert (views.node_versions(aws, unit), kubelets.killed) == ([2, 2], [])


def test_no_capacity_for_the_surge_costs_no_node(project, web, aws, own):
    project.apply()
    nodes, aws.state.capacity = views.node_ids(aws, WEB), 2
    web.update(node=script(), rollout={"canary": 0})
    [error] = project.apply("--timeout", "1s", expect=1).json["errors"]
    for words in ("sufficient m6i.large capacity", "rolled back"):
        assert words in error["message"]
    assert (views.node_ids(aws, WEB), sizes(aws)) == (nodes, (1, 2, 5))
    assert (views.launched_version(aws), views.leftovers(aws)) == ("1", set())


def test_a_full_spread_group_rolls_without_surge(project, web, aws, world, kubelets, unit):
    web.update(placement={"strategy": "spread"}, subnets=world.private_subnets[:1])
    web.update(size={"max": 7, "desired": 7}, rollout={"max_unavailable": 2})
    project.apply()
    kubelets.watch()
    web.update(node=script())
    assert "no room for surge" in project.plan().stdout
    project.converge()
    assert (views.node_versions(aws, unit), sizes(aws)) == ([2] * 7, (1, 7, 7))
    assert [a for a in aws.state.activities if a["StatusCode"] == "Failed"] == []
    assert unit == "web" or kubelets.fewest in (5, 6)


def test_no_roll_publishes_and_the_next_apply_rolls(project, web, aws, unit):
    project.apply()
    nodes = views.node_ids(aws, unit)
    web.update(node=script())
    project.apply("--no-roll")
    assert (views.versions(aws), views.node_ids(aws, unit)) == ([1, 2], nodes)
    assert views.group_version(aws, unit) == (1 if unit == "web" else 2)
    assert project.plan("--no-roll").json["changes"] == []
    project.converge()
    assert views.node_versions(aws, unit) == [2, 2]


def test_somebody_elses_cordon_outlasts_a_failed_drain(project, web, aws, kubelets, own):
    web.update(size={"desired": 1})
    project.apply()
    [node] = kubelets.nodes()
    project.groups["other"] = {}
    project.apply()
    kubelets.pin("db-0", node, "db")
    kubelets.budget("db", 1)
    kubelets.api("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    project.destroy("--group", "web", "--timeout", "1s", expect=1)
    assert kubelets.cordoned() == [node]
    assert "nodeprep/draining" not in kubelets.nodes()[node]["metadata"].get("annotations", {})


@pytest.mark.parametrize(
    ("before", "edit"),
    [
        ("managed", {"capacity": "spot"}),
        ("managed", {"kind": "self-managed"}),
        ("self-managed", {"kind": "managed"}),
    ],
    ids=["successor", "to self-managed", "to managed"],
)
def test_a_replacement_is_ready_before_the_old_is_drained(project, web, kubelets, before, edit):
    web.update(kind=before)
    project.apply()
    kubelets.watch()
    old = set(kubelets.nodes())
    kubelets.deploy("shop", 2)
    kubelets.budget("shop", 1)
    web.update(edit)
    project.converge()
    kubelets.sync()
    assert (kubelets.fewest, kubelets.killed) == (2, [])
    assert len(kubelets.nodes()) == 2
    assert not old & set(kubelets.nodes())


def test_a_self_managed_successor_that_never_joins_takes_no_place(project, web, aws, world):
    project.apply()
    nodes = views.node_ids(aws)
    world.fail_boots("web", b"nodeprep: result=ready manifest=none\r\n")
    web.update(kind="self-managed", rollout={"canary": 0})
    for _ in range(2):
        assert "unexplained" in project.apply("--timeout", "1s", expect=1).text
        assert views.node_ids(aws) == nodes


def test_deleting_a_group_keeps_to_budgets_unless_forced(project, aws, kubelets, unit):
    project.apply()
    kubelets.watch()
    kubelets.pin("db-0", next(iter(kubelets.nodes())), "db")
    kubelets.budget("db", 1)
    last = project.destroy(expect=2)
    assert last.writes == []
    project.groups["other"] = {}
    project.apply()
    for result in (last, project.destroy("--group", "web", "--timeout", "1s", expect=1)):
        [error] = result.json["errors"]
        assert ("db-budget" in error["message"], "--force" in error["remedy"]) == (True, True)
    assert (len(views.node_ids(aws, unit)), kubelets.cordoned()) == (2, [])
    project.destroy("--force")
    kubelets.sync()
    assert (views.inventory(aws), kubelets.killed) == (set(), ["db-0"])
