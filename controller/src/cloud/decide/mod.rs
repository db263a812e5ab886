//! Decides what to change. Everything here is a pure function of the fleet file and the [`World`].
//!
//! The order is what makes an apply safe to cut off. A group's template comes before what is known
//! only through it and goes after, and nothing is removed until everything new is up.

mod auto_mode;
pub mod autoscaler;
mod canary;
mod checks;
mod health;
pub mod history;
pub mod image;
mod in_place;
mod managed;
pub mod placement;
mod retire;
mod roll;
pub mod rollback;
mod self_managed;
pub mod template;
mod versions;
mod words;

use std::collections::BTreeMap;

pub use canary::alone as canaries;
pub use health::{is_busy, remedy};
use nodeprep_aws::{Tags, ec2::Version};
use nodeprep_manifest::{Digest, Problem};
use time::Date;

use super::{
    owned::Owned,
    plan::{Change, Op, Plan, Retag, Verb},
    rollout::pool::Unit,
    world::World,
};
use crate::{
    fleet::{Fleet, Group, Kind},
    release::Supply,
};

/// What a command asks for.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub fleet: &'a Fleet,
    /// The groups to bring into being. Any other that is in scope is removed.
    pub groups: &'a [&'a Group],
    /// The names that `--group` gave. Without any, the whole cluster is in scope.
    pub scope: &'a [String],
    /// The groups that may take over a node group that is not ours.
    pub adopt: &'a [String],
    /// Absent if there are no `groups`.
    pub supply: Option<&'a Supply>,
    /// Whether this is `destroy`, which leaves the cluster's own settings alone.
    pub destroys: bool,
    pub manner: Manner,
    /// Whether the cluster's own API cannot be used.
    pub is_blind: bool,
    /// For the expiry of a manifest.
    pub today: Date,
}

/// How a command is told to treat nodes. Each field is the flag of the same name.
#[derive(Debug, Clone, Copy, Default)]
pub struct Manner {
    pub no_roll: bool,
    pub no_rollback: bool,
    pub force: bool,
}

/// Why a group cannot be planned.
enum Flaw {
    Bare(Problem),
    /// One that says its group already.
    Named(Problem),
}

impl From<Problem> for Flaw {
    fn from(problem: Problem) -> Self {
        Self::Bare(problem)
    }
}

impl Flaw {
    fn of(self, group: &str) -> Problem {
        match self {
            Self::Bare(problem) => problem.at(format!("group `{group}`")),
            Self::Named(problem) => problem,
        }
    }
}

/// Whether the names that `--group` gave cover `group`.
pub fn in_scope(scope: &[String], group: &str) -> bool {
    scope.is_empty() || scope.iter().any(|name| name == group)
}

impl Request<'_> {
    pub fn covers(&self, group: &str) -> bool {
        in_scope(self.scope, group)
    }
}

/// A sum of the settings that were last applied to a group. If the file still has those and the
/// group has not, that is drift.
const APPLIED_TAG: &str = "nodeprep/applied";

/// One group, with everything that its decisions rest on.
#[derive(Clone, Copy)]
struct Context<'a> {
    world: &'a World,
    request: Request<'a>,
    supply: &'a Supply,
    group: &'a Group,
    owned: &'a Owned,
}

impl Context<'_> {
    fn name(&self) -> Option<&str> {
        Some(&self.group.name)
    }

    fn resource_name(&self) -> String {
        super::resource_name(&self.world.name, &self.group.name)
    }

    /// The file's earlier tags are those that the version in use gives to instances.
    fn retag(&self, actual: &Tags, wanted: &Tags) -> Retag {
        let earlier: Vec<Tags> = self.owned.in_use().into_iter().map(template::instance_tags).collect();
        Retag::between(actual, wanted, |key, value| {
            earlier.iter().any(|tags| tags.get(key).is_some_and(|found| found == value))
        })
    }
}

/// What a group goes on using of the resources that it has.
#[derive(Debug, Default)]
struct Kept {
    node_groups: Vec<String>,
    scaling_group: bool,
    profile: bool,
    placement_group: Option<String>,
    /// Whether nodes of an earlier version may outlive this apply.
    has_stragglers: bool,
}

impl Kept {
    /// For a group whose nodes are to stay as they are, whichever resources run them.
    fn everything(context: Context) -> Self {
        let names = context.owned.node_groups.iter().map(|found| found.spec.name.clone());
        let node_groups = names.chain([context.group.name.clone()]).collect();
        Self { node_groups, scaling_group: true, profile: true, placement_group: None, has_stragglers: true }
    }
}

/// How a group's template is to change, as the thing that uses it needs to know.
struct Switch<'a> {
    /// The version to use, unless it is yet to be made.
    to: Option<&'a Version>,
    /// What changes for nodes, if the template's own change does not say it.
    details: Vec<String>,
    /// Whether the version in use was made outside nodeprep.
    drift: bool,
    /// The manifest that its nodes are to have.
    manifest: Digest,
}

impl Switch<'_> {
    /// The words for moving from the version `from`, or `None` if that is the one to use.
    fn leaving(&self, from: &str) -> Option<Vec<String>> {
        let to = self.to.map(|version| version.number.to_string());
        (to.as_deref() != Some(from)).then(|| {
            let to = to.map_or("the new one".into(), |number| format!("version {number}"));
            [vec![format!("moves from template version {from} to {to}")], self.details.clone()].concat()
        })
    }
}

pub fn decide(world: &World, request: Request) -> Plan {
    let mut plan = Plan::default();
    let mut busy = waits(world, request, &mut plan);
    let mut kept = BTreeMap::new();
    if !request.destroys {
        plan.problems.extend(checks::cluster(world, request.fleet));
    }
    match (request.scope, request.destroys) {
        ([], false) => auto_mode::plan(world, request.fleet, &mut plan),
        (_, false) => {
            let mut skipped = Plan::default();
            auto_mode::plan(world, request.fleet, &mut skipped);
            if !skipped.changes.is_empty() {
                plan.note(None, "Auto Mode is not as the file has it, and is left alone because of `--group`");
            }
        }
        ([], true) if world.cluster.auto_mode.enabled => {
            plan.note(None, "Auto Mode stays on; turn it off with `enabled = false` and `apply`")
        }
        _ => {}
    }
    if let Some(supply) = request.supply {
        for group in request.groups {
            if busy.contains(&group.name.as_str()) {
                continue;
            }
            if rollback::finish(world, request, group, &mut plan) {
                busy.push(&group.name);
                continue;
            }
            let context = Context { world, request, supply, group, owned: world.of(&group.name) };
            let problems = [checks::launch(context), checks::names(context)].concat();
            let result = if problems.is_empty() {
                plan_group(context, &mut plan).map_err(|flaw| vec![flaw])
            } else {
                Err(problems.into_iter().chain(other_problems(context)).map(Flaw::Bare).collect())
            };
            match result {
                Ok(keeps) => drop(kept.insert(group.name.as_str(), keeps)),
                Err(flaws) => plan.problems.extend(flaws.into_iter().map(|flaw| flaw.of(&group.name))),
            }
        }
    }
    if request.groups.is_empty() && !request.destroys {
        for group in world.owned.keys() {
            plan.note(Some(group), "a file with no groups at all removes none; use `nodeprep destroy`");
        }
    } else if plan.problems.is_empty() {
        retire::plan(world, request, &kept, &busy, &mut plan);
    }
    canary::sweep(world, request, &mut plan);
    roll::note_order(&mut plan);
    plan
}

/// What planning would go on to find in a group that has problems already, as far as it can be trusted.
fn other_problems(context: Context) -> Vec<Problem> {
    let is_known = |name| context.world.referred.instance_types.contains_key(name);
    if !context.group.compute.instance_types.iter().all(is_known) {
        let missing = context.group.ami.iter().filter_map(|id| image::available(context.world, id).err());
        return missing.collect();
    }
    image::choose(context, None).err().into_iter().chain(placement::plan(context, &mut Plan::default()).err()).collect()
}

/// Plans to wait for whatever AWS is still working on, and returns the groups that this concerns.
fn waits<'a>(world: &'a World, request: Request, plan: &mut Plan) -> Vec<&'a str> {
    let wait = |resource, name: &str, state: &str| {
        Change::new(Verb::Wait, resource, name).say(format!("it is {state}; the rest is planned when that has ended"))
    };
    if world.cluster.status == "UPDATING" {
        plan.add(None, wait("cluster", &world.name, "UPDATING").op(Op::AwaitCluster));
    }
    let mut busy = Vec::new();
    for (group, owned) in world.owned.iter().filter(|(group, _)| request.covers(group)) {
        let node_groups = owned.node_groups.iter().filter(|found| is_busy(found));
        let scaling_group = owned.scaling_group.iter().filter(|found| found.deleting);
        let node_groups = node_groups.map(|found| {
            let (name, change) = (found.spec.name.clone(), wait("node group", &found.spec.name, &found.status));
            match found.status.as_str() {
                "CREATING" => change.say("if the agent fails on a node, it is deleted").op(Op::AwaitCreation(name)),
                _ => change.op(Op::AwaitNodeGroup(name)),
            }
        });
        for change in node_groups.chain(scaling_group.map(|found| {
            let gone = Op::AwaitGone(Unit::ScalingGroup(found.name.clone()));
            wait("Auto Scaling group", &found.name, "being deleted").op(gone)
        })) {
            plan.add(Some(group), change);
            busy.push(group.as_str());
        }
    }
    busy
}

fn plan_group(context: Context, plan: &mut Plan) -> Result<Kept, Flaw> {
    let (group, owned, first) = (context.group, context.owned, plan.changes.len());
    let placed = placement::plan(context, plan)?;
    let mut kept = match group.kind {
        Kind::Managed => managed::plan(context, placed.as_ref(), plan)?,
        Kind::SelfManaged => self_managed::plan(context, placed.as_ref(), plan)?,
        Kind::Template => {
            let default = owned.template.as_ref().map(|template| template.default);
            let image = image::choose(context, None)?;
            let switch = versions::plan(
                context,
                group.clone(),
                &image,
                placed.as_ref(),
                default.and_then(|number| owned.numbered(number)),
                plan,
            )?;
            if let Some(details) = default.and_then(|number| switch.leaving(&number.to_string())) {
                let change = Change {
                    details,
                    drift: switch.drift,
                    ..Change::new(Verb::Change, "launch template", context.resource_name())
                };
                plan.add(context.name(), change.say("that version becomes the default").op(Op::SetDefaultVersion));
            }
            if owned.journal().is_some() {
                let change = Change::new(Verb::Change, "launch template", context.resource_name());
                plan.add(context.name(), change.say("its open roll is dropped").op(Op::ForgetRoll));
            }
            Kept { has_stragglers: true, ..Kept::default() }
        }
    };
    canary::put_first(&mut plan.changes[first..]);
    kept.placement_group = placed.map(|placed| placed.group.name);
    Ok(kept)
}
