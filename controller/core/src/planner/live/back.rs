//! Which update a live group goes back to, and the way there.

use nodeprep_manifest::{Digest, Manifest, Problem, envelope::Expected};

use super::{
    LiveGroup,
    changes::{Circumstances, Rollback},
    decision::Decision,
};
use crate::{
    Error, Result,
    change::live_part,
    model::{ec2::Version, kubernetes::Node},
    plan::{Change, Plan, Why},
    updates::{ChannelState, Earlier, Entry, Reader, Stored, was_good},
    world::{journal::Stage, version},
};

const FORWARD: &str = "put that content in the fleet file instead, and push it";

/// An update to go back to.
pub(in crate::planner) struct Return<'l> {
    state: &'l ChannelState<'l>,
    stored: Stored,
    /// Whether it has served, and was not undone.
    is_good: bool,
}

impl<'l> LiveGroup<'l> {
    pub(in crate::planner) fn is_returning(&self) -> bool {
        let open = self.deployed.ledger.open.as_ref();
        open.is_some_and(|open| open.stage == Stage::Returning)
    }

    /// The last good update, if a rollout is still open, or if a node still runs what a rollback has left.
    pub(in crate::planner) fn unfinished(&'l self) -> Option<Return<'l>> {
        let state = self.deployed.serving()?;
        let good = state.good.as_ref()?;
        let ledger = &self.deployed.ledger;
        let is_straggler = |node: &&Node| {
            let runs = node.record().and_then(|record| record.manifest);
            runs.is_some_and(|it| it != good.update.manifest && ledger.held.contains(&it))
        };
        if ledger.open.is_none() && !state.nodes.iter().any(is_straggler) {
            return None;
        }
        Some(Return {
            state,
            stored: good.clone(),
            is_good: true,
        })
    }

    /// What the present content took the place of, unless another tool has been given a new export since.
    ///
    /// In the middle of a roll, only the older nodes' channel knows.
    pub(in crate::planner) fn last_replaced(&'l self) -> Option<(&'l ChannelState<'l>, Earlier)> {
        let serving = self.deployed.serving()?;
        let has_same_content = |state: &&ChannelState| {
            let pair = state.good.as_ref().zip(serving.good.as_ref());
            !state.nodes.is_empty()
                && pair.is_some_and(|(one, other)| live_part::agree(&one.manifest, &other.manifest))
        };
        let others = self.deployed.channels.iter().filter(has_same_content);
        let (state, earlier) = [serving].into_iter().chain(others).find_map(|state| {
            let entry = self.deployed.ledger.channels.get(&state.channel.base())?;
            Some((state, *entry.earlier.last()?))
        })?;
        let is_last_change = match (earlier.export, self.deployed.synced_export()) {
            (Some(then), Some(now)) => then == now,
            // Only other user data shows that there has been an export.
            (None, Some(_)) => state.is_synced,
            (_, None) => true,
        };
        is_last_change.then_some((state, earlier))
    }

    /// Reads that earlier update. `None` while `reader` has yet to get it.
    pub(in crate::planner) fn read_earlier(
        &self,
        reader: &mut Reader,
        state: &'l ChannelState<'l>,
        earlier: Earlier,
    ) -> Result<Option<Return<'l>>> {
        let stored = reader.update(&state.channel, Some(earlier.serial));
        match stored.filter(|stored| stored.update.manifest == earlier.manifest) {
            Some(stored) => Ok(Some(Return {
                state,
                stored,
                is_good: true,
            })),
            None if !reader.missing.is_empty() => Ok(None),
            None => Err(Error::failed(
                format!(
                    "the last good update of group `{}` is no longer at {}",
                    self.group.name,
                    state.channel.address(Some(earlier.serial))
                ),
                FORWARD,
            )),
        }
    }

    /// The update that `word` names by its serial or by its manifest, however far back.
    pub(in crate::planner) fn find(
        &'l self,
        reader: &mut Reader,
        word: &str,
    ) -> Option<Return<'l>> {
        let serving = self.deployed.serving()?;
        let by_serial = word.parse().ok().and_then(|serial| {
            let mut channels = [serving].into_iter().chain(&self.deployed.channels);
            channels.find_map(|state| Some((state, reader.update(&state.channel, Some(serial))?)))
        });
        let (state, stored) = match by_serial {
            Some(found) => found,
            None if !reader.missing.is_empty() => return None,
            None => {
                let all = reader.history(&serving.channel, serving.newest.as_ref()?, usize::MAX);
                let is_named = |it: &Stored| it.update.manifest.hex().starts_with(word);
                (serving, all.into_iter().find(is_named)?)
            }
        };
        let entry = self.deployed.ledger.channels.get(&state.channel.base());
        let earlier = entry.iter().flat_map(|entry| &entry.earlier);
        let good = state.good.iter().map(|good| good.update.manifest);
        let manifest = stored.update.manifest;
        let mut is_good = (earlier.map(|it| it.manifest).chain(good)).any(|it| it == manifest);
        if !is_good
            && entry.is_some_and(Entry::is_full)
            && let Some(present) = &state.good
        {
            let history = reader.history(&state.channel, present, usize::MAX);
            is_good = was_good(&history, self.deployed.owned, manifest);
        }
        Some(Return {
            state,
            stored,
            is_good,
        })
    }

    /// The changes that give the group the content of `back`, on whatever user data its nodes have.
    pub(in crate::planner) fn return_to(
        &'l self,
        back: &Return<'l>,
        plan: &mut Plan,
    ) -> Result<Vec<Change>> {
        let content = self.verified(back)?;
        let serving = self.deployed.serving();
        let present = serving.and_then(|state| state.good.as_ref());
        let mut decision = Decision::new(self, true);
        for state in &self.deployed.channels {
            // User data that came with other content is another release, which this does not undo.
            let shares_content = state
                .good
                .as_ref()
                .zip(present)
                .is_some_and(|(own, present)| live_part::agree(&own.manifest, &present.manifest));
            if state.channel == back.state.channel {
                decision.require(state, content.clone()).map_err(checks)?;
            } else if shares_content {
                decision.offer(state, content);
            } else {
                decision.miss(&state.nodes, Why::OtherRelease);
            }
        }
        decision.miss(&self.deployed.strays, Why::NoChannel);
        let changes = self.changes_back(decision, content, back.is_good, false, plan);
        if !changes.is_empty() && !self.left_for(content).is_empty() {
            let note =
                "`apply` and `push` hold it there until the file changes, or `--again` is given";
            plan.note(Some(&self.group.name), note);
        }
        Ok(changes)
    }

    /// The changes without which new nodes of an earlier template version could not join, or would get what was left.
    ///
    /// `back` is the content that goes back with it. Without that, its channel keeps its last good update.
    pub(in crate::planner) fn return_with(
        &'l self,
        version: &Version,
        back: Option<&Return<'l>>,
        plan: &mut Plan,
    ) -> Result<Vec<Change>> {
        let mut decision = Decision::new(self, true);
        // Of a mere template, only the default version changes.
        let rolls = !self.deployed.owned.group_refs().is_empty();
        let Some(state) = version::pin(version).and_then(|base| self.deployed.channel(base)) else {
            decision.undo_the_rest();
            return Ok(self.changes_back(decision, &self.files[0], true, rolls, plan));
        };
        let lost = || {
            let what = format!(
                "the update for version {} of group `{}` is no longer in the store",
                version.number, self.group.name
            );
            Error::failed(
                what,
                "put that content in the fleet file instead, and apply it",
            )
        };
        let own = Return {
            state,
            stored: state.good.clone().ok_or_else(lost)?,
            is_good: true,
        };
        let content = self.verified(back.unwrap_or(&own))?;
        decision.require(state, content.clone()).map_err(checks)?;
        Ok(self.changes_back(decision, content, true, rolls, plan))
    }

    /// How the live content changes for nodes that are replaced by those of `version`.
    pub(in crate::planner) fn content_lost_to(&self, version: &Version) -> Vec<String> {
        let good = |state: &'_ ChannelState| state.good.clone();
        let present = self.deployed.serving().and_then(good);
        let target = version::pin(version).and_then(|base| self.deployed.channel(base));
        match present.zip(target.and_then(good)) {
            Some((present, target)) => super::wording::content(&present.manifest, &target.manifest),
            None => Vec::new(),
        }
    }

    fn verified<'r>(&self, back: &'r Return) -> Result<&'r Manifest> {
        let Return { state, stored, .. } = back;
        if !self.is_genuine(state, stored) {
            let what = format!(
                "update {} is not signed for this group by a key of `signing.trust`",
                stored.serial()
            );
            return Err(Error::invalid(what, FORWARD));
        }
        let today = Expected {
            today: Some(self.request.now.date()),
            ..Expected::default()
        };
        let keys = self.request.fleet.verifiers(&self.inputs.trust);
        stored.package.manifest.verify(&keys, &today)?;
        Ok(&stored.manifest)
    }

    fn changes_back(
        &self,
        mut decision: Decision,
        content: &Manifest,
        is_to_good: bool,
        rolls: bool,
        plan: &mut Plan,
    ) -> Vec<Change> {
        decision.undo_the_rest();
        let around = Circumstances {
            rolls,
            has_template: self.deployed.owned.template.is_some(),
            rollback: Some(Rollback {
                is_to_good,
                holds: self.left_for(content),
            }),
            ..Circumstances::default()
        };
        if !is_to_good && decision.needs_canary() {
            plan.problems.push(Problem::new(
                "that update has never passed, and no Ready node is there to prove it",
                FORWARD,
            ));
        }
        let mut changes = decision.restores();
        changes.extend(decision.push(&around, plan));
        changes
    }

    /// The manifests with other content than `content` that the group has, or is on its way to.
    ///
    /// The file's count too if they have such content, so that a pending edit of the rest does not bring it back.
    fn left_for(&self, content: &Manifest) -> Vec<Digest> {
        let serving = self
            .deployed
            .serving()
            .and_then(|state| state.good.as_ref());
        let open = self.deployed.channels.iter().flat_map(|state| &state.open);
        let mut left: Vec<&Manifest> = serving
            .into_iter()
            .chain(open)
            .map(|it| &it.manifest)
            .collect();
        left.retain(|manifest| !live_part::agree(manifest, content));
        let is_left = |file: &&Manifest| left.iter().any(|it| live_part::agree(it, file));
        let files = self.files.iter().filter(is_left);
        left.iter()
            .copied()
            .chain(files)
            .map(Manifest::digest)
            .collect()
    }
}

fn checks(problem: Problem) -> Error {
    Error::Checks(vec![problem])
}
