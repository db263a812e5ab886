//! The updates that take a live group to what the file has: those of `apply`, `push` and `publish`.

use std::collections::BTreeSet;

use nodeprep_manifest::{Manifest, Problem, text::count, update};

use super::{LiveGroup, canary::for_update, changes::Circumstances, decision::Decision};
use crate::{
    change::{Notice, difference, live_part},
    expiry,
    fleet::Group,
    plan::{Change, Op, Plan, Verb, Why},
    planner::{Request, access, canary, checks, objects},
    release::may_keep_keys,
    updates::ChannelState,
    world::{Question, World, version},
};

/// The plan of `nodeprep push`: every running node is to have the file's live content, whatever its user data.
pub(in crate::planner) fn push(world: &World, request: Request) -> Plan {
    let mut plan = Plan {
        problems: checks::target(world, request),
        ..Plan::default()
    };
    if !plan.problems.is_empty() {
        return plan;
    }
    for group in request.groups {
        if let Some(live) = LiveGroup::read(world, request, &group.name, None, &mut plan)
            && let Err(problem) = push_group(&live, &mut plan)
        {
            plan.problems.push(problem);
        }
    }
    canary::sweep(world, request, &mut plan);
    objects::plan(world, request.inputs, &mut plan);
    access::check(world, &mut plan);
    plan
}

fn push_group(live: &LiveGroup, plan: &mut Plan) -> Result<(), Problem> {
    let content = live.content_to_deliver(plan)?;
    let has_template = live.deployed.owned.template.is_some();
    let serving = live.deployed.serving().map(|state| &state.channel);
    let mut decision = Decision::new(live, true);
    let mut outdated = live.deployed.strays.len();
    // What the group's nodes can take, if that is not all.
    let in_part = (live.deployed.serving())
        .and_then(|state| live.own_manifest(state))
        .map(|own| live_part::updated(own, content))
        .filter(|manifest| !live_part::covers(manifest, content));
    for state in &live.deployed.channels {
        let file = live.files.iter().position(|it| live.is_in(it, state));
        let is_in_use = !state.is_idle() || serving == Some(&state.channel);
        // Another tool may launch from the file's user data at any time.
        let is_exported =
            !(has_template && live.group.is_applied()) && (file == Some(0) || state.has_served);
        match file {
            // Nothing launches it yet, so it gets no more than the nodes prove, and they wait for no canary.
            Some(_) if in_part.is_some() && !is_in_use => {
                let good = state.good.as_ref().filter(|it| live.is_genuine(state, it));
                if is_exported && let Some((good, in_part)) = good.zip(in_part.as_ref()) {
                    decision.require(state, live_part::updated(&good.manifest, in_part))?;
                }
            }
            Some(file) if is_in_use || is_exported => {
                decision.require(state, live_part::updated(&live.files[file], content))?;
            }
            None if is_in_use => {
                decision.offer(state, content);
                outdated += state.nodes.len();
            }
            Some(_) | None => {}
        }
    }
    decision.undo_the_rest();
    decision.keep_ways_back_open();
    decision.miss(&live.deployed.strays, Why::NoChannel);
    note_export_due(live, plan);
    if let Some(base) = live.deployed.serving().and_then(|it| it.base.as_ref()) {
        for notice in Notice::of_sections(base, &live.files[0]) {
            plan.note(Some(&live.group.name), notice.to_string());
        }
    }
    if outdated > 0 {
        let note = format!(
            "{} with other user data than the file's: no update brings the changes that need new nodes",
            count(outdated, "node")
        );
        plan.note(Some(&live.group.name), note);
    }
    name_what_needs_new_nodes(live, plan);

    plan.changes.extend(decision.restores());
    let mut around = Circumstances {
        has_template,
        ..Circumstances::default()
    };
    if decision.needs_canary() {
        for_update(live, plan)?;
        around.has_proof = true;
    }
    let push = decision.push(&around, plan);
    plan.changes.extend(push);
    Ok(())
}

/// A fix that is not live, such as a script without `live = true`, must not pass for one that was pushed.
fn name_what_needs_new_nodes(live: &LiveGroup, plan: &mut Plan) {
    let mut names = BTreeSet::new();
    for state in &live.deployed.channels {
        let is_the_files = live.files.iter().any(|file| live.is_in(file, state));
        if is_the_files || state.nodes.is_empty() {
            continue;
        }
        let Some(own) = live.own_manifest(state) else {
            continue;
        };
        for difference in difference::manifest(own, &live.files[0]) {
            if difference.live == Some(false) {
                names.insert(difference.name);
            }
        }
    }
    if !names.is_empty() {
        let names: Vec<String> = names.into_iter().collect();
        plan.unproven.insert(format!(
            "what only new nodes of group {} get, since it is not live: {}",
            live.group.name,
            names.join(", ")
        ));
    }
}

/// Lets new nodes from each of `manifests` join. No running node is touched.
pub(in crate::planner) fn publish(
    world: &World,
    request: Request,
    manifests: &[Manifest],
    plan: &mut Plan,
) {
    for group in request.groups {
        let mut files: Vec<Manifest> = Vec::new();
        for manifest in manifests.iter().filter(|it| it.group == group.name) {
            if !files.contains(manifest) {
                files.push(manifest.clone());
            }
        }
        let known = plan.problems.len();
        let live = LiveGroup::read_with(world, request, group, files, None, plan);
        // Only its launch template can tell whose an applied group is now.
        if plan.problems.len() > known && world.is_blind() {
            plan.ask(Question::Nodes);
        }
        if let Some(live) = live
            && let Err(problem) = publish_group(&live, plan)
        {
            plan.problems.push(problem);
        }
    }
}

fn publish_group(live: &LiveGroup, plan: &mut Plan) -> Result<(), Problem> {
    let content = live.content_to_deliver(plan)?;
    let mut decision = Decision::new(live, false);
    for file in &live.files {
        let state = live.state_of(file).expect("it was read for this manifest");
        let wanted = live.proven_content(state, live_part::updated(file, content), plan);
        decision.for_new_nodes_only(state, wanted, false, plan)?;
    }
    // Only the cluster shows whether a channel is as new as it seems, which keys its user data has, and whose the group is.
    if live.world.is_blind() && decision.needed().next().is_some() {
        plan.ask(Question::Nodes);
    }
    if !live.world.is_blind() && live.deployed.ledger.open.is_none() {
        decision.keep_ways_back_open();
    }
    note_export_due(live, plan);
    let around = Circumstances {
        has_template: live.deployed.owned.template.is_some()
            || (live.group.is_applied() && live.request.fleet.names_tools()),
        ..Circumstances::default()
    };
    plan.changes.extend(decision.restores());
    let push = decision.push(&around, plan);
    plan.changes.extend(push);
    Ok(())
}

/// Adds the updates to a group's other changes, which are those of `plan` from `first` on.
pub(in crate::planner) fn apply(
    live: &LiveGroup,
    first: usize,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let changes = &plan.changes[first..];
    let has_canary = changes.iter().any(|change| change.action == Verb::Prove);
    let of_group = changes.iter().filter(|change| change.action != Verb::Prove);
    let ops: Vec<&Op> = of_group.flat_map(|change| &change.ops).collect();
    let rolls = ops.iter().any(|op| op.brings_new_nodes());
    let moves_version = rolls || ops.iter().any(|op| matches!(op, Op::SetDefaultVersion));
    let makes_version = ops.iter().any(|op| matches!(op, Op::NewVersion(_)));
    let next_version = match plan.targets.get(&live.group.name) {
        Some(target) if moves_version && makes_version => Some(target.latest + 1),
        Some(target) if moves_version => target.template.version.parse().ok(),
        _ => None,
    };

    let content = live.content_to_deliver(plan)?;
    let mut decision = Decision::new(live, !live.request.flags.no_roll);
    // Without one, the group is held on earlier user data.
    match &plan.live.get(&live.group.name).cloned() {
        Some(manifest) => {
            let state = live.state_of(manifest).ok_or_else(|| unread(live.group))?;
            if decision.reaches_nodes {
                decision.require(state, manifest.clone())?;
            } else {
                let has_proof = has_canary || live.is_new();
                decision.for_new_nodes_only(state, manifest.clone(), has_proof, plan)?;
            }
        }
        None => {
            let held_on = live.deployed.serving().filter(|_| decision.reaches_nodes);
            if let Some(state) = held_on {
                decision.offer(state, content);
            }
        }
    }
    if decision.reaches_nodes {
        decision.undo_the_rest();
        if !rolls {
            note_others(&mut decision, content, plan);
        }
        decision.keep_ways_back_open();
    }
    note_keys(live, plan);

    let mut around = Circumstances {
        has_proof: has_canary || live.is_new(),
        rolls,
        next_version,
        is_new: live.is_new(),
        has_template: true,
        rollback: None,
    };
    if !around.has_proof && decision.reaches_nodes && decision.needs_canary() {
        let before = plan.changes.len();
        for_update(live, plan)?;
        let added = plan.changes.len() - before;
        plan.changes[first..].rotate_right(added);
        around.has_proof = true;
    }
    // A canary needs a first update to boot from. Any other waits for it, so that a failure leaves the group as it was.
    let is_first = decision
        .needed()
        .all(|step| step.state.is_unused() || step.is_idle);
    let is_canary = |change: &Change| change.action == Verb::Prove;
    let place = match plan.changes[first..].iter().position(is_canary) {
        Some(canary) if !is_first => first + canary + 1,
        _ => first,
    };
    let push = decision.push(&around, plan);
    plan.changes.splice(place..place, push);
    plan.changes.splice(first..first, decision.restores());
    Ok(())
}

fn pending(group: &str) -> String {
    format!("the file's live changes to group {group}, which `nodeprep push` delivers")
}

fn unread(group: &Group) -> Problem {
    Problem::new(
        format!(
            "the updates of group `{}` were read for another manifest than its user data has",
            group.name
        ),
        "set `ami` and `cluster.private_endpoint`, so that nothing in the manifest is looked up",
    )
}

/// `apply` neither replaces nor updates a node that somebody else has launched from an earlier version.
fn note_others(decision: &mut Decision, content: &Manifest, plan: &mut Plan) {
    let deployed = &decision.live.deployed;
    let mut nodes = deployed.strays.len();
    for state in &deployed.channels {
        if decision.step(state).is_none() {
            nodes += state.nodes.len();
            let good = state.good.as_ref().map(|good| &good.manifest);
            if !good.is_some_and(|good| live_part::agree(good, content)) {
                decision.miss(&state.nodes, Why::EarlierVersion);
            } else if !good.is_some_and(|good| live_part::covers(good, content)) {
                decision.miss(&state.nodes, Why::PinnedContent);
            }
        }
    }
    if nodes > 0 {
        let note = format!(
            "{} with other user data: `nodeprep push` gives those the live settings",
            count(nodes, "node")
        );
        plan.note(Some(&decision.live.group.name), note);
    }
}

/// No update takes a dropped key out of the user data that another tool has.
fn note_export_due(live: &LiveGroup, plan: &mut Plan) {
    let mut synced = live.deployed.synced.iter();
    if synced.any(|it| {
        !may_keep_keys(
            &it.user_data.keys,
            &live.inputs.trust,
            &live.request.fleet.retired,
        )
    }) {
        let tool = live.group.managed_by;
        let note = format!(
            "new nodes still start from a key that is neither trusted nor retired; run `nodeprep export {tool}`, and sync that"
        );
        plan.note(Some(&live.group.name), note);
    }
}

/// Names a key that left `signing.trust` when that did not renew the user data yet.
fn note_keys(live: &LiveGroup, plan: &mut Plan) {
    let in_use = live.deployed.owned.serving().and_then(version::contents);
    let Some(keys) = in_use.map(|contents| contents.keys) else {
        return;
    };
    let unknown = live.without_kept_keys(update::ids(&keys));
    let is_same_base = live
        .state_of(&live.files[0])
        .is_some_and(|it| it.is_launched);
    if let Some(id) = unknown.first()
        && is_same_base
        && live.keeps_launch_keys(&keys)
    {
        let note = format!(
            "new nodes start from the key {id}, which is not trusted; list it in `signing.retired`, or if it has leaked, cause a roll with a new entry in `tags`"
        );
        plan.note(Some(&live.group.name), note);
    }
}

impl LiveGroup<'_> {
    fn is_in(&self, manifest: &Manifest, state: &ChannelState) -> bool {
        self.state_of(manifest)
            .is_some_and(|it| it.channel == state.channel)
    }

    /// New user data starts with the live content that the group has proven. Only a push proves the file's.
    fn proven_content(&self, state: &ChannelState, wanted: Manifest, plan: &mut Plan) -> Manifest {
        if state.is_unused()
            && let Some(serving) = self.deployed.serving()
            && let Some(good) = serving.good.as_ref()
            && self.is_genuine(serving, good)
            && !live_part::covers(&good.manifest, &wanted)
        {
            let proven = wanted.with_live_part_of(&good.manifest);
            // Otherwise no node could start with it, so the file's is all that there is.
            if proven != wanted
                && proven.problems().is_empty()
                && !expiry::has_passed(&proven, self.request.now)
            {
                plan.unproven.insert(pending(&self.group.name));
                return proven;
            }
            let group = &self.group.name;
            plan.unproven.insert(format!(
                "the live settings that the new user data of group {group} starts with"
            ));
        }
        wanted
    }

    /// [`Self::content`], with any hold said in the plan.
    fn content_to_deliver(&self, plan: &mut Plan) -> Result<&Manifest, Problem> {
        let Some(held_on) = self.held_on()? else {
            return Ok(&self.files[0]);
        };
        let note = "it was rolled back from the file's manifest, so it is held; change the file, or give `--again`";
        plan.note(Some(&self.group.name), note);
        plan.held.insert(self.group.name.clone());
        Ok(held_on)
    }
}

impl<'d> Decision<'d> {
    /// Lets new nodes join a channel. They get `wanted` only if that is proven, or is the first update.
    ///
    /// Otherwise they go on getting the last good content, with the file's keys.
    fn for_new_nodes_only(
        &mut self,
        state: &'d ChannelState<'d>,
        wanted: Manifest,
        has_proof: bool,
        plan: &mut Plan,
    ) -> Result<(), Problem> {
        let live = self.live;
        let group = &live.group.name;
        let rollout = live.deployed.ledger.open.as_ref();
        let is_open = rollout.is_some_and(|open| open.to.contains_key(&state.channel.base()));
        let good = state.good.as_ref();
        let has_content = good.is_some_and(|good| good.manifest == wanted);
        if !has_content && !state.is_unused() && live.world.is_blind() {
            let serving = live.deployed.serving().and_then(|it| it.good.as_ref());
            // Only the nodes can show that the file has merely returned to earlier user data.
            if good.is_none() || serving.is_some_and(|it| live_part::covers(&it.manifest, &wanted))
            {
                plan.ask(Question::Nodes);
            }
        }
        let has_no_node = good.is_none() || (state.nodes.is_empty() && !live.world.is_blind());
        let may_get_it = has_content
            || state.is_unused()
            || (has_no_node && (has_proof || self.runs_already(&wanted)));
        if may_get_it && !is_open {
            return self.require(state, wanted);
        }

        if !has_content || is_open {
            plan.unproven.insert(pending(group));
        }
        let cannot_join = |why: String| {
            Problem::new(
                format!("a new node of group `{group}` could not join: {why}"),
                "run `nodeprep push` first, which proves the file's manifest and stores it",
            )
        };
        let Some(served) = live.deployed.for_new_nodes(state) else {
            return Err(cannot_join("its last update is lost".into()));
        };
        let refusal = self.refusal(state, served);
        let can_sign = !is_open && live.is_genuine(state, served) && !self.has_expired(served);
        match refusal {
            _ if can_sign => self.require(state, served.manifest.clone()),
            Some(why) => Err(cannot_join(why)),
            None => Ok(()),
        }
    }
}
