//! What is written down of a live group's rollouts, in one file of the store.
//!
//! It is not signed, and no node reads it. It only names updates, and each is verified before it is used.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{Digest, Manifest, keys::PublicKey, store::Address};
use serde::{Deserialize, Serialize};

use crate::{model::kubernetes::Node, world::journal::Stage};

/// So many channels, earlier updates of each, and holds are kept.
const MOST_KEPT: usize = 100;

/// Later releases must keep reading it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Whose group it is, where no launch template says so.
    pub owner: Option<String>,
    /// By base.
    pub channels: BTreeMap<Digest, Entry>,
    /// The whole manifests that `rollback` took the group away from.
    pub held: Vec<Digest>,
    /// The ids of the keys that an update has stopped trusting.
    pub dropped_keys: BTreeSet<String>,
    pub open: Option<Open>,
}

/// One channel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// The keys of the user data that its first update was made for, as PEM.
    pub launch_keys: Vec<String>,
    /// The serial of the last good update.
    pub good: Option<u64>,
    /// The serial that it last served with, if it has only been given keys since.
    pub idle_since: Option<u64>,
    /// The highest serial that a node may have been asked for.
    pub newest: u64,
    /// The good updates that served before, oldest first. `rollback` takes the last off.
    pub earlier: Vec<Earlier>,
}

/// An update that served until other content took its place.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    pub serial: u64,
    pub manifest: Digest,
    /// The template version that the group was on when it was replaced.
    pub version: Option<i64>,
    /// The version that the same command went on to move the group to.
    pub next_version: Option<i64>,
    /// What another tool launched the group from then: see [`super::Deployed::synced_export`].
    pub export: Option<Digest>,
}

/// A rollout that has not ended well yet. It is written before the first node is asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub stage: Stage,
    /// By base, the serial that it takes nodes to. It comes from each channel's [`Entry::good`].
    pub to: BTreeMap<Digest, u64>,
    /// The channels for which it is proven, so that their new nodes get it.
    pub proven: BTreeSet<Digest>,
    /// The channels in which a node has passed, even one that is still exposed. Their waves may grow.
    #[serde(default)]
    pub tried: BTreeSet<Digest>,
    /// Whether the running nodes have it, and none could prove it, since each is still exposed.
    #[serde(default)]
    pub awaits_canary: bool,
    pub waves_passed: u32,
    /// The nodes that may have been asked, and have not passed yet.
    pub wave: Vec<Witness>,
    /// The nodes whose waves have passed. They must stay well until the last one has.
    #[serde(default)]
    pub passed: BTreeSet<Witness>,
}

/// A node that is to prove an update.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Witness {
    pub name: String,
    pub instance: Option<String>,
}

impl Witness {
    pub fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            instance: node.instance.clone(),
        }
    }
}

impl Open {
    pub fn new(stage: Stage, to: BTreeMap<Digest, u64>) -> Self {
        Self {
            stage,
            to,
            proven: BTreeSet::new(),
            tried: BTreeSet::new(),
            awaits_canary: false,
            waves_passed: 0,
            wave: Vec::new(),
            passed: BTreeSet::new(),
        }
    }

    /// For people.
    pub fn describe(&self) -> &'static str {
        match self.stage {
            Stage::Rolling if self.awaits_canary => {
                "new nodes lack the last update, since only exposed nodes have run it"
            }
            Stage::Rolling => "an earlier push has not ended",
            Stage::Returning => "a rollback has not ended",
            Stage::Stopped => "an earlier push failed, and may have left nodes on two updates",
        }
    }
}

impl Entry {
    pub fn set_good(&mut self, serial: u64, is_idle: bool) {
        self.idle_since = self.last_served().filter(|_| is_idle);
        self.good = Some(serial);
    }

    /// Orders channels by when they last served.
    pub fn last_served(&self) -> Option<u64> {
        self.idle_since.or(self.good)
    }

    pub fn launch_keys(&self) -> Vec<PublicKey> {
        let pem = self.launch_keys.concat();
        // The ledger is only a hint of these, and the file's own keys are always checked too.
        PublicKey::read_all(pem.as_bytes()).unwrap_or_default()
    }

    /// Forgets the last time that `manifest` served, and all that came after it.
    pub fn return_to(&mut self, manifest: Digest) {
        if let Some(place) = self.earlier.iter().rposition(|it| it.manifest == manifest) {
            self.earlier.truncate(place);
        } else if self.is_full() {
            // It served before all of these.
            self.earlier.clear();
        }
    }

    /// Whether the oldest of its earlier updates may have been dropped.
    pub fn is_full(&self) -> bool {
        self.earlier.len() >= MOST_KEPT
    }
}

fn keep_last<T>(list: &mut Vec<T>) {
    list.drain(..list.len().saturating_sub(MOST_KEPT));
}

impl Ledger {
    pub fn address(store: &Address, cluster: &str, group: &str) -> Address {
        store.join(&format!("updates/{cluster}/{group}/ledger.json"))
    }

    pub fn entry(&mut self, base: Digest) -> &mut Entry {
        self.channels.entry(base).or_default()
    }

    /// The bases of the channels that have served, the latest first.
    pub fn by_last_served(&self) -> Vec<Digest> {
        let mut served: Vec<(u64, Digest)> = Vec::new();
        for (base, entry) in &self.channels {
            if let Some(serial) = entry.last_served() {
                served.push((serial, *base));
            }
        }
        served.sort_unstable();
        served.into_iter().rev().map(|(_, base)| base).collect()
    }

    /// Whether the group is held away from `manifest`. An earlier release gave the same file no live sections.
    pub fn holds(&self, manifest: &Manifest) -> bool {
        if self.held.is_empty() {
            return false;
        }
        let before_upgrade = Manifest {
            live_sections: BTreeSet::new(),
            ..manifest.clone()
        };
        self.held.contains(&manifest.digest()) || self.held.contains(&before_upgrade.digest())
    }

    pub fn hold(&mut self, manifest: Digest) {
        if !self.held.contains(&manifest) {
            self.held.push(manifest);
        }
    }

    /// The file, without what is too old to keep.
    pub fn to_json(&self) -> String {
        let mut kept = self.clone();
        keep_last(&mut kept.held);
        let mut serials: Vec<u64> = kept.channels.values().map(|it| it.newest).collect();
        serials.sort_unstable();
        keep_last(&mut serials);
        kept.channels.retain(|_, entry| {
            keep_last(&mut entry.earlier);
            serials.contains(&entry.newest)
        });
        serde_json::to_string_pretty(&kept).expect("a ledger has only strings and numbers") + "\n"
    }
}
