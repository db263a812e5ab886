"""Whose is it? Other fleet files, other regions and other accounts."""

import pytest
from fake_aws import FakeAws

from aws import views
from aws.project import script
from aws.views import WEB


@pytest.fixture
def theirs(project, tmp_path):
    """Another team's file for the same cluster, applied. Its group is "batch"."""
    other = project.copy(tmp_path / "theirs")
    other.file |= {"owner": "data", "groups": {"batch": {}}}
    other.apply()
    return other


def test_another_owners_group_outlives_prune_and_destroy(project, aws, theirs):
    before = aws.snapshot()
    project.file["owner"] = "platform"
    project.converge("--prune")
    project.destroy("--prune")
    assert aws.snapshot() == before
    assert "data" in project.destroy("--group", "batch", expect=2).text


def test_a_file_that_names_another_owners_group_is_refused(project, theirs):
    project.groups["batch"] = {}
    assert "data" in project.refused()


def test_taking_an_owner_replaces_no_node(project, aws, unit):
    project.apply()
    nodes = views.node_ids(aws, unit)
    project.file["owner"] = "platform"
    project.converge()
    assert views.tags(views.template(aws))["nodeprep/owner"] == "platform"
    assert (views.versions(aws), views.node_ids(aws, unit)) == ([1], nodes)


def test_clusters_of_one_name_in_two_regions_share_no_profile(project, web, aws, world, tmp_path):
    web.update(kind="self-managed")
    project.apply()
    with aws.other_region("eu-west-1") as far:
        other = project.copy(tmp_path / "far", far)
        other.file["cluster"]["region"] = "eu-west-1"
        other.file["defaults"] |= {
            "subnets": far.world.private_subnets,
            "node_role": world.other_role,
        }
        other.seen, before = {}, aws.snapshot()["profiles"]
        other.apply()
        assert views.profile(far)["Arn"] != views.profile(aws)["Arn"]
        other.destroy("--prune")
        assert aws.snapshot()["profiles"] == before


#: What in a file tells of its own cluster.
CLUES = {
    "account": lambda file, world: file["cluster"].update(account="111122223333"),
    "role": lambda file, world: file["defaults"].update(node_role=world.node_role),
    "endpoint": lambda file, world: file["cluster"].update(endpoint="https://127.0.0.1:1"),
}


@pytest.mark.parametrize("clue", CLUES)
def test_nothing_is_written_to_a_cluster_of_that_name_elsewhere(project, world, tmp_path, clue):
    with FakeAws(account="999988887777") as elsewhere:
        other = project.copy(tmp_path / "elsewhere", elsewhere)
        other.seen, other.file["groups"] = {}, {"web": {"kind": "template"}}
        del other.file["defaults"]["node_role"]
        for text in ("one", "two"):
            other.web.update(node=script(text))
            other.apply()
        other.web.update(node=script("three"))
        CLUES[clue](other.file, world)
        for command in ("apply", "destroy", "rollback"):
            assert other.run(command, "--yes", expect=2).writes == []
        assert views.versions(elsewhere, WEB) == [1, 2]
