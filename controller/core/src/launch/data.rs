//! A group's `LaunchTemplateData`, spelt as in the EC2 API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    fleet::{Capacity, Compute, Group, Kind, Volume},
    json::{merge, prune},
    model::ec2::InstanceType,
    names,
};

/// The kinds of resource that get a group's tags at launch.
pub const TAGGED: [&str; 3] = ["instance", "volume", "network-interface"];

/// What the fleet file does not say. `apply` has looked each value up; an export may refer to one.
pub struct Known {
    /// The AMI's id, or null where EKS supplies it.
    pub image: Value,
    pub root_device: String,
    /// The size of the image's snapshot.
    pub root_gib: Option<i32>,
    /// The image's other volumes.
    pub other_devices: Vec<String>,
    /// The whole field `Placement`.
    pub placement: Value,
    /// The name of the instance profile that is made for the group.
    pub profile: Value,
    /// The instance type that takes the fewest EFA interfaces.
    pub efa_type: Option<InstanceType>,
    pub is_ipv6: bool,
    pub cluster_security_group: Option<Value>,
    /// For instances, volumes and interfaces.
    pub tags: BTreeMap<String, String>,
}

/// The data, without user data. Every field is named, so that a new one does not compile until it is decided.
pub fn data(group: &Group, known: Known) -> Value {
    let Group {
        // These are in the user data.
        delivery: _,
        registration: _,
        fetch_certs: _,
        raw_node_config: _,
        raw_bottlerocket: _,
        placeholders: _,
        // These come through `known`.
        ami: _,
        is_pinned_by_export: _,
        // These describe no node.
        managed_by: _,
        controls: _,
        written: _,
        is_implied: _,
        at: _,
        name,
        kind,
        capacity,
        manifest,
        compute,
    } = group;
    let Compute {
        // These belong to the node group or the Auto Scaling group, or to a rollout.
        subnets: _,
        size: _,
        node_repair: _,
        max_unavailable: _,
        strategy: _,
        canary: _,
        canary_instance_types: _,
        soak: _,
        judge: _,
        raw_karpenter: _,
        // These come through `known`.
        node_role: _,
        release: _,
        kubernetes_version: _,
        tags: _,
        placement: _,
        // These are read by `own_instance_type` and `mappings`.
        instance_types: _,
        root_volume: _,
        volumes: _,
        instance_profile,
        security_groups,
        cluster_security_group,
        hop_limit,
        key_pair,
        efa,
        capacity_reservation,
        raw_launch_template,
    } = compute;
    let market = match capacity {
        Capacity::CapacityBlock => Some("capacity-block"),
        // Groups ask for Spot themselves.
        Capacity::Spot if !kind.has_instances() => Some("spot"),
        Capacity::Spot | Capacity::OnDemand => None,
    };
    let mut instance_tags = known.tags.clone();
    instance_tags
        .entry("Name".into())
        .or_insert(format!("{}-{name}", manifest.cluster));
    if !kind.is_node_group() {
        instance_tags.insert(names::membership_tag(&manifest.cluster), "owned".into());
    }
    let tag_specifications = TAGGED.map(|resource| match resource {
        "instance" => tag_specification(resource, &instance_tags),
        _ => tag_specification(resource, &known.tags),
    });
    let mappings = mappings(group, &known);
    let mut data = json!({
        "ImageId": known.image,
        "InstanceType": own_instance_type(group),
        "KeyName": key_pair,
        "IamInstanceProfile": { "Name": instance_profile.clone().map_or(known.profile, Value::from) },
        "BlockDeviceMappings": mappings,
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": hop_limit,
            "HttpProtocolIpv6": known.is_ipv6.then_some("enabled"),
            // An account can enable this by default, and then no instance with `/` in a tag's key launches.
            // Source: "Tag your Amazon EC2 resources" in EC2's user guide, for the keys that metadata allows.
            "InstanceMetadataTags": "disabled",
        },
        "Placement": known.placement,
        "InstanceMarketOptions": { "MarketType": market },
        "CapacityReservationSpecification": {
            "CapacityReservationTarget": { "CapacityReservationId": capacity_reservation },
        },
        "NetworkInterfaces": efa.then(|| efa_interfaces(&known.efa_type.unwrap_or_default())),
        "TagSpecifications": tag_specifications,
    });
    if let Some((raw, _)) = raw_launch_template {
        merge(&mut data, raw);
    }
    prune(&mut data);

    // With any security group at all, EKS leaves out the cluster's own.
    // Source: "Customize managed nodes with launch templates" in EKS's user guide.
    let mut ids: Vec<Value> = security_groups.iter().map(|id| json!(id)).collect();
    if *cluster_security_group
        && let Some(id) = known.cluster_security_group
        && !ids.contains(&id)
    {
        ids.insert(0, id);
    }
    set_security_groups(&mut data, ids.into());
    data
}

fn tag_specification(resource: &str, tags: &BTreeMap<String, String>) -> Value {
    let tag = |(key, value)| json!({ "Key": key, "Value": value });
    json!({ "ResourceType": resource, "Tags": tags.iter().map(tag).collect::<Value>() })
}

/// The root volume, the file's further ones, and then the image's others, which are only encrypted.
fn mappings(group: &Group, known: &Known) -> Vec<Value> {
    let mut root = group.compute.root_volume.clone();
    root.size_gib = root.size_gib.or(known.root_gib);
    let mut mappings = vec![mapping(&known.root_device, &root)];
    for (device, volume) in volumes(group) {
        mappings.push(mapping(&device, volume));
    }
    for device in &known.other_devices {
        if mappings.iter().all(|it| it["DeviceName"] != **device) {
            let ebs = json!({ "Encrypted": true, "KmsKeyId": root.kms_key });
            mappings.push(json!({ "DeviceName": device, "Ebs": ebs }));
        }
    }
    mappings
}

/// They go on the interfaces if there are any.
fn set_security_groups(data: &mut Value, ids: Value) {
    if let Some(Value::Array(interfaces)) = data.get_mut("NetworkInterfaces") {
        for fields in interfaces.iter_mut().filter_map(Value::as_object_mut) {
            fields.entry("Groups").or_insert(ids.clone());
        }
    } else {
        data["SecurityGroupIds"] = ids;
    }
}

/// The first network card that takes EFA. On p6-b300 and its like, card 0 serves only the primary interface.
pub fn first_efa_card(of: &InstanceType) -> usize {
    let cards = of.network_cards.len();
    usize::from(cards > 2 && cards > of.efa_interfaces.unsigned_abs() as usize)
}

fn efa_interfaces(of: &InstanceType) -> Vec<Value> {
    let first = first_efa_card(of);
    let interface = |card: usize| {
        let has_second_place = card > 0 && of.network_cards.get(card) != Some(&1);
        json!({
            "NetworkCardIndex": card,
            "DeviceIndex": u8::from(has_second_place),
            "InterfaceType": (card >= first).then_some("efa"),
            "DeleteOnTermination": true,
        })
    };
    (0..first + of.efa_interfaces.max(1).unsigned_abs() as usize)
        .map(interface)
        .collect()
}

/// The instance type, where the template names it and the group does not.
pub fn own_instance_type(group: &Group) -> Option<&String> {
    let in_template = match group.kind {
        Kind::Managed => group.capacity == Capacity::CapacityBlock,
        Kind::SelfManaged => group.capacity != Capacity::Spot,
        Kind::Template => true,
    };
    match group.compute.instance_types.as_slice() {
        [only] if in_template => Some(only),
        _ => None,
    }
}

/// Each of `volumes`, with its device.
pub fn volumes(group: &Group) -> impl Iterator<Item = (String, &Volume)> {
    group
        .compute
        .devices()
        .map(|(name, device)| (format!("/dev/{device}"), &group.compute.volumes[name]))
}

fn mapping(device: &str, volume: &Volume) -> Value {
    let Volume {
        size_gib,
        iops,
        throughput,
        kms_key,
        snapshot,
    } = volume;
    json!({
        "DeviceName": device,
        "Ebs": {
            "VolumeType": "gp3",
            "Encrypted": true,
            "DeleteOnTermination": true,
            "VolumeSize": size_gib,
            "Iops": iops,
            "Throughput": throughput,
            "KmsKeyId": kms_key,
            "SnapshotId": snapshot,
        },
    })
}
