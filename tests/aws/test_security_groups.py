"""Groups that the cluster's other nodes would not admit, and subnets with no way out."""

import pytest
import yaml
from fake_aws.company import Company

from aws.karpenter import OF_KARPENTER
from aws.project import script
from aws.test_other_tools import as_terraform_would, export

NO_DNS = "would reach no DNS"
DEDICATED = [{"key": "pci", "value": "yes", "effect": "NO_SCHEDULE"}]


def like_the_others(company):
    return {"security_groups": [company.node_group], "cluster_security_group": False}


def open_both_ways(world, company, source):
    world.admit(company.node_group, source)
    world.admit(world.cluster_security_group, company.node_group)


@pytest.mark.parametrize(
    "edit",
    [{}, {"kind": "self-managed"}, {"kind": "template"}, {"size": {"min": 0, "desired": 0}}],
    ids=str,
)
def test_a_group_is_refused_until_it_has_the_keys_that_are_named(project, web, company, edit):
    web.update(edit)
    refusal = project.refused()
    assert NO_DNS in refusal and "node group system" in refusal
    assert f'`security_groups = ["{company.node_group}"]`' in refusal
    assert "`cluster_security_group = false`" in refusal
    web.update(like_the_others(company))
    assert "security groups" not in str(project.converge().json["notes"])


def test_an_empty_node_group_and_karpenters_nodes_count(project, aws, world):
    company = Company(aws, node_group=False)
    project.plan()
    node = world.add_instance(world.node_role, OF_KARPENTER, groups=[company.node_group])
    assert "NodePool batch" in project.refused()
    node["State"] = {"Code": 48, "Name": "terminated"}
    company.add_node_group("idle", scalingConfig={"minSize": 0, "maxSize": 1, "desiredSize": 0})
    assert "node group idle" in project.refused()


@pytest.mark.parametrize("source", ["group", "10.0.0.0/16", "0.0.0.0/0"])
def test_rules_will_do_instead(project, world, company, source):
    open_both_ways(world, company, world.cluster_security_group if source == "group" else source)
    assert "security groups" not in str(project.plan().json["unchecked"])


def test_a_range_must_hold_each_of_its_subnets(project, web, world, company):
    open_both_ways(world, company, "10.0.0.0/23")
    assert NO_DNS in project.refused()
    web.update(subnets=world.private_subnets[:2])
    project.plan()


def test_each_direction_and_port_counts(project, web, aws, world, company):
    for protocol in ("udp", "tcp"):
        assert NO_DNS in project.refused()
        world.admit(company.node_group, world.cluster_security_group, protocol, (53, 53))
    assert "to the pods on the nodes of node group system" in project.refused()
    world.admit(company.node_group, world.cluster_security_group, "tcp", (1025, 65535))
    assert "to the pods on its nodes" in project.refused()
    web.update(taints=["pci=yes:NoSchedule"])
    assert "to the pods on its nodes" in str(project.plan().json["notes"])
    del aws.state.security_groups[world.cluster_security_group]["IpPermissionsEgress"][0]
    assert NO_DNS in project.refused()


def test_nodes_that_a_taint_sets_apart_are_only_noted(project, web, world, company):
    apart = world.add_security_group("pci", allows_itself=True, reaches_cluster=True)
    company.add_node_group("pci", [apart], taints=DEDICATED)
    web.update(like_the_others(company))
    assert "node group pci" in str(project.apply().json["notes"])
    assert "node group pci" in str(project.run("status", "--json").json["unchecked"])
    web.update(tags={"new": "yes"})
    critical = [DEDICATED[0] | {"key": "CriticalAddonsOnly"}]
    company.add_node_group("addons", [apart], taints=critical)
    assert "node group addons" in project.refused()


def test_the_control_plane_must_be_reached_as_the_others_reach_it(project, web, world, company):
    own = world.add_security_group("own")
    world.admit(company.node_group, own)
    world.admit(own, company.node_group)
    web.update(security_groups=[own], cluster_security_group=False)
    assert "port 443 of the control plane" in project.refused()
    world.admit(company.control_plane_group, own, "tcp", (443, 443))
    assert "port 10250" in project.refused()
    world.admit(own, company.control_plane_group, "tcp", (10250, 10250))
    project.plan()


def test_groups_that_were_cut_off_are_named_and_can_be_moved(project, aws, world):
    project.groups["second"] = {}
    company = Company(aws, node_group=False)
    project.apply()
    company.add_node_group("system")
    for group in project.run("status", "--json").json["groups"]:
        assert NO_DNS in str(group["issues"])
    project.file["defaults"].update(like_the_others(company))
    project.converge()
    assert NO_DNS not in project.run("status").text


def test_what_cannot_be_told_is_not_checked(project, aws, world, company):
    open_both_ways(world, company, "pl-0123456789abcdef0")
    assert "talk to the nodes of node group system" in str(project.plan().json["unchecked"])
    aws.faults.deny("ec2:DescribeSecurityGroups")
    assert "ec2:DescribeSecurityGroups" in str(project.apply().json["unchecked"])


def details(project, expect):
    [group] = project.run("plan", "--json", "--exit-code", expect=expect).json["exported"]
    return str(group["details"])


@pytest.mark.parametrize(
    "term", [{"tags": {"karpenter.sh/discovery": "prod"}}, {"name": "prod-node-*"}], ids=str
)
def test_karpenters_class_must_select_them(project, web, company, karpenter, term):
    def sync(**keys):
        web.update(keys)
        export(project, "karpenter")
        karpenter.sync(project.folder / "karpenter/web.yaml")

    web.update(managed_by="karpenter")
    assert NO_DNS in details(project, 4)
    project.run("publish")
    sync()
    assert NO_DNS in details(project, 4)
    assert NO_DNS in project.run("status").stdout
    assert NO_DNS in project.run("canary", expect=2).text
    sync(raw={"karpenter": {"securityGroupSelectorTerms": [{"name": "nothing"}]}})
    assert "select no security group" in details(project, 4)
    sync(raw={"karpenter": {"securityGroupSelectorTerms": [term]}})
    assert details(project, 0) == "[]"


def test_karpenters_other_nodes_do_not_excuse_a_pool(project, web, world, company):
    web.update(managed_by="karpenter")
    for _ in range(3):
        world.add_instance(world.node_role, OF_KARPENTER)
    assert NO_DNS in details(project, 4)


def test_a_pool_with_two_tagged_groups_is_named(project, web, company):
    web.update(managed_by="karpenter", security_groups=[company.node_group])
    assert "load balancers fail" in details(project, 4)


def test_a_class_of_the_users_own_goes_by_its_own_selectors(project, web, company, karpenter):
    web.update(managed_by="karpenter")
    export(project, "karpenter")
    project.run("publish")
    own_class, pool = yaml.safe_load_all((project.folder / "karpenter/web.yaml").read_text())
    pool["metadata"]["name"] = "theirs"
    karpenter.put(pool)
    karpenter.put(own_class)
    assert "securityGroupSelectorTerms` select" in details(project, 4)
    own_class["spec"]["securityGroupSelectorTerms"] = [{"id": company.node_group}]
    karpenter.put(own_class)
    assert details(project, 0) == "[]"


@pytest.mark.parametrize("has_them", [True, False])
def test_so_does_a_launch_template_of_the_users_own(project, web, company, has_them):
    web.update(managed_by="terraform", release="latest", node=script())
    export(project, "terraform")
    as_terraform_would(project, "web", SecurityGroupIds=[company.node_group] * has_them)
    [group] = project.plan().json["exported"]
    assert (NO_DNS in str(group["details"])) != has_them


def test_a_subnet_without_a_route_needs_endpoints_or_a_proxy(project, web, world):
    web.update(subnets=[world.add_subnet(world.zones[0], isolated=True)])
    assert "VPC endpoints" in str(project.plan().json["unchecked"])
    world.cluster["resourcesVpcConfig"]["endpointPrivateAccess"] = False
    assert "no default route" in project.refused()
    web.update(node={"proxy": {"https": "http://proxy.corp.example:3128"}})
    project.plan()


def test_routes_that_cannot_be_read_are_not_checked(project, aws):
    aws.faults.deny("ec2:DescribeRouteTables")
    assert "whether the subnets have a way out" in str(project.apply().json["unchecked"])


def test_karpenters_subnets_must_be_found_and_have_a_way_out(project, web, aws, world, karpenter):
    def sync(tier, **raw):
        web.update(raw={"karpenter": {"subnetSelectorTerms": [{"tags": {"tier": tier}}], **raw}})
        export(project, "karpenter")
        karpenter.sync(project.folder / "karpenter/web.yaml")

    zone = world.zones[0]
    isolated = world.add_subnet(zone, isolated=True, tags={"tier": "isolated"})
    public = world.add_subnet(zone, public=True, tags={"tier": "public"})
    world.add_subnet(zone, tags={"tier": "private"})
    web.update(managed_by="karpenter")
    project.run("publish")
    sync("none")
    assert "select no subnet" in details(project, 4)
    assert "select no subnet" in project.run("status").stdout

    sync("isolated")
    assert details(project, 0) == "[]"
    assert f"whether {isolated}" in str(project.plan().json["unchecked"])
    world.cluster["resourcesVpcConfig"]["endpointPrivateAccess"] = False
    assert f"{isolated} has no default route" in details(project, 4)

    sync("public", associatePublicIPAddress=False)
    assert "denied a public address" in details(project, 4)
    aws.state.subnets[public]["MapPublicIpOnLaunch"] = False
    sync("public")
    assert "without MapPublicIpOnLaunch" in details(project, 4)
    sync("public", associatePublicIPAddress=True)
    assert details(project, 0) == "[]"

    sync("private")
    assert details(project, 0) == "[]"
    aws.faults.deny("ec2:DescribeRouteTables")
    assert details(project, 4) == "[]"
    assert "whether the subnets have a way out" in str(project.plan().json["unchecked"])


@pytest.mark.parametrize("tool", ["karpenter", "terraform", "eksctl"])
def test_so_must_those_that_an_exported_group_lists(project, web, world, tool):
    world.cluster["resourcesVpcConfig"]["endpointPrivateAccess"] = False
    isolated = world.add_subnet(world.zones[0], isolated=True)
    web.update(managed_by=tool, subnets=[isolated, "subnet-0123456789abcdef0"])
    found = details(project, 4)
    assert f"{isolated} has no default route" in found
    assert "has no subnet subnet-0123456789abcdef0" in found


def test_a_node_group_of_the_users_own_goes_by_its_own_subnets(project, web, aws, world):
    world.cluster["resourcesVpcConfig"]["endpointPrivateAccess"] = False
    web.update(managed_by="terraform", release="latest", node=script())
    export(project, "terraform")
    as_terraform_would(project, "web")
    isolated = world.add_subnet(world.zones[0], isolated=True)
    aws.state.nodegroups["web"]["subnets"] = [isolated]
    assert f"{isolated} has no default route" in details(project, 4)
