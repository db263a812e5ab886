"""Classic Load Balancers and target groups, as far as who their targets are."""

OPERATIONS = (
    "DescribeLoadBalancers DescribeInstanceHealth DescribeTargetGroups DescribeTargetHealth"
)


def _page(state, p, key, items):
    page, token = state.page("elb", items, p.get("Marker"), p.get("PageSize", 400))
    return {key: page, "NextMarker": token}


def describe_load_balancers(state, p):
    found = [{"LoadBalancerName": k, "VPCId": v["vpc"]} for k, v in state.load_balancers.items()]
    return _page(state, p, "LoadBalancerDescriptions", found)


def describe_instance_health(state, p):
    targets = state.load_balancers[p["LoadBalancerName"]]["targets"]
    return {"InstanceStates": [{"InstanceId": i, "State": "InService"} for i in sorted(targets)]}


def describe_target_groups(state, p):
    found = [
        {
            "TargetGroupArn": state.arn("elasticloadbalancing", f"targetgroup/{name}"),
            "VpcId": group["vpc"],
            "TargetType": "instance",
        }
        for name, group in state.target_groups.items()
    ]
    return _page(state, p, "TargetGroups", found)


def describe_target_health(state, p):
    targets = state.target_groups[p["TargetGroupArn"].rpartition("/")[2]]["targets"]
    found = [{"Target": {"Id": i}, "TargetHealth": {"State": "healthy"}} for i in sorted(targets)]
    return {"TargetHealthDescriptions": found}
