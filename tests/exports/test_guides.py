"""The steps of the Nebari guide and the pipeline example, against the fake AWS."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from aws.project import Project
from fake_aws import FakeAws
from rig.host import run, write

PIPELINE = Path(__file__).resolve().parents[2] / "examples/pipeline"
NEBARI = """
provider: aws
project_name: lab
amazon_web_services:
  region: us-east-1
  launch_template: {pre_bootstrap_command: "echo hardened"}
  node_groups:
    general: {instance: m6i.large, min_nodes: 1}
    user: {instance: m6i.large, max_nodes: 5}
"""


@pytest.fixture
def project(tmp_path, nodeprep):
    with FakeAws() as aws:
        yield Project(tmp_path, nodeprep, aws, tmp_path)


def test_nebaris_groups_stay_and_the_new_ones_have_their_labels(project):
    aws, world, ours = project.aws, project.aws.world, project.file
    for name in ("general", "user"):
        world.add_nodegroup(name)
    theirs = aws.snapshot()["nodegroups"]
    config = write(project.folder / "nebari-config.yaml", NEBARI)
    imported = tomllib.loads(project.run("import", "nebari", config).stdout)
    project.run("keygen", "keys/fleet")
    imported["defaults"] |= {key: ours["defaults"][key] for key in ("node_role", "subnets")}
    project.file = imported | {key: ours[key] for key in ("cluster", "delivery")}

    project.run("try")
    project.converge()
    assert aws.snapshot()["nodegroups"] == theirs
    for name in ("general", "user"):
        resource = f"nodeprep.prod.{name}"
        assert (
            f"dedicated={name},eks.amazonaws.com/nodegroup={name},"
            in world.user_data(resource).decode()
        )
        [group] = aws.call(
            "autoscaling", "DescribeAutoScalingGroups", AutoScalingGroupNames=[resource]
        )["AutoScalingGroups"]
        tags = {tag["Key"]: tag["Value"] for tag in group["Tags"]}
        label = "k8s.io/cluster-autoscaler/node-template/label/eks.amazonaws.com/nodegroup"
        assert (tags[label], tags["k8s.io/cluster-autoscaler/enabled"]) == (name, "true")


def test_the_pipeline_signs_only_on_a_merge(project):
    aws, ours = project.aws, project.file
    project.file = tomllib.loads((PIPELINE / "nodeprep.toml").read_text())
    project.file["delivery"] = ours["delivery"]
    project.file["signing"]["key"] = f"kms:{aws.world.add_kms_key('pipeline')}"
    project.groups["general"] |= {key: ours["defaults"][key] for key in ("node_role", "subnets")}
    workflow = (PIPELINE / "nodes.yml").read_text()
    *pull_request, merge = re.findall(r"(?:run: |; )nodeprep ([\w ~-]+)", workflow)

    assert [command.split()[0] for command in pull_request] == ["validate", "diff", "plan"]
    git = "git", "-C", project.folder, "-c", "user.name=test", "-c", "user.email=test@example.com"
    run(*git, "init")
    for message in ("base", "merge"):
        project.groups["general"]["labels"] = {"commit": message}
        project.save()
        run(*git, "add", ".")
        run(*git, "commit", "-m", message)
    assert "labels.commit: base -> merge" in project.run(*pull_request[1].split()).stdout
    for command in pull_request:
        calls = project.run(*command.split()).calls
        assert [call.name for call in calls if call.writes or call.operation == "Sign"] == []
    assert "Sign" in [call.operation for call in project.run(*shlex.split(merge)).calls]
    assert list(aws.state.nodegroups) == ["general"]
