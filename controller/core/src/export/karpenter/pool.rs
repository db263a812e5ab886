//! The NodePool, and the fields of a node class that Karpenter and Auto Mode share.

use nodeprep_manifest::kubelet::{GROUP_LABEL, Taint};
use serde_json::{Value, json};

use super::raw::{Raw, Target};
use crate::{
    export::{self, Findings, ObjectKind, instance_store, object_name, role_name},
    fleet::{Capacity, Group, Size, karpenter_names},
    json::{merge, pruned},
};

/// Names that Auto Mode owns, and that most of Karpenter's users have taken.
const RESERVED_NAMES: [&str; 3] = ["default", "general-purpose", "system"];
/// How the keys of the tags that a class may not set begin.
const RESTRICTED_TAGS: [&str; 5] = [
    "kubernetes.io/cluster",
    "eks:eks-cluster-name",
    "karpenter.sh/nodepool",
    "karpenter.sh/nodeclaim",
    "karpenter.k8s.aws/ec2nodeclass",
];

/// The name of a group's pool and class.
pub fn name(group: &str) -> String {
    let name = object_name(group);
    if RESERVED_NAMES.contains(&name.as_str()) {
        format!("nodeprep-{name}")
    } else {
        name
    }
}

/// A taint as Kubernetes has it.
pub fn taint(taint: &Taint) -> Value {
    json!({ "key": taint.key, "value": (!taint.value.is_empty()).then_some(&taint.value), "effect": taint.effect })
}

/// Who the nodes are and where they run, still without what `raw` says of that.
pub fn class_spec(group: &Group, role: Option<&str>, raw: &Raw, findings: &mut Findings) -> Value {
    let compute = &group.compute;
    let profile = compute
        .instance_profile
        .as_ref()
        .filter(|_| !raw.has("role"));
    let remedy = |field: &str| {
        format!("set it for the group or under [defaults], or set `raw.karpenter.{field}`")
    };
    if role.is_none() && profile.is_none() && !raw.has("role") {
        findings.need(group, "node_role", &remedy("role"));
    }
    if compute.subnets.is_empty() && !raw.has("subnetSelectorTerms") {
        findings.need(group, "subnets", &remedy("subnetSelectorTerms"));
    }
    let mut tags = compute.tags.clone();
    tags.retain(|key, _| {
        let is_restricted = RESTRICTED_TAGS.iter().any(|start| key.starts_with(start));
        if is_restricted {
            findings.cannot_carry(group, &format!("tags.{key}"), "it sets that tag itself");
        }
        !is_restricted
    });
    let by_id = |id: &String| json!({ "id": id });
    let own_group = compute
        .cluster_security_group
        .then(|| json!({ "tags": { "aws:eks:cluster-name": group.manifest.cluster } }));
    let placement =
        (!raw.has("placementGroupSelector")).then(|| findings.existing_placement(group));
    json!({
        "role": role.filter(|_| profile.is_none()).map(role_name),
        "instanceProfile": profile,
        "subnetSelectorTerms": compute.subnets.iter().map(by_id).collect::<Vec<_>>(),
        "securityGroupSelectorTerms": own_group.into_iter().chain(compute.security_groups.iter().map(by_id)).collect::<Vec<_>>(),
        "capacityReservationSelectorTerms": compute.capacity_reservation.iter().map(by_id).collect::<Vec<_>>(),
        "placementGroupSelector": { "name": placement },
        "tags": tags,
    })
}

/// `api` is the group of `class`, which also starts the labels that describe an instance type.
pub fn node_pool(
    group: &Group,
    class: &Value,
    api: &str,
    raw: &Raw,
    findings: &mut Findings,
) -> Value {
    let compute = &group.compute;
    let is_reserved =
        compute.capacity_reservation.is_some() || raw.has("capacityReservationSelectorTerms");
    let capacity = match group.capacity {
        _ if is_reserved => "reserved",
        Capacity::Spot => "spot",
        Capacity::OnDemand | Capacity::CapacityBlock => "on-demand",
    };
    let requirement = |key: &str, operator: &str, values: Value| json!({ "key": key, "operator": operator, "values": values });
    let mut requirements = vec![requirement(
        "karpenter.sh/capacity-type",
        "In",
        json!([capacity]),
    )];
    if !compute.instance_types.is_empty() {
        requirements.push(requirement(
            "node.kubernetes.io/instance-type",
            "In",
            json!(compute.instance_types),
        ));
    }
    if instance_store(group).is_some_and(|(_, disk)| !disk.optional) {
        requirements.push(requirement(
            &format!("{api}/instance-local-nvme"),
            "Gt",
            json!(["0"]),
        ));
    }
    let mut node = raw.of(Target::NodeTemplate);
    let given = node["requirements"].as_array().cloned().unwrap_or_default();
    requirements.retain(|ours| given.iter().all(|theirs| theirs["key"] != ours["key"]));
    node["requirements"] = json!([requirements, given].concat());
    node["nodeClassRef"] =
        json!({ "group": api, "kind": class["kind"], "name": class["metadata"]["name"] });
    node["taints"] = group.registration.taints.iter().map(taint).collect();

    // One node is what a file means that gives no size, and that is no limit for a pool.
    let Size {
        min, max, desired, ..
    } = compute.size;
    let is_sized = (min, max, desired) != (1, 1, 1);
    if is_sized && desired > 0 && !raw.has("replicas") {
        let what = "a NodePool keeps no nodes that no pod needs, so `size.min` and `size.desired` have no effect there";
        findings.warn(
            group,
            what,
            "set `size.min = 0`, or a fixed `raw.karpenter.replicas`",
        );
    }
    let replicas = raw.of(Target::NodePool)["replicas"]
        .as_i64()
        .map(|count| count.min(100_000) as i32);
    // A static pool starts a node before it ends one, and the limit counts both.
    // Source: kubernetes-sigs/karpenter, `pkg/controllers/disruption/staticdrift.go`.
    let least_limit = replicas.map(|count| count + compute.max_unavailable.of(count));
    if let Some(count) = replicas {
        check_static(group, count, raw, findings);
    }
    check_names(group, findings);
    let mut labels = group.registration.labels.clone();
    labels.insert(GROUP_LABEL.into(), group.name.clone());
    let mut spec = json!({
        "disruption": { "consolidateAfter": "0s", "budgets": [{ "nodes": compute.max_unavailable.to_string() }] },
        "limits": { "nodes": is_sized.then_some(max.max(least_limit.unwrap_or(0))) },
        "template": { "metadata": { "labels": labels }, "spec": node },
    });
    merge(&mut spec, &raw.of(Target::NodePool));
    pruned(
        json!({ "apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": raw.metadata(name(&group.name), Target::PoolMetadata), "spec": spec }),
    )
}

/// A class of this kind, and its pool.
pub fn objects(kind: ObjectKind, class: &Value, pool: &Value, raw: &Raw) -> Vec<export::Object> {
    let mut class = export::Object::of_resource(kind, class);
    // Nothing is known of a field that the export refuses, so a change to it must not pass for none.
    merge(&mut class.fields, &pruned(json!({ "raw": raw.refused })));
    let pool = export::Object::of_resource(ObjectKind::NodePool, pool);
    vec![class, pool]
}

/// `validate` does this only for a group whose `managed_by` says that it gets a pool.
fn check_names(group: &Group, findings: &mut Findings) {
    let registration = &group.registration;
    let of_labels = registration
        .labels
        .keys()
        .filter_map(|key| karpenter_names::refused_label(key));
    let of_taints = registration
        .taints
        .iter()
        .filter_map(karpenter_names::refused_taint);
    for problem in of_labels.chain(of_taints) {
        findings.error(group.at, group, &problem.what, &problem.remedy);
    }
}

/// A pool with `replicas`.
fn check_static(group: &Group, replicas: i32, raw: &Raw, findings: &mut Findings) {
    let what = "`raw.karpenter.replicas` works only with Karpenter's feature gate StaticCapacity, which is off by default";
    findings.warn(
        group,
        what,
        "set `settings.featureGates.staticCapacity` in its Helm chart",
    );
    let limits = &raw.of(Target::NodePool)["limits"];
    let limit = limits["nodes"].as_i64().or(limits["nodes"]
        .as_str()
        .and_then(|digits| digits.parse().ok()));
    let has_others = limits
        .as_object()
        .is_some_and(|all| all.keys().any(|key| key != "nodes"));
    for (is_wrong, what, remedy) in [
        (
            raw.has("weight") || has_others,
            "a pool with `replicas` takes no `weight`, and no limit but `nodes`",
            "remove those",
        ),
        (
            limit.is_some_and(|limit| limit <= replicas.into()),
            "`limits.nodes` leaves no room to replace a node",
            "raise it above `replicas`",
        ),
    ] {
        if is_wrong {
            findings.error(group.at, group, what, remedy);
        }
    }
}
