//! What an export needs, cannot carry or has to warn of.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::Problem;

use super::{Format, Job, folder, machines};
use crate::{
    diagnostics::{Diagnostics, Place},
    fleet::{Group, ManagedBy, Placement, Volume, leaves_out},
    launch,
    processors::Processors,
    user_data::Pull,
};

pub struct Findings<'a> {
    pub(super) tool: ManagedBy,
    occasion: Occasion<'a>,
    found: &'a mut Diagnostics,
    /// The keys that are left out, each with its group unless it is the cluster's.
    pub left_out: BTreeSet<(Option<String>, String)>,
}

enum Occasion<'a> {
    /// An export, with the keys that may be left out.
    Export { agreed: &'a [String] },
    /// `validate`, which does not know the flags that the export will get.
    Beforehand { has_user_data_only: bool },
}

impl<'a> Findings<'a> {
    /// `agreed` are the keys that may be left out.
    pub fn new(tool: ManagedBy, agreed: &'a [String], found: &'a mut Diagnostics) -> Self {
        Self {
            tool,
            occasion: Occasion::Export { agreed },
            found,
            left_out: BTreeSet::new(),
        }
    }

    pub(super) fn beforehand(format: &Format, found: &'a mut Diagnostics) -> Self {
        Self {
            occasion: Occasion::Beforehand {
                has_user_data_only: format.has_user_data_only,
            },
            ..Self::new(format.tool, &[], found)
        }
    }

    fn lose(&mut self, at: Place, group: Option<&Group>, key: &str, why: &str) {
        let whose = group
            .map(|group| format!("group `{}`: ", group.name))
            .unwrap_or_default();
        let what = format!("{whose}{} cannot carry `{key}`: {why}", self.tool);
        let word = shlex::try_quote(key).unwrap_or_default();
        let remedy = format!("remove it, or export without it: `--leave-out {word}`");
        match self.occasion {
            Occasion::Export { agreed } if leaves_out(agreed, key) => {
                let remedy = "it is left out, as `--leave-out` asks";
                self.found.warn(at, Problem::new(what, remedy));
                self.left_out
                    .insert((group.map(|group| group.name.clone()), key.into()));
            }
            Occasion::Export { .. } => self.found.error(at, Problem::new(what, remedy)),
            Occasion::Beforehand { .. } => self.found.warn(at, Problem::new(what, remedy)),
        }
    }

    /// Refuses `key`, unless the user has agreed to leave it out.
    pub(super) fn cannot_carry(&mut self, group: &Group, key: &str, why: &str) {
        let raw = if key.starts_with("raw.karpenter") {
            &group.compute.raw_karpenter
        } else if key.starts_with("raw.launch_template") {
            &group.compute.raw_launch_template
        } else {
            &None
        };
        let at = raw.as_ref().map_or(group.at, |(_, at)| *at);
        self.lose(at, Some(group), key, why);
    }

    pub(super) fn no_auto_mode(&mut self, job: &Job, why: &str) {
        if job.is_whole && !job.user_data_only && job.fleet.cluster.auto_mode.is_some() {
            self.lose(job.fleet.cluster.at, None, "cluster.auto_mode", why);
        }
    }

    /// The root volume, for a tool that holds it to gp3's first limits.
    pub(super) fn no_fast_root(&mut self, group: &Group) -> Volume {
        let mut root = group.compute.root_volume.clone();
        for (key, value, most) in [
            ("iops", &mut root.iops, 16_000),
            ("throughput", &mut root.throughput, 1_000),
        ] {
            let is_over = value.take_if(|value| *value > most).is_some();
            if is_over {
                self.cannot_carry(
                    group,
                    &format!("root_volume.{key}"),
                    &format!("it takes at most {most}"),
                );
            }
        }
        root
    }

    /// A mistake that cannot be agreed to.
    pub(super) fn error(&mut self, at: Place, group: &Group, what: &str, remedy: &str) {
        self.found.error(
            at,
            Problem::new(format!("group `{}`: {what}", group.name), remedy),
        );
    }

    /// Advice that goes with the files, so `validate` leaves it out.
    pub(super) fn warn(&mut self, group: &Group, what: &str, remedy: &str) {
        if let Occasion::Export { .. } = self.occasion {
            self.warn_at(group.at, group, what, remedy);
        }
    }

    /// What may be a mistake.
    pub(super) fn warn_at(&mut self, at: Place, group: &Group, what: &str, remedy: &str) {
        self.found.warn(
            at,
            Problem::new(format!("group `{}`: {what}", group.name), remedy),
        );
    }

    /// For what concerns the whole export.
    pub(super) fn diagnostics(&mut self) -> &mut Diagnostics {
        self.found
    }

    pub(super) fn need(&mut self, group: &Group, key: &str, remedy: &str) {
        let what = format!("{} needs `{key}`", self.tool);
        match self.occasion {
            // Those who keep their own resources have it there.
            Occasion::Beforehand {
                has_user_data_only: true,
            } => {
                let group = &group.name;
                let doubt = format!(
                    "whether group `{group}` is exported with `--user-data-only`; otherwise {what}"
                );
                self.found.unchecked.insert(doubt);
            }
            Occasion::Beforehand { .. } | Occasion::Export { .. } => {
                self.error(group.at, group, &what, remedy);
            }
        }
    }

    /// What any node group needs. `or` is another way out.
    pub(super) fn need_instances(&mut self, group: &Group, or: &str) {
        let compute = &group.compute;
        let remedy = format!("set it for the group, or under [defaults]{or}");
        if compute.node_role.is_none() {
            self.need(group, "node_role", &remedy);
        }
        if compute.subnets.is_empty() {
            self.need(group, "subnets", &remedy);
        }
        if compute.instance_types.is_empty() {
            self.need(group, "instance_types", &remedy);
        }
    }

    /// `build` leaves a node's bootstrap to EKS unless it is told otherwise, and EKS has none for another's image.
    pub(super) fn need_image_to_bootstrap(&mut self, group: &Group) {
        if !group.bootstraps_itself() {
            self.need_image_unless_from_eks(group);
        }
    }

    /// For a group that has no `ami`.
    pub(super) fn need_image_unless_from_eks(&mut self, group: &Group) {
        let image = group.manifest.os.image();
        if !image.is_from_eks {
            let remedy = format!(
                "EKS has no {} image, so name one of {}'s or your own",
                image.title, image.publisher
            );
            self.need(group, "ami", &remedy);
        }
    }

    /// A node fails closed if no agent of its architecture was published.
    pub(super) fn check_agent(&mut self, group: &Group, pull: &Pull) {
        let types = group.compute.instance_types.iter();
        let mut machines: Vec<&str> = types.map(|it| Processors::named(it).machine()).collect();
        if machines.is_empty() && self.tool.uses_node_pools() {
            machines = machines::of_pool(group);
        }
        for machine in machines {
            if !pull.pins.contains_key(machine) {
                let what = format!(
                    "there is no nodeprep-agent-{machine} for its nodes to pull, so they would not join"
                );
                self.warn(group, &what, "put one in `delivery.agent_dir`");
            }
        }
    }

    /// The placement group's name, for a tool that selects one but makes none.
    pub(super) fn existing_placement(&mut self, group: &Group) -> Option<String> {
        match group.compute.placement.as_ref()? {
            Placement::Named(name) => Some(name.clone()),
            Placement::Tagged(_) => {
                self.cannot_carry(
                    group,
                    "placement.tags",
                    "it selects a placement group only by `name`",
                );
                None
            }
            Placement::Own {
                strategy,
                partitions,
                level,
            } => {
                let name = launch::placement_name(group)?;
                let detail = partitions.map(|count| format!(" --partition-count {count}"));
                let detail = detail
                    .or(level
                        .as_ref()
                        .map(|level| format!(" --spread-level {level}")))
                    .unwrap_or_default();
                self.warn(
                    group,
                    &format!("{} selects the `placement` group {name}, but does not make it", self.tool),
                    &format!(
                        "run once: aws ec2 create-placement-group --group-name {name} --strategy {strategy}{detail}"
                    ),
                );
                Some(name)
            }
        }
    }

    /// Refuses groups whose names are the same once `spelt` for the tool.
    pub(super) fn need_distinct(&mut self, groups: &[&Group], spelt: fn(&str) -> String) {
        let mut seen = BTreeMap::new();
        for group in groups {
            if let Some(other) = seen.insert(spelt(&group.name), &group.name) {
                let what = format!("in {} it would have the same name as `{other}`", self.tool);
                self.error(group.at, group, &what, "rename one of them");
            }
        }
    }

    /// The lines of comment that open a file.
    pub(super) fn opening(&self, more: &[&str]) -> Vec<String> {
        let mark = folder::mark(self.tool);
        let mut lines = vec![format!("{mark} Change the fleet file, not this one.")];
        lines.extend(more.iter().map(|line| line.to_string()));
        for (group, key) in &self.left_out {
            if group.is_none() {
                lines.push(format!("Left out: {key}"));
            }
        }
        lines
    }

    /// The lines of comment that introduce a group. Call it when all of the group has been looked at.
    pub(super) fn introduction(&self, job: &Job, group: &Group) -> Vec<String> {
        let mut title = format!("Group {}", group.name);
        if let Some(release) = job.releases.get(&group.name) {
            title += &format!(", manifest {}", release.envelope.digest());
        }
        let mut lines = vec![title];
        for (of_group, key) in &self.left_out {
            if of_group.as_ref() == Some(&group.name) {
                lines.push(format!("Left out: {}", key.escape_debug()));
            }
        }
        lines
    }
}

/// `lines` as a comment that `sign` starts.
pub(super) fn comment(sign: &str, lines: &[impl AsRef<str>]) -> String {
    lines
        .iter()
        .flat_map(|line| line.as_ref().lines())
        .map(|line| format!("{sign} {line}\n"))
        .collect()
}
