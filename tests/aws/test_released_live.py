"""The live groups of an earlier release are still ours, with their history and their way back."""

import os

import pytest

from aws import live, released_live, views
from aws.agents import Agents
from aws.live import for_new_nodes, motd, on_nodes
from aws.project import AGENTS


@pytest.fixture
def texts(project, kubelets, aws):
    """Restores the account, and gives what the files on a group's nodes say."""
    released_live.restore(project, kubelets)
    agents = Agents(kubelets, aws)
    return lambda group: "".join(it[:2] for it in on_nodes(agents, kubelets, aws, group))


def test_the_first_apply_finishes_the_pushes_keeps_the_hold_and_replaces_nothing(
    project, aws, texts
):
    nodes = set(aws.state.instances)
    [record] = project.plan("--group", "done").json["changes"]
    assert record["details"] == ["the hashes of agent 0.1.0"]
    project.file["defaults"]["rollout"]["judge"] = "echo $NODEPREP_NODES >>$NODEPREP_GROUP"
    result = project.converge()
    assert (result.json["held"], result.json["nodes_replaced"]) == (["held"], 0)
    assert (set(aws.state.instances), views.versions(aws)) == (nodes, [1])
    assert [texts(it) for it in ("web", "early", "held")] == ["th" * 4, "tw" * 4, "on" * 4]
    for group in ("web", "early"):
        assert len((project.folder / group).read_text().split()) == 4, "each node is judged"


@pytest.mark.parametrize(("group", "good"), [("web", "two"), ("early", "one")])
def test_an_unfinished_push_that_fails_goes_back(project, aws, texts, group, good):
    project.groups[group]["rollout"] = {"soak": "0s", "judge": "false"}
    assert "it was rolled back" in project.run("push", "--yes", "--group", group, expect=1).stderr
    assert (texts(group), for_new_nodes(aws, group)) == (good[:2] * 4, [good])


@pytest.mark.parametrize(("group", "good"), [("web", "two"), ("early", "one"), ("done", "one")])
def test_rollback_goes_to_the_last_good_update(project, aws, texts, group, good):
    project.run("rollback", "--yes", "--group", group)
    assert project.apply("--group", group).json["held"] == [group]
    assert (texts(group), for_new_nodes(aws, group)) == (good[:2] * 4, [good])


def take_new_agent(project):
    project.use_agents(AGENTS)
    project.file["delivery"].pop("agent_version", None)


def test_the_roll_to_the_new_agent_ends_a_push_and_keeps_a_hold(project, texts):
    take_new_agent(project)
    groups = ("--group", "web", "--group", "held")
    result = project.apply(*groups).json
    assert (result["held"], result["nodes_replaced"]) == (["held"], 8)
    assert (texts("web"), texts("held")) == ("th" * 4, "on" * 4)
    assert project.plan(*groups).json["changes"] == []


def test_with_the_new_agent_a_block_takes_one_more_roll_and_then_none(
    project, aws, kubelets, texts
):
    take_new_agent(project)
    done = ("--group", "done")
    assert "it needs one more roll" in project.run("plan", *done).stdout
    project.run("push", "--yes", *done)
    assert project.run("push", "--yes", "--json", "--group", "held", expect=4).json["held"]
    assert texts("held") == "on" * 4

    project.groups["done"]["node"] = motd("four") | {"modules": {"sctp": {"blocked": True}}}
    unreached = project.run("push", "--yes", "--json", *done, expect=4).json["unreached"]
    nodes = [it["name"] for it in released_live.nodes_by_group(kubelets)["done"]]
    assert [(it["why"], it["node"]) for it in unreached] == [
        ("pinned-content", node) for node in [None, *nodes]
    ]
    assert texts("done") == "fo" * 4

    assert project.apply(*done).json["nodes_replaced"] == 4
    project.groups["done"]["node"]["modules"]["dccp"] = {"blocked": True}
    assert project.apply(*done).json["nodes_replaced"] == 0


def test_the_history_is_whole(project, aws, texts):
    [group] = project.run("history", "--json", "--group", "held").json["groups"]
    stored = [key for key in live.keys(aws, ".jsonl") if "/held/" in key]
    assert len(group["updates"]) == len(stored) - 1 == 8


if controller := os.environ.get("NODEPREP_RELEASED"):

    def test_save_released_live(project, kubelets, aws):
        project.controller = controller
        Agents(kubelets, aws)
        released_live.save(project, kubelets)
        assert released_live.SAVED.exists()
