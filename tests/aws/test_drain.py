"""What stands between a cordon and the end of an instance."""

import pytest
from rig.host import wait_for

from aws import views
from aws.project import PATIENCE, script
from aws.views import WEB

pytestmark = pytest.mark.usefixtures("kubelets")
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"


def test_a_roll_keeps_dns_up_and_outlasts_a_pod_that_tolerates_all(
    project, web, aws, kubelets, unit
):
    # In one zone the fake's surge leaves no node over, which it would end undrained.
    web.update(subnets=aws.world.private_subnets[:1])
    project.apply()
    kubelets.watch()
    kubelets.add_system()
    dns = []
    aws.after_write.append(lambda _: dns.append(len(kubelets.running("dns"))))
    web.update(node=script())
    project.converge("--timeout", "30s")
    assert (views.node_versions(aws, unit), min(dns) >= 1, kubelets.killed) == ([2, 2], True, [])


def test_a_lower_maximum_ends_drained_nodes_only(project, web, aws, kubelets, unit):
    web.update(size={"min": 3, "max": 4, "desired": 4})
    project.apply()
    kubelets.watch()
    for index, node in enumerate(kubelets.nodes()):
        kubelets.pin(f"pod-{index}", node)
    web.update(size={"min": 1, "max": 2, "desired": 2})
    assert project.converge().json["capacity_lost"] == 2
    kubelets.sync()
    assert (len(views.node_ids(aws, unit)), len(kubelets.running("pinned"))) == (2, 2)
    assert (kubelets.killed, kubelets.cordoned()) == ([], [])


def test_a_lower_desired_size_alone_ends_no_node(project, web, aws, unit):
    del project.file["defaults"]["size"]
    web.update(size={"desired": 6})
    project.apply()
    nodes = views.node_ids(aws, unit)
    web.update(size={"desired": 2})
    project.converge()
    assert (views.node_ids(aws, unit), len(nodes)) == (nodes, 6)


def test_a_no_execute_taint_reaches_no_running_node(project, web, aws, kubelets, unit):
    project.apply()
    old = set(kubelets.nodes())
    web.update(taints=["only=new:NoExecute"])
    assert ("prove", "canary") in project.converge().actions
    kubelets.sync()
    assert (aws.calls("UpdateNodegroupConfig"), old & set(kubelets.nodes())) == ([], set())


@pytest.mark.parametrize("user", ["classic", "target group", "volume"])
def test_a_node_ends_when_nothing_uses_it_any_more(project, web, aws, world, kubelets, user):
    web.update(kind="self-managed", size={"desired": 1})
    project.apply()
    [name], targets = kubelets.nodes(), views.node_ids(aws, WEB)

    def attach(volumes):
        kubelets.api(
            "PATCH", f"/api/v1/nodes/{name}/status", {"status": {"volumesAttached": volumes}}
        )

    if user == "volume":
        attach([{"name": "kubernetes.io/csi/ebs.csi.aws.com^vol-1", "devicePath": ""}])
    else:
        world.add_load_balancer(user, targets)
    running = project.start("destroy", "--yes")
    assert any("to let go of" in line for line in running.process.stderr)
    looks = len(aws.calls("ListNodes"))
    wait_for("another look", lambda: len(aws.calls("ListNodes")) > looks + 1, PATIENCE)
    assert EXCLUDED in kubelets.nodes()[name]["metadata"]["labels"]
    assert len(world.instances(WEB)) == 1
    targets.clear()
    attach([])
    assert "Not checked" not in running.finish().text
    assert views.inventory(aws) == set()


def test_a_load_balancer_that_never_lets_go_is_named(project, web, aws, world):
    web.update(kind="self-managed")
    project.apply()
    world.add_load_balancer("target group", views.node_ids(aws, WEB))
    assert "a load balancer" in project.destroy("--timeout", "2s").json["unchecked"][0]
    assert views.inventory(aws) == set()
