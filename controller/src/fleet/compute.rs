//! What a group's instances are, where they run, and what Auto Mode is set to.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use nodeprep_manifest::{Os, Problem, region, rules};
use serde_json::Value;

use super::{
    Capacity, Group, Kind,
    diagnostics::{Diagnostics, Place},
    tree::Node,
};

/// EC2 and EKS allow 50 tags, and nodeprep needs some for itself.
const MAX_TAGS: usize = 44;
const MAX_INSTANCE_TYPES: usize = 20;
/// `/dev/sdf` to `/dev/sdz`.
const MAX_VOLUMES: usize = 21;

/// A group's instances. Each field is the fleet file's key of the same name.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Compute {
    pub node_role: Option<String>,
    pub instance_profile: Option<String>,
    pub subnets: Vec<String>,
    pub security_groups: Vec<String>,
    pub instance_types: Vec<String>,
    pub size: Size,
    pub release: Option<String>,
    pub root_volume: Volume,
    pub volumes: BTreeMap<String, Volume>,
    pub hop_limit: i32,
    pub key_pair: Option<String>,
    pub efa: bool,
    pub capacity_reservation: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub placement: Option<Placement>,
    pub max_unavailable: i32,
    pub canary: i32,
    pub soak: Option<Duration>,
    pub judge: Option<Judge>,
    pub raw_launch_template: Option<(Value, Place)>,
    pub raw_karpenter: Option<(Value, Place)>,
}

impl Compute {
    /// Each volume's name and its device, such as `sdf`.
    pub fn devices(&self) -> impl Iterator<Item = (&String, String)> {
        self.volumes.keys().zip(('f'..='z').map(|letter| format!("sd{letter}")))
    }
}

/// The user's own test of a canary.
#[derive(Debug, Clone)]
pub struct Judge {
    /// A shell command.
    pub command: String,
    /// Where it runs: the folder of the file that holds it.
    pub dir: PathBuf,
}

/// A group's size.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// The fewest nodes.
    pub min: i32,
    /// The most.
    pub max: i32,
    /// How many it is created with.
    pub desired: i32,
}

/// An encrypted gp3 volume. Each field is the fleet file's key of the same name.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Volume {
    pub size_gib: Option<i32>,
    pub iops: Option<i32>,
    pub throughput: Option<i32>,
    pub kms_key: Option<String>,
    pub snapshot: Option<String>,
}

/// A group's placement group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placement {
    /// One that is made and removed with the group.
    Own {
        /// `cluster`, `partition` or `spread`.
        strategy: String,
        /// For `partition`.
        partitions: Option<i32>,
        /// For `spread`.
        level: Option<String>,
    },
    /// Someone else's, by name.
    Named(String),
    /// Someone else's, by tags.
    Tagged(BTreeMap<String, String>),
}

/// `[cluster.auto_mode]`.
#[derive(Debug, Clone, Default)]
pub struct AutoMode {
    /// Whether it is on.
    pub enabled: bool,
    /// The built-in pools, sorted.
    pub node_pools: Vec<String>,
    /// Their role.
    pub node_role: Option<String>,
}

pub(super) fn auto_mode(top: &Node, found: &mut Diagnostics) -> Option<AutoMode> {
    let entry = top.get("cluster.auto_mode")?;
    let mut mode = AutoMode {
        enabled: entry.flag("enabled").unwrap_or(true),
        node_pools: entry.strings("node_pools"),
        node_role: entry.string("node_role"),
    };
    mode.node_pools.sort();
    mode.node_pools.dedup();
    let (has_pools, has_role) = (!entry.items("node_pools").is_empty(), entry.get("node_role").is_some());
    let mut refuse = |key: &str, what: &str, remedy: &str| found.error(entry.place_of(key), Problem::new(what, remedy));
    if entry.get("enabled").is_none() {
        refuse(
            "enabled",
            "`cluster.auto_mode.enabled` is missing",
            "say `enabled = true` or `false`; without the whole table, Auto Mode is left as it is",
        );
    }
    if !mode.enabled {
        return Some(AutoMode::default());
    }
    match (has_pools, has_role) {
        (true, false) => refuse("node_pools", "Auto Mode's built-in node pools need a role", "add `node_role`"),
        (false, true) => refuse(
            "node_role",
            "EKS refuses an Auto Mode role without built-in node pools",
            "add `node_pools`, or name the role in your own NodeClass",
        ),
        _ => {}
    }
    check_partition(entry, "node_role", top, found);
    Some(mode)
}

fn check_partition(tree: &Node, key: &str, top: &Node, found: &mut Diagnostics) {
    let Some((arn, region)) = tree.text(key).zip(top.text("cluster.region")) else { return };
    let partition = region::partition(region);
    if arn.split(':').nth(1) != Some(partition) {
        found.error(
            tree.place_of(key),
            Problem::new(
                format!("this ARN is not of {region}'s partition"),
                format!("start it with `arn:{partition}:`"),
            ),
        );
    }
}

pub(super) fn read(tree: &Node, top: &Node, found: &mut Diagnostics) -> Compute {
    check_partition(tree, "node_role", top, found);
    Compute {
        node_role: tree.string("node_role"),
        instance_profile: tree.string("instance_profile"),
        subnets: tree.distinct("subnets"),
        security_groups: tree.distinct("security_groups"),
        instance_types: tree.distinct("instance_types"),
        size: size(tree, found),
        release: tree.string("release"),
        root_volume: tree.get("root_volume").map(volume).unwrap_or_default(),
        volumes: tree.entries("volumes").map(|(name, entry)| (name.clone(), volume(entry))).collect(),
        hop_limit: tree.number("metadata.hop_limit").unwrap_or(1),
        key_pair: tree.string("key_pair"),
        efa: tree.flag("efa").unwrap_or(false),
        capacity_reservation: tree.string("capacity_reservation"),
        tags: tree.string_map("tags"),
        placement: tree.get("placement").and_then(|entry| placement(entry, found)),
        max_unavailable: tree.number("rollout.max_unavailable").unwrap_or(1),
        canary: tree.number("rollout.canary").unwrap_or(1),
        soak: tree.text("rollout.soak").and_then(|time| humantime::parse_duration(time).ok()),
        judge: tree
            .string("rollout.judge")
            .map(|command| Judge { command, dir: found.path_from(tree.place_of("rollout.judge"), ".") }),
        raw_karpenter: tree.get("raw.karpenter").map(|raw| (raw.json(), raw.at)),
        raw_launch_template: tree.get("raw.launch_template").map(|raw| (raw.json(), raw.at)),
    }
}

fn size(tree: &Node, found: &mut Diagnostics) -> Size {
    let (max, desired) = (tree.number::<i32>("size.max"), tree.number::<i32>("size.desired"));
    let min = tree.number("size.min").unwrap_or(desired.map_or(1, |desired| desired.min(1)));
    let size = Size { min, max: max.unwrap_or(desired.unwrap_or(1).max(min).max(1)), desired: desired.unwrap_or(min) };
    if size.min > size.desired || size.desired > size.max {
        let what = format!("the sizes are out of order: min {}, desired {}, max {}", size.min, size.desired, size.max);
        found.error(tree.place_of("size"), Problem::new(what, "keep min <= desired <= max"));
    }
    size
}

fn volume(entry: &Node) -> Volume {
    Volume {
        size_gib: entry.number("size_gib"),
        iops: entry.number("iops"),
        throughput: entry.number("throughput"),
        kms_key: entry.string("kms_key"),
        snapshot: entry.string("snapshot"),
    }
}

fn placement(entry: &Node, found: &mut Diagnostics) -> Option<Placement> {
    if ["strategy", "name", "tags"].iter().filter(|key| entry.get(key).is_some()).count() != 1 {
        found.error(
            entry.at,
            Problem::new(
                "`placement` needs exactly one of `strategy`, `name` and `tags`",
                "keep one, and drop an inherited one with `false`",
            ),
        );
        return None;
    }
    let strategy = entry.text("strategy");
    for (key, needs) in [("partitions", "partition"), ("level", "spread")] {
        if entry.get(key).is_some() && strategy != Some(needs) {
            found.error(
                entry.place_of(key),
                Problem::new(format!("`{key}` goes only with `strategy = \"{needs}\"`"), "remove it"),
            );
        }
    }
    Some(match (strategy, entry.string("name")) {
        (Some(strategy), _) => Placement::Own {
            strategy: strategy.into(),
            partitions: (strategy == "partition").then(|| entry.number("partitions").unwrap_or(2)),
            level: (strategy == "spread").then(|| entry.string("level").unwrap_or("rack".into())),
        },
        (None, Some(name)) => Placement::Named(name),
        (None, None) => Placement::Tagged(entry.string_map("tags")),
    })
}

/// The rules of EC2 and EKS that span several keys.
pub(super) fn check(group: &Group, tree: &Node, auto_mode: Option<&AutoMode>, found: &mut Diagnostics) {
    let (compute, is_managed) = (&group.compute, group.kind == Kind::Managed);
    let mut refuse_if = |holds: bool, key: &str, what: &str, remedy: &str| {
        if holds {
            found.error(tree.place_of(key), Problem::new(what, remedy));
        }
    };
    let is_block = group.capacity == Capacity::CapacityBlock;
    let shares_role = compute.node_role.is_some() && auto_mode.is_some_and(|mode| mode.node_role == compute.node_role);
    refuse_if(
        shares_role,
        "node_role",
        "Auto Mode has this role, and its access entry is of a type that other nodes cannot use",
        "give Auto Mode a role of its own",
    );
    refuse_if(
        is_managed && compute.instance_profile.is_some(),
        "instance_profile",
        "EKS makes a managed group's instance profile itself",
        "remove it, and give `node_role`",
    );
    refuse_if(
        group.ami.is_some() && compute.release.is_some(),
        "release",
        "`ami` and `release` both choose the image",
        "keep one of them",
    );
    let is_left_to_others =
        group.kind == Kind::Template && group.ami.is_none() && group.manifest.os.image().is_from_eks;
    refuse_if(
        is_left_to_others && compute.release.is_some(),
        "release",
        "whoever uses this template chooses its image",
        "remove `release`, or set `ami`",
    );
    let is_dated = compute.release.as_deref().is_some_and(|release| release != "latest");
    refuse_if(
        is_dated && !group.manifest.os.image().is_from_eks,
        "release",
        "Ubuntu's images have no EKS release",
        "pin one with `ami`",
    );
    let is_day = |release: &str| release.rsplit('-').next().is_some_and(|day| day.parse::<u32>().is_ok());
    refuse_if(
        is_dated && group.manifest.os != Os::Bottlerocket && !compute.release.as_deref().is_some_and(is_day),
        "release",
        "this is not a release of EKS's image",
        "write it like `1.33.0-20260101`, or `latest`",
    );
    refuse_if(
        compute.instance_types.len() > MAX_INSTANCE_TYPES,
        "instance_types",
        "a group takes at most 20 instance types",
        "list fewer",
    );
    refuse_if(
        is_block && tree.get("capacity_reservation").is_none(),
        "capacity",
        "a Capacity Block has to be named",
        "add `capacity_reservation = \"cr-...\"`",
    );
    refuse_if(
        compute.capacity_reservation.is_some() && compute.instance_types.len() > 1,
        "instance_types",
        "a reservation holds one instance type",
        "list only that one",
    );
    refuse_if(
        group.capacity == Capacity::Spot && compute.capacity_reservation.is_some(),
        "capacity_reservation",
        "Spot instances use no reservation",
        "remove it",
    );
    refuse_if(
        compute.tags.len() > MAX_TAGS,
        "tags",
        "there are more than 44 tags, and nodeprep needs the rest of AWS's 50",
        "use fewer",
    );
    refuse_if(
        compute.volumes.len() > MAX_VOLUMES,
        "volumes",
        "there are more than 21 volumes, the device names /dev/sdf to /dev/sdz",
        "use fewer",
    );
    refuse_if(is_managed && group.registration.taints.len() > 50, "taints", "EKS allows 50 taints", "use fewer");
    for (_, entry) in
        tree.entries("volumes").filter(|(_, entry)| entry.get("size_gib").or(entry.get("snapshot")).is_none())
    {
        found.error(entry.at, Problem::new("a volume needs a size", "add `size_gib`, or `snapshot`"));
    }
    for (key, entry) in tree.entries("raw.launch_template") {
        found.check(entry.at, raw_field(key, is_managed));
    }
}

fn raw_field(key: &str, is_managed: bool) -> rules::Verdict {
    let remedy = match key {
        "UserData" => "use `[[node.scripts]]`; the user data holds the gate",
        "ImageId" => "use `ami`",
        "InstanceType" => "use `instance_types`",
        "SecurityGroupIds" => "use `security_groups`",
        "IamInstanceProfile" => "use `node_role` or `instance_profile`",
        "HibernationOptions" | "InstanceInitiatedShutdownBehavior" | "InstanceMarketOptions" if is_managed => {
            "remove it; EKS refuses it in a managed group's template"
        }
        _ => return Ok(()),
    };
    Err(Problem::new(format!("`raw.launch_template` cannot set `{key}`"), remedy))
}
