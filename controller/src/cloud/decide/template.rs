//! A group's `LaunchTemplateData`, and how one is compared with another.

use std::collections::BTreeMap;

use nodeprep_aws::{Tags, ec2::Version};
use nodeprep_manifest::Digest;
use serde_json::{Value, json};

use super::{Context, image::Choice, placement::Placed};
use crate::{
    cloud::group_tags,
    fleet::{Capacity, Kind, Volume},
    release::merge,
};

/// The data, without user data.
pub(super) fn data(context: Context, image: &Choice, placed: Option<&Placed>) -> Value {
    let Context { world, group, .. } = context;
    let (compute, is_managed) = (&group.compute, group.kind == Kind::Managed);
    let devices = compute.devices().map(|(_, device)| format!("/dev/{device}"));
    let root = Volume { size_gib: compute.root_volume.size_gib.or(image.root_gib), ..compute.root_volume.clone() };
    let volumes = [(image.root_device.clone(), &root)].into_iter().chain(devices.zip(compute.volumes.values()));
    let own_profile = (group.kind == Kind::SelfManaged).then(|| context.resource_name());
    let market = match group.capacity {
        Capacity::CapacityBlock => Some("capacity-block"),
        // Groups ask for Spot themselves.
        Capacity::Spot if group.kind == Kind::Template => Some("spot"),
        _ => None,
    };
    // A group that another account shares can be named only by its id.
    let account = |arn: &str| arn.split(':').nth(4).map(str::to_owned);
    let is_shared =
        |placed: &Placed| account(&placed.group.arn).is_some_and(|owner| Some(owner) != account(&world.cluster.arn));
    let mut data = json!({
        "ImageId": image.id,
        "InstanceType": own_instance_type(context),
        "KeyName": compute.key_pair,
        "IamInstanceProfile": { "Name": compute.instance_profile.clone().or(own_profile) },
        "BlockDeviceMappings": volumes.map(|(device, volume)| mapping(&device, volume)).collect::<Vec<_>>(),
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": compute.hop_limit,
            "HttpProtocolIpv6": world.cluster.service_cidr.contains(':').then_some("enabled"),
        },
        "Placement": placed.map(|placed| if is_shared(placed) { json!({ "GroupId": placed.group.id }) } else { json!({ "GroupName": placed.group.name }) }),
        "InstanceMarketOptions": { "MarketType": market },
        "CapacityReservationSpecification": { "CapacityReservationTarget": { "CapacityReservationId": compute.capacity_reservation } },
        "NetworkInterfaces": efa_interfaces(context),
        "TagSpecifications": (["instance", "volume", "network-interface"].map(|kind| {
            let mut tags = group_tags(group);
            if kind == "instance" {
                tags.entry("Name".into()).or_insert(format!("{}-{}", world.name, group.name));
                tags.extend((!is_managed).then(|| (format!("kubernetes.io/cluster/{}", world.name), "owned".into())));
            }
            json!({ "ResourceType": kind, "Tags": tags.iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect::<Vec<_>>() })
        })),
    });
    if let Some((raw, _)) = &compute.raw_launch_template {
        merge(&mut data, raw);
    }
    prune(&mut data);

    // With any security group at all, EKS leaves out the cluster's own. They go on the interfaces if there are any.
    let own = world.cluster.security_group.iter().filter(|id| !compute.security_groups.contains(id));
    let security_groups = json!(own.chain(&compute.security_groups).collect::<Vec<_>>());
    match data.get_mut("NetworkInterfaces").and_then(Value::as_array_mut) {
        Some(interfaces) => {
            for fields in interfaces.iter_mut().filter_map(Value::as_object_mut) {
                fields.entry("Groups").or_insert(security_groups.clone());
            }
        }
        None => data["SecurityGroupIds"] = security_groups,
    }
    data
}

/// The instance type, where the template names it and the group does not.
pub(super) fn own_instance_type<'a>(context: Context<'a>) -> Option<&'a String> {
    let group = context.group;
    let in_template = match group.kind {
        _ if group.capacity == Capacity::CapacityBlock => true,
        Kind::Managed => false,
        Kind::SelfManaged => group.capacity == Capacity::OnDemand,
        Kind::Template => true,
    };
    group.compute.instance_types.first().filter(|_| in_template && group.compute.instance_types.len() == 1)
}

fn mapping(device: &str, volume: &Volume) -> Value {
    json!({
        "DeviceName": device,
        "Ebs": {
            "VolumeType": "gp3",
            "Encrypted": true,
            "DeleteOnTermination": true,
            "VolumeSize": volume.size_gib,
            "Iops": volume.iops,
            "Throughput": volume.throughput,
            "KmsKeyId": volume.kms_key,
            "SnapshotId": volume.snapshot,
        },
    })
}

/// One on each network card that every instance type has.
fn efa_interfaces(context: Context) -> Option<Vec<Value>> {
    let compute = &context.group.compute;
    let cards = compute
        .instance_types
        .iter()
        .filter_map(|name| context.world.referred.instance_types.get(name))
        .map(|found| found.efa_interfaces)
        .min();
    let interface = |card: i32| json!({ "NetworkCardIndex": card, "DeviceIndex": card.min(1), "InterfaceType": "efa", "DeleteOnTermination": true });
    compute.efa.then(|| (0..cards.unwrap_or(1)).map(interface).collect())
}

/// Removes what is unset, and the tables and lists that this leaves empty.
fn prune(value: &mut Value) {
    let is_set = |value: &Value| !value.is_null() && *value != json!({}) && *value != json!([]);
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            prune(field);
            is_set(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// Every field by its path. A list's items are named by what identifies them, so that their order does not count.
pub(super) fn fields(data: &Value) -> BTreeMap<String, String> {
    fn walk(path: String, value: &Value, found: &mut BTreeMap<String, String>) {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, field)| walk(format!("{path}.{key}"), field, found)),
            Value::Array(items) if items.iter().all(Value::is_object) => {
                for (index, item) in items.iter().enumerate() {
                    let mut item = item.as_object().cloned().unwrap_or_default();
                    let name: Vec<String> = ["DeviceName", "ResourceType", "Key", "NetworkCardIndex", "DeviceIndex"]
                        .iter()
                        .filter_map(|key| item.remove(*key))
                        .map(|id| word(&id))
                        .collect();
                    walk(
                        format!("{path}[{}]", if name.is_empty() { index.to_string() } else { name.join(",") }),
                        &item.into(),
                        found,
                    );
                }
            }
            Value::Array(items) => drop(found.insert(
                path,
                Vec::from_iter(items.iter().map(word).collect::<std::collections::BTreeSet<_>>()).join(", "),
            )),
            Value::Null => {}
            _ => drop(found.insert(path, word(value))),
        }
    }
    let mut found = BTreeMap::new();
    data.as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "UserData")
        .for_each(|(key, value)| walk(key.clone(), value, &mut found));
    // Tags for the template itself reach no instance.
    found.retain(|path, _| !path.starts_with("TagSpecifications[launch-template]"));
    found
}

/// The tags that a version gives to instances.
pub(super) fn instance_tags(version: &Version) -> Tags {
    let tag = |(path, value): (String, String)| {
        Some((path.strip_prefix("TagSpecifications[instance].Tags[")?.strip_suffix("].Value")?.to_owned(), value))
    };
    fields(&version.data).into_iter().filter_map(tag).collect()
}

fn sums(data: &Value) -> [String; 2] {
    let user_data = data["UserData"].as_str().and_then(nodeprep_manifest::text::from_base64).unwrap_or_default();
    [
        format!("user-data={}", Digest::of(user_data).short()),
        format!("data={}", Digest::of(json!(fields(data)).to_string()).short()),
    ]
}

/// A version's description. Its sums show later whether a version is as nodeprep made it.
pub fn description(manifest: Digest, data: &Value, image_family: Option<&str>) -> String {
    let family = image_family.map(|family| format!(" image={family}")).unwrap_or_default();
    format!("nodeprep manifest={} {}{family}", manifest.short(), sums(data).join(" "))
}

fn describes(version: &Version, word: &str) -> bool {
    version.description.split(' ').any(|found| found == word)
}

/// Whether nodeprep made this version.
pub(super) fn is_ours(version: &Version) -> bool {
    sums(&version.data).iter().all(|sum| describes(version, sum))
}

/// Whether its user data is that of a version that nodeprep made.
pub(super) fn has_our_user_data(version: &Version, all: &[Version]) -> bool {
    let [sum, _] = sums(&version.data);
    all.iter().any(|other| describes(other, &sum))
}

/// The kind of image that nodeprep looked up for this version.
pub(super) fn image_family(version: &Version) -> Option<&str> {
    version.description.split(' ').find_map(|word| word.strip_prefix("image=")).filter(|_| is_ours(version))
}
