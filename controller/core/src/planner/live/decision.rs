//! What each channel needs, for its nodes to have a wanted manifest.

use std::collections::BTreeSet;

use nodeprep_manifest::{Digest, Manifest, Problem, kubelet::MANIFEST_LABEL, update};

use super::LiveGroup;
use crate::{
    agents::needs,
    change::live_part,
    expiry,
    model::kubernetes::Node,
    plan::{Unreached, Why},
    rollout::trial,
    updates::{ChannelState, Stored, Witness},
    world::journal::Stage,
};

#[derive(Clone, Copy)]
pub(super) enum Need<'d> {
    Nothing,
    /// The last good update is right, but some nodes lack it.
    CatchUp(&'d Stored),
    /// The open rollout leads to what is wanted.
    Resume(&'d Stored),
    NewUpdate,
}

pub(super) struct Step<'d> {
    pub state: &'d ChannelState<'d>,
    pub manifest: Manifest,
    pub need: Need<'d>,
    /// Whether the channel does not serve, and only gets the keys.
    pub is_idle: bool,
}

impl Step<'_> {
    pub fn is_needed(&self) -> bool {
        !matches!(self.need, Need::Nothing)
    }

    /// Whether its manifest is another than the last good one.
    pub fn changes_content(&self) -> bool {
        let good = self.state.good.as_ref();
        good.is_none_or(|good| good.manifest != self.manifest)
    }
}

/// By its agent's record. Without one, its label shows at least which manifest it has.
pub(super) fn has_other_update(node: &Node, good: &Stored) -> bool {
    match node.update() {
        Some(serial) => serial != good.serial(),
        None => node.labels.get(MANIFEST_LABEL) != Some(&good.update.manifest.short()),
    }
}

pub(super) struct Decision<'d> {
    pub live: &'d LiveGroup<'d>,
    pub steps: Vec<Step<'d>>,
    /// Whether running nodes are to get it, and not only new ones.
    pub reaches_nodes: bool,
    pub unreached: Vec<Unreached>,
}

impl<'d> Decision<'d> {
    pub fn new(live: &'d LiveGroup<'d>, reaches_nodes: bool) -> Self {
        Self {
            live,
            steps: Vec::new(),
            reaches_nodes,
            unreached: Vec::new(),
        }
    }

    pub fn step(&self, state: &ChannelState) -> Option<&Step<'d>> {
        self.steps
            .iter()
            .find(|step| step.state.channel == state.channel)
    }

    pub fn needed(&self) -> impl Iterator<Item = &Step<'d>> {
        self.steps.iter().filter(|step| step.is_needed())
    }

    /// Wants `manifest` in a channel that new nodes start from. It is an error if that cannot be.
    pub fn require(
        &mut self,
        state: &'d ChannelState<'d>,
        manifest: Manifest,
    ) -> Result<(), Problem> {
        let need = self.need(state, &manifest);
        if matches!(need, Need::NewUpdate) && !self.live.can_continue(state, &manifest) {
            return Err(self.closed(state));
        }
        if matches!(need, Need::NewUpdate) {
            needs::check_nodes(&manifest, &state.nodes)?;
        }
        self.steps.push(Step {
            state,
            manifest,
            need,
            is_idle: false,
        });
        Ok(())
    }

    /// Has the channels that the group may go back to follow a rotation. Left behind, they would trust no signer.
    pub fn keep_ways_back_open(&mut self) {
        let live = self.live;
        for state in live.deployed.channels.iter().chain(&live.deployed.idle) {
            if state.is_idle()
                && self.step(state).is_none()
                && let Some(good) = &state.good
                && !self.has_the_files_keys(good)
                && live.is_genuine(state, good)
                && !self.has_expired(good)
                && live.can_continue(state, &good.manifest)
            {
                self.steps.push(Step {
                    state,
                    manifest: good.manifest.clone(),
                    need: Need::NewUpdate,
                    is_idle: true,
                });
            }
        }
    }

    /// Wants the live part of `content` in a channel of earlier user data. If not all of it can be, its nodes are named.
    pub fn offer(&mut self, state: &'d ChannelState<'d>, content: &Manifest) {
        let why = match self.live.own_manifest(state) {
            None => Why::NoChannel,
            Some(own) => {
                let manifest = live_part::updated(own, content);
                let is_whole = live_part::covers(&manifest, content);
                if !manifest.problems().is_empty() {
                    Why::InvalidManifest
                } else if needs::check_nodes(&manifest, &state.nodes).is_err() {
                    Why::OldAgent
                } else if self.require(state, manifest).is_err() {
                    Why::UntrustedSigner
                } else if !is_whole {
                    Why::PinnedContent
                } else {
                    return;
                }
            }
        };
        self.miss(&state.nodes, why);
        let serving = self.live.deployed.serving();
        let is_serving = serving.is_some_and(|serving| serving.channel == state.channel);
        if state.is_synced || state.is_launched || is_serving {
            self.unreached
                .push(Unreached::unnamed(&self.live.group.name, why));
        }
    }

    pub fn miss(&mut self, nodes: &[&Node], why: Why) {
        let group = &self.live.group.name;
        self.unreached
            .extend(nodes.iter().map(|node| Unreached::new(group, node, why)));
    }

    /// Takes every other channel of an open rollout back to its last good update.
    pub fn undo_the_rest(&mut self) {
        let live = self.live;
        let Some(open) = &live.deployed.ledger.open else {
            return;
        };
        for state in &live.deployed.channels {
            if open.to.contains_key(&state.channel.base())
                && self.step(state).is_none()
                && let Some(good) = state.good.as_ref().filter(|it| live.is_genuine(state, it))
            {
                // Nodes that cannot be reached any more are about to be replaced.
                let _ = self.require(state, good.manifest.clone());
            }
        }
    }

    /// Whether an update trusts the keys that the file does, and is signed by its signer.
    pub fn has_the_files_keys(&self, stored: &Stored) -> bool {
        let inputs = self.live.inputs;
        update::ids(&stored.update.keys()) == update::ids(&inputs.trust)
            && stored.package.update.is_signed_by(&inputs.signer)
    }

    /// Whether an update has this manifest and the file's keys, and every new node would accept it.
    fn fits(&self, state: &ChannelState, stored: &Stored, manifest: &Manifest) -> bool {
        stored.manifest == *manifest
            && self.has_the_files_keys(stored)
            && self.refusal(state, stored).is_none()
    }

    /// Why the agent would refuse an update on a new node, from any of the channel's user data.
    pub fn refusal(&self, state: &ChannelState, stored: &Stored) -> Option<String> {
        let today = Some(self.live.request.now.date());
        let check = |keys: &Vec<_>| stored.check_at_launch(&state.channel, keys, today).err();
        let refusal = self.live.launch_keys(state).iter().find_map(check)?;
        Some(refusal.problem.what)
    }

    pub fn has_expired(&self, stored: &Stored) -> bool {
        expiry::has_passed(&stored.manifest, self.live.request.now)
    }

    fn need(&self, state: &'d ChannelState<'d>, manifest: &Manifest) -> Need<'d> {
        let ledger = &self.live.deployed.ledger;
        let base = state.channel.base();
        if self.live.request.flags.secrets {
            return Need::NewUpdate;
        }
        let fitting = |stored: &'d Option<Stored>| {
            stored.as_ref().filter(|it| self.fits(state, it, manifest))
        };
        // A node takes no update that is older than the last it has tried, and tries none twice.
        let is_outnumbered = |stored: &Stored| {
            let has_refused = |node: &&Node| {
                let refused = node.record().and_then(|record| record.refused);
                refused.is_some_and(|refused| refused.serial == stored.serial())
            };
            let newest = ledger.channels.get(&base).map(|entry| entry.newest);
            newest.max(state.highest_on_nodes()) > Some(stored.serial())
                || state.nodes.iter().any(has_refused)
        };
        let open = ledger.open.as_ref().filter(|it| it.to.contains_key(&base));
        if self.reaches_nodes
            && open.is_some_and(|open| open.stage == Stage::Rolling)
            && let Some(open) = fitting(&state.open).filter(|it| !is_outnumbered(it))
        {
            return Need::Resume(open);
        }
        let Some(good) = fitting(&state.good) else {
            return Need::NewUpdate;
        };
        let is_behind = |node: &&Node| {
            has_other_update(node, good)
                && (node.is_ready || node.requested() != Some(good.serial()))
        };
        if !self.reaches_nodes {
            Need::Nothing
        } else if is_outnumbered(good) {
            Need::NewUpdate
        } else if open.is_some() || state.nodes.iter().any(is_behind) {
            Need::CatchUp(good)
        } else {
            Need::Nothing
        }
    }

    fn closed(&self, state: &ChannelState) -> Problem {
        let group = self.live.group;
        let signer = self.live.inputs.signer.id();
        let if_lost = if group.is_applied() {
            "take it out of `signing.trust`, and `apply` gives the group new user data and new nodes"
        } else {
            "give `delivery.store` a new prefix, and export and publish again; that takes new nodes"
        };
        let trusted = state.newest.as_ref().map(|it| it.update.keys());
        match trusted.filter(|keys| !keys.contains(&self.live.inputs.signer)) {
            Some(keys) if state.nodes.is_empty() && !self.live.world.is_blind() => Problem::new(
                format!(
                    "the updates for that user data of group `{}` do not lead to the key {signer}, only to {}",
                    group.name,
                    update::ids(&keys).join(", ")
                ),
                format!(
                    "list both in `signing.trust`, and run this once with the old key; if that is lost, {if_lost}"
                ),
            ),
            Some(keys) => Problem::new(
                format!(
                    "the nodes of group `{}` do not trust the key {signer} yet, only {}",
                    group.name,
                    update::ids(&keys).join(", ")
                ),
                format!(
                    "add it to `signing.trust`, and push that with the old key first; if the old key is lost, {if_lost}"
                ),
            ),
            None => Problem::new(
                format!(
                    "no update in the store leads from the keys in the user data of group `{}` to the key {signer}, so a new node would refuse it",
                    group.name
                ),
                format!("push once with a key of that user data; if that is lost, {if_lost}"),
            ),
        }
    }

    /// Whether a Ready node runs the live part of `manifest` as a good update, whatever its base.
    pub fn runs_already(&self, manifest: &Manifest) -> bool {
        let digest = manifest.digest();
        self.live.deployed.channels.iter().any(|state| {
            let shows_it = |node: &&&Node| node.is_ready && node.exposed().is_empty();
            let running = state.nodes.iter().filter(shows_it);
            let mut manifests = running.filter_map(|node| node.record()?.manifest);
            match &state.good {
                Some(good) if live_part::covers(&good.manifest, manifest) => {
                    manifests.any(|it| it == good.update.manifest)
                }
                Some(_) => false,
                // The nodes are all that is left of a store that is lost.
                None => {
                    self.live.deployed.ledger.open.is_none() && manifests.any(|it| it == digest)
                }
            }
        })
    }

    /// Whether a step gives nodes content that nothing has proven.
    ///
    /// New user data of `apply`'s is proven by the roll that brings it. A group's very first has nothing to keep to.
    fn needs_proof(&self, step: &Step) -> bool {
        if step.state.is_unused() {
            let serving = self.live.deployed.serving().and_then(|it| it.good.as_ref());
            let is_other = |good: &Stored| !live_part::covers(&good.manifest, &step.manifest);
            !self.live.group.is_applied() && serving.is_some_and(is_other)
        } else {
            step.changes_content() && !self.runs_already(&step.manifest)
        }
    }

    /// The steps whose nodes would have all the live content of `step`. Nodes whose base pins some of it prove nothing of that.
    fn covering<'s>(&'s self, step: &'s Step) -> impl Iterator<Item = &'s Step<'d>> {
        self.needed()
            .filter(|other| live_part::covers(&other.manifest, &step.manifest))
    }

    /// The channels whose nodes can prove `step`. `None` if it needs no proof.
    pub fn provers(&self, step: &Step) -> Option<BTreeSet<Digest>> {
        if !self.needs_proof(step) {
            return None;
        }
        let bases = self.covering(step).map(|it| it.state.channel.base());
        Some(bases.collect())
    }

    /// Whether one of a step's nodes may yet prove it, or has.
    fn has_witness(&self, step: &Step) -> bool {
        let open = self.live.deployed.ledger.open.as_ref();
        let is_resumed = matches!(step.need, Need::Resume(_));
        let base = step.state.channel.base();
        let unproven = open.filter(|open| is_resumed && !open.proven.contains(&base));
        if unproven.is_some_and(|open| open.awaits_canary) {
            return false;
        }
        let is_blocked =
            |name: &String| step.manifest.modules.get(name).is_some_and(|it| it.blocked);
        let can_prove = |node: &&Node| {
            // It was exposed then, and has no second wave.
            let has_passed = unproven.is_some_and(|open| open.passed.contains(&Witness::of(node)));
            node.is_ready
                && !trial::is_leaving(node)
                && !has_passed
                && !node.exposed().iter().any(is_blocked)
        };
        step.changes_content() && step.state.nodes.iter().any(can_prove)
    }

    /// Whether it needs proof, and no running node can give that.
    pub fn needs_canary(&self) -> bool {
        let lacks_witness = |step: &Step| {
            self.needs_proof(step) && !self.covering(step).any(|other| self.has_witness(other))
        };
        !self.live.world.is_blind() && self.needed().any(lacks_witness)
    }
}
