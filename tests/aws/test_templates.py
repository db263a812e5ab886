"""What goes into a launch template, and when it gets a new version."""

import pytest
from fake_aws.services import templates
from fake_aws.services.templates import security_groups

from aws import views
from aws.project import script
from aws.views import OURS, WEB


def test_a_template_group_is_a_template_whose_new_version_becomes_the_default(project, web, aws):
    web.update(kind="template")
    project.converge()
    assert views.inventory(aws) == {("template", WEB)}
    assert views.tags(views.template(aws)).items() >= OURS.items()

    assert project.apply().writes == []

    web.update(node=script())
    project.converge()
    assert views.versions(aws) == [1, 2]
    assert views.template(aws)["DefaultVersionNumber"] == 2

    project.destroy()
    assert views.inventory(aws) == set()


def test_the_defaults_are_safe(project, aws, world):
    project.apply()
    data = views.data(aws)
    assert data["MetadataOptions"]["HttpTokens"] == "required"
    assert data["MetadataOptions"]["HttpPutResponseHopLimit"] == 1
    [(device, root)] = views.volumes(aws).items()
    assert (device, root["VolumeType"], root["Encrypted"]) == ("/dev/xvda", "gp3", True)
    assert root.get("DeleteOnTermination", True)
    assert not data.keys() & {"KeyName", "ImageId", "IamInstanceProfile"}
    for instance in world.instances("web"):
        assert instance["SecurityGroups"] == [{"GroupId": world.cluster_security_group}]


def test_every_setting_arrives(project, web, aws, world):
    key, snapshot = world.kms_key, "snap-0123456789abcdef0"
    web.update(
        root_volume={"size_gib": 80, "iops": 4000, "throughput": 250, "kms_key": key},
        volumes={"data": {"size_gib": 200, "kms_key": key}, "images": {"snapshot": snapshot}},
        metadata={"hop_limit": 2},
        key_pair=world.key_pair,
        security_groups=world.security_groups,
        tags={"owner": "platform@corp", "cost centre": "é"},
    )
    project.converge()

    data, volumes = views.data(aws), views.volumes(aws)
    for volume in volumes.values():
        assert (volume["VolumeType"], volume["Encrypted"]) == ("gp3", True)
    root = {"VolumeSize": 80, "Iops": 4000, "Throughput": 250, "KmsKeyId": key}
    assert volumes.pop("/dev/xvda").items() >= root.items()
    assert {
        (v.get("VolumeSize"), v.get("KmsKeyId"), v.get("SnapshotId")) for v in volumes.values()
    } == {
        (200, key, None),
        (None, None, snapshot),
    }
    assert data["MetadataOptions"]["HttpPutResponseHopLimit"] == 2
    assert data["KeyName"] == world.key_pair
    expected = [world.cluster_security_group, *world.security_groups]
    assert sorted(security_groups(data)) == sorted(expected)
    tagged = {spec["ResourceType"]: views.tags(spec) for spec in data["TagSpecifications"]}
    for kind in ("instance", "volume", "network-interface"):
        assert tagged[kind].items() >= (web["tags"] | OURS).items()


def test_the_clusters_security_group_is_not_listed_twice(project, web, aws, world):
    web.update(security_groups=[world.cluster_security_group])
    project.converge()
    assert security_groups(views.data(aws)) == [world.cluster_security_group]


@pytest.mark.parametrize("image", ["custom", "ubuntu"])
def test_the_root_volume_has_the_images_own_device_name(project, web, aws, world, image):
    web.update({"ami": world.images["sda1"]} if image == "custom" else {"os": "ubuntu"})
    web.update(root_volume={"size_gib": 50})
    project.apply()
    assert {d: v["VolumeSize"] for d, v in views.volumes(aws).items()} == {"/dev/sda1": 50}


def test_a_removed_setting_leaves_the_template(project, web, aws, world):
    web.update(key_pair=world.key_pair, volumes={"data": {"size_gib": 10}})
    project.apply()
    web.clear()
    project.converge()
    assert "KeyName" not in views.data(aws)
    assert list(views.volumes(aws)) == ["/dev/xvda"]


def test_efa_is_on_every_card_with_the_security_groups(project, web, aws, world):
    web.update(efa=True, instance_types=["p5.48xlarge"], subnets=world.private_subnets[:1])
    web.update(security_groups=world.security_groups[:1])
    project.converge()
    data = views.data(aws)
    assert "SecurityGroupIds" not in data
    assert [i["NetworkCardIndex"] for i in data["NetworkInterfaces"]] == list(range(32))
    for interface in data["NetworkInterfaces"]:
        assert interface["InterfaceType"].startswith("efa")
        assert set(interface["Groups"]) == {world.cluster_security_group, world.security_groups[0]}


def test_a_first_card_without_efa_gets_a_plain_interface(project, web, aws, world):
    web.update(efa=True, instance_types=["p6-b300.48xlarge"], subnets=world.private_subnets[:1])
    project.converge()
    first, *others = [i.get("InterfaceType", "") for i in views.data(aws)["NetworkInterfaces"]]
    assert not first.startswith("efa")
    assert {kind[:3] for kind in others} == {"efa"}


def test_nodes_launch_in_an_account_that_enables_metadata_tags(project, aws, unit):
    aws.state.metadata_tags = "enabled"
    project.converge()
    assert len(aws.world.instances(unit)) == 2


def reserved(aws):
    target = views.data(aws)["CapacityReservationSpecification"]["CapacityReservationTarget"]
    return target["CapacityReservationId"]


def test_a_capacity_reservation_is_targeted(project, web, aws, world):
    reservation = world.add_capacity_reservation("m6i.large")
    web.update(capacity_reservation=reservation, subnets=world.private_subnets[:1])
    project.converge()
    assert reserved(aws) == reservation
    assert views.nodegroup(aws)["capacityType"] == "ON_DEMAND"


@pytest.mark.parametrize("kind", ["managed", "self-managed"])
def test_a_capacity_block_has_its_market_and_type_in_the_template(project, web, aws, world, kind):
    block = world.add_capacity_reservation("p5.48xlarge", block=True)
    web.update(kind=kind, capacity="capacity-block", capacity_reservation=block)
    web.update(instance_types=["p5.48xlarge"], subnets=world.private_subnets[:1])
    project.converge()
    data = views.data(aws)
    assert (reserved(aws), data["InstanceType"]) == (block, "p5.48xlarge")
    assert data["InstanceMarketOptions"] == {"MarketType": "capacity-block"}
    if kind == "managed":
        assert views.nodegroup(aws)["capacityType"] == "CAPACITY_BLOCK"


def test_raw_is_merged_last(project, web, aws):
    raw = {
        "Monitoring": {"Enabled": True},
        "CpuOptions": {"CoreCount": 1, "ThreadsPerCore": 1},
        "MetadataOptions": {"HttpPutResponseHopLimit": 3},
    }
    web.update(metadata={"hop_limit": 2}, raw={"launch_template": raw})
    project.converge()
    data = views.data(aws)
    assert (data["Monitoring"], data["CpuOptions"]) == (raw["Monitoring"], raw["CpuOptions"])
    assert data["MetadataOptions"]["HttpPutResponseHopLimit"] == 3
    assert data["MetadataOptions"]["HttpTokens"] == "required"


def test_a_misspelt_raw_field_is_not_dropped_in_silence(project, web):
    web.update(raw={"launch_template": {"Monitorng": {"Enabled": True}}})
    assert "Monitorng" in project.refused()


@pytest.mark.parametrize(
    "account", [{"service_cidr": "172.20.0.0/16"}, {"service_cidr": "fd12:3456::/108"}]
)
def test_user_data_is_what_build_writes_with_the_cluster_looked_up(project, aws, world, account):
    project.without_store()
    project.apply()
    project.run("build", "--out", "out")
    user_data = views.running_user_data(aws)
    assert user_data == (project.folder / "out/web/user-data").read_bytes()
    assert views.node_config(user_data)["cluster"] == {
        "name": "prod",
        "apiServerEndpoint": world.cluster["endpoint"],
        "certificateAuthority": world.cluster["certificateAuthority"]["data"],
        "cidr": account["service_cidr"],
    }


@pytest.mark.parametrize("account", [{"cluster": "c" * 100}])
@pytest.mark.parametrize("kind", ["managed", "self-managed"])
def test_the_longest_names_fit(project, aws, kubelets, kind):
    project.without_store()
    project.file["groups"] = {"g" * 63: {"kind": kind, "placement": {"strategy": "spread"}}}
    project.apply()
    project.file["defaults"]["capacity"] = "spot"
    project.converge()
    assert len(aws.state.asgs) == 1
    project.destroy()
    assert views.inventory(aws) == set()


def test_ec2s_warning_about_a_template_is_passed_on(project, web, aws, monkeypatch):
    warning = {"Errors": [{"Code": "InvalidParameter", "Message": "EC2 has its doubts"}]}
    monkeypatch.setattr(templates, "_warning", lambda _: warning)
    web.update(kind="template")
    assert "EC2 has its doubts" in project.apply().text


def test_a_changed_raw_node_config_makes_one_version(project, web, aws):
    for size in ("1Gi", "2Gi"):
        web.update(raw={"node_config": {"kubelet": {"config": {"kubeReserved": {"memory": size}}}}})
        project.converge()
    assert views.versions(aws) == [1, 2]
    assert b"2Gi" in views.running_user_data(aws)
