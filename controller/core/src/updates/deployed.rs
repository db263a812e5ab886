//! How a live group stands: its ledger, and each channel that a node runs or may be launched from.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    Digest, Manifest, Problem,
    envelope::{Envelope, Expected},
    keys::PublicKey,
    kubelet::{BASE_LABEL, GROUP_LABEL},
    store::Address,
    update::Pinned,
};

use super::{
    Channel, Entry, Ledger, Reader, Stored,
    recovery::{self, Traces},
};
use crate::{
    fleet::Group,
    model::{ec2::Version, kubernetes::Node},
    names::CANARY_TAG,
    user_data::Contents,
    world::{Owned, exported::Synced, journal::Stage, version},
};

/// How far back a ledger is recovered from the updates themselves.
const MOST_RECOVERED: usize = 100;
/// Of the serials that nodes claim, so many are looked for in the store.
const MOST_CLAIMS: usize = 4;
/// So many channels that no longer serve follow a rotation of the keys.
const MOST_IDLE: usize = 3;

pub struct Deployed<'a> {
    pub ledger_at: Address,
    /// With whatever had to be recovered.
    pub ledger: Ledger,
    pub channels: Vec<ChannelState<'a>>,
    /// The channels that served before those, and that the group may go back to.
    pub idle: Vec<ChannelState<'a>>,
    /// What another tool launches it from, as far as that is known.
    pub synced: &'a [Synced],
    /// The group's nodes that have no channel, or one that cannot be found.
    pub strays: Vec<&'a Node>,
    pub owned: &'a Owned,
    /// Whether `apply` has launched its nodes, so that its template says which release serves.
    is_applied: bool,
    /// The template versions that launch its nodes, or are about to again.
    launching: Vec<&'a Version>,
}

/// What to read a group by.
pub struct Sources<'a, 's> {
    pub store: &'s Address,
    pub group: &'s Group,
    pub nodes: &'s [&'a Node],
    /// The file's manifests for it.
    pub manifests: &'s [Manifest],
    /// What one of these has signed is genuine.
    pub verifiers: &'s [PublicKey],
    /// The template version that a rollback goes to.
    pub returning_to: Option<&'a Version>,
}

pub struct ChannelState<'a> {
    pub channel: Channel,
    /// Its base manifest, from the file or from something that a trusted key has signed.
    pub base: Option<Manifest>,
    pub nodes: Vec<&'a Node>,
    /// Whether a template version that is in use pins it.
    pub is_launched: bool,
    /// Whether user data that another tool has pins it.
    pub is_synced: bool,
    /// Whether it has had a good update, even if that is lost.
    pub has_served: bool,
    /// The keys of each user data that may launch a node of it.
    pub launch_keys: Vec<Vec<PublicKey>>,
    /// What new nodes get.
    pub latest: Option<Stored>,
    pub good: Option<Stored>,
    /// What an open rollout takes it to.
    pub open: Option<Stored>,
    /// What its next update must follow.
    pub newest: Option<Stored>,
    /// The newest few of the updates that its nodes say they run.
    pub running: Vec<Stored>,
}

/// The group's nodes, without its canaries.
pub fn nodes_of<'a>(all: &'a [Node], group: &str) -> impl Iterator<Item = &'a Node> {
    all.iter().filter(move |node| {
        node.labels.get(GROUP_LABEL).is_some_and(|it| it == group)
            && !node.labels.contains_key(CANARY_TAG)
    })
}

/// The start of the digest that a node's user data pins, if it is `live`.
pub fn base_label(node: &Node) -> Option<&str> {
    node.labels.get(BASE_LABEL).map(String::as_str)
}

/// The channels that are known, each with its base manifest if that is.
type Channels = BTreeMap<Channel, Option<Manifest>>;

impl<'a> Deployed<'a> {
    pub fn read(reader: &mut Reader<'a>, sources: &Sources<'a, '_>) -> Result<Self, Problem> {
        let Sources {
            store,
            group,
            nodes: running,
            manifests,
            verifiers,
            returning_to,
        } = *sources;
        let world = reader.world;
        let owned = world.of(&group.name);
        let is_applied = group.is_applied() && !owned.group_refs().is_empty();
        let mut synced: &[Synced] = &[];
        if !group.is_applied()
            && let Ok(found) = world.exported.synced(group)
        {
            synced = found;
        }
        let group = group.name.as_str();
        let mut launching = owned.in_use();
        launching.extend(owned.serving());
        launching.extend(returning_to);
        let ledger_at = Ledger::address(store, &world.name, group);
        let ledger = match reader.object(&ledger_at) {
            Some(file) => serde_json::from_slice(file).map_err(|error| {
                Problem::new(
                    format!("{ledger_at} is damaged: {error}"),
                    "mend or delete it; without it, the group's state is worked out from its updates",
                )
            })?,
            None => Ledger::default(),
        };
        let mut deployed = Self {
            ledger_at,
            ledger,
            channels: Vec::new(),
            idle: Vec::new(),
            synced,
            strays: Vec::new(),
            owned,
            is_applied,
            launching,
        };
        let mut nodes: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
        for &node in running {
            match base_label(node) {
                Some(label) => nodes.entry(label).or_default().push(node),
                None => deployed.strays.push(node),
            }
        }

        let mut channels = Channels::new();
        for manifest in manifests {
            if let Some(channel) = Channel::of(manifest) {
                channels.insert(channel, Some(manifest.base()));
            }
        }
        let labels: BTreeSet<&str> = nodes.keys().copied().collect();
        deployed.add_launched(reader, &labels, verifiers, &mut channels);
        for Synced { user_data, .. } in synced {
            if let Some((channel, base)) = channel_of(reader, user_data, verifiers) {
                channels.entry(channel).or_insert(base);
            }
        }
        let channel_for = |base| Channel {
            store: store.clone(),
            pinned: Pinned {
                cluster: world.name.clone(),
                group: group.into(),
                base,
            },
        };
        for base in deployed.recorded_bases(&labels) {
            if channels.keys().all(|known| known.base() != base) {
                channels.insert(channel_for(base), None);
            }
        }
        let mut idle = deployed.ledger.by_last_served();
        idle.retain(|base| channels.keys().all(|known| known.base() != *base));
        for base in idle.into_iter().take(MOST_IDLE) {
            let state =
                deployed.read_channel(reader, channel_for(base), None, Vec::new(), verifiers);
            deployed.idle.push(state);
        }
        for (channel, base) in channels {
            let nodes = nodes.remove(&*channel.base().short()).unwrap_or_default();
            let state = deployed.read_channel(reader, channel, base, nodes, verifiers);
            deployed.channels.push(state);
        }
        deployed.strays.extend(nodes.into_values().flatten());
        Ok(deployed)
    }

    /// Adds the channels of the template versions that are in use, or that a node with one of `labels` came from.
    fn add_launched(
        &self,
        reader: &mut Reader,
        labels: &BTreeSet<&str>,
        verifiers: &[PublicKey],
        channels: &mut Channels,
    ) {
        let is_known = |channels: &Channels, base| channels.keys().any(|it| it.base() == base);
        let launching = &self.launching;
        let mut others = labels.clone();
        for version in launching.iter().copied().chain(&self.owned.versions) {
            for channel in channels.keys() {
                others.remove(&*channel.base().short());
            }
            let is_launching = launching.iter().any(|it| it.number == version.number);
            if !is_launching && others.is_empty() {
                break;
            }
            let Some(base) = version::pin(version) else {
                continue;
            };
            if (is_launching || others.contains(&*base.short()))
                && !is_known(channels, base)
                && let Some(contents) = version::contents(version)
                && let Some((channel, base)) = channel_of(reader, &contents, verifiers)
            {
                channels.insert(channel, base);
            }
        }
    }

    /// The ledger's channels that matter: those with nodes, those of an open rollout, and the one that served last.
    fn recorded_bases(&self, labels: &BTreeSet<&str>) -> BTreeSet<Digest> {
        let ledger = &self.ledger;
        let mut bases: BTreeSet<Digest> = ledger.channels.keys().copied().collect();
        bases.retain(|base| labels.contains(&*base.short()));
        bases.extend(ledger.open.iter().flat_map(|open| open.to.keys()));
        if !self.is_applied {
            bases.extend(ledger.by_last_served().first());
        }
        bases
    }

    fn read_channel(
        &mut self,
        reader: &mut Reader,
        channel: Channel,
        base_manifest: Option<Manifest>,
        nodes: Vec<&'a Node>,
        verifiers: &[PublicKey],
    ) -> ChannelState<'a> {
        let base = channel.base();
        let entry = self.ledger.channels.get(&base).cloned().unwrap_or_default();
        let mut launch_keys: Vec<Vec<PublicKey>> = (self.launching.iter().copied())
            .filter_map(version::contents)
            .filter(|contents| contents.settings.digest == Some(base))
            .map(|contents| contents.keys)
            .collect();
        launch_keys.dedup();
        let is_launched = !launch_keys.is_empty();
        let synced = self.synced.iter().map(|it| &it.user_data);
        let synced: Vec<&Contents> = synced
            .filter(|it| it.settings.digest == Some(base))
            .collect();
        let is_synced = !synced.is_empty();
        launch_keys.extend(synced.iter().map(|contents| contents.keys.clone()));
        let first_keys = Some(entry.launch_keys()).filter(|keys| !keys.is_empty());
        let known_keys: Vec<_> = launch_keys.iter().chain(&first_keys).cloned().collect();
        if self.owned.template.is_none() {
            launch_keys.extend(first_keys);
        }
        // What neither a trusted key has signed nor any user data would accept is a stranger's.
        let is_ours = |stored: &Stored| {
            let accepts = |keys: &Vec<_>| stored.check_at_launch(&channel, keys, None).is_ok();
            (known_keys.is_empty() && stored.update.base == base)
                || known_keys.iter().any(accepts)
                || stored.is_genuine(verifiers, &channel)
        };
        let latest = reader.update(&channel, None).filter(is_ours);
        let read = |reader: &mut Reader, serial: u64| match &latest {
            Some(latest) if latest.serial() == serial => Some(latest.clone()),
            _ => reader.update(&channel, Some(serial)).filter(is_ours),
        };

        let claimed: BTreeSet<u64> = (nodes.iter())
            .flat_map(|node| [node.update(), node.requested()])
            .flatten()
            .collect();
        let mut serials: BTreeSet<u64> = claimed.into_iter().rev().take(MOST_CLAIMS).collect();
        serials.extend(entry.good.iter().flat_map(|good| [*good, entry.newest]));
        serials.extend(entry.earlier.last().map(|earlier| earlier.serial));
        serials.extend(latest.as_ref().map(Stored::serial));
        let newest = serials.iter().rev().find_map(|it| read(reader, *it));
        if let Some(newest) = newest.as_ref().filter(|it| it.serial() > entry.newest) {
            let traces = Traces {
                channel: &channel,
                history: &reader.history(&channel, newest, MOST_RECOVERED),
                latest: latest.as_ref().map(Stored::serial),
                nodes: &nodes,
                owned: self.owned,
            };
            recovery::recover(&traces, &mut self.ledger);
        }

        let good = self.ledger.channels.get(&base).and_then(|entry| entry.good);
        let has_served = good.is_some();
        let good = good.and_then(|serial| read(reader, serial));
        let open = self.ledger.open.as_ref().and_then(|it| it.to.get(&base));
        let open = open.and_then(|serial| read(reader, *serial));
        let running = running_serials(&nodes).filter_map(|serial| read(reader, serial));
        let running = running.collect();
        let signed_base = || {
            let mut all = good.iter().chain(&newest);
            let genuine = all.find(|it| it.is_genuine(verifiers, &channel))?;
            Some(genuine.manifest.base())
        };
        ChannelState {
            base: base_manifest.or_else(signed_base),
            channel,
            nodes,
            is_launched,
            is_synced,
            has_served,
            launch_keys,
            latest,
            good,
            open,
            newest,
            running,
        }
    }

    pub fn channel(&self, base: Digest) -> Option<&ChannelState<'a>> {
        self.channels.iter().find(|it| it.channel.base() == base)
    }

    /// The channel of the group's present release.
    ///
    /// Another tool's is the one that it launches from. Where that is not known, it is told by the nodes, and then by the time.
    pub fn serving(&self) -> Option<&ChannelState<'a>> {
        if let Some(version) = self.owned.serving()
            && self.is_applied
        {
            return self.channel(version::pin(version)?);
        }
        let served = self.channels.iter().filter(|it| it.has_served);
        served.max_by_key(|it| {
            let last_served = self
                .ledger
                .channels
                .get(&it.channel.base())
                .and_then(Entry::last_served);
            (
                it.is_synced,
                !it.nodes.is_empty(),
                it.is_launched,
                last_served,
            )
        })
    }

    /// A hash of all that another tool launches the group's nodes from, if that is known.
    pub fn synced_export(&self) -> Option<Digest> {
        let fingerprints = self.synced.iter().map(|it| it.fingerprint.hex());
        let fingerprints: BTreeSet<String> = fingerprints.collect();
        (!fingerprints.is_empty()).then(|| Digest::of(fingerprints.into_iter().collect::<String>()))
    }

    /// What new nodes of a channel are to get as things stand: the last good update, or an open one that is proven.
    pub fn for_new_nodes<'s>(&self, state: &'s ChannelState) -> Option<&'s Stored> {
        let is_proven = self.ledger.open.as_ref().is_some_and(|open| {
            open.stage == Stage::Rolling && open.proven.contains(&state.channel.base())
        });
        let open = state.open.as_ref().filter(|_| is_proven);
        open.or(state.good.as_ref())
    }
}

impl ChannelState<'_> {
    /// Whether it has no node, and nothing launches one.
    pub fn is_idle(&self) -> bool {
        !self.is_launched && !self.is_synced && self.nodes.is_empty()
    }

    /// Whether it has never served, and no template of nodeprep's would launch a node of it.
    pub fn is_unused(&self) -> bool {
        !self.has_served && !self.is_launched && self.nodes.is_empty()
    }

    /// The highest serial that a node runs or was asked for, and has not refused.
    pub fn highest_on_nodes(&self) -> Option<u64> {
        let of_node = |node: &&Node| {
            let refused = node.record().and_then(|it| it.refused).map(|it| it.serial);
            let pending = node.requested().filter(|serial| Some(*serial) != refused);
            node.update().max(pending)
        };
        self.nodes.iter().filter_map(of_node).max()
    }
}

/// The newest of the serials that nodes say they run.
fn running_serials(nodes: &[&Node]) -> impl Iterator<Item = u64> {
    let serials: BTreeSet<u64> = nodes.iter().filter_map(|it| it.update()).collect();
    serials.into_iter().rev().take(MOST_CLAIMS)
}

/// The channel that user data pins, and its base manifest if that is genuine.
fn channel_of(
    reader: &mut Reader,
    contents: &Contents,
    verifiers: &[PublicKey],
) -> Option<(Channel, Option<Manifest>)> {
    let envelope = match &contents.envelope {
        Some(inline) => inline.as_bytes(),
        None => reader.object(&contents.settings.manifest.as_ref()?.parse().ok()?)?,
    };
    let envelope = Envelope::parse(envelope).ok()?;
    let manifest = envelope.unverified_manifest().ok()?;
    let channel = Channel::of(&manifest)?;
    let is_genuine = envelope.verify(verifiers, &Expected::default()).is_ok();
    Some((channel, is_genuine.then_some(manifest)))
}
