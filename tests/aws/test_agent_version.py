"""`delivery.agent_version`: nodeprep and the agents beside it are upgraded, and the file stays."""

import hashlib
import json
import shutil

import pytest
from rig.stand_in_agent import stand_in_agent

from aws import live, views
from aws.agents import Agents
from aws.project import AGENTS, EARLIER_AGENTS, PREFIX, script
from aws.test_push_karpenter import Pool

LATER = {name: stand_in_agent("0.3.0") + name.encode() for name in AGENTS}
REBUILT = {name: content + b", built again" for name, content in AGENTS.items()}
PIN = hashlib.sha256(AGENTS["x86_64"]).hexdigest()


@pytest.fixture
def pinned(project):
    project.file["delivery"]["agent_version"] = "0.2.0"
    return project.folder / "nodeprep.lock"


def records(aws):
    return [key for key in live.keys(aws, ".json") if "/agents/versions/" in key]


def put(aws, key, body):
    aws.call("s3", "PutObject", Bucket=aws.world.bucket, Key=key, Body=body)


@pytest.mark.parametrize("has_lock", [True, False])
@pytest.mark.parametrize("at_hand", [LATER, REBUILT, {}], ids=["later", "rebuilt", "none"])
def test_an_upgrade_changes_nothing(project, web, aws, pinned, at_hand, has_lock):
    project.converge()
    project.run("build", "--out", "before")
    lock = pinned.read_text()
    assert PIN in lock and len(records(aws)) == 1

    shutil.rmtree(project.folder / "dist")
    project.use_agents(at_hand)
    for command in (
        ["plan", "--exit-code"],
        ["apply", "--yes"],
        ["publish"],
        ["build", "--out", "after"],
    ):
        if not has_lock:
            pinned.unlink(missing_ok=True)
        result = project.run(*command)
        assert result.writes == []
        assert ("nodes pull the pinned agent 0.2.0" in result.stdout) == bool(at_hand)
        if command[0] == "plan":
            assert pinned.exists() == has_lock
        else:
            assert pinned.read_text() == lock
    assert (result.calls == []) == has_lock
    before, after = (project.folder / it / "web/user-data" for it in ("before", "after"))
    assert after.read_bytes() == before.read_bytes()

    web["node"] = script()
    project.converge()
    assert PIN.encode() in views.running_user_data(aws)


def test_a_new_version_rolls_and_the_old_one_comes_back_from_the_store(project, aws, pinned):
    project.converge()
    project.file["delivery"]["agent_version"] = "0.3.0"
    assert "at hand is 0.2.0" in project.refused()
    project.use_agents(LATER)
    assert project.converge().json["nodes_replaced"] == 2
    assert PIN.encode() not in views.running_user_data(aws)

    pinned.unlink()
    project.file["delivery"]["agent_version"] = "0.2.0"
    assert "PutObject" not in project.converge().writes
    assert PIN.encode() in views.running_user_data(aws)


def test_adding_the_key_stores_the_hashes_and_replaces_no_node(project, aws):
    project.use_agents(EARLIER_AGENTS)
    project.converge()
    project.file["delivery"]["agent_version"] = "0.1.0"
    project.use_agents(AGENTS)
    assert "once with the agents of 0.1.0" in project.refused()
    project.use_agents(EARLIER_AGENTS)
    assert project.plan().actions == {("create", "stored object")}
    project.run("publish")
    project.use_agents(AGENTS)
    project.run("plan", "--exit-code")


def test_a_version_is_never_recorded_with_other_hashes(project, aws, pinned):
    project.run("publish")
    [key] = records(aws)
    first = live.read(aws, key)
    pinned.unlink()
    project.use_agents(REBUILT)
    # Out of the store's reach, a fresh clone can only take what is at hand.
    offline = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_MAX_ATTEMPTS": "1"}
    assert "Not checked" in project.run("build", "--out", "out", **offline).stdout
    for command in (["publish"], ["plan"]):
        assert "other hashes for agent 0.2.0" in project.run(*command, expect=2).stderr

    project.file["delivery"]["agent_version"] = "0.2.0+rebuilt"
    project.converge()
    assert hashlib.sha256(REBUILT["x86_64"]).hexdigest().encode() in views.running_user_data(aws)
    assert (len(records(aws)), live.read(aws, key)) == (2, first)


@pytest.mark.parametrize("fault", ["another key", "another version", "no signature", "no record"])
def test_only_a_record_that_the_fleet_signed_for_that_version_counts(
    project, aws, keys, pinned, fault
):
    project.run("publish")
    [ours] = records(aws)
    other = project.copy(project.folder.with_name("other"))
    if fault == "another version":
        other.file["delivery"]["agent_version"] = "0.3.0"
        other.use_agents(LATER)
    else:
        other.file["signing"]["key"] = f"{keys}/second.key"
        other.use_agents(REBUILT)
    other.run("publish")
    [theirs] = (live.read(aws, key) for key in records(aws) if key != ours)
    pinned.unlink()
    project.use_agents(LATER)
    project.run("build", "--out", "out")
    assert PIN in pinned.read_text()

    if fault == "no signature":
        theirs = json.dumps(json.loads(theirs) | {"signatures": []}).encode()
    put(aws, ours, b"{}" if fault == "no record" else theirs)
    assert "is not the signed record" in project.refused()
    pinned.unlink()
    for command in (["plan"], ["publish"], ["build", "--out", "out"]):
        assert "is not the signed record" in project.run(*command, expect=2).stderr
    assert not pinned.exists()


def test_the_record_outlives_the_key_that_signed_it(project, aws, keys, pinned):
    project.run("publish")
    project.use_agents(LATER)
    second = f"{keys}/second.key"
    both = [f"{keys}/first.pub", f"{keys}/second.pub"]
    for signing in ({"key": second, "trust": both}, {"key": second}):
        pinned.unlink()
        project.file["signing"] = signing
        project.run("publish")
        assert PIN in pinned.read_text()


def test_a_pinned_agent_that_the_store_lacks_is_no_pass(project, aws, pinned):
    project.converge()
    live.delete(aws, f"{PREFIX}/agents/{PIN}")
    project.use_agents(REBUILT)
    for command in (["plan"], ["apply", "--yes"], ["publish"], ["canary"]):
        result = project.run(*command, expect=2)
        assert ("is neither at" in result.stderr, result.writes) == (True, [])
    project.use_agents(AGENTS)
    assert project.converge().writes == ["PutObject"]


def test_a_folder_for_the_store_keeps_the_record_too(project, pinned):
    project.run("publish", "--out", "carried")
    pinned.unlink()
    project.use_agents(LATER)
    assert project.run("publish", "--out", "carried", "--json").json["uploaded"] == []
    assert "is neither at" in project.run("publish", "--out", "empty", expect=2).stderr


def test_karpenters_class_stays_through_an_upgrade_and_a_push(
    project, aws, kubelets, karpenter, pinned
):
    pool = Pool(project, aws, kubelets, karpenter)
    pool.launch(2)
    exported = (project.folder / "out/web.yaml").read_text()
    project.use_agents(LATER)
    pinned.unlink()
    project.run("plan", "--exit-code")
    pool.push("two")
    shutil.rmtree(project.folder / "out")
    pool.ship()
    assert (project.folder / "out/web.yaml").read_text() == exported
    project.run("plan", "--exit-code")

    live.delete(aws, f"{PREFIX}/agents/{PIN}")
    assert "publish" in project.run("plan", "--exit-code", expect=4).stdout
    assert "is neither at" in project.run("publish", expect=2).stderr


@pytest.mark.parametrize("managed_by", ["nodeprep", "karpenter"])
def test_old_binaries_at_hand_are_refused_at_plan_time(project, web, managed_by):
    web.update(node=live.motd("one"), managed_by=managed_by)
    project.use_agents(EARLIER_AGENTS)
    for command in ("plan", "publish"):
        result = project.run(command, expect=2)
        assert "needs agent 0.2.0 or later for `node.live`" in result.stderr
        assert result.writes == []


@pytest.fixture
def baked(project):
    """The file as it gave a live group the user data of 0.1.0, on an image with that agent."""
    project.file["delivery"] |= {"agent": "baked", "agent_version": "0.1.0"}
    project.file["defaults"]["ami"] = project.aws.world.images["x86_64"]
    return project.file["delivery"]


def refusals(project):
    for command in (["plan"], ["apply", "--yes"], ["push", "--yes"], ["publish"]):
        result = project.run(*command, expect=2)
        assert result.writes == []
        for words in ("`node.live`", "bake the new agent", 'delivery.agent_version = "0.1.0"'):
            assert words in result.stderr, command


@pytest.mark.parametrize("agent", ["baked", "sealed"])
def test_an_image_whose_agent_is_too_old_is_refused_until_it_changes(
    project, web, aws, kubelets, baked, agent
):
    baked["agent"] = agent
    agents = Agents(kubelets, aws)
    agents.says = {"agent": "0.1.0"}
    web["node"] = live.motd("one")
    project.converge()
    live.push(project, "two")

    del baked["agent_version"]
    refusals(project)
    baked["agent_version"] = "0.2.0"
    refusals(project)

    del baked["agent_version"]
    web["ami"] = aws.world.add_image("baked again")
    assert "whether the image of group web has" in project.run("plan").stdout
    agents.says = {"agent": "0.2.0"}
    project.converge()
    assert "whether the image" not in project.run("plan").stdout


def test_so_is_that_of_karpenters_nodes(project, aws, kubelets, karpenter, baked):
    pool = Pool(project, aws, kubelets, karpenter)
    pool.agents.says = {"agent": "0.1.0"}
    pool.launch(2)
    for instance in aws.state.instances.values():
        instance["ImageId"] = project.file["defaults"]["ami"]
    del baked["agent_version"]
    refusals(project)
    assert "Not checked: whether the image" in project.run("publish", "--out", "carried").stdout


def test_no_update_goes_to_a_node_whose_agent_would_refuse_it(project, web, aws, kubelets):
    agents = Agents(kubelets, aws)
    agents.says = {"agent": "0.1.0"}
    web["node"] = live.motd("one")
    project.converge()
    result = live.push(project, "two", expect=2)
    assert ("runs 0.1.0" in result.stderr, result.writes) == (True, [])

    # Now those nodes have earlier user data than the file's.
    web["node"] |= script()
    result = live.push(project, "two", "--json", expect=4)
    assert {it["why"] for it in result.json["unreached"]} == {"old-agent"}
    assert live.on_nodes(agents, kubelets, aws) == ["one", "one"]
