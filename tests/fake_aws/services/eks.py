"""EKS apart from node groups: the cluster, Auto Mode, updates, access entries and tags."""

import json

from ..errors import require
from ..state import check_tags, now
from .iam import role_exists

OPERATIONS = """DescribeCluster UpdateClusterConfig ListUpdates DescribeUpdate TagResource
    UntagResource CreateAccessEntry DescribeAccessEntry DeleteAccessEntry ListAccessEntries
    ListAddons"""
MISSING, IN_USE = "ResourceNotFoundException", "ResourceInUseException"
ENTRY_TYPES = ("STANDARD", "EC2", "EC2_LINUX", "EC2_WINDOWS", "FARGATE_LINUX", "HYBRID_LINUX")


def valid(condition, message):
    require(condition, "InvalidParameterException", message)


def cluster_of(state, p):
    name = p.get("clusterName") or p["name"]
    require(name in state.clusters, MISSING, f"No cluster found for name: {name}.")
    return state.clusters[name]


def nodegroup_of(state, p):
    cluster_of(state, p)
    name = p["nodegroupName"]
    found = name in state.nodegroups and state.visible(("nodegroup", name))
    require(found, MISSING, f"No node group found for name: {name}.")
    return state.nodegroups[name]


def listing(state, p, key, items):
    page, token = state.page("eks", items, p.get("nextToken"), p.get("maxResults", 100))
    return {key: page, "nextToken": token}


def start_update(state, kind, nodegroup, params, finish, is_due=lambda: True):
    """`finish` makes the change when its time comes, and returns an error if it fails."""
    update = {
        "id": state.new_id(None, "update"),
        "status": "InProgress",
        "type": kind,
        "params": [
            {"type": key, "value": value if isinstance(value, str) else json.dumps(value)}
            for key, value in params.items()
            if value is not None
        ],
        "createdAt": now(),
        "errors": [],
        "_nodegroup": nodegroup,
    }

    def end():
        error = finish()
        update.update(status="Failed" if error else "Successful", errors=[error] if error else [])

    state.updates[update["id"]] = update
    state.later(("eks", nodegroup), end, is_due)
    return {"update": update}


def describe_cluster(state, p):
    state.tick(("eks", None))
    return {"cluster": cluster_of(state, p)}


def list_addons(state, p):
    cluster_of(state, p)
    return listing(state, p, "addons", state.addons)


def has_entries(cluster):
    return cluster["accessConfig"]["authenticationMode"] != "CONFIG_MAP"


def update_cluster_config(state, p):
    cluster, compute = cluster_of(state, p), p.get("computeConfig", {})
    require(cluster["status"] == "ACTIVE", IN_USE, "Cluster already has an update in progress")
    enabled = compute.get("enabled")
    storage = p.get("storageConfig", {}).get("blockStorage", {}).get("enabled")
    balancing = p.get("kubernetesNetworkConfig", {}).get("elasticLoadBalancing", {}).get("enabled")
    valid(
        enabled is not None and enabled == storage == balancing,
        "For EKS Auto Mode, please ensure that all required configs, including computeConfig, "
        "kubernetesNetworkConfig, and blockStorage are all either fully enabled or fully disabled.",
    )
    pools, role = compute.get("nodePools", []), compute.get("nodeRoleArn")
    valid(set(pools) <= {"general-purpose", "system"}, f"Invalid nodePools: {pools}")
    valid(enabled or not pools, "nodePools cannot be given when Compute Config is disabled.")
    valid(role or not pools, "When nodePools is not empty, nodeRoleArn cannot be null or empty.")
    valid(pools or not role, "When nodeRoleArn is not null or empty, nodePools must be provided.")
    valid(not role or role_exists(state, role), f"The nodeRoleArn {role} is invalid.")
    valid(not enabled or has_entries(cluster), "Auto Mode needs an API authentication mode.")
    old = cluster["computeConfig"]
    kept = not role or old.get("nodeRoleArn") in (None, role)
    valid(kept, "The nodeRoleArn cannot be changed while Auto Mode is enabled.")
    own = state.access_entries.get(role, {}).get("type", "EC2") == "EC2"
    valid(own, f"The role {role} already has an access entry of another type.")
    same = (enabled, sorted(pools)) == (old["enabled"], sorted(old["nodePools"]))
    valid(not same, "No changes needed for EKS Auto Mode configuration provided")

    def finish():
        held = role or (old.get("nodeRoleArn") if enabled else None)
        cluster["status"] = "ACTIVE"
        cluster["computeConfig"] = {"enabled": enabled, "nodePools": pools, "nodeRoleArn": held}
        cluster["storageConfig"] = {"blockStorage": {"enabled": enabled}}
        cluster["kubernetesNetworkConfig"]["elasticLoadBalancing"] = {"enabled": enabled}
        if role:
            ensure_entry(state, cluster, role, "EC2")

    cluster["status"] = "UPDATING"
    return start_update(state, "AutoModeUpdate", None, {"ComputeConfig": compute}, finish)


def _updates(state, p):
    (nodegroup_of if "nodegroupName" in p else cluster_of)(state, p)
    return {k: u for k, u in state.updates.items() if u["_nodegroup"] == p.get("nodegroupName")}


def list_updates(state, p):
    return listing(state, p, "updateIds", _updates(state, p))


def describe_update(state, p):
    update = _updates(state, p).get(p["updateId"])
    require(update, MISSING, f"No update found for ID: {p['updateId']}")
    if update["status"] == "InProgress":
        state.tick(("eks", update["_nodegroup"]))
    return {"update": update}


def ensure_entry(state, cluster, principal, kind):
    if principal not in state.access_entries:
        path = f"{cluster['name']}/role/{state.account}/{principal.rpartition('/')[2]}"
        node = kind != "STANDARD"
        state.access_entries[principal] = {
            "clusterName": cluster["name"],
            "principalArn": principal,
            "accessEntryArn": state.arn(
                "eks", f"access-entry/{path}/{state.new_id(None, 'entry')}"
            ),
            "type": kind,
            "kubernetesGroups": ["system:nodes"] if node else [],
            "username": "system:node:{{EC2PrivateDNSName}}" if node else principal,
            "createdAt": now(),
            "modifiedAt": now(),
            "tags": {},
        }
    return state.access_entries[principal]


def _entry_cluster(state, p):
    cluster = cluster_of(state, p)
    text = "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP]."
    require(has_entries(cluster), "InvalidRequestException", text)
    return cluster


def create_access_entry(state, p):
    cluster, principal, kind = (
        _entry_cluster(state, p),
        p["principalArn"],
        p.get("type", "STANDARD"),
    )
    valid(kind in ENTRY_TYPES, f"The type {kind} is not valid.")
    valid(
        role_exists(state, principal), "The specified principalArn is invalid: invalid principal."
    )
    given = {key: p[key] for key in ("kubernetesGroups", "username") if p.get(key)}
    valid(kind == "STANDARD" or not given, f"Groups and a username cannot be set for type {kind}.")
    text = "The specified access entry resource is already in use on this cluster."
    require(principal not in state.access_entries, IN_USE, text)
    check_tags("eks", p.get("tags", {}))
    entry = ensure_entry(state, cluster, principal, kind)
    entry.update(given, tags=p.get("tags", {}))
    state.created(principal)
    return {"accessEntry": entry}


def describe_access_entry(state, p):
    _entry_cluster(state, p)
    found = p["principalArn"] in state.access_entries and state.visible(p["principalArn"])
    require(found, MISSING, "The specified principalArn could not be found.")
    return {"accessEntry": state.access_entries[p["principalArn"]]}


def delete_access_entry(state, p):
    describe_access_entry(state, p)
    del state.access_entries[p["principalArn"]]


def list_access_entries(state, p):
    _entry_cluster(state, p)
    return listing(state, p, "accessEntries", filter(state.visible, state.access_entries))


def _tags(state, arn):
    ours = arn.startswith(state.arn("eks", ""))
    require(ours, "BadRequestException", f"The ARN {arn} is not valid here.")
    everything = (
        *state.clusters.values(),
        *state.nodegroups.values(),
        *state.access_entries.values(),
    )
    keys = "arn", "nodegroupArn", "accessEntryArn"
    found = [resource for resource in everything if arn in map(resource.get, keys)]
    require(found, "NotFoundException", f"Resource {arn} was not found.", 404)
    return found[0]["tags"]


def tag_resource(state, p):
    tags = _tags(state, p["resourceArn"])
    check_tags("eks", p["tags"], tags)
    tags.update(p["tags"])


def untag_resource(state, p):
    tags = _tags(state, p["resourceArn"])
    for key in p["tagKeys"]:
        tags.pop(key, None)
