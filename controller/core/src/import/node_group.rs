//! A managed node group as EKS has it, with its launch template.

use nodeprep_manifest::{
    Os, Problem,
    kubelet::{Effect, GROUP_LABEL},
    text,
};
use serde_json::{Value, json};

use super::{
    Input,
    bootstrap::JoinSettings,
    document::Document,
    eks_labels::{self, EksLabels, SetBy},
    fields::Fields,
    labels,
    table::Table,
    user_data, volumes,
};
use crate::{
    launch::{self, eks_effect},
    model::{
        MaxUnavailable, Tags,
        ec2::{Image, Version},
        eks::{Cluster, NodeGroup, NodeGroupSpec},
    },
    world::version,
};

const VOLUMES: volumes::FieldNames = volumes::FieldNames {
    device: "DeviceName",
    size: "Ebs.VolumeSize",
    iops: "Ebs.Iops",
    throughput: "Ebs.Throughput",
    kms_key: "Ebs.KmsKeyId",
    snapshot: "Ebs.SnapshotId",
    volume_type: "Ebs.VolumeType",
    encrypted: "Ebs.Encrypted",
    delete_on_termination: Some("Ebs.DeleteOnTermination"),
};

/// What was read from AWS.
pub struct Live<'a> {
    pub name: &'a str,
    pub region: &'a str,
    pub cluster: &'a Cluster,
    pub group: &'a NodeGroup,
    /// The version of its template that it uses, and the image that this names.
    pub version: Option<&'a Version>,
    pub image: Option<&'a Image>,
    /// The manifest in the store, if its user data refers to one.
    pub stored: Option<&'a [u8]>,
}

pub(super) fn read(live: &Live, file: &mut Document) -> Result<(), Problem> {
    let NodeGroup {
        spec,
        disk_gib,
        key_pair,
        unread,
        ..
    } = live.group;
    let mut table = Table::default();
    let mut join = JoinSettings::default();
    let mut data = Fields::of(
        live.version
            .map(|version| version.data.clone())
            .unwrap_or_default(),
    );
    group(spec, &mut table);
    let own_labels = labels::of(&table);
    if let Some(bytes) = data
        .text("UserData")
        .and_then(|encoded| text::from_base64(&encoded))
    {
        let input = Input {
            stored: live.stored,
            ..Input::default()
        };
        user_data::carry(&input, &bytes, file, &mut table, &mut join)
            .map_err(|problem| problem.at("its user data"))?;
    }
    labels::set_own(&mut table, own_labels);
    let os = os(live, &mut table, join.os)?;
    table.set("os", os.as_str());
    table.set("ami", data.text("ImageId"));
    EksLabels::take(&mut table).reconcile(&mut table, SetBy::Eks(&spec.name));
    table.set(
        "root_volume",
        disk_gib.map(|gib| json!({ "size_gib": gib })),
    );
    if let Some(name) = key_pair {
        table.set("key_pair", name.as_str());
        table.leave_out("the security group with which `remoteAccess` opened port 22");
    }
    for path in unread {
        table.leave_out(format!("its `{path}`, which nodeprep cannot set"));
    }
    for path in live.version.iter().flat_map(|version| &version.unread) {
        table.leave_out(format!(
            "its template's `{path}`, which nodeprep cannot set"
        ));
    }
    template(live, os, data, &mut table);
    table.comment("Its tool still owns the running group. To keep that tool, set `managed_by`, and export. To have nodeprep replace the group, run `nodeprep apply --adopt` with its name. That asks for `--leave-out` with whatever is not carried over.");
    let name = table.signed_name().unwrap_or(spec.name.clone());
    table.rename(&name);
    file.name_cluster(Some(live.name.into()));
    // The region is signed, so a manifest without one must stay without.
    if table.original.is_none() {
        file.cluster.set("region", live.region);
    }
    file.cluster.set("account", live.cluster.account());
    if table.original.is_some() {
        file.set_connection(join.cluster);
    }
    file.groups.push(table);
    Ok(())
}

fn group(spec: &NodeGroupSpec, table: &mut Table) {
    let NodeGroupSpec {
        name: _,
        image,
        capacity,
        instance_types,
        subnets,
        role,
        size,
        labels,
        taints,
        pace,
        node_repair,
        tags,
    } = spec;
    table.set("node_role", role.as_str());
    table.set("subnets", subnets.clone());
    table.set_list("instance_types", instance_types);
    if capacity != "ON_DEMAND" {
        table.set("capacity", eks_labels::capacity(capacity));
    }
    table.set("size", json!(size));
    if let Some((ami_type, image)) = image {
        table.set("release", image.release.as_str());
        if launch::has_own_versions(ami_type) {
            table.set("kubernetes_version", image.version.as_str());
        }
    }
    for (key, value) in labels {
        table.set_in("labels", key, value.as_str());
    }
    for taint in taints {
        let effect = Effect::SPELLINGS
            .iter()
            .find(|word| word.parse().is_ok_and(|it| eks_effect(it) == taint.effect));
        let effect = effect.copied().unwrap_or(&taint.effect);
        table.push(
            "taints",
            super::fields::taint(
                &json!({ "key": taint.key, "value": taint.value, "effect": effect }),
            ),
        );
    }
    match pace.max_unavailable {
        MaxUnavailable::Nodes(1) => {}
        MaxUnavailable::Nodes(nodes) => table.set("rollout.max_unavailable", nodes),
        share => table.set("rollout.max_unavailable", share.to_string()),
    }
    table.set("rollout.strategy", pace.without_surge.then_some("minimal"));
    table.set("node_repair", *node_repair);
    set_tags(table, tags);
}

/// AWS's own tags, and nodeprep's tags and labels, are set again by whoever makes the group.
pub fn is_set_by_maker(key: &str) -> bool {
    key == GROUP_LABEL || key.starts_with("aws:") || key.starts_with("nodeprep/")
}

fn set_tags(table: &mut Table, tags: &Tags) {
    for (key, value) in tags {
        if !is_set_by_maker(key) {
            table.set_in("tags", key, value.as_str());
        }
    }
}

fn os(live: &Live, table: &mut Table, of_user_data: Option<Os>) -> Result<Os, Problem> {
    let ami_type = live
        .group
        .spec
        .image
        .as_ref()
        .map(|(kind, _)| kind.to_lowercase());
    let name = ami_type
        .clone()
        .or(live.image.map(|image| image.name.to_lowercase()))
        .unwrap_or_default();
    if name.contains("windows") {
        return Err(Problem::new(
            "it runs Windows",
            "import a group that runs Linux",
        ));
    }
    if ami_type.is_some_and(|kind| kind.contains("fips")) {
        table.leave_out("the FIPS variant of its image; name that with `ami`");
    }
    // The longest, since `al2023` also contains `al2`.
    let named = Os::ALL
        .iter()
        .copied()
        .filter(|os| name.contains(os.as_str()))
        .min_by_key(|os| std::cmp::Reverse(os.as_str().len()));
    let found = table.signed_os().or(named).or(of_user_data);
    if found.is_none() {
        table.todo("correct `os`, which neither the image's name nor the user data says");
    }
    Ok(found.unwrap_or_default())
}

fn template(live: &Live, os: Os, mut data: Fields, table: &mut Table) {
    if let Some(name) = data.text("InstanceType") {
        table.push("instance_types", name);
    }
    table.set("key_pair", data.text("KeyName"));
    volumes::carry(table, os, data.items("BlockDeviceMappings"), &VOLUMES);
    table.set("placement.name", data.text("Placement.GroupName"));
    table.set(
        "capacity_reservation",
        data.text(
            "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId",
        ),
    );
    data.ignore_if("InstanceMarketOptions.MarketType", "capacity-block");
    metadata_options(live, os, &mut data, table);
    // EKS adds the cluster's group only where the template names none.
    // Source: "Customize managed nodes with launch templates" in EKS's user guide.
    let mut ids = data.items("SecurityGroupIds");
    if !ids.is_empty() {
        let of_cluster = json!(live.cluster.security_group);
        if !ids.contains(&of_cluster) {
            table.set("cluster_security_group", false);
        }
        ids.retain(|id| *id != of_cluster);
        table.set_list("security_groups", &ids);
    }
    template_tags(live, &data.items("TagSpecifications"), table);
    data.copy_rest(table, "raw.launch_template");
}

fn metadata_options(live: &Live, os: Os, data: &mut Fields, table: &mut Table) {
    // On such an image IMDSv2 is required by default, and without a template EKS keeps pods from the service.
    // Source: "Upgrade from Amazon Linux 2 to Amazon Linux 2023" in EKS's user guide.
    let is_strict = os.image().requires_imdsv2;
    let default_hops = if is_strict && live.version.is_none() {
        1
    } else {
        2
    };
    let hops = data.number("MetadataOptions.HttpPutResponseHopLimit");
    table.set("metadata.hop_limit", hops.unwrap_or(default_hops));
    let had_v1 = match data.take("MetadataOptions.HttpTokens") {
        Some(tokens) => tokens == "optional",
        None => !is_strict,
    };
    if had_v1 {
        table.leave_out("IMDSv1; nodes now answer only IMDSv2");
    }
    data.ignore_if("MetadataOptions.HttpEndpoint", "enabled");
    data.ignore_if("MetadataOptions.InstanceMetadataTags", "disabled");
}

/// A fleet file has one set of tags, which is taken from the instances.
fn template_tags(live: &Live, specifications: &[Value], table: &mut Table) {
    let mut tags = live.version.map(version::instance_tags).unwrap_or_default();
    for specification in specifications {
        let resource = &specification["ResourceType"];
        if resource == "instance" {
            continue;
        }
        if !launch::TAGGED.iter().any(|tagged| resource == tagged) {
            table.leave_out(format!("the tags of each {resource}"));
            continue;
        }
        for tag in specification["Tags"].as_array().into_iter().flatten() {
            let key = &tag["Key"];
            let on_instances = key.as_str().and_then(|key| tags.get(key));
            if on_instances.map(String::as_str) != tag["Value"].as_str() {
                table.leave_out(format!(
                    "the tag {key} of each {resource}, which its instances do not have"
                ));
            }
        }
    }
    // Instances get this name anyway, but their volumes and interfaces do not.
    let names_others = live.version.is_some_and(|version| {
        let fields = version::fields(&version.data);
        let names = fields.keys().filter(|it| it.ends_with(".Tags[Name].Value"));
        names.count() > 1
    });
    let default_name = format!("{}-{}", live.name, live.group.spec.name);
    if !names_others && tags.get("Name") == Some(&default_name) {
        tags.remove("Name");
    }
    set_tags(table, &tags);
}
