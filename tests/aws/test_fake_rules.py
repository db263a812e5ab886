"""The fake's own rules and controls, seen through boto3."""

import base64
import hashlib
import json

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fake_aws import FakeAws, Moto

GROUP = {"clusterName": "prod", "nodegroupName": "web"}


@pytest.fixture
def fake():
    with FakeAws() as aws:
        yield aws


def code(function, **params):
    with pytest.raises(ClientError) as caught:
        function(**params)
    return caught.value.response["Error"]["Code"]


def create_and_roll(fake):
    eks, ec2, world = fake.client("eks"), fake.client("ec2"), fake.world
    data = {"ImageId": world.images["x86_64"], "UserData": base64.b64encode(b"#!/bin/sh").decode()}
    ec2.create_launch_template(LaunchTemplateName="web", LaunchTemplateData=data)
    place = {"subnets": world.private_subnets, "nodeRole": world.node_role}
    eks.create_nodegroup(**GROUP, **place, launchTemplate={"name": "web", "version": "1"})
    fake.settle()
    assert code(eks.update_nodegroup_version, **GROUP) == "InvalidParameterException"
    template = {
        "name": "web",
        "version": str(world.edit_template("web", **data, EbsOptimized=True)),
    }
    update = eks.update_nodegroup_version(**GROUP, launchTemplate=template)["update"]["id"]
    seen = [eks.describe_update(name="prod", nodegroupName="web", updateId=update) for _ in "ab"]
    assert seen[1]["update"]["status"] == "Successful"
    assert eks.describe_nodegroup(**GROUP)["nodegroup"]["launchTemplate"]["version"] == "2"


def test_two_histories_with_one_result_have_one_snapshot(fake):
    create_and_roll(fake)
    assert [i["_source"]["Version"] for i in fake.world.instances("web")] == ["2", "2"]
    with FakeAws() as other:
        other.call("ec2", "DeleteLaunchTemplate", LaunchTemplateId=other.world.add_template("old"))
        create_and_roll(other)
        assert other.snapshot() == fake.snapshot()


def test_a_placement_group_in_use_stays(fake):
    scaling, ec2, name = (
        fake.client("autoscaling"),
        fake.client("ec2"),
        {"AutoScalingGroupName": "a"},
    )
    fake.world.add_placement_group("rack")
    data = {"ImageId": fake.world.images["x86_64"], "InstanceType": "m6i.large"}
    template = {
        "LaunchTemplateId": fake.world.add_template("own", Placement={"GroupName": "rack"}, **data)
    }
    zone = fake.world.private_subnets[0]
    scaling.create_auto_scaling_group(
        **name, MinSize=8, MaxSize=8, LaunchTemplate=template, VPCZoneIdentifier=zone
    )
    assert len(scaling.describe_auto_scaling_groups()["AutoScalingGroups"][0]["Instances"]) == 7
    assert code(ec2.delete_placement_group, GroupName="rack") == "InvalidPlacementGroup.InUse"


def test_ragged_shuffled_pages_hold_everything_once(fake):
    fake.state.page_size, fake.state.ragged_pages, fake.state.shuffle = 4, True, True
    pages = fake.client("ec2").get_paginator("describe_instance_types").paginate()
    assert sorted(pages.search("InstanceTypes[].InstanceType")) == sorted(fake.state.instance_types)


def test_a_write_can_land_unanswered(fake):
    s3, lock = fake.client("s3"), {"Bucket": fake.world.bucket, "Key": "a/lock"}
    fake.at_write(1, lambda _: None, after=True)
    with pytest.raises(ConnectionClosedError):
        s3.put_object(**lock, Body=b"me", IfNoneMatch="*")
    assert code(s3.put_object, **lock, Body=b"you", IfNoneMatch="*") == "PreconditionFailed"
    assert s3.get_object(**lock)["Body"].read() == b"me"


def test_throttling_and_policy(fake):
    iam = fake.client("iam")
    fake.faults.throttle(times=1)
    assert code(iam.get_role, RoleName="node") == "Throttling"
    fake.faults.enforce(
        {"Statement": {"Effect": "Allow", "Action": "iam:Get*", "Resource": "*/node"}}
    )
    assert iam.get_role(RoleName="node")["Role"]["Arn"] == fake.world.node_role
    assert code(iam.get_role, RoleName="auto-node") == "AccessDenied"


def test_a_digest_signature_verifies(fake):
    kms, key = fake.client("kms"), fake.world.kms_key
    digest = {"Message": hashlib.sha256(b"x").digest(), "MessageType": "DIGEST"}
    signed = kms.sign(KeyId=key, SigningAlgorithm="ECDSA_SHA_256", **digest)
    public = serialization.load_der_public_key(kms.get_public_key(KeyId=key)["PublicKey"])
    assert public.verify(signed["Signature"], b"x", ec.ECDSA(hashes.SHA256())) is None


def test_moto_answers_what_it_implements():
    with Moto() as moto, FakeAws(moto=moto) as fake:
        create_and_roll(fake)
        cluster = fake.client("eks").describe_cluster(name="prod")["cluster"]
        assert cluster["endpoint"] == "https://127.0.0.1:9"
        assert [call.backend for call in fake.writes()] == ["moto", "moto", "fake", "fake"]


def test_an_unpinned_group_from_creation_to_deletion(fake):
    eks, world = fake.client("eks"), fake.world
    world.add_nodegroup("web")
    too_high = {"scalingConfig": {"minSize": 3, "maxSize": 5}}
    assert code(eks.update_nodegroup_config, **GROUP, **too_high) == "InvalidParameterException"
    date = world.publish_release()
    eks.update_nodegroup_version(**GROUP)
    assert code(eks.update_nodegroup_version, **GROUP) == "ResourceInUseException"
    fake.settle()
    name = (
        "/aws/service/eks/optimized-ami/1.32/amazon-linux-2023/x86_64/standard/recommended/image_id"
    )
    image = fake.client("ssm").get_parameter(Name=name)["Parameter"]["Value"]
    ec2 = fake.client("ec2")
    assert ec2.describe_images(ImageIds=[image])["Images"][0]["Name"].endswith(date)
    assert (
        len(
            ec2.describe_instances(
                Filters=[
                    {"Name": "image-id", "Values": [image]},
                    {"Name": "instance-state-name", "Values": ["running"]},
                ]
            )["Reservations"]
        )
        == 2
    )
    eks.delete_nodegroup(**GROUP)
    assert eks.describe_nodegroup(**GROUP)["nodegroup"]["status"] == "DELETING"
    assert code(eks.describe_nodegroup, **GROUP) == "ResourceNotFoundException"
    entry = eks.describe_access_entry(clusterName="prod", principalArn=world.node_role)
    assert entry["accessEntry"]["type"] == "EC2_LINUX"


def test_auto_mode_needs_all_three_switches(fake):
    eks, on = fake.client("eks"), {"enabled": True}
    assert (
        code(eks.update_cluster_config, name="prod", computeConfig=on)
        == "InvalidParameterException"
    )
    eks.update_cluster_config(
        name="prod",
        computeConfig=on,
        storageConfig={"blockStorage": on},
        kubernetesNetworkConfig={"elasticLoadBalancing": on},
    )
    fake.settle()
    assert eks.describe_cluster(name="prod")["cluster"]["computeConfig"]["enabled"]


def test_a_token_replays_and_a_new_template_can_be_hidden(fake):
    ec2, fake.state.hide_new_for = fake.client("ec2"), 1
    params = {
        "ClientToken": "t",
        "LaunchTemplateData": {"EbsOptimized": True},
        "TagSpecifications": [
            {"ResourceType": "launch-template", "Tags": [{"Key": "k", "Value": "v"}]}
        ],
    }
    for _ in range(2):
        ec2.create_launch_template(LaunchTemplateName="one", **params)
    assert (
        code(ec2.create_launch_template, LaunchTemplateName="two", **params)
        == "IdempotentParameterMismatch"
    )
    assert [len(ec2.describe_launch_templates()["LaunchTemplates"]) for _ in "ab"] == [0, 1]


def test_a_managed_policy_holds_6144_characters(fake):
    def document(length):
        statement = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "a" * length}
        return {
            "PolicyName": f"p{length}",
            "PolicyDocument": json.dumps({"Statement": [statement]}),
        }

    fake.client("iam").create_policy(**document(6000))
    assert code(fake.client("iam").create_policy, **document(6144)) == "LimitExceeded"


def test_an_instance_holds_its_reservation_until_it_has_ended(fake):
    world, name = fake.world, {"AutoScalingGroupName": "own"}
    target = {"CapacityReservationId": world.add_capacity_reservation("m6i.large", count=1)}
    template = world.add_template(
        "own",
        ImageId=world.images["x86_64"],
        InstanceType="m6i.large",
        CapacityReservationSpecification={"CapacityReservationTarget": target},
    )
    scaling, fake.state.termination_time = fake.client("autoscaling"), 900
    scaling.create_auto_scaling_group(
        **name,
        MinSize=1,
        MaxSize=1,
        LaunchTemplate={"LaunchTemplateId": template},
        VPCZoneIdentifier=world.private_subnets[0],
    )
    [first] = world.instances("own")
    scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=first["InstanceId"], ShouldDecrementDesiredCapacity=False
    )
    for seconds, expected in ((899, 0), (1, 1)):
        fake.advance(seconds)
        scaling.describe_auto_scaling_groups()
        assert len(world.instances("own")) == expected
