"""A security fix as a live update: exposed nodes, faster waves, and what cannot be undone."""

import pytest

from aws import live, views
from aws.agents import manifest
from aws.live import live_agents, motd
from aws.test_push_karpenter import Pool

agents = pytest.fixture(live_agents)
BLOCK = {"modules": {"sctp": {"blocked": True}}}
COUNT = {"soak": "0s", "judge": "echo $NODEPREP_NODES | wc -w >>waves"}


@pytest.fixture(params=["nodeprep", "karpenter"])
def launched(request, project, web, aws, kubelets):
    """The agents of five nodes, which either of the two has launched."""
    if request.param == "nodeprep":
        return live_agents(project, web, kubelets, aws)
    pool = Pool(project, aws, kubelets, request.getfixturevalue("karpenter"))
    pool.launch(5)
    return pool.agents


def new_nodes_block(aws):
    [key] = live.keys(aws, "latest.jsonl")
    return sorted(manifest(live.read(aws, key)).get("modules", {}))


def exposed(*nodes):
    return [
        {"group": "web", "why": "still-exposed", "node": node, "modules": ["sctp"]}
        for node in sorted(nodes)
    ]


def waves(project):
    return [int(it) for it in (project.folder / "waves").read_text().split()]


def test_an_exposed_node_holds_nothing_up_and_is_named_until_it_is_free(
    project, web, aws, kubelets, launched
):
    first = next(iter(kubelets.nodes()))
    launched.in_use[first] = {"sctp"}
    web.update(node=motd("one") | BLOCK, rollout=COUNT)
    assert project.run("push", "--yes", "--json", expect=4).json["unreached"] == exposed(first)
    assert (waves(project), new_nodes_block(aws)) == ([1, 2, 2], ["sctp"])
    # New nodes get it only after the second wave.
    assert [taken == latest for taken, latest in launched.waves] == [False] * 3 + [True] * 2

    for command, status in (("push --yes", 4), ("plan --exit-code", 4), ("status", 0)):
        result = project.run(*command.split(), "--json", expect=status)
        assert (result.json["unreached"], result.writes) == (exposed(first), []), command
        said = project.run(*command.split(), expect=status).stdout
        assert "still exposed" in said and f"{first} (sctp)" in said, said
    launched.free(first)
    project.run("push", "--yes")
    assert project.plan().json["unreached"] == []


def test_if_every_node_is_exposed_new_nodes_get_it_only_after_a_canary(
    project, web, aws, kubelets, launched
):
    nodes = list(kubelets.nodes())
    launched.in_use = {node: {"sctp"} for node in nodes}
    web.update(node=motd("one") | BLOCK)
    result = project.run("push", "--yes", expect=4)
    assert "has a canary prove it: every new one" in result.stdout
    assert (len(launched.waves), new_nodes_block(aws)) == (5, [])
    audited = project.run("audit", "--json", expect=4).json["nodes"]
    assert [it["exposed"] for it in audited] == [["sctp"]] * 5
    assert "proven" not in [it["verdict"] for it in audited]
    assert "only exposed nodes have run it" in project.run("status").stdout

    web["rollout"] = {"soak": "0s", "judge": "false"}
    assert "the canary of group web failed" in project.run("push", "--yes", expect=1).stderr
    assert new_nodes_block(aws) == []
    web["rollout"] = {"soak": "0s"}
    result = project.run("push", "--yes", "--json", expect=4)
    assert (("prove", "canary") in result.actions, new_nodes_block(aws)) == (True, ["sctp"])
    assert (result.json["unreached"], len(launched.waves)) == (exposed(*nodes), 5)


def test_a_fix_reaches_both_halves_of_a_roll(project, web, aws, kubelets, karpenter):
    pool = Pool(project, aws, kubelets, karpenter)
    earlier = pool.launch(3)
    web["node"] = motd("one") | {"kernel_args": ["audit=1"]}
    pool.ship()
    pool.launch(2)

    pool.agents.in_use[earlier[-1]] = {"sctp"}
    web["node"] |= BLOCK
    assert pool.push("two", "--json", expect=4).json["unreached"] == exposed(earlier[-1])
    assert pool.on_nodes() == ["two"] * 5
    sent = [manifest(live.read(aws, key)) for key in live.keys(aws, "latest.jsonl")]
    assert sorted((it.get("kernel_args", []), list(it["modules"])) for it in sent) == [
        ([], ["sctp"]),
        (["audit=1"], ["sctp"]),
    ]


def test_a_fix_that_is_not_live_is_named_after_the_push(project, web, launched):
    script = {"name": "patch", "run": "true", "when": "once", "check": "true"}
    web.update(node=motd("one") | BLOCK | {"scripts": [script], "kernel_args": ["audit=1"]})
    left = "what only new nodes of group web get, since it is not live: "
    left += "script patch, the kernel's arguments"
    plan, _, ending = project.run("push", "--yes").stdout.partition("Done.")
    assert f"Not checked: {left}." in ending
    assert plan.count("module sctp added") == 1
    assert project.run("push", "--yes", "--json").json["unchecked"] == [left]


def test_apply_and_rollback_name_exposed_nodes_too(project, web, aws, kubelets, agents):
    last = list(kubelets.nodes())[-1]
    agents.in_use[last] = {"sctp"}
    web.update(node=motd("one") | BLOCK)
    assert project.apply(expect=4).json["unreached"] == exposed(last)
    web.update(node=motd("one"))
    project.apply()
    assert project.run("rollback", "--yes", "--json", expect=4).json["unreached"] == exposed(last)
    assert (new_nodes_block(aws), views.versions(aws)) == (["sctp"], [1])


def test_a_module_that_is_built_in_stops_the_push(project, web, aws, kubelets, agents):
    agents.built_in = {node: {"sctp"} for node in kubelets.nodes()}
    web.update(node=motd("one") | BLOCK)
    said = project.run("push", "--yes", expect=1).stderr
    for words in ("is still exposed", "an image without it", "`kernel_args`", "it was rolled back"):
        assert words in said
    assert new_nodes_block(aws) == []


def test_faster_waves_begin_with_one_node(project, web, agents):
    web.update(node=motd("two"), rollout=COUNT)
    said = project.run("push", "--yes", "--waves", "all").stdout
    assert "one first, then all the others at once" in said
    project.run("rollback", "--yes", "--waves", "tenfold")
    assert waves(project) == [1, 4, 1, 4]
    assert "tenfold" in project.run("push", "--waves", "none", expect=2).stderr


def test_what_cannot_be_undone_is_said_before_and_after(project, web, agents):
    script = {"name": "patch", "run": "true", "when": "once", "check": "true", "live": True}
    fix = {"packages": ["openssl-3.2.2"], "scripts": [script], "services": ["chronyd"]}
    web.update(node=motd("one") | fix | BLOCK, rollout={"soak": "0s", "judge": "false"})
    lasting = [
        {"group": "web", "kind": "script", "name": "patch"},
        {"group": "web", "kind": "package", "name": "openssl-3.2.2"},
    ]
    plan = project.plan().json
    assert (plan["irreversible"], plan["nodes_replaced"]) == (lasting, 0)
    result = project.run("push", "--yes", expect=1)
    assert "Cannot be undone in group web: the work of script patch." in result.stdout
    assert "not undone on the nodes that tried it: the work of script patch" in result.stderr

    web["rollout"] = {"soak": "0s"}
    project.run("push", "--yes")
    assert project.run("rollback", "--yes", "--json").json["irreversible"] == lasting
    web["node"] = motd("two")
    assert project.plan().json["irreversible"] == []


def test_a_plan_names_a_script_that_does_not_run_and_an_image_that_is_not_checked(
    project, web, agents
):
    scripts = {"scripts": [{"name": "install", "run": "cat /etc/motd", "when": "once"}]}
    web.update(node=motd("one") | scripts)
    project.converge()
    web.update(node=motd("two") | scripts | {"images": {"docker.io/library/redis:8": {}}})
    said = project.run("push", "--yes").stdout
    assert "get the new /etc/motd, but do not run script install" in said
    assert "Not checked: whether the nodes of group web get image docker.io/library/redis:8" in said


def test_new_secrets_may_run_a_live_script_again(project, web, agents):
    script = {"run": "true", "when": "once", "check": "true", "live": True}
    scripts = [
        script | {"name": "plain"},
        script | {"name": "enrol", "env": {"TOKEN": {"secret": "ssm:/token"}}},
    ]
    web.update(node=motd("one") | {"scripts": scripts})
    project.run("push", "--yes")
    lasting = project.run("push", "--yes", "--secrets", "--json").json["irreversible"]
    assert [it["name"] for it in lasting] == ["enrol"]
