"""Throttling, delayed visibility, paging, shuffling and lost answers do not change the result."""

import pytest
from fake_aws import FakeAws

from aws import fleets, views
from aws.project import Project


def history(project):
    """The account after each step of a fleet's life."""
    snapshots = []
    for step in (fleets.everything, fleets.change, fleets.replace, None):
        if step:
            step(project)
        project.apply("--force") if step else project.destroy()
        project.aws.settle()
        snapshots.append(project.aws.snapshot())
    return snapshots


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, nodeprep, keys):
    with FakeAws() as aws:
        return history(Project(tmp_path_factory.mktemp("calm"), nodeprep, aws, keys))


def first_of_each(key):
    """Picks the first call for each value of `key(call)`."""
    seen = set()

    def chosen(call):
        is_new = key(call) not in seen
        seen.add(key(call))
        return is_new

    return chosen


def throttling(aws):
    aws.faults.throttle(fraction=0.15)


def server_errors(aws):
    aws.faults.fail("*", "InternalError", times=None, when=first_of_each(lambda call: call.name))


def lost_answers(aws):
    """The first write of each kind to each object lands, and its connection closes unanswered."""
    first = first_of_each(lambda call: (call.name, call.params.get("Key")))
    aws.faults.drop("*", times=None, after=True, when=lambda call: call.writes and first(call))


def delayed_visibility(aws):
    aws.state.hide_new_for = 2


def small_shuffled_pages(aws):
    aws.state.page_size, aws.state.ragged_pages, aws.state.shuffle = 1, True, True


@pytest.mark.parametrize(
    "trouble",
    [
        lost_answers,
        *(
            pytest.param(trouble, marks=pytest.mark.slow)
            for trouble in (throttling, server_errors, delayed_visibility, small_shuffled_pages)
        ),
    ],
)
def test_a_fleets_life_ends_the_same(project, aws, undisturbed, trouble):
    trouble(aws)
    for found, expected in zip(history(project), undisturbed, strict=True):
        assert found == expected


def test_throttling_that_outlasts_the_sdks_retries(project, aws):
    fault = aws.faults.throttle("CreateLaunchTemplate", times=7)
    project.apply()
    assert (fault.fired, views.versions(aws)) == (7, [1])


def test_a_plan_is_empty_however_lists_are_cut_and_ordered(project, aws, world):
    for number in range(3):
        world.add_nodegroup(f"theirs-{number}")
    fleets.everything(project)
    project.apply()
    fleets.change(project)
    project.apply()
    small_shuffled_pages(aws)
    for _ in range(3):
        assert project.plan().json["changes"] == []


@pytest.mark.slow
def test_more_groups_than_one_page_holds(project, aws):
    project.file["groups"] = {f"g{number}": {"kind": "template"} for number in range(210)}
    project.converge()
    assert len(aws.state.templates) == 210
    project.destroy()
    assert aws.state.templates == {}
