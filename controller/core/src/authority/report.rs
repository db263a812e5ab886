//! The groups and nodes that do not trust the successor yet.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::text::count;
use serde::Serialize;

use super::{Rotation, Trust};
use crate::{
    fleet::{Fleet, Group, Kind, ManagedBy},
    launch,
    model::{
        TemplateRef,
        autoscaling::ScalingGroup,
        ec2::{Instance, Version},
        host::Host,
    },
    names::SCALING_GROUP_TAG,
    style::{WARN, printable},
    world::{Found, World, synced, version},
};

/// Of a group's nodes, this many are named in the text.
const MOST_NAMED: usize = 10;

/// What the cluster's machines were launched with, and what its next would be.
#[derive(Debug, Default)]
pub struct Evidence {
    /// The running ones, without the canaries.
    pub hosts: Vec<Host>,
    pub scaling_groups: Vec<ScalingGroup>,
    /// By [`launch_key`] and [`template_key`].
    pub user_data: Found<Version>,
    /// Why some of that is missing.
    pub failures: BTreeSet<String>,
}

pub fn template_key(template: &TemplateRef) -> String {
    format!("{}/{}", template.id, template.version)
}

/// The same for all machines that have one template version's user data.
pub fn launch_key(host: &Host) -> String {
    match host.template() {
        Some(template) => template_key(&template),
        None => host.id().into(),
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The SHA-256 of its certificate.
    pub successor: String,
    /// The day from which it is valid.
    pub since: String,
    pub behind: Vec<Behind>,
    pub unchecked: Vec<String>,
    /// Whether `--group` has left some nodes out.
    #[serde(skip)]
    is_partial: bool,
    /// Whether what is unchecked could hide a group of the file.
    #[serde(skip)]
    is_in_doubt: bool,
}

/// A group, or something outside the file that launches nodes.
#[derive(Debug, Clone, Serialize)]
pub struct Behind {
    pub name: String,
    pub is_in_file: bool,
    /// Whether a node that was launched now would lack it too.
    pub new_nodes: bool,
    pub nodes: Vec<String>,
    pub remedy: String,
}

#[derive(Default)]
struct Tally {
    is_karpenters: bool,
    has_trusting_node: bool,
    lacking: Vec<String>,
    unknown: usize,
    /// Of each Auto Scaling group.
    launches: Vec<Trust>,
}

/// Of the groups and launchers whose name `is_in_scope`.
pub fn assess(
    rotation: &Rotation,
    evidence: &Evidence,
    world: &World,
    fleet: &Fleet,
    is_in_scope: impl Fn(&str) -> bool,
) -> Report {
    let mut report = Report {
        successor: rotation.successor.fingerprint().to_string(),
        since: rotation.successor.not_before.date().to_string(),
        behind: Vec::new(),
        unchecked: Vec::new(),
        is_partial: false,
        is_in_doubt: !evidence.failures.is_empty(),
    };
    for why in &evidence.failures {
        let what = format!("who trusts the cluster's next CA, since {why}");
        report.unchecked.push(what);
    }
    for (name, tally) in tallies(rotation, evidence, world, fleet) {
        if !is_in_scope(&name) {
            report.is_partial = true;
            continue;
        }
        let mut unknown = Vec::new();
        if tally.unknown > 0 {
            unknown.push(count(tally.unknown, "node"));
        }
        // Karpenter has the bundle that it read when it started. Only a node of its own shows which that is.
        let is_unproven = tally.is_karpenters && !tally.has_trusting_node;
        if is_unproven || tally.launches.contains(&Trust::Unknown) {
            unknown.push("the next nodes".into());
        }
        if !unknown.is_empty() {
            let who = unknown.join(" and ");
            let what = format!("whether {who} of {name} would trust the cluster's next CA");
            report.unchecked.push(what);
            report.is_in_doubt |= fleet.group(&name).is_some();
        }
        let new_nodes = tally.launches.contains(&Trust::Lacks);
        if new_nodes || !tally.lacking.is_empty() {
            let group = fleet.group(&name);
            report.behind.push(Behind {
                remedy: remedy(rotation, fleet, group, &tally),
                is_in_file: group.is_some(),
                name,
                new_nodes,
                nodes: tally.lacking,
            });
        }
    }
    report
}

/// By the name of a group, or else of a launcher.
fn tallies(
    rotation: &Rotation,
    evidence: &Evidence,
    world: &World,
    fleet: &Fleet,
) -> BTreeMap<String, Tally> {
    let trust_of = |(key, version)| (key, rotation.trust_of_version(world, version));
    let trusts: BTreeMap<&String, Trust> = evidence.user_data.iter().map(trust_of).collect();
    let trust = |key: String| trusts.get(&key).copied().unwrap_or(Trust::Unknown);

    let mut all: BTreeMap<String, Tally> = BTreeMap::new();
    for group in &fleet.groups {
        all.entry(group.name.clone()).or_default().is_karpenters = is_karpenters(group);
    }
    // EKS gives the successor to Auto Mode's and Fargate's nodes itself.
    for host in evidence.hosts.iter().filter(|host| !host.is_run_by_aws()) {
        let name = host
            .group(world, fleet)
            .map_or_else(|| host.launcher(), Into::into);
        let tally = all.entry(name).or_default();
        tally.is_karpenters |= host.node_pool().is_some();
        let node = host.node.as_ref().map_or(host.id(), |node| &node.name);
        match trust(launch_key(host)) {
            Trust::Trusts => tally.has_trusting_node = true,
            Trust::Unknown if !rotation.is_older(host) => tally.unknown += 1,
            Trust::Lacks | Trust::Unknown => tally.lacking.push(node.into()),
        }
    }
    for found in &evidence.scaling_groups {
        if let Some(name) = owner(found, evidence, world, fleet) {
            let key = template_key(&found.launches.template);
            all.entry(name).or_default().launches.push(trust(key));
        }
    }
    all
}

fn is_karpenters(group: &Group) -> bool {
    group.managed_by.uses_node_pools() && group.managed_by.runs_agent()
}

/// The name under which its machines are counted. A canary has none.
fn owner(
    found: &ScalingGroup,
    evidence: &Evidence,
    world: &World,
    fleet: &Fleet,
) -> Option<String> {
    let version = evidence
        .user_data
        .get(&template_key(&found.launches.template));
    let mut instance = Instance {
        tags: version.map(version::instance_tags).unwrap_or_default(),
        ..Instance::default()
    };
    instance.tags.extend(found.tags.clone());
    instance
        .tags
        .insert(SCALING_GROUP_TAG.into(), found.name.clone());
    let next = Host {
        instance: Some(instance),
        ..Host::default()
    };
    if next.is_canary() || found.deleting {
        return None;
    }
    let in_user_data = version.and_then(|it| {
        synced::contents(it.data["UserData"].as_str()?)?
            .settings
            .group
    });
    let group = next.group(world, fleet).map(Into::into).or(in_user_data);
    Some(group.unwrap_or_else(|| next.launcher()))
}

fn remedy(rotation: &Rotation, fleet: &Fleet, group: Option<&Group>, tally: &Tally) -> String {
    let restart = "restart Karpenter, which reads the CA when it starts, and replace the nodes unless it does";
    let Some(group) = group else {
        return if tally.is_karpenters {
            restart.into()
        } else {
            "update it with the cluster's present CA data, and replace the nodes".into()
        };
    };
    let step = match group.managed_by {
        ManagedBy::Karpenter | ManagedBy::AutoMode => {
            format!("export and sync it again, {restart}")
        }
        ManagedBy::Terraform | ManagedBy::Pulumi | ManagedBy::Eksctl | ManagedBy::Capa => {
            "export and sync it again, and update the group so that its nodes are replaced".into()
        }
        ManagedBy::Nodeprep => to_apply(group, tally).into(),
    };
    match &fleet.cluster.certificate_authority {
        Some(given) if rotation.trust_of_bundle(given) != Trust::Trusts => {
            format!(
                "copy `cluster.certificate_authority` from `aws eks describe-cluster`; then {step}"
            )
        }
        Some(_) | None => step,
    }
}

fn to_apply(group: &Group, tally: &Tally) -> &'static str {
    let has_own_image = group.ami.is_some() || launch::needs_own_image(group);
    match group.kind {
        // `apply` goes by what new nodes get.
        Kind::Managed if !has_own_image && !tally.launches.contains(&Trust::Lacks) => {
            "EKS replaces these nodes at an update, so change one of its `tags` and run `nodeprep apply`"
        }
        Kind::Managed | Kind::SelfManaged => "run `nodeprep apply`",
        Kind::Template => "run `nodeprep apply`, and update whatever launches from its template",
    }
}

impl Report {
    /// Whether a group of the file lacks the successor, or is not known to have it.
    pub fn is_due(&self) -> bool {
        self.is_in_doubt || self.behind.iter().any(|it| it.is_in_file)
    }

    /// It leaves out what is unchecked.
    pub fn text(&self) -> String {
        let mut text = format!(
            "\n{WARN}The cluster's CA is being rotated.{WARN:#} Its successor dates from {}.\n",
            self.since
        );
        if !self.behind.is_empty() {
            text += "These do not trust it, and lose the cluster when it signs:\n";
        } else if self.unchecked.is_empty() && self.is_partial {
            text +=
                "The nodes of the groups that were asked for trust it. The others are left out.\n";
        } else if self.unchecked.is_empty() {
            text += "Every node trusts it.\n";
        }
        for behind in &self.behind {
            let mut who: Vec<String> = behind.nodes.iter().take(MOST_NAMED).cloned().collect();
            if behind.nodes.len() > MOST_NAMED {
                who.push(format!("{} more", behind.nodes.len() - MOST_NAMED));
            }
            if behind.new_nodes {
                who.push("every new node".into());
            }
            text += &printable(&format!(
                "  {}: {}\n      {}\n",
                behind.name,
                who.join(", "),
                behind.remedy
            ));
        }
        text
    }
}
