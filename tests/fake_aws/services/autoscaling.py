"""Auto Scaling groups."""

import re

from ..errors import AwsError, require
from ..state import check_tags, now, tag_map
from . import launch, own_replacements, templates
from .ec2 import filtered
from .launch import template_of

OPERATIONS = """CreateAutoScalingGroup UpdateAutoScalingGroup DeleteAutoScalingGroup
    DescribeAutoScalingGroups CreateOrUpdateTags DeleteTags DescribeScalingActivities
    TerminateInstanceInAutoScalingGroup SuspendProcesses"""
INVALID = "ValidationError"


def _group(state, name):
    require(name in state.asgs, INVALID, f"AutoScalingGroup name not found - {name}")
    return state.asgs[name]


def _check_template(state, p):
    both = "LaunchTemplate" in p and "MixedInstancesPolicy" in p
    reference = template_of(p)
    require(reference and not both, INVALID, "Give either LaunchTemplate or MixedInstancesPolicy")
    try:
        template = templates.find(state, reference)
        data = templates.version(template, reference.get("Version"), state)["LaunchTemplateData"]
    except AwsError as error:
        text = f"You must use a valid fully-formed launch template. {error.message}"
        raise AwsError(INVALID, text) from None
    launch.check(state, data, launch.instance_types(p, data), INVALID)
    spot = data.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    text = "Incompatible launch template: a mixed instances policy cannot use Spot market options"
    require(not (spot and "MixedInstancesPolicy" in p), INVALID, text)
    if name := templates.profile_name(data):
        text = f"Value ({name}) for parameter iamInstanceProfile.name is invalid."
        found = name in state.profiles and state.visible(("profile", name))
        require(found, INVALID, f"{text} Invalid IAM Instance Profile name")
    reference.update({key: template[key] for key in ("LaunchTemplateId", "LaunchTemplateName")})
    reference.setdefault("Version", "$Default")


def _check_shape(state, group):
    low, high, desired = group["MinSize"], group["MaxSize"], group["DesiredCapacity"]
    text = f"Desired capacity:{desired} must be between the min size:{low} and max size:{high}"
    require(0 <= low <= desired <= high, INVALID, text)
    for subnet in group.get("VPCZoneIdentifier", "").split(","):
        require(subnet in state.subnets, INVALID, f"The subnet ID '{subnet}' does not exist")


def set_tags(group, tags):
    owner = {"ResourceId": group["AutoScalingGroupName"], "ResourceType": "auto-scaling-group"}
    defaults = {"Value": "", "PropagateAtLaunch": False}
    group["Tags"] = list({t["Key"]: defaults | t | owner for t in group["Tags"] + tags}.values())


def add_group(state, p):
    name = p["AutoScalingGroupName"]
    resource = f"autoScalingGroup:{state.new_id(None, 'asg')}:autoScalingGroupName/{name}"
    defaults = {"DefaultCooldown": 300, "HealthCheckType": "EC2", "HealthCheckGracePeriod": 0}
    own = {"AutoScalingGroupARN": state.arn("autoscaling", resource), "CreatedTime": now()}
    group = state.asgs[name] = defaults | p | own | {"Tags": []}
    set_tags(group, p.get("Tags", []))
    return group


def remove_group(state, group):
    launch.terminate(state, group, launch.members(state, group))
    state.asgs.pop(group["AutoScalingGroupName"], None)


def create_auto_scaling_group(state, p):
    name = p["AutoScalingGroupName"]
    require(re.fullmatch(r"[!-9;-~]{1,255}", name), INVALID, f"The name '{name}' is not valid")
    require(name not in state.asgs, "AlreadyExists", "AutoScalingGroup by this name already exists")
    p.setdefault("DesiredCapacity", p["MinSize"])
    _check_shape(state, p)
    _check_template(state, p)
    check_tags("autoscaling", tag_map(p.get("Tags")))
    launch.resize(state, add_group(state, p))
    state.created(("asg", name))


def update_auto_scaling_group(state, p):
    group = _group(state, p["AutoScalingGroupName"])
    require("Status" not in group, INVALID, "The AutoScalingGroup is pending delete.")
    new, share = group | p, own_replacements.on_demand_share(group)
    if "DesiredCapacity" not in p:
        new["DesiredCapacity"] = min(max(new["DesiredCapacity"], new["MinSize"]), new["MaxSize"])
    _check_shape(state, new)
    if template_of(p):
        _check_template(state, p)
        group.pop("MixedInstancesPolicy" if "LaunchTemplate" in p else "LaunchTemplate", None)
    group.update(p, DesiredCapacity=new["DesiredCapacity"])
    launch.resize(state, group)
    if own_replacements.on_demand_share(group) != share:
        own_replacements.replace(state, group, launch.members(state, group))
    if (nodegroup := _follow(state, group)) and template_of(p):
        text = "The Auto Scaling group's launch template is not the one EKS created."
        issue = {"code": "Ec2LaunchTemplateVersionMismatch", "message": text}
        nodegroup.update(status="DEGRADED", health={"issues": [issue]})


def _nodegroup_of(state, group):
    found = [n for n in state.nodegroups.values() if n.get("_asg") == group["AutoScalingGroupName"]]
    return found[0] if found else None


def _follow(state, group):
    """A node group shows the desired size of its Auto Scaling group."""
    if nodegroup := _nodegroup_of(state, group):
        nodegroup["scalingConfig"]["desiredSize"] = group["DesiredCapacity"]
    return nodegroup


def suspend_processes(state, p):
    group = _group(state, p["AutoScalingGroupName"])
    names = {s["ProcessName"] for s in group.get("SuspendedProcesses", [])}
    group["SuspendedProcesses"] = [
        {"ProcessName": name} for name in sorted(names | set(p["ScalingProcesses"]))
    ]


def delete_auto_scaling_group(state, p):
    name = p["AutoScalingGroupName"]
    group = _group(state, name)
    text = "You cannot delete an AutoScalingGroup while there are instances still in the group."
    require(p.get("ForceDelete") or not launch.members(state, group), "ResourceInUse", text)
    if "Status" not in group:
        group.update(Status="Delete in progress", MinSize=0, MaxSize=0, DesiredCapacity=0)
        state.later(("asg", name), lambda: remove_group(state, group))


def terminate_instance_in_auto_scaling_group(state, p):
    found = [i for i in launch.running(state) if i["InstanceId"] == p["InstanceId"]]
    require(found, INVALID, f"Instance Id not found - No managed instance for {p['InstanceId']}")
    group = _group(state, found[0]["_asg"])
    if p["ShouldDecrementDesiredCapacity"]:
        text = "Terminating instance without replacement will violate group's min size constraint."
        require(group["DesiredCapacity"] > group["MinSize"], INVALID, text)
        group["DesiredCapacity"] -= 1
        _follow(state, group)
    launch.terminate(state, group, found)
    activity = state.activities[0]
    launch.resize(state, group)
    return {"Activity": activity}


def _described(state, group):
    subnets = [state.subnets[s] for s in group["VPCZoneIdentifier"].split(",")]
    ending = launch.ending(state, group)
    instances = [
        {
            "InstanceId": instance["InstanceId"],
            "InstanceType": instance["InstanceType"],
            "AvailabilityZone": instance["Placement"]["AvailabilityZone"],
            "LifecycleState": "Terminating"
            if "Status" in group or instance in ending
            else "InService",
            "HealthStatus": "Healthy",
            "LaunchTemplate": instance["_template"],
            "ProtectedFromScaleIn": False,
        }
        for instance in launch.members(state, group) + ending
    ]
    return group | {
        "AvailabilityZones": sorted({subnet["AvailabilityZone"] for subnet in subnets}),
        "Instances": state.shuffled(instances),
        "Tags": state.shuffled(group["Tags"]),
    }


def _page(state, p, items, default, **options):
    limit = p.get("MaxRecords", default)
    require(1 <= limit <= 100, INVALID, "MaxRecords must be between 1 and 100")
    return state.page("autoscaling", items, p.get("NextToken"), limit, **options)


def describe_auto_scaling_groups(state, p):
    names = p.get("AutoScalingGroupNames") or list(state.asgs)
    for name in [] if p.get("NextToken") else names:
        state.tick(("asg", name))
    found = [g for name, g in state.asgs.items() if name in names and state.visible(("asg", name))]
    for group in found:
        # Auto Scaling keeps trying after a launch has failed.
        if len(launch.members(state, group)) < group["DesiredCapacity"]:
            launch.resize(state, group)
        elif "Status" not in group and not _nodegroup_of(state, group):
            own_replacements.rebalance(state, group)
    page, token = _page(state, p, filtered(found, p.get("Filters"), "", INVALID), 50)
    return {"AutoScalingGroups": [_described(state, group) for group in page], "NextToken": token}


def describe_scaling_activities(state, p):
    name = p.get("AutoScalingGroupName")
    if name and not p.get("IncludeDeletedGroups"):
        _group(state, name)
    found = [a for a in state.activities if name in (None, a["AutoScalingGroupName"])]
    page, token = _page(state, p, found, 100, ordered=True)
    return {"Activities": page, "NextToken": token}


def _tagged(state, tag):
    text = "ResourceType must be auto-scaling-group"
    require(tag.get("ResourceType") == "auto-scaling-group", INVALID, text)
    return _group(state, tag.get("ResourceId"))


def create_or_update_tags(state, p):
    for tag in p["Tags"]:
        require(
            "PropagateAtLaunch" in tag, INVALID, "Incomplete tags: PropagateAtLaunch is missing"
        )
        together = [t for t in p["Tags"] if t.get("ResourceId") == tag.get("ResourceId")]
        check_tags("autoscaling", tag_map(together), tag_map(_tagged(state, tag)["Tags"]))
    for tag in p["Tags"]:
        set_tags(_tagged(state, tag), [tag])


def delete_tags(state, p):
    for group, key in [(_tagged(state, tag), tag["Key"]) for tag in p["Tags"]]:
        group["Tags"] = [tag for tag in group["Tags"] if tag["Key"] != key]
