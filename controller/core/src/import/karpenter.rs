//! Karpenter's EC2NodeClasses, with their NodePools.

use std::collections::BTreeMap;

use nodeprep_manifest::{Os, Problem, image::Join, kubelet::GROUP_LABEL, rules};
use serde_json::{Value, json};

use super::{
    Format, Input,
    bootstrap::{JoinSettings, instance_store},
    document::Document,
    eks_labels::{EksLabels, SetBy},
    fields::{Fields, text_of},
    karpenter_labels, labels, pool_taints,
    table::{Key, Table},
    user_data, volumes,
};
use crate::{export::pool_name, model::MaxUnavailable};

pub const FORMAT: Format = Format {
    name: "karpenter",
    about: "EC2NodeClasses, with their NodePools",
    read,
};

const VOLUMES: volumes::FieldNames = volumes::FieldNames {
    device: "deviceName",
    size: "ebs.volumeSize",
    iops: "ebs.iops",
    throughput: "ebs.throughput",
    kms_key: "ebs.kmsKeyID",
    snapshot: "ebs.snapshotID",
    volume_type: "ebs.volumeType",
    encrypted: "ebs.encrypted",
    delete_on_termination: Some("ebs.deleteOnTermination"),
};
/// What the API server adds to an object, and what nodeprep's own export does.
const BOOKKEEPING: [&str; 10] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.name",
    "metadata.uid",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.creationTimestamp",
    "metadata.finalizers",
    "metadata.managedFields",
];
/// Fields that `raw.karpenter` takes as they are.
const RAW_OF_CLASS: [&str; 11] = [
    "role",
    "amiSelectorTerms",
    "capacityReservationSelectorTerms",
    "placementGroupSelector",
    "associatePublicIPAddress",
    "connectionTracking",
    "context",
    "cpuOptions",
    "detailedMonitoring",
    "ipPrefixCount",
    "networkInterfaces",
];

fn read(input: &Input, file: &mut Document) -> Result<(), Problem> {
    let objects = objects(input.bytes)?;
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    if of_kind("EC2NodeClass").next().is_none() {
        let remedy = "give the output of `kubectl get ec2nodeclasses,nodepools -o yaml`";
        return Err(Problem::new("it has no `kind: EC2NodeClass`", remedy));
    }
    for object in &objects {
        let kind = text_of(&object["kind"]).unwrap_or("document".into());
        if kind == "EC2NodeClass" || of_kind("EC2NodeClass").any(|class| uses(object, class)) {
            continue;
        }
        let mut what = format!("the {kind} `{}`", name(object));
        if kind == "NodePool" {
            what += ", whose class is not here";
        }
        file.top.leave_out(what);
    }
    let mut cluster = BTreeMap::new();
    for class in of_kind("EC2NodeClass") {
        let pools: Vec<&Value> = of_kind("NodePool").filter(|it| uses(it, class)).collect();
        if pools.is_empty() {
            add_group(input, class, None, file, &mut cluster)?;
        }
        for pool in pools {
            add_group(input, class, Some(pool), file, &mut cluster)?;
        }
    }
    if file.groups.is_empty() {
        return Err(Problem::new(
            "it has no class for Linux",
            "give one whose `amiFamily` is AL2023, AL2, Bottlerocket or Custom",
        ));
    }
    file.name_cluster(cluster.remove("name"));
    file.set_connection(cluster);
    ask_for_connection(file);
    Ok(())
}

/// Where the agent calls `bootstrap.sh`, the export has Karpenter add nothing to the user data.
fn ask_for_connection(file: &mut Document) {
    let agent_bootstraps = |group: &Table| {
        let os = group.get("os").and_then(text_of);
        match os
            .and_then(|os| os.parse::<Os>().ok())
            .unwrap_or_default()
            .image()
            .join
        {
            Join::BootstrapSh => group.has("ami") || group.has("kind"),
            Join::Nodeadm | Join::Settings => false,
        }
    };
    let missing: Vec<String> = ["endpoint", "certificate_authority", "service_cidr"]
        .into_iter()
        .filter(|key| !file.cluster.has(key))
        .map(|key| format!("`{key}`"))
        .collect();
    if !missing.is_empty() && file.groups.iter().any(agent_bootstraps) {
        file.cluster.todo(&format!(
            "set {} from `aws eks describe-cluster`, for the nodes that join with bootstrap.sh",
            missing.join(", ")
        ));
    }
}

/// What the export would ask for or refuse.
fn ask_for_missing(table: &mut Table) {
    if !table.has("raw.karpenter.role") && !table.has("instance_profile") {
        table.todo("set `node_role`");
    }
    if !table.has("subnets") && !table.has("raw.karpenter.subnetSelectorTerms") {
        table.todo("set `subnets`");
    }
    let limit = table.get("node.kubelet.max_pods").and_then(Value::as_str);
    if limit.is_some_and(|limit| limit.parse::<u32>().is_err()) {
        table.todo(
            "make `node.kubelet.max_pods` a number, or remove it; the export takes no expression",
        );
    }
}

/// The documents of a file, with each `List` as its items.
fn objects(yaml: &[u8]) -> Result<Vec<Value>, Problem> {
    let mut objects = Vec::new();
    for mut document in Fields::parse(yaml)? {
        match document.list("items") {
            Some(items) => objects.extend(items),
            None => objects.push(document.into_value()),
        }
    }
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

fn name(object: &Value) -> String {
    text_of(&object["metadata"]["name"]).unwrap_or_default()
}

/// A `NodeClass` of the same name is Auto Mode's.
fn uses(pool: &Value, class: &Value) -> bool {
    let reference = &pool["spec"]["template"]["spec"]["nodeClassRef"];
    reference["name"] == class["metadata"]["name"] && reference["kind"] != "NodeClass"
}

/// `cluster` gathers the keys of `[cluster]`.
fn add_group(
    input: &Input,
    class: &Value,
    pool: Option<&Value>,
    file: &mut Document,
    cluster: &mut BTreeMap<&'static str, String>,
) -> Result<(), Problem> {
    let class_name = name(class);
    let mut table = Table::default();
    let mut join = JoinSettings::default();
    table.set("managed_by", "karpenter");
    let fields = Fields::of(class.clone());
    let is_for_linux = node_class(input, fields, file, &mut table, &mut join)
        .map_err(|problem| problem.at(format!("the class `{class_name}`")))?;
    if !is_for_linux {
        file.top.leave_out(format!(
            "the class `{class_name}` with its pools, which is for Windows"
        ));
        return Ok(());
    }
    let eks_labels = EksLabels::take(&mut table);
    if table.original.is_none() {
        karpenter_labels::leave_out(&mut table);
    }
    match pool {
        Some(pool) => node_pool(Fields::of(pool.clone()), &mut table),
        None => {
            pool_taints::carry(&mut table, &[], Vec::new());
            table.todo("this class came without a NodePool; export it with `--user-data-only`, or add the pool's keys");
        }
    }
    eks_labels.reconcile(&mut table, SetBy::File);
    let is_taken = |group: &str| file.groups.iter().any(|other| other.is_group(group));
    let old_name = name(pool.unwrap_or(class));
    let group = match table.signed_name() {
        Some(signed_name) if !is_taken(&signed_name) => signed_name,
        _ => old_name.replace('.', "-"),
    };
    if is_taken(&group) {
        file.top
            .leave_out(format!("a second group named `{group}`"));
        return Ok(());
    }
    let new_name = pool_name(&group);
    if new_name != old_name || new_name != class_name {
        table.comment(format!(
            "The export names this pool and its class `{new_name}`. Delete those that it does not replace."
        ));
    }
    ask_for_missing(&mut table);
    table.rename(&group);
    cluster.extend(join.cluster);
    file.groups.push(table);
    Ok(())
}

/// Says whether it is for Linux.
fn node_class(
    input: &Input,
    mut class: Fields,
    file: &mut Document,
    table: &mut Table,
    join: &mut JoinSettings,
) -> Result<bool, Problem> {
    let mut spec = Fields::of(class.take("spec").unwrap_or_default());
    let alias = spec.peek("amiSelectorTerms")[0]["alias"]
        .as_str()
        .and_then(|alias| alias.split_once('@'));
    let aliased = alias.map(|(family, _)| family.to_owned());
    let is_latest = alias.is_some_and(|(_, version)| version == "latest");
    let family = spec
        .text("amiFamily")
        .or(aliased)
        .unwrap_or_default()
        .to_lowercase();
    if family.starts_with("windows") {
        return Ok(false);
    }
    if let Some(text) = spec.text("userData") {
        user_data::carry(input, text.as_bytes(), file, table, join)?;
    }
    let os = table.signed_os().or(family.parse().ok()).or(join.os);
    match os {
        Some(os) => table.set("os", os.as_str()),
        None => table.todo("set `os` unless the image is AL2023"),
    }
    match ids(spec.peek("amiSelectorTerms")).filter(|ids| ids.len() == 1) {
        Some(ids) => {
            spec.take("amiSelectorTerms");
            table.set("ami", ids[0].clone());
        }
        None if is_latest => {
            spec.take("amiSelectorTerms");
            table.set("release", "latest");
        }
        // Only then does the agent call bootstrap.sh, which Karpenter does not do for this family.
        None if family == "custom" => table.set("kind", "self-managed"),
        None => {}
    }
    network(&mut spec, table, join);
    table.set("instance_profile", spec.text("instanceProfile"));
    volumes::carry(
        table,
        os.unwrap_or_default(),
        spec.items("blockDeviceMappings"),
        &VOLUMES,
    );
    table.set(
        "metadata.hop_limit",
        spec.number("metadataOptions.httpPutResponseHopLimit")
            .filter(|hops| *hops != 1),
    );
    for (field, implied) in [
        ("httpEndpoint", "enabled"),
        ("httpTokens", "required"),
        ("httpProtocolIPv6", "disabled"),
    ] {
        spec.ignore_if(&format!("metadataOptions.{field}"), implied);
    }
    spec.copy_texts("tags", table, "tags");
    kubelet(&mut spec, table, join);
    let has_array = table
        .original
        .iter()
        .flat_map(|manifest| manifest.disks.values())
        .any(|disk| disk.volume.is_none());
    if spec.peek("instanceStorePolicy") == "RAID0" {
        spec.take("instanceStorePolicy");
        if !has_array {
            instance_store(table, json!({}));
        }
    }
    for field in RAW_OF_CLASS {
        table.set_in("raw.karpenter", field, spec.take(field));
    }
    spec.leave_rest(table, " of the class");
    carry_metadata(class, table, "class");
    Ok(true)
}

/// The ids, if the selector is a list of those and nothing else.
fn ids(terms: &Value) -> Option<Vec<Value>> {
    let id = |term: &Value| match term.as_object()? {
        fields if fields.len() == 1 => fields.get("id").cloned(),
        _ => None,
    };
    terms.as_array()?.iter().map(id).collect()
}

const SUBNET_TERMS: &str = "subnetSelectorTerms";
const SECURITY_GROUP_TERMS: &str = "securityGroupSelectorTerms";

fn network(spec: &mut Fields, table: &mut Table, join: &mut JoinSettings) {
    if let Some(name) = cluster_in_selectors(spec) {
        join.cluster.entry("name").or_insert(name);
    }
    if let Some(ids) = ids(spec.peek(SUBNET_TERMS)).filter(|ids| !ids.is_empty()) {
        spec.take(SUBNET_TERMS);
        table.set("subnets", ids);
    }
    if let Some(terms) = spec.peek(SECURITY_GROUP_TERMS).as_array() {
        let of_cluster = json!({ "tags": { "aws:eks:cluster-name": join.cluster.get("name") } });
        let has_clusters_group = terms.contains(&of_cluster);
        let others = terms.iter().filter(|term| **term != of_cluster).cloned();
        if let Some(ids) = ids(&others.collect()) {
            spec.take(SECURITY_GROUP_TERMS);
            table.set_list("security_groups", &ids);
            if !has_clusters_group {
                table.set("cluster_security_group", false);
            }
        }
    }
    for field in [SUBNET_TERMS, SECURITY_GROUP_TERMS] {
        table.set_in("raw.karpenter", field, spec.take(field));
    }
}

/// The cluster whose name a selector's tag has.
fn cluster_in_selectors(spec: &Fields) -> Option<String> {
    let selectors = [spec.peek(SUBNET_TERMS), spec.peek(SECURITY_GROUP_TERMS)];
    for term in selectors.into_iter().filter_map(Value::as_array).flatten() {
        let tags = &term["tags"];
        let value = tags
            .get("aws:eks:cluster-name")
            .unwrap_or(&tags["karpenter.sh/discovery"]);
        if let Some(name) = text_of(value)
            && rules::cluster_name(&name).is_ok()
        {
            return Some(name);
        }
    }
    None
}

/// In nodeprep's own export, these only repeat what the manifest has.
fn kubelet(spec: &mut Fields, table: &mut Table, join: &mut JoinSettings) {
    let of_manifest = match &table.original {
        Some(manifest) => crate::export::karpenter_kubelet(&manifest.kubelet, manifest.os),
        None => Value::Null,
    };
    let has_raw = table.has("raw.node_config.kubelet") || table.has("raw.bottlerocket.kubernetes");
    let may_be_from_raw = has_raw && table.original.is_some();
    for (key, value) in spec.map("kubelet") {
        if of_manifest[&key] == value {
            continue;
        }
        if may_be_from_raw {
            table.leave_out(format!("`kubelet.{key}` of the class, unless `raw` has it"));
        } else {
            join.kubelet_config(table, &key, value);
        }
    }
}

fn requirements(mut all: Vec<Value>, table: &mut Table) {
    const CAPACITY: &str = "karpenter.sh/capacity-type";
    // A pool that does not say may buy any kind.
    // Source: aws/karpenter-provider-aws, `getCapacityType` in `pkg/providers/instance/instance.go`.
    if all.iter().all(|it| it["key"] != CAPACITY) {
        all.push(json!({ "key": CAPACITY, "operator": "Exists" }));
    }
    let mut raw = Vec::new();
    for requirement in &all {
        match (requirement["key"].as_str(), plain_values(requirement, &all)) {
            (Some(CAPACITY), Some([only])) if only != "reserved" => {
                table.set("capacity", only.clone());
            }
            (Some("node.kubernetes.io/instance-type"), Some(types)) if types.len() <= 20 => {
                table.set("instance_types", types);
            }
            _ => raw.push(with_values_as_text(requirement.clone())),
        }
    }
    table.set_list("raw.karpenter.requirements", &raw);
}

/// The values of a requirement that only lists some, and is the only one for its key.
fn plain_values<'a>(requirement: &'a Value, all: &[Value]) -> Option<&'a [Value]> {
    let of_key = all.iter().filter(|it| it["key"] == requirement["key"]);
    let is_list = requirement["operator"] == "In" && requirement["minValues"].is_null();
    if is_list && of_key.count() == 1 {
        Some(requirement["values"].as_array()?)
    } else {
        None
    }
}

fn with_values_as_text(mut requirement: Value) -> Value {
    if let Some(Value::Array(values)) = requirement.get_mut("values") {
        for value in values {
            if let Some(text) = text_of(value) {
                *value = text.into();
            }
        }
    }
    requirement
}

fn node_pool(mut pool: Fields, table: &mut Table) {
    let mut spec = Fields::of(pool.take("spec").unwrap_or_default());
    spec.ignore(&["template.spec.nodeClassRef"]);
    let mut own = Table::default();
    spec.copy_texts("template.metadata.labels", &mut own, "labels");
    labels::set_own(table, labels::of(&own));
    table.remove(Key::of("labels", GROUP_LABEL));
    pool_taints::carry(
        table,
        &spec.items("template.spec.taints"),
        spec.items("template.spec.startupTaints"),
    );
    requirements(spec.items("template.spec.requirements"), table);
    // Karpenter's own budget is 10%. Source: kubernetes-sigs/karpenter, `pkg/apis/v1/nodepool.go`.
    let budgets = spec
        .take("disruption.budgets")
        .unwrap_or(json!([{ "nodes": "10%" }]));
    let is_plain = budgets.as_array().is_some_and(|all| all.len() == 1)
        && budgets[0].as_object().is_some_and(|it| it.len() == 1);
    match text_of(&budgets[0]["nodes"])
        .and_then(|it| it.parse().ok())
        .filter(|_| is_plain)
    {
        Some(MaxUnavailable::Nodes(nodes @ 1..=100)) => table.set("rollout.max_unavailable", nodes),
        Some(share @ MaxUnavailable::Percent(1..=100)) => {
            table.set("rollout.max_unavailable", share.to_string())
        }
        _ => table.set("raw.karpenter.disruption", json!({ "budgets": budgets })),
    }
    spec.ignore_if("disruption.consolidateAfter", "0s");
    for field in [
        "disruption",
        "limits",
        "replicas",
        "weight",
        "template.spec.expireAfter",
        "template.spec.terminationGracePeriod",
    ] {
        let value = spec
            .take(field)
            .map(crate::json::pruned)
            .filter(|value| *value != json!({}) && *value != json!([]));
        table.set_in(
            "raw.karpenter",
            field.trim_start_matches("template.spec."),
            value,
        );
    }
    Fields::of(spec.take("template").unwrap_or_default())
        .leave_rest(table, " of the pool's template");
    spec.leave_rest(table, " of the pool");
    carry_metadata(pool, table, "pool");
}

fn carry_metadata(mut object: Fields, table: &mut Table, noun: &str) {
    const KEPT_BY_TOOLS: [&str; 5] = [
        "kubectl.",
        "karpenter.",
        "kustomize.toolkit.",
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
    ];
    object.ignore(&BOOKKEEPING);
    for kind in ["annotations", "labels"] {
        let path = format!("raw.karpenter.{noun}Metadata.{kind}");
        for (key, value) in object.map(&format!("metadata.{kind}")) {
            if !KEPT_BY_TOOLS.iter().any(|start| key.starts_with(start)) {
                table.set_in(&path, &key, text_of(&value));
            }
        }
    }
    object.leave_rest(table, &format!(" of the {noun}"));
}
