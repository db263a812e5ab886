"""`apply`, end to end: the fake starts a guest as the canary, and shows its real console."""

import queue

import pytest
from aws import views
from aws.kubernetes import Front
from aws.project import Project, script
from fake_aws import FakeAws
from fake_aws.instance import InstanceServices
from rig.host import run, wait_for, write
from rig.image import Image, reaches_aws
from rig.network import AWS_PORT

from boot.managed import with_eks_part

pytestmark = pytest.mark.slow

TEMPLATE = "nodeprep.rig.web"
#: The error's words are sed's own, and are nowhere in the manifest.
HARDEN = "sed -i s/yes/no/ /etc/corp/hardening.conf"
ERROR = "sed: can't read /etc/corp/hardening.conf: No such file or directory"


@pytest.fixture(scope="module")
def aws(cluster):
    settings = {"region": cluster.region, "service_cidr": cluster.service_cidr}
    with FakeAws(**settings, cluster=cluster.name) as fake, Front(cluster).endpoint(fake):
        yield fake


@pytest.fixture(scope="module")
def project(tmp_path_factory, nodeprep, agent, aws):
    """A group of size zero, so that the canary is the only instance."""
    folder = tmp_path_factory.mktemp("canary")
    run(nodeprep, "keygen", folder / "first")
    project = Project(folder, nodeprep, aws, folder)
    write(folder / "dist/nodeprep-agent-x86_64", agent.read_bytes())
    project.web.update(size={"min": 0, "desired": 0}, rollout={"soak": "3s"})
    project.apply()
    with InstanceServices(aws, project.run("iam", "--json").json["node"], AWS_PORT):
        yield project


def apply_with_a_guest(project, site, expect):
    """The result, and the canary's Node if it ever registered."""
    aws, launched = project.aws, queue.Queue()

    def boot(instance, user_data):
        instance["_joins"] = None
        launched.put((instance, user_data, views.nodegroup(aws, "web-canary")))

    aws.state.boot = boot
    running = project.start("apply", "--yes")
    instance, user_data, group = launched.get(timeout=120)
    name, image = instance["PrivateDnsName"], Image("al2023", (reaches_aws,))
    user_data, instance_id = with_eks_part(user_data, site.cluster, group), instance["InstanceId"]
    with site.launch(name, image, user_data, settle=False, instance_id=instance_id) as guest:
        instance["_console"] = (guest.folder / "console.log").read_bytes

        def has_ended():
            # EKS calls the group active once its node has registered.
            instance["_joins"] = True if site.cluster.node(name) else None
            return running.process.poll() is not None

        try:
            wait_for("the apply", has_ended, timeout=900)
        finally:
            running.process.kill()
        return running.finish(expect), site.cluster.node(name)


def test_a_failing_script_is_stopped_with_its_own_error(project, site, aws):
    project.web.update(node=script(HARDEN, "harden"))
    result, node = apply_with_a_guest(project, site, expect=1)
    for words in ("script:harden", "script-failed", ERROR):
        assert words in result.stderr
    assert node is None
    assert (views.versions(aws, TEMPLATE), views.leftovers(aws)) == ([1], set())
    assert ERROR in project.run("diagnose").stdout


def test_the_fixed_manifest_passes(project, site, aws):
    fixed = f"mkdir -p /etc/corp; echo yes > /etc/corp/hardening.conf; {HARDEN}"
    project.web.update(node=script(fixed, "harden"))
    result, node = apply_with_a_guest(project, site, expect=0)
    manifest = node["metadata"]["labels"]["nodeprep/manifest"]
    assert f"the canary passed: 1 node, Ready with manifest {manifest}" in result.stderr
    assert "nodeprep/canary" in [taint["key"] for taint in node["spec"]["taints"]]
    assert manifest.encode() in aws.world.user_data(TEMPLATE, views.group_version(aws))
    assert views.leftovers(aws) == set()
