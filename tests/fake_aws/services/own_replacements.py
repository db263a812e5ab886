"""When Auto Scaling replaces instances by itself, without draining them.

The reference of UpdateAutoScalingGroup says so of a new share of on-demand instances, and the user
guide says so of `AZRebalance`: for zones that are uneven, or that the group has left.
"""

from collections import Counter

from . import launch


def on_demand_share(group):
    shares = group.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {})
    return shares.get("OnDemandPercentageAboveBaseCapacity", 100)


def replace(state, group, instances):
    for instance in instances:
        launch.terminate(state, group, [instance])
        launch.resize(state, group)


def rebalance(state, group):
    if any(p["ProcessName"] == "AZRebalance" for p in group.get("SuspendedProcesses", [])):
        return
    zones = {state.subnets[s]["AvailabilityZone"] for s in group["VPCZoneIdentifier"].split(",")}
    zone_of = {i["InstanceId"]: i["Placement"]["AvailabilityZone"] for i in launch.running(state)}
    members = launch.members(state, group)
    crowds = Counter(zone_of[i["InstanceId"]] for i in members)
    least = min(crowds[zone] for zone in zones)
    for instance in members:
        zone = zone_of[instance["InstanceId"]]
        if zone not in zones or crowds[zone] > least + 1:
            replace(state, group, [instance])
            return
