"""The module under real OpenTofu and the real AWS provider, with moto for AWS."""

import base64
import json

import boto3
import pytest
from fake_aws import FakeAws, Moto
from rig.host import write

from exports import awkward, fleets
from exports.programs import tofu
from exports.project import AMI

pytestmark = pytest.mark.slow


def is_open(group):
    """Whether Terraform can fill the cluster's address in."""
    return group.get("os") not in ("al2", "ubuntu")


@pytest.mark.parametrize("has_address", [True, False])
def test_every_kind_of_group_is_valid_and_formatted(project, has_address):
    project.file["groups"] = {k: v for k, v in fleets.PROVIDER.items() if has_address or is_open(v)}
    if not has_address:
        project.file["cluster"] = {"name": "prod", "region": "us-east-1"}
    folder = project.export("terraform")
    tofu(folder, "fmt", "-check", "-diff")
    report = json.loads(tofu(folder, "validate", "-json", check=False).stdout)
    found = [d for d in report["diagnostics"] if "development overrides" not in d["summary"]]
    assert (report["valid"], found) == (True, [])

    main = folder / "main.tf"
    main.write_text(main.read_text().replace('"required"', '"requierd"'))
    assert "http_tokens" in tofu(folder, "validate", check=False).stderr


def test_the_user_data_alone_needs_no_provider_and_survives_templatefile(project):
    del project.file["defaults"]
    config = {"providerID": "$${ %%{ $$${x} %{"}
    project.file["groups"] = {"web": {"node": {"kubelet": {"config": config}}}}
    folder = project.export("terraform", "--user-data-only")
    use = 'output "t" { value = base64encode(templatefile("web/user-data.tftpl", {})) }'
    write(folder / "theirs.tf", use)
    tofu(folder, "apply", "-auto-approve")
    outputs = json.loads(tofu(folder, "output", "-json").stdout)
    built = base64.b64encode(project.built("web")).decode()
    assert (outputs["user_data"]["value"], outputs["t"]["value"]) == ({"web": built}, built)


def test_a_cluster_that_the_same_run_makes_is_filled_in(project):
    """`terraform_data` stands for the cluster: its output is not known while the plan is made."""
    project.file["groups"] = {"web": {"ami": AMI}, "rocket": {"ami": AMI, "os": "bottlerocket"}}
    built = {
        name: base64.b64encode(project.built(name)).decode() for name in project.file["groups"]
    }
    keys = "endpoint", "certificate_authority", "service_cidr"
    address = {key: project.file["cluster"].pop(key) for key in keys}
    project.export("terraform", "--user-data-only")
    cluster = {key: f"${{terraform_data.cluster.output.{key}}}" for key in keys}
    checks = ("credentials_validation", "requesting_account_id", "metadata_api_check")
    root = {
        "provider": {"aws": {"region": "us-east-1"} | {f"skip_{name}": True for name in checks}},
        "resource": {"terraform_data": {"cluster": {"input": address}}},
        "module": {"nodes": {"source": "./terraform", "cluster": cluster}},
        "output": {"all": {"value": "${module.nodes.user_data}"}},
    }
    write(project.folder / "main.tf.json", json.dumps(root))
    tofu(project.folder, "get")
    tofu(project.folder, "apply", "-auto-approve")
    assert json.loads(tofu(project.folder, "output", "-json", "all").stdout) == built


class Account:
    """A moto server with a cluster, a role and two subnets."""

    def __init__(self, moto):
        moto._start([{"ami_id": AMI, "name": "custom"}])
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.port}",
            "AWS_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.ec2, self.eks, self.autoscaling, iam = (
            boto3.client(name, "us-east-1", endpoint_url=self.env["AWS_ENDPOINT_URL"])
            for name in ("ec2", "eks", "autoscaling", "iam")
        )
        self.role = iam.create_role(RoleName="node", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
        self.subnets = [subnet["SubnetId"] for subnet in self.ec2.describe_subnets()["Subnets"][:2]]
        self.security_group = self.ec2.describe_security_groups()["SecurityGroups"][0]["GroupId"]
        network = {"subnetIds": self.subnets}
        self.eks.create_cluster(name="prod", roleArn=self.role, resourcesVpcConfig=network)

    def template(self, group):
        versions = self.ec2.describe_launch_template_versions(
            LaunchTemplateName=f"nodeprep.prod.{group}"
        )["LaunchTemplateVersions"]
        return versions[-1]["LaunchTemplateData"]


def test_apply_stores_what_build_writes_and_awkward_tags_unchanged(project):
    groups = {name: group | {"kind": "template"} for name, group in awkward.groups(AMI).items()}
    groups |= {
        "stock": {"labels": {"team": "data"}, "taints": ["a=b:NoSchedule"], "node": fleets.SCRIPT},
        "own": {"ami": AMI, "os": "al2", "kind": "self-managed", "size": {"min": 0, "max": 3}},
        "rocket": {"os": "bottlerocket"},
    }
    with Moto() as moto, FakeAws() as fake:
        aws = Account(moto)
        # moto has none of EKS's parameters.
        aws.env["AWS_ENDPOINT_URL_SSM"] = fake.url
        fake.state.parameters = {name: AMI for name in fake.state.parameters}
        for name in ("stock", "rocket"):
            groups[name]["kubernetes_version"] = fake.world.cluster["version"]
        project.file["groups"] = groups
        project.file["defaults"] |= {
            "node_role": aws.role,
            "subnets": aws.subnets,
            "security_groups": [aws.security_group],
        }
        tofu(project.export("terraform"), "apply", "-auto-approve", env=aws.env)

        for name, group in groups.items():
            data = aws.template(name)
            exported = (project.folder / "terraform" / name / "user-data").read_bytes()
            assert base64.b64decode(data["UserData"]) == exported
            assert "ami" not in group or exported == project.built(name)
            [volume] = [s for s in data["TagSpecifications"] if s["ResourceType"] == "volume"]
            tags = {tag["Key"]: tag.get("Value", "") for tag in volume["Tags"]}
            assert tags == group.get("tags", {}) | {"nodeprep/group": name}
        stock = aws.eks.describe_nodegroup(clusterName="prod", nodegroupName="stock")["nodegroup"]
        assert stock["launchTemplate"]["version"] == "1"
        assert stock["taints"] == [{"key": "a", "value": "b", "effect": "NO_SCHEDULE"}]
        [own] = aws.autoscaling.describe_auto_scaling_groups(
            AutoScalingGroupNames=["nodeprep.prod.own"]
        )["AutoScalingGroups"]
        assert (own["MaxSize"], own["LaunchTemplate"]["Version"]) == (3, "1")

        # A new manifest must not bring the newest image with it.
        fake.state.parameters = dict.fromkeys(fake.state.parameters, "ami-0fedcba9876543210")
        before = aws.template("stock")
        groups["stock"]["node"] = {}
        target = "-target=aws_launch_template.stock"
        tofu(project.export("terraform"), "apply", "-auto-approve", target, env=aws.env)
        after = aws.template("stock")
        assert (after["ImageId"], after["UserData"] != before["UserData"]) == (AMI, True)
