"""`status` and `diagnose`."""

import os
import pty
from datetime import timedelta

import pytest

from aws import fleets, views
from aws.project import failure, script
from aws.views import WEB

READY = b"nodeprep: result=ready manifest=none changed=1 failed=0 duration_ms=9\r\n"


def findings(project, *arguments):
    result = project.run("diagnose", "--json", *arguments)
    assert result.writes == []
    return {finding["code"]: finding for finding in result.json["findings"]}


def status(project):
    result = project.run("status", "--json")
    assert result.writes == []
    return {group["name"]: group for group in result.json["groups"]}


def test_status_counts_nodes_by_manifest_with_health_drift_and_placement(project, world, kubelets):
    fleets.everything(project)
    project.apply()
    [first] = status(project)["own"]["nodes"]
    project.groups["own"].update(node=script())
    project.apply("--no-roll")
    world.autoscale("nodeprep.prod.own", 3)
    world.edit_nodegroup("web", scalingConfig={"maxSize": 77})
    world.degrade("web", "InsufficientFreeAddresses", "No addresses left")
    kubelets.watch()
    kubelets.set_ready(world.instances("web")[0]["PrivateDnsName"], False)

    web, own, bare = map(status(project).get, ("web", "own", "bare"))
    assert web["nodes"] == [{"manifest": web["manifest"], "count": 2, "ready": 1}]
    assert (web["health"], web["drift"]) == ("DEGRADED", ["size: 1 to 77 -> 1 to 5"])
    assert "larger subnets" in web["issues"][0]
    assert ("3 partitions" in web["placement"], sum(web["zones"].values())) == (True, 2)
    counts = {tally["manifest"]: tally["ready"] for tally in own["nodes"]}
    assert counts == {first["manifest"]: 2, own["manifest"]: 1}
    assert (own["kind"], own["version"], own["drift"], own["pending"]) == ("self-managed", 2, [], 1)
    assert (bare["kind"], bare["pending"]) == ("template", 0)
    text = project.run("status").stdout
    for words in (
        "DEGRADED",
        f"2 on {web['manifest']} (1 Ready)",
        "drift: size",
        "on; built-in pools: system",
    ):
        assert words in text


def test_status_does_without_the_cluster_and_the_key(project, unit):
    project.apply()
    project.file["signing"]["key"] = "absent.key"
    project.file["groups"] = {"other": {}}
    web = status(project)["web"]
    assert web["nodes"] == [{"manifest": web["manifest"], "count": 2, "ready": None}]
    assert (web["health"], web["drift"]) == ("ACTIVE", None)
    assert "wbe" in project.run("status", "--group", "wbe", expect=2).stderr


@pytest.fixture
def stray(project, web, aws, world, kubelets):
    """One instance of a self-managed group that has not joined, beside one that has."""
    web.update(kind="self-managed")
    project.apply()
    assert findings(project) == {}
    instance = world.instances(WEB)[0]
    instance.update(_joins=False, _console=READY)
    return instance


def test_the_agents_failure_is_named_with_its_remedy(project, stray):
    stray["_console"] = READY + failure(detail="no such mirror\n\x1b[2Jdone")
    [found] = findings(project).values()
    assert (found["subject"], found["step"]) == (stray["InstanceId"], "script:setup")
    assert found == findings(project, stray["InstanceId"])["script-failed"]
    text = project.run("diagnose", CLICOLOR_FORCE="1").stdout
    assert ("no such mirror" in text, found["remedy"] in text, "\x1b[2J" in text) == (
        True,
        True,
        False,
    )
    stray["_console"] = failure("from-the-future")
    assert "newer" in findings(project)["from-the-future"]["remedy"]


def test_where_the_agent_is_not_at_fault_the_usual_causes_are_checked(project, aws, world, stray):
    assert list(findings(project)) == ["unexplained"]
    role = aws.state.roles["node"]
    role["CreateDate"] += timedelta(hours=1)
    assert "earlier role" in findings(project)["access-entry"]["cause"]
    del aws.state.access_entries[role["Arn"]]
    stray.update(
        SecurityGroups=[], Tags=[t for t in stray["Tags"] if "kubernetes.io" not in t["Key"]]
    )
    network = {"endpointPrivateAccess": False, "publicAccessCidrs": ["192.0.2.0/24"]}
    world.cluster["resourcesVpcConfig"] |= network
    found = findings(project)
    assert list(found) == ["access-entry", "security-group", "endpoint-access", "cluster-tag"]
    assert "192.0.2.0/24" in found["endpoint-access"]["cause"]


def test_security_groups_are_blamed_by_their_rules(project, aws, world, stray):
    own = world.add_security_group("own")
    stray.update(SecurityGroups=[{"GroupId": own}])
    assert f"do not admit it ({own}) to port 443" in findings(project)["security-group"]["cause"]
    world.admit(world.cluster_security_group, own, "tcp", (443, 443))
    assert list(findings(project)) == ["unexplained"]

    stray.update(SecurityGroups=[{"GroupId": world.cluster_security_group}])
    aws.state.security_groups[world.cluster_security_group]["IpPermissions"].clear()
    assert "do not admit it" in findings(project)["security-group"]["cause"]

    stray.update(SecurityGroups=[{"GroupId": own}])
    aws.faults.deny("ec2:DescribeSecurityGroups")
    assert "could not be told" in findings(project)["security-group"]["cause"]


def test_a_failure_to_join_shows_with_what_aws_knows_until_the_node_joins(project, aws, stray):
    stray["_console"] = READY + failure("api-refused", step="join", detail="Unauthorized")
    del aws.state.access_entries[aws.state.roles["node"]["Arn"]]
    assert list(findings(project)) == ["access-entry", "api-refused"]
    assert any("step join failed (api-refused)" in it for it in status(project)["web"]["issues"])
    stray["_console"] += b"nodeprep: joined node=late after_ms=400000\r\n"
    assert "joined as late" in findings(project)["not-ready"]["cause"]
    assert not any("api-refused" in issue for issue in status(project)["web"]["issues"])


def test_a_console_without_a_verdict_says_how_far_it_got(project, aws, stray):
    for console, code in (
        (b"", "no-console"),
        (b"nodeadm: fatal: DescribeInstances timed out\n", "agent-silent"),
        (failure() + b"nodeprep: rebooting\n", "agent-working"),
    ):
        stray["_console"] = console
        [found] = findings(project).values()
        assert found["code"] == code
        assert code != "agent-silent" or "DescribeInstances timed out" in found["cause"]
    aws.faults.deny("ec2:GetConsoleOutput")
    assert "ec2:GetConsoleOutput" in findings(project)["no-console"]["remedy"]


def test_a_node_that_is_not_ready_and_a_group_without_capacity(project, aws, world, kubelets, unit):
    project.apply()
    kubelets.watch()
    kubelets.set_ready(next(iter(kubelets.nodes())), False, "cni plugin not initialized")
    aws.state.capacity = 2
    world.autoscale(unit, 3)
    found = findings(project)
    assert list(found) == ["not-ready", "capacity"]
    assert "cni plugin" in found["not-ready"]["cause"]


def test_without_the_cluster_the_console_still_tells(project, world):
    project.apply()
    unread = project.run("diagnose", "--exit-code", expect=4).stdout
    assert ("0 could be read" in unread, "Nothing is wrong" in unread) == (True, False)
    for instance in world.instances("web"):
        instance["_console"] = READY
    assert "2 could be read" in project.run("diagnose", "--exit-code").stdout
    for instance in world.instances("web"):
        instance["_console"] = failure()
    assert project.run("diagnose").stdout.count("no such mirror") == 1


@pytest.mark.parametrize("word", ["web", "i-0123456789abcdef0"])
def test_what_is_no_instance_is_refused(project, word):
    assert word in project.run("diagnose", word, expect=2).stderr
    project.seen.clear()


def test_a_terminal_gets_a_live_view_and_a_pipe_plain_lines(project, web, aws):
    aws.state.reads_to_settle = 3
    plain = project.apply().stderr
    assert ("waiting for" in plain, "\x1b" in plain, "\r" in plain) == (True, False, False)
    web.update(node=script())
    ours, theirs = pty.openpty()
    running = project.start("apply", "--yes", "--json", stderr=theirs, TERM="xterm")
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            screen += terminal.read(4096)
    assert running.finish().json["changes"]
    assert (b"\x1b[2K" in screen, b"waiting for" in screen) == (True, False)
    assert views.node_ids(aws).pop().encode() in screen
