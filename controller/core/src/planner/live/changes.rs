//! Makes a plan's changes of a [`Decision`].

use std::collections::BTreeSet;

use nodeprep_manifest::{Digest, text::count};

use super::{
    decision::{Decision, Need, Step, has_other_update},
    limits, wording,
};
use crate::{
    change::live_part,
    fleet::Delivery,
    model::kubernetes::Right,
    plan::{Change, ChannelPush, Op, Payload, Plan, Push, Unreached, Verb, Waves, Why},
    plan::{Checks, NoWayBack},
    style::span,
    updates::{ChannelState, Deployed, Earlier, Ledger, Stored, base_label, nodes_of},
    world::journal::Stage,
};

const FOR_NEW_NODES: &str = "no running node takes it; new nodes get it";

/// What else the command does.
#[derive(Debug, Clone, Default)]
pub(super) struct Circumstances {
    /// Whether a canary comes first, or the file has said that nothing need prove it.
    pub has_proof: bool,
    /// Whether the group's nodes are replaced afterwards.
    pub rolls: bool,
    /// The template version that it goes on to, even if it replaces no node.
    pub next_version: Option<i64>,
    /// Whether the group is yet to be made.
    pub is_new: bool,
    /// Whether a launch template of nodeprep's says whose the group is.
    pub has_template: bool,
    pub rollback: Option<Rollback>,
}

/// A person's way back.
#[derive(Debug, Clone, Default)]
pub(super) struct Rollback {
    /// Whether it leads to a release that has been good.
    pub is_to_good: bool,
    /// The manifests to hold the group away from.
    pub holds: Vec<Digest>,
}

impl Decision<'_> {
    /// What new nodes of a channel are to get until this push has proven something else.
    fn for_new_nodes<'s>(&self, state: &'s ChannelState) -> Option<&'s Stored> {
        match self.step(state).map(|step| step.need) {
            Some(Need::NewUpdate | Need::CatchUp(_)) => state.good.as_ref(),
            Some(Need::Nothing | Need::Resume(_)) | None => self.live.deployed.for_new_nodes(state),
        }
    }

    /// Puts back the update for new nodes wherever it is lost, or is not the proven one. That takes no signature.
    pub fn restores(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for state in &self.live.deployed.channels {
            let Some(wanted) = self.for_new_nodes(state) else {
                continue;
            };
            let how = match &state.latest {
                Some(latest) if latest.serial() == wanted.serial() => continue,
                Some(latest) => format!("it is update {}", latest.serial()),
                None => "it is lost, or is not one that a node would accept".into(),
            };
            let place = state.channel.address(None);
            let change = Change::new(Verb::Change, "stored object", place.to_string())
                .say(format!("{how}; new nodes get update {}", wanted.serial()))
                .op(Op::Restore(place, wanted.package.to_text()));
            changes.push(Change {
                group: Some(self.live.group.name.clone()),
                ..change
            });
        }
        changes
    }

    /// The push, if there is anything to sign, to deliver or to write down. What it leaves out goes into `plan`.
    pub fn push(&self, around: &Circumstances, plan: &mut Plan) -> Option<Change> {
        let live = self.live;
        self.report(around, plan);
        let stage = self.stage(around);
        let waves = self.waves(around, stage);
        if let Some(waves) = &waves {
            limits::report(self, waves, around.rolls, plan);
        }
        let mut ledger = self.ledger(around);
        if self.reaches_nodes && waves.is_none() && stage != Stage::Returning {
            ledger.open = None;
        }
        let recorded = &live.deployed.ledger;
        let is_claim =
            !self.reaches_nodes && !around.has_template && ledger.owner != recorded.owner;
        let is_recorded = ledger.held == recorded.held && ledger.open == recorded.open;
        if self.needed().next().is_none() && is_recorded && !is_claim {
            return None;
        }

        let is_first = self.needed().all(|step| !step.state.has_served);
        let mut change = match self.needed().next() {
            Some(step) if is_first => {
                Change::new(Verb::Create, "update", step.manifest.digest().short())
            }
            Some(step) => Change::new(Verb::Change, "update", step.manifest.digest().short()),
            None => Change::new(Verb::Change, "ledger", live.deployed.ledger_at.to_string()),
        };
        change.group = Some(live.group.name.clone());
        change.details = wording::details(self, &ledger);
        match &waves {
            Some(waves) => {
                change.by(self.method(waves));
                change.needs.extend([Right::ListNodes, Right::PatchNodes]);
            }
            None if self.needed().next().is_some() => {
                change.by(FOR_NEW_NODES);
            }
            None => {}
        }
        let push = Push {
            group: live.group.name.clone(),
            stage,
            channels: self.needed().map(|it| self.channel(it, around)).collect(),
            trust: live.inputs.trust.clone(),
            ledger_at: live.deployed.ledger_at.clone(),
            ledger,
            keeps_hold: around.rollback.is_some() || plan.held.contains(&live.group.name),
            waves,
        };
        Some(change.op(Op::Push(push.into())))
    }

    /// Names the nodes that this does not reach, and what is not known of the others.
    fn report(&self, around: &Circumstances, plan: &mut Plan) {
        let group = self.live.group;
        let is_new_signer = |step: &Step| {
            let signer = &self.live.inputs.signer;
            let good = step.state.good.as_ref();
            good.is_some_and(|good| !good.package.update.is_signed_by(signer))
        };
        let has_ready = |step: &Step| step.state.nodes.iter().any(|node| node.is_ready);
        if group.delivery != Some(Delivery::Pulled)
            && self.needed().any(is_new_signer)
            && !(self.reaches_nodes && self.needed().any(has_ready))
        {
            plan.unproven.insert(format!(
                "whether any keys that are baked into the image of group {} include the new signer",
                group.name
            ));
        }
        if !self.reaches_nodes || around.rolls {
            return;
        }
        plan.unreached.extend(self.unreached.iter().cloned());
        let world = self.live.world;
        self.report_exposed(plan);
        if world.is_blind() && !around.is_new {
            plan.unreached
                .insert(Unreached::unnamed(&group.name, Why::Unseen));
        } else if !group.is_applied()
            && let Err(why) = world.exported.synced(group)
        {
            plan.unreached
                .insert(Unreached::unnamed(&group.name, Why::UnknownUserData));
            plan.unproven.insert(format!(
                "which user data group {} is launched with, since {why}",
                group.name
            ));
        }
        let mut silent = 0;
        for step in self.steps.iter().filter(|step| !step.is_needed()) {
            let good = step.state.good.as_ref();
            for node in &step.state.nodes {
                let why = if good.is_none_or(|good| has_other_update(node, good)) {
                    Some(Why::NotReady)
                } else {
                    silent += usize::from(node.update().is_none());
                    Why::of_proxy(node, false)
                };
                if let Some(why) = why {
                    plan.unreached
                        .insert(Unreached::new(&group.name, node, why));
                }
            }
        }
        if silent > 0 {
            plan.unproven.insert(format!(
                "which update runs on {} of group {}, whose agent has not said",
                count(silent, "node"),
                group.name
            ));
        }
    }

    /// Names the exposed nodes that get no update. The waves name any others, as those are afterwards.
    fn report_exposed(&self, plan: &mut Plan) {
        let Deployed {
            channels, strays, ..
        } = &self.live.deployed;
        let is_left = |state: &&ChannelState| !self.step(state).is_some_and(Step::is_needed);
        let nodes = channels.iter().filter(is_left).flat_map(|it| &it.nodes);
        for node in nodes.chain(strays) {
            plan.unreached
                .extend(Unreached::exposed(&self.live.group.name, node));
        }
    }

    fn stage(&self, around: &Circumstances) -> Stage {
        let is_to_good = match &around.rollback {
            Some(rollback) => rollback.is_to_good,
            None => self.is_undoing(),
        };
        if is_to_good {
            Stage::Returning
        } else {
            Stage::Rolling
        }
    }

    /// Whether it only takes nodes from a rollout that did not end well back to the last good content.
    fn is_undoing(&self) -> bool {
        let Some(open) = &self.live.deployed.ledger.open else {
            return false;
        };
        let had_other_content = |step: &Step| {
            let open = step.state.open.as_ref();
            open.is_none_or(|open| open.manifest != step.manifest)
        };
        // New keys and new secrets have to pass like anything else.
        let is_as_good = |step: &Step| {
            let good = step.state.good.as_ref();
            !step.changes_content() && good.is_some_and(|good| self.has_the_files_keys(good))
        };
        self.reaches_nodes
            && !self.live.request.flags.secrets
            && self.needed().all(is_as_good)
            && (open.stage == Stage::Returning || self.needed().any(had_other_content))
    }

    fn nodes(&self) -> usize {
        self.needed().map(|step| step.state.nodes.len()).sum()
    }

    fn waves(&self, around: &Circumstances, stage: Stage) -> Option<Waves> {
        let live = self.live;
        let compute = &live.group.compute;
        let nodes = self.nodes();
        // A channel that has served may have nodes that are not seen, or get some while a canary runs.
        let is_in_use = |step: &Step| !step.state.is_unused() && !step.is_idle;
        let may_have_nodes = !around.is_new && self.needed().any(is_in_use);
        if !self.reaches_nodes || (nodes == 0 && !may_have_nodes) {
            return None;
        }
        let at_once = compute.max_unavailable.of(nodes as i32).unsigned_abs() as usize;
        let proxy = live.group.manifest.proxy.as_ref();
        // The nodes that a rollback replaces keep nothing.
        let mut irreversible = BTreeSet::new();
        if !(around.rolls && around.rollback.is_some()) {
            irreversible = limits::irreversible(self);
        }
        Some(Waves {
            growth: live.request.flags.waves,
            widest: at_once.max(nodes.div_ceil(4)),
            checks: (!self.is_undoing()).then(|| Checks::of(compute, false)),
            irreversible,
            way_back: self.way_back(around, stage),
            renews_proxy_password: live.request.flags.secrets
                && proxy.is_some_and(|proxy| proxy.credentials.is_some()),
            precedes_roll: around.rolls,
            known_bases: self.known_bases(),
        })
    }

    /// Those of the steps, and of the nodes that run now.
    fn known_bases(&self) -> BTreeSet<Option<String>> {
        let mut bases = BTreeSet::new();
        for step in &self.steps {
            bases.insert(Some(step.state.channel.base().short()));
        }
        for node in nodes_of(self.live.world.nodes(), &self.live.group.name) {
            bases.insert(base_label(node).map(String::from));
        }
        bases
    }

    fn method(&self, waves: &Waves) -> String {
        if self.nodes() == 0 && !self.live.world.is_blind() {
            return FOR_NEW_NODES.into();
        }
        let nodes = count(self.nodes(), "running node");
        let Some(checks) = &waves.checks else {
            return format!("{nodes}, none replaced: one first, then all the others");
        };
        let judged = match checks.judge {
            Some(_) => " and the judge",
            None => "",
        };
        format!(
            "{nodes}, none replaced: one first, then {}, each with a soak of {}{judged}",
            waves.growth.describe(),
            span(checks.soak)
        )
    }

    fn way_back(&self, around: &Circumstances, stage: Stage) -> Result<Digest, NoWayBack> {
        let live = self.live;
        if live.request.flags.no_rollback {
            return Err(NoWayBack::Declined);
        }
        if stage == Stage::Returning || around.rollback.is_some() {
            return Err(NoWayBack::IsWayBack);
        }
        let mut way_back = Err(NoWayBack::SameManifest);
        for step in self.needed().filter(|step| step.changes_content()) {
            let Some(good) = &step.state.good else {
                if step.state.nodes.is_empty() {
                    continue;
                }
                return Err(NoWayBack::NoEarlierUpdate);
            };
            if !live.is_genuine(step.state, good) {
                return Err(NoWayBack::Unverified);
            }
            if self.has_expired(good) {
                return Err(NoWayBack::Expired);
            }
            if way_back.is_err() || !step.state.nodes.is_empty() {
                way_back = Ok(good.update.manifest);
            }
        }
        way_back
    }

    /// The ledger with all that is written down before the first node is asked.
    fn ledger(&self, around: &Circumstances) -> Ledger {
        let live = self.live;
        let mut ledger = live.deployed.ledger.clone();
        ledger.owner = live.request.fleet.owner.clone();
        if around.has_template {
            ledger.owner = None;
        }
        for step in self.needed() {
            ledger.dropped_keys.extend(live.leaving_keys(step.state));
        }
        if let Some(rollback) = &around.rollback {
            for manifest in &rollback.holds {
                ledger.hold(*manifest);
            }
            for step in self.needed().filter(|step| step.changes_content()) {
                if rollback.is_to_good {
                    let entry = ledger.entry(step.state.channel.base());
                    entry.return_to(step.manifest.digest());
                }
            }
        }
        ledger
    }

    fn channel(&self, step: &Step, around: &Circumstances) -> ChannelPush {
        let (live, state) = (self.live, step.state);
        let payload = match step.need {
            Need::CatchUp(stored) | Need::Resume(stored) => Payload::Stored(stored.clone().into()),
            Need::NewUpdate | Need::Nothing => Payload::New {
                manifest: step.manifest.clone().into(),
                undoes: undone(step, around).map(|it| it.update.manifest),
            },
        };
        let entry = live.deployed.ledger.channels.get(&state.channel.base());
        let highest = entry
            .map(|entry| entry.newest)
            .max(state.highest_on_nodes());
        ChannelPush {
            channel: state.channel.clone(),
            payload,
            launch_keys: live.launch_keys(state),
            latest: self.for_new_nodes(state).map(Stored::serial),
            good: state.good.clone(),
            newest: state.newest.clone(),
            highest_serial: highest.unwrap_or(0),
            is_idle: step.is_idle,
            replaces: self.replaces(step, around),
            provers: self.provers(step).filter(|_| !around.has_proof),
        }
    }

    /// The last good update as a place to go back to. That of a channel which has not served lately is none.
    fn replaces(&self, step: &Step, around: &Circumstances) -> Option<Earlier> {
        let deployed = &self.live.deployed;
        let good = step.state.good.as_ref()?;
        let serving = deployed.serving()?.good.as_ref()?;
        let has_served =
            !step.state.nodes.is_empty() || live_part::agree(&good.manifest, &serving.manifest);
        (has_served && step.changes_content() && !around.is_new).then(|| Earlier {
            serial: good.serial(),
            manifest: good.update.manifest,
            version: deployed.owned.serving().map(|version| version.number),
            next_version: around.next_version,
            export: deployed.synced_export(),
        })
    }
}

/// The update that a new one is signed as undoing. Should the ledger be lost, only that says that it is not to be returned to.
fn undone<'d>(step: &Step<'d>, around: &Circumstances) -> Option<&'d Stored> {
    let good = step.state.good.as_ref();
    let has_not_passed = |open: &&Stored| {
        open.manifest != step.manifest && good.is_none_or(|good| good.manifest != open.manifest)
    };
    let left_by_rollback = good.filter(|_| around.rollback.is_some() && step.changes_content());
    step.state
        .open
        .as_ref()
        .filter(has_not_passed)
        .or(left_by_rollback)
}
