//! Decides what the store and the running nodes of a `live` group need.
//!
//! [`LiveGroup`] is how a group stands. A command says which manifest it wants in which channel, [`decision`] finds
//! what each channel needs for that, and [`changes`] makes the plan's changes of it.

pub(super) mod back;
mod canary;
mod changes;
mod decision;
pub(super) mod forward;
mod limits;
mod wording;

use std::collections::BTreeSet;

use nodeprep_manifest::{Digest, Manifest, Problem, keys::PublicKey, store::Address, update};
pub use wording::history;

use super::Request;
use crate::{
    change::live_part,
    export,
    fleet::{Group, Kind},
    model::ec2::Version,
    plan::Plan,
    release::{BuildInputs, Draft},
    updates::{self, Channel, ChannelState, Deployed, Reader, Sources, Stored, Successor},
    world::{World, channel},
};

/// A live group of the file, beside what is deployed of it.
pub struct LiveGroup<'a> {
    world: &'a World,
    request: Request<'a>,
    inputs: &'a BuildInputs,
    group: &'a Group,
    /// The file's whole manifests for it, the likeliest first. There is at least one.
    files: Vec<Manifest>,
    deployed: Deployed<'a>,
}

impl<'a> LiveGroup<'a> {
    /// `None` if the group is not live, or if `plan` now has the questions or the problem that stand in the way.
    pub(super) fn read(
        world: &'a World,
        request: Request<'a>,
        name: &str,
        returning_to: Option<&'a Version>,
        plan: &mut Plan,
    ) -> Option<Self> {
        let group = request.fleet.group(name)?;
        group.manifest.live.as_ref()?;
        let files = export::manifests(request.fleet, world, group);
        if files.is_empty() {
            // Its user data cannot be made either, and that says why.
            let inputs = request.inputs?;
            plan.problems.extend(Draft::new(inputs, group).err());
        }
        Self::read_with(world, request, group, files, returning_to, plan)
    }

    fn read_with(
        world: &'a World,
        request: Request<'a>,
        group: &'a Group,
        files: Vec<Manifest>,
        returning_to: Option<&'a Version>,
        plan: &mut Plan,
    ) -> Option<Self> {
        let inputs = request.inputs.filter(|_| !files.is_empty())?;
        let sources = Sources {
            store: request.fleet.store.as_ref()?,
            group,
            nodes: &updates::nodes_of(world.nodes(), &group.name).collect::<Vec<_>>(),
            manifests: &files,
            verifiers: &request.fleet.verifiers(&inputs.trust),
            returning_to,
        };
        let mut reader = Reader::new(world);
        let deployed = Deployed::read(&mut reader, &sources);
        if !plan.ask_all(reader.missing) {
            return None;
        }
        let checked = deployed.and_then(|deployed| {
            let live = Self {
                world,
                request,
                inputs,
                group,
                files,
                deployed,
            };
            live.check_owner()?;
            plan.read.extend(live.changeable_objects());
            Ok(live)
        });
        checked.map_err(|problem| plan.problems.push(problem)).ok()
    }

    /// The same for `apply`, which can give a group new user data when its channel cannot be continued.
    pub(super) fn read_to_apply(
        world: &'a World,
        request: Request<'a>,
        name: &str,
        plan: &mut Plan,
    ) -> Option<Self> {
        let mut live = Self::read(world, request, name, None, plan)?;
        let plain = live.in_first_channel();
        let mut restarts = channel::restarted(&plain).skip(1);
        while live.must_restart()
            && let Some(manifest) = restarts.next()
        {
            live = Self::read_with(world, request, live.group, vec![manifest], None, plan)?;
        }
        // A group that is made anew has nothing to go back to, and is held on nothing.
        if live.is_new() {
            live.deployed.ledger.held.clear();
            for entry in live.deployed.ledger.channels.values_mut() {
                entry.earlier.clear();
            }
        }
        Some(live)
    }

    /// The ledger and each update for new nodes, by their digests.
    fn changeable_objects(&self) -> Vec<(Address, Option<Digest>)> {
        let channels = self.deployed.channels.iter();
        let mut places: Vec<Address> = channels.map(|it| it.channel.address(None)).collect();
        places.push(self.deployed.ledger_at.clone());
        let mut reader = Reader::new(self.world);
        let with_digest = |place: Address| {
            let digest = reader.object(&place).map(Digest::of);
            (place, digest)
        };
        places.into_iter().map(with_digest).collect()
    }

    /// Where there is a launch template, its tag says whose the group is.
    fn check_owner(&self) -> Result<(), Problem> {
        let owner = self.deployed.ledger.owner.as_ref();
        let Some(owner) = owner.filter(|_| self.deployed.owned.template.is_none()) else {
            return Ok(());
        };
        if self.request.fleet.owner.as_ref() == Some(owner) {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "group `{}` belongs to the owner `{owner}`, and is left alone",
                self.group.name
            ),
            format!(
                "rename the group; or, to take it over, change `owner` in {}",
                self.deployed.ledger_at
            ),
        ))
    }

    /// Whether nothing runs it yet.
    fn is_new(&self) -> bool {
        let has_nodes = self.deployed.channels.iter().any(|it| !it.nodes.is_empty());
        let owned = self.deployed.owned;
        let is_made = match self.group.kind {
            Kind::Managed | Kind::SelfManaged => owned.size().is_some(),
            Kind::Template => owned.template.is_some(),
        };
        !is_made && !has_nodes
    }

    fn state_of(&self, manifest: &Manifest) -> Option<&ChannelState<'a>> {
        self.deployed.channel(Channel::of(manifest)?.base())
    }

    fn is_genuine(&self, state: &ChannelState, stored: &Stored) -> bool {
        let keys = self.request.fleet.verifiers(&self.inputs.trust);
        stored.is_genuine(&keys, &state.channel)
    }

    /// What to build a channel's next update on. Its base alone would lack a live script that the file has pinned since.
    fn own_manifest<'s>(&self, state: &'s ChannelState) -> Option<&'s Manifest> {
        let mut updates = state.good.iter().chain(&state.newest);
        match updates.find(|stored| self.is_genuine(state, stored)) {
            Some(stored) => Some(&stored.manifest),
            None => state.base.as_ref(),
        }
    }

    /// The keys of each user data that must be able to boot from a channel, that of today's file among them.
    fn launch_keys(&self, state: &ChannelState) -> Vec<Vec<PublicKey>> {
        let mut all = state.launch_keys.clone();
        if !all.contains(&self.inputs.trust) {
            all.push(self.inputs.trust.clone());
        }
        all
    }

    /// Whether running nodes, and new ones from any user data, would take this manifest from the signer.
    fn can_continue(&self, state: &ChannelState, manifest: &Manifest) -> bool {
        let BuildInputs { trust, signer, .. } = self.inputs;
        let newest = state.newest.as_ref();
        let next = Successor::new(manifest, trust, newest, [], self.request.now);
        let suits = |keys: &Vec<PublicKey>| next.suits(&state.channel, keys, signer);
        newest.is_none_or(|it| it.update.keys().contains(signer))
            && self.launch_keys(state).iter().all(suits)
    }

    /// Whether the file has given up every key that could continue its channel.
    fn must_restart(&self) -> bool {
        let manifest = &self.files[0];
        let Some(state) = self.state_of(manifest) else {
            return false;
        };
        let BuildInputs { trust, signer, .. } = self.inputs;
        let is_early = state.newest.as_ref().is_some_and(|newest| {
            let keys = newest.update.keys();
            !keys.contains(signer) && keys.iter().any(|key| trust.contains(key))
        });
        !is_early && !self.can_continue(state, manifest)
    }

    /// The ids of the keys that a channel's nodes trust, and the file does not.
    fn leaving_keys(&self, state: &ChannelState) -> Vec<String> {
        let updates = state.good.iter().chain(&state.newest);
        let mut keys: Vec<PublicKey> = updates.flat_map(|it| it.update.keys()).collect();
        keys.retain(|key| !self.inputs.trust.contains(key));
        update::ids(&keys)
    }

    /// Those of these keys that the file neither trusts nor has retired.
    fn without_kept_keys(&self, ids: impl IntoIterator<Item = String>) -> BTreeSet<String> {
        let kept = update::ids(&self.request.fleet.verifiers(&self.inputs.trust));
        ids.into_iter().filter(|id| !kept.contains(id)).collect()
    }

    /// Whether user data with these keys may stay, since updates lead from them to the present ones.
    ///
    /// It may not if a new node would pass through a revoked key on that way. A key that left before there was a
    /// ledger is not known to be revoked, and replaces no node.
    pub(super) fn keeps_launch_keys(&self, keys: &[PublicKey]) -> bool {
        let Some(state) = self.state_of(&self.files[0]) else {
            return true;
        };
        if keys.iter().all(|key| self.inputs.trust.contains(key)) {
            return true;
        }
        let dropped = self.deployed.ledger.dropped_keys.iter().cloned();
        let revoked = self.without_kept_keys(dropped.chain(self.leaving_keys(state)));
        let mut passed = keys.to_vec();
        if let Some(good) = &state.good
            && let Ok(checked) = good.check_at_launch(&state.channel, keys, None)
        {
            let links = checked.package.chain.iter();
            let updates = links.filter_map(|link| update::Update::unverified(link).ok());
            passed.extend(updates.flat_map(|update| update.keys()));
            passed.extend(good.update.keys());
        }
        passed.iter().all(|key| !revoked.contains(&key.id()))
    }

    /// The manifest whose live part the group stays on, if `rollback` took it away from the file's.
    fn held_on(&self) -> Result<Option<&Manifest>, Problem> {
        let serving = self.deployed.serving();
        let Some(state) = serving.filter(|_| self.is_file_held() && !self.request.flags.again)
        else {
            return Ok(None);
        };
        match &state.good {
            Some(good) if live_part::agree(&good.manifest, &self.files[0]) => Ok(None),
            Some(good) if self.is_genuine(state, good) => Ok(Some(&good.manifest)),
            _ => Err(Problem::new(
                format!(
                    "group `{}` is held after a rollback, on an update that is lost or that no trusted key has signed",
                    self.group.name
                ),
                "put that content in the fleet file, list its key in `signing.retired`, or give `--again`",
            )),
        }
    }

    /// Whether the ledger holds the group away from the file's manifest, in whichever channel that was.
    fn is_file_held(&self) -> bool {
        let ledger = &self.deployed.ledger;
        let is_listed = |manifest: &Manifest| ledger.holds(manifest);
        !ledger.held.is_empty()
            && (self.files.iter().any(is_listed)
                || channel::restarted(&self.in_first_channel()).any(|it| is_listed(&it)))
    }

    /// The file's manifest as it is before any restart of its channel.
    fn in_first_channel(&self) -> Manifest {
        Manifest {
            live: self.group.manifest.live.clone(),
            ..self.files[0].clone()
        }
    }

    /// The manifest whose live part the group is to have.
    fn content(&self) -> Result<&Manifest, Problem> {
        Ok(self.held_on()?.unwrap_or(&self.files[0]))
    }

    /// `group` with the content that it is held on, and in the channel that it has or must start.
    pub(super) fn adapt(&self, group: &Group) -> Result<Group, Problem> {
        let mut adapted = group.clone();
        adapted.manifest = live_part::updated(&group.manifest, self.content()?);
        adapted.manifest.live.clone_from(&self.files[0].live);
        Ok(adapted)
    }

    /// Whether a node with this user data gets its whole manifest from the store as it is.
    pub(super) fn serves(&self, draft: &Draft) -> bool {
        let Some(state) = self.deployed.channel(draft.digest) else {
            return false;
        };
        let today = Some(self.request.now.date());
        let keys = &draft.contents.keys;
        self.deployed.ledger.open.is_none()
            && state.good.as_ref().is_some_and(|good| {
                Some(&good.manifest) == draft.live.as_ref()
                    && state.latest.as_ref().map(Stored::serial) == Some(good.serial())
                    && good.check_at_launch(&state.channel, keys, today).is_ok()
            })
    }

    /// Whether the channel of this user data is new, so that `apply` can store its first update before anything else.
    pub(super) fn starts(&self, draft: &Draft) -> bool {
        let state = self.deployed.channel(draft.digest);
        self.deployed.ledger.open.is_none() && state.is_some_and(ChannelState::is_unused)
    }
}
