//! eksctl's ClusterConfig.
//!
//! Source: eksctl-io/eksctl, `pkg/nodebootstrap` and `pkg/apis/eksctl.io/v1alpha5`.

use nodeprep_manifest::{Os, Problem, kubelet::MANIFEST_LABEL};
use serde_json::{Map, Value, json};

use super::{
    Format, Input,
    bootstrap::{FROM_TOOL, JoinSettings},
    bottlerocket,
    document::Document,
    eks_labels::{EksLabels, SetBy},
    fields::{Fields, taint, taint_of_entry, text_of},
    generated, labels,
    script::{self, ONCE},
    table::Table,
    volumes,
};
use crate::{
    export::eksctl_family,
    user_data::{Contents, is_generated, read_hook},
};

pub const FORMAT: Format = Format {
    name: "eksctl",
    about: "A ClusterConfig's node groups",
    read,
};

/// What eksctl's helper script sets. The group's own keys carry the same.
const HELPER_VARIABLES: [&str; 9] = [
    "CLUSTER_NAME",
    "API_SERVER_URL",
    "B64_CLUSTER_CA",
    "NODE_LABELS",
    "NODE_TAINTS",
    "KUBELET_EXTRA_ARGS",
    "CLUSTER_DNS",
    "MAX_PODS",
    "CONTAINER_RUNTIME",
];

const VOLUMES: volumes::FieldNames = volumes::FieldNames {
    device: "volumeName",
    size: "volumeSize",
    iops: "volumeIOPS",
    throughput: "volumeThroughput",
    kms_key: "volumeKmsKeyID",
    snapshot: "snapshotID",
    volume_type: "volumeType",
    encrypted: "volumeEncrypted",
    delete_on_termination: None,
};

/// The cluster's subnets, by name or by zone.
struct Subnets {
    public: Map<String, Value>,
    private: Map<String, Value>,
}

fn read(input: &Input, file: &mut Document) -> Result<(), Problem> {
    let mut documents = Fields::parse(input.bytes)?;
    let at = documents
        .iter()
        .position(|config| config.peek("kind") == "ClusterConfig");
    let mut config = documents.remove(at.ok_or_else(|| {
        Problem::new(
            "it has no `kind: ClusterConfig`",
            "give the file that `eksctl -f` takes",
        )
    })?);
    if documents
        .into_iter()
        .any(|other| !other.into_value().is_null())
    {
        file.top
            .leave_out("every document but the first ClusterConfig");
    }
    let cluster = text_of(config.peek("metadata.name"));
    config.ignore(&["apiVersion", "kind"]);
    file.name_cluster(config.text("metadata.name"));
    file.cluster.set("region", config.text("metadata.region"));
    file.cluster
        .set("version", config.kubernetes_version("metadata.version"));
    if config.peek("privateCluster.enabled") == true {
        file.cluster.set("private_endpoint", true);
    }
    file.cluster.set(
        "private_endpoint",
        config.take("vpc.clusterEndpoints.privateAccess"),
    );
    file.cluster.set(
        "service_cidr",
        config.text("kubernetesNetworkConfig.serviceIPv4CIDR"),
    );
    auto_mode(&mut config, &mut file.cluster);
    config.copy_texts("metadata.tags", &mut file.defaults, "tags");
    let subnets = Subnets {
        public: config.map("vpc.subnets.public"),
        private: config.map("vpc.subnets.private"),
    };
    let mut names = Vec::new();
    for (key, is_managed) in [("managedNodeGroups", true), ("nodeGroups", false)] {
        for mut fields in config.items(key).into_iter().map(Fields::of) {
            let unnamed = format!("group-{}", names.len() + 1);
            let name = fields.text("name").unwrap_or(unnamed);
            let is_duplicate = names.contains(&name);
            names.push(name.clone());
            if is_duplicate {
                file.top.leave_out(format!("a second group named `{name}`"));
                continue;
            }
            let os = match os(&mut fields) {
                Ok(os) => os,
                Err(family) => {
                    file.top
                        .leave_out(format!("the group `{name}`, whose `amiFamily` is {family}"));
                    continue;
                }
            };
            let mut table = Table::group(&name);
            // eksctl finds its nodes by these, and pods may select by them.
            table.set_in("labels", "alpha.eksctl.io/cluster-name", cluster.clone());
            table.set_in("labels", "alpha.eksctl.io/nodegroup-name", name.as_str());
            let os = generated_commands(input, &mut fields, file, &mut table)?.or(os);
            group(&mut table, fields, os, is_managed, &subnets);
            let set_by = if is_managed {
                SetBy::Eks(&name)
            } else {
                SetBy::File
            };
            EksLabels::take(&mut table).reconcile(&mut table, set_by);
            file.groups.push(table);
        }
    }
    if file.groups.is_empty() && !file.cluster.has("auto_mode") {
        return Err(Problem::new(
            "it has no Linux node groups",
            "give a file with `managedNodeGroups` or `nodeGroups`",
        ));
    }
    file.top.comment("eksctl's stacks still own the running groups. Give these other names, apply them, and then remove the old ones with `eksctl delete nodegroup`.");
    config.leave_rest(&mut file.cluster, ", which eksctl goes on managing");
    Ok(())
}

fn auto_mode(config: &mut Fields, cluster: &mut Table) {
    if !config.flag("autoModeConfig.enabled") {
        return;
    }
    let pools = config
        .list("autoModeConfig.nodePools")
        .unwrap_or(vec!["general-purpose".into(), "system".into()]);
    match config.text("autoModeConfig.nodeRoleARN") {
        None if !pools.is_empty() => {
            cluster.leave_out("`autoModeConfig`, whose role eksctl made; Auto Mode stays as it is")
        }
        role => cluster.set(
            "auto_mode",
            json!({ "enabled": true, "node_pools": pools, "node_role": role }),
        ),
    }
}

/// The error is a family that nodeprep does not have.
fn os(fields: &mut Fields) -> Result<Option<Os>, String> {
    let Some(family) = fields.text("amiFamily") else {
        return Ok(None);
    };
    let is_named = |os: &&Os| eksctl_family(**os).eq_ignore_ascii_case(&family);
    if let Some(os) = Os::ALL.iter().find(is_named) {
        return Ok(Some(*os));
    }
    // A variant, such as `UbuntuPro2204`.
    let lowercase = family.to_lowercase();
    let Some(os) = Os::ALL.iter().find(|os| lowercase.starts_with(os.as_str())) else {
        return Err(family);
    };
    // It stays behind, to be named as left out.
    fields.put("amiFamily", family.into());
    Ok(Some(*os))
}

/// The NodeConfig in an `overrideBootstrapCommand`, which may also be a script.
fn node_config(command: &str) -> Option<Fields> {
    let documents = Fields::parse(command.as_bytes()).ok()?;
    documents.into_iter().find(|it| it.peek("spec").is_object())
}

/// What `nodeprep export eksctl` has put into a group, if anything.
fn generated_contents(fields: &Fields) -> Result<Option<Contents>, Problem> {
    if fields.peek("labels").get(MANIFEST_LABEL).is_some() {
        let mut settings = fields.peek("bottlerocket.settings").clone();
        let labels = json!({ "kubernetes": { "node-labels": fields.peek("labels") } });
        crate::json::merge(&mut settings, &labels);
        return Ok(Some(generated::of_bottlerocket(settings)));
    }
    let Some(first_command) = fields.peek("preBootstrapCommands")[0].as_str() else {
        return Ok(None);
    };
    let Some(mut contents) = read_hook(first_command)? else {
        return Ok(None);
    };
    let command = fields.peek("overrideBootstrapCommand").as_str();
    contents.node_config = command.and_then(node_config).map(Fields::into_value);
    Ok(Some(contents))
}

/// Takes what `nodeprep export eksctl` wrote, if anything, and returns its OS.
fn generated_commands(
    input: &Input,
    fields: &mut Fields,
    file: &mut Document,
    table: &mut Table,
) -> Result<Option<Os>, Problem> {
    let Some(contents) = generated_contents(fields)? else {
        return Ok(None);
    };
    let mut join = JoinSettings::default();
    if !generated::carry(input, contents, file, table, &mut join)? {
        return Ok(None);
    }
    let mut commands = fields.items("preBootstrapCommands");
    commands.retain(|command| !command.as_str().is_some_and(is_generated));
    fields.put("preBootstrapCommands", commands.into());
    fields.ignore(&["overrideBootstrapCommand", "bottlerocket.settings"]);
    let mut labels = fields.map("labels");
    labels.retain(|key, _| !key.starts_with("nodeprep/"));
    fields.put("labels", labels.into());
    file.set_connection(join.cluster);
    Ok(join.os)
}

fn group(
    table: &mut Table,
    mut fields: Fields,
    os: Option<Os>,
    is_managed: bool,
    subnets: &Subnets,
) {
    let has_template = fields.take("launchTemplate").is_some();
    if has_template {
        table.leave_out(
            "`launchTemplate`, which has its image, disks and user data; `nodeprep import nodegroup` reads those too",
        );
    }
    if !is_managed {
        table.leave_out(
            "the two security groups that eksctl gives a self-managed group; its nodes get the cluster's instead",
        );
        table.set("kind", "self-managed");
    }
    fields.ignore_if("asgSuspendProcesses", ["AZRebalance"]);
    table.set("os", os.map(Os::as_str));
    table.set(
        "ami",
        fields.text("ami").filter(|ami| !ami.starts_with("auto")),
    );
    table.set("release", fields.text("releaseVersion"));
    instances(table, &mut fields, has_template);
    network(table, &mut fields, subnets);
    if !has_template {
        table.set("root_volume", volume(&mut fields));
    }
    additional_volumes(table, &mut fields);
    fields.copy_texts("labels", table, "labels");
    for item in fields.items("taints") {
        table.push("taints", taint(&item));
    }
    for (key, value) in fields.map("taints") {
        table.push("taints", taint_of_entry(&key, &value));
    }
    fields.copy_texts("tags", table, "tags");
    table.set(
        "rollout.max_unavailable",
        fields.number("updateConfig.maxUnavailable"),
    );
    if let Some(share) = fields.number("updateConfig.maxUnavailablePercentage") {
        table.set("rollout.max_unavailable", format!("{share}%"));
    }
    table.set("node_repair", fields.take("nodeRepairConfig.enabled"));
    let own_labels = labels::of(table);
    let os_of_commands = node_settings(table, &mut fields);
    labels::set_own(table, own_labels);
    table.set("os", os.or(os_of_commands).map(Os::as_str));
    fields.leave_rest(table, "");
}

fn additional_volumes(table: &mut Table, fields: &mut Fields) {
    for (name, entry) in volumes::device_names().zip(fields.items("additionalVolumes")) {
        let mut entry = Fields::of(entry);
        if let Some(device) = entry.text(VOLUMES.device) {
            volumes::name_moved_device(table, &device, &name);
        }
        table.set_in("volumes", &name, volume(&mut entry));
        entry.leave_rest(table, " of that volume");
    }
}

/// kubelet's settings, Bottlerocket's, and the commands. Returns the OS that those imply.
fn node_settings(table: &mut Table, fields: &mut Fields) -> Option<Os> {
    let mut join = JoinSettings::default();
    join.variables
        .extend(HELPER_VARIABLES.map(|name| (name, FROM_TOOL.to_string())));
    table.set(
        "node.kubelet.max_pods",
        fields.number("maxPodsPerNode").filter(|&count| count > 0),
    );
    if let Some(address) = fields.text("clusterDNS") {
        join.kubelet_config(table, "clusterDNS", json!([address]));
    }
    for (key, value) in fields.map("kubeletExtraConfig") {
        join.kubelet_config(table, &key, value);
    }
    bottlerocket::leave_out_credentials(table, fields, "bottlerocket.settings.");
    for (key, value) in fields.map("bottlerocket.settings") {
        table.set_in("raw.bottlerocket", &key, value);
    }
    for command in fields.items("preBootstrapCommands") {
        match text_of(&command) {
            Some(text) => script::carry(table, &mut join, "pre-bootstrap", &text, ONCE),
            None => table.leave_out(
                "an entry of `preBootstrapCommands` that is not text; it may need quotes",
            ),
        }
    }
    if let Some(text) = fields.text("overrideBootstrapCommand") {
        match node_config(&text) {
            Some(document) => join.node_config(table, document),
            None => script::carry(table, &mut join, "bootstrap", &text, ONCE),
        }
    }
    join.os
}

/// Where the file is silent, eksctl's defaults are written out, since nodeprep's differ.
fn instances(table: &mut Table, fields: &mut Fields, has_template: bool) {
    let one = fields
        .text("instanceType")
        .filter(|name| name != "mixed")
        .map(|name| vec![name.into()]);
    match one
        .or(fields.list("instanceTypes"))
        .or(fields.list("instancesDistribution.instanceTypes"))
    {
        None if has_template || fields.peek("instanceSelector").is_object() => {
            table.todo("set `instance_types`")
        }
        types => table.set("instance_types", types.unwrap_or(vec!["m5.large".into()])),
    }
    let [min, max, desired] =
        ["minSize", "maxSize", "desiredCapacity"].map(|key| fields.number(key));
    let min = min.or(desired).unwrap_or(max.map_or(2, |max| max.min(2)));
    table.set(
        "size",
        json!({ "min": min, "max": max.or(desired).unwrap_or(min).max(1), "desired": desired }),
    );
    let share = "instancesDistribution.onDemandPercentageAboveBaseCapacity";
    let is_spot = if *fields.peek(share) == 0 {
        fields.take(share);
        true
    } else {
        fields.flag("spot")
    };
    if fields.text("instanceMarketOptions.marketType").is_some() {
        table.set("capacity", "capacity-block");
    } else if is_spot {
        table.set("capacity", "spot");
    }
    table.set(
        "capacity_reservation",
        fields.text("capacityReservation.capacityReservationTarget.capacityReservationID"),
    );
    match fields.text("iam.instanceRoleARN") {
        Some(role) => table.set("node_role", role),
        None => table.todo("set `node_role`; the one that eksctl made goes with its stack"),
    }
    if let Some(arn) = fields.text("iam.instanceProfileARN") {
        table.set("instance_profile", arn.rsplit('/').next());
    }
    table.set("key_pair", fields.text("ssh.publicKeyName"));
    if !fields.flag("disablePodIMDS") && !has_template {
        table.set("metadata.hop_limit", 2);
    }
    fields.ignore_if("disableIMDSv1", true);
    fields.ignore_if("ssh.allow", false);
}

fn network(table: &mut Table, fields: &mut Fields, subnets: &Subnets) {
    let Subnets { public, private } = subnets;
    let (usual, kind) = if fields.flag("privateNetworking") {
        (private, "private")
    } else {
        (public, "public")
    };
    let by_name = |name: Value| {
        let known = name
            .as_str()
            .and_then(|name| private.get(name).or(public.get(name)));
        known
            .and_then(|subnet| subnet.get("id"))
            .cloned()
            .unwrap_or(name)
    };
    let mut ids: Vec<Value> = fields.items("subnets").into_iter().map(by_name).collect();
    if ids.is_empty() {
        let zones = fields.peek("availabilityZones").as_array();
        let is_in = |(name, subnet): &(&String, &Value)| {
            zones.is_none_or(|zones| {
                zones
                    .iter()
                    .any(|zone| zone == *name || *zone == subnet["az"])
            })
        };
        ids.extend(
            usual
                .iter()
                .filter(is_in)
                .filter_map(|(_, subnet)| subnet.get("id").cloned()),
        );
    }
    if ids.is_empty() {
        table.todo(&format!(
            "set `subnets`; it was in the cluster's {kind} ones"
        ));
    } else {
        fields.take("availabilityZones");
        table.set("subnets", ids);
    }
    table.set("security_groups", fields.list("securityGroups.attachIDs"));
    let has_efa = fields.flag("efaEnabled");
    if let Some(name) = fields.text("placement.groupName") {
        table.set("placement", json!({ "name": name }));
    } else if has_efa {
        // eksctl packs an EFA group's instances together. Source: `pkg/cfn/builder/nodegroup.go`.
        table.set("placement", json!({ "strategy": "cluster" }));
    }
    if has_efa {
        table.set("efa", true);
        table.leave_out("the security group and the device plugin that eksctl adds for EFA");
    }
}

fn volume(fields: &mut Fields) -> Value {
    let mut volume = volumes::take_settings(fields, &VOLUMES);
    volume["size_gib"] = json!(fields.number(VOLUMES.size).unwrap_or(80));
    volume["snapshot"] = json!(fields.text(VOLUMES.snapshot));
    volume
}
