"""The live groups of an earlier release are still ours, with their history and their way back."""

import os

import pytest

from aws import live, released_live, views
from aws.agents import Agents
from aws.live import for_new_nodes, on_nodes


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
