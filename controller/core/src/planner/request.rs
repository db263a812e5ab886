//! What a command asks for, and so which groups it may change.

use time::OffsetDateTime;

use crate::{
    fleet::{Fleet, Group, ManagedBy},
    plan::Growth,
    release::BuildInputs,
    world::World,
};

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub fleet: &'a Fleet,
    /// The groups to bring into being.
    pub groups: &'a [&'a Group],
    /// The groups for which the world has all that a canary of their own takes, each as that launches it.
    pub provable: &'a [&'a Group],
    /// The names that `--group` gave. Without any, the whole file is in scope.
    pub scope: &'a [String],
    /// The groups that may take over a node group that is not ours.
    pub adopt: &'a [String],
    /// What those may lose by it.
    pub leave_out: &'a [String],
    /// Absent if there are no `groups`.
    pub inputs: Option<&'a BuildInputs>,
    /// Whether this is `destroy`, which leaves the cluster's own settings alone.
    pub destroys: bool,
    pub flags: Flags,
    pub now: OffsetDateTime,
}

/// Each field is the flag of the same name.
#[derive(Debug, Clone, Copy, Default)]
pub struct Flags {
    pub no_roll: bool,
    pub no_rollback: bool,
    pub force: bool,
    pub prune: bool,
    pub again: bool,
    pub secrets: bool,
    pub waves: Growth,
}

/// Whether the names that `--group` gave cover `group`.
pub fn in_scope(scope: &[String], group: &str) -> bool {
    scope.is_empty() || scope.iter().any(|name| name == group)
}

impl Request<'_> {
    pub fn covers(&self, group: &str) -> bool {
        in_scope(self.scope, group)
    }

    fn wants(&self, group: &str) -> bool {
        self.groups.iter().any(|wanted| wanted.name == group)
    }

    /// Whether it is told to make or destroy this group by name, in the file or with `--group`.
    pub fn names(&self, group: &str) -> bool {
        let is_in_file = self.fleet.group(group).is_some_and(Group::is_applied);
        self.wants(group)
            || (self.covers(group) && (!self.scope.is_empty() || (self.destroys && is_in_file)))
    }

    /// The tool to which the file leaves this group.
    pub fn tool(&self, group: &str) -> Option<ManagedBy> {
        self.fleet
            .group(group)
            .filter(|found| !found.is_applied())
            .map(|found| found.managed_by)
    }

    /// Whether the group is this file's to change. One without an owner is claimed only by a file that has it.
    pub fn owns(&self, world: &World, group: &str) -> bool {
        match world.of(group).owner() {
            None if self.fleet.groups.iter().any(|found| found.name == group) => true,
            owner => owner == self.fleet.owner.as_deref(),
        }
    }

    /// Whether the whole group is to go.
    pub fn removes(&self, world: &World, group: &str) -> bool {
        let is_pruned = self.flags.prune && self.covers(group) && self.tool(group).is_none();
        let is_asked = is_pruned || (self.destroys && self.names(group));
        is_asked && !self.wants(group) && self.owns(world, group)
    }

    pub fn may_change(&self, world: &World, group: &str) -> bool {
        (self.wants(group) && self.owns(world, group)) || self.removes(world, group)
    }
}
