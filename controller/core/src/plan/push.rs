//! A push, as it is planned.

use std::collections::BTreeSet;

use nodeprep_manifest::{Digest, Manifest, keys::PublicKey, store::Address, string_enum};

use super::{Checks, NoWayBack};
use crate::{
    change::Irreversible,
    updates::{Channel, Earlier, Ledger, Stored},
    world::journal::Stage,
};

/// One group's updates: to sign, to store, and to take running nodes to.
#[derive(Debug, Clone)]
pub struct Push {
    pub group: String,
    /// `Returning` if it leads to a release that is good already.
    pub stage: Stage,
    pub channels: Vec<ChannelPush>,
    /// The keys that its updates trust.
    pub trust: Vec<PublicKey>,
    pub ledger_at: Address,
    /// The ledger that it starts from.
    pub ledger: Ledger,
    /// Whether a hold outlasts it, although it brings other content.
    pub keeps_hold: bool,
    /// Absent if only new nodes are to get it.
    pub waves: Option<Waves>,
}

/// One channel's part in it.
#[derive(Debug, Clone)]
pub struct ChannelPush {
    pub channel: Channel,
    pub payload: Payload,
    /// The keys of each user data whose new nodes must accept the update.
    pub launch_keys: Vec<Vec<PublicKey>>,
    /// The serial of what new nodes get when it starts.
    pub latest: Option<u64>,
    pub good: Option<Stored>,
    /// What a new update follows.
    pub newest: Option<Stored>,
    /// The highest serial that a node may have met, even if its update is lost.
    pub highest_serial: u64,
    /// Whether it only gets the keys, so that the group can still go back to it.
    pub is_idle: bool,
    /// What `rollback` goes to, once this has passed.
    pub replaces: Option<Earlier>,
    /// The channels whose nodes would have all of its live content, so that one of them can prove it for its new nodes.
    /// Absent if it needs no such proof.
    pub provers: Option<BTreeSet<Digest>>,
}

#[derive(Debug, Clone)]
pub enum Payload {
    /// An update that some nodes have yet to get.
    Stored(Box<Stored>),
    New {
        manifest: Box<Manifest>,
        /// The manifest that it goes back from.
        undoes: Option<Digest>,
    },
}

string_enum! {
    /// How the waves grow, once a first node has proven the update.
    #[derive(Default)]
    Growth {
        #[default]
        Double = "double",
        Tenfold = "tenfold",
        All = "all",
    }
}

impl Growth {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Double => "waves that double",
            Self::Tenfold => "waves that grow tenfold",
            Self::All => "all the others at once",
        }
    }
}

/// How running nodes get it.
#[derive(Debug, Clone)]
pub struct Waves {
    pub growth: Growth,
    /// The most nodes of a wave that doubles.
    pub widest: usize,
    /// Absent for the way back from a rollout that did not end well.
    pub checks: Option<Checks>,
    /// What the way back leaves on the nodes that have tried it.
    pub irreversible: BTreeSet<Irreversible>,
    /// The manifest to return to if it fails.
    pub way_back: Result<Digest, NoWayBack>,
    /// Whether the proxy's password may be another afterwards.
    pub renews_proxy_password: bool,
    /// Whether the command goes on to replace the nodes, so that one which it misses does not matter.
    pub precedes_roll: bool,
    /// The base labels that the plan has dealt with. `None` stands for nodes that have no such label.
    pub known_bases: BTreeSet<Option<String>>,
}
