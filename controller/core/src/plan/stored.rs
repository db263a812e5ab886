//! The objects that user data refers to, and the record of a pinned agent. None is ever overwritten.

use std::collections::BTreeMap;

use nodeprep_manifest::{Digest, keys::PublicKey, published::PublishedAgent, store::Address};

use crate::release::Draft;

/// What belongs at a place in the store.
#[derive(Debug, Clone)]
pub enum Item {
    /// The agent for an architecture.
    Agent(String, Digest),
    /// Which binaries a version has, signed by this key.
    AgentRecord(PublishedAgent, PublicKey),
    /// A draft's envelope, signed by this key.
    Manifest(Box<Draft>, PublicKey),
}

/// Everything that the user data of `draft` refers to.
pub fn items(draft: &Draft, signer: &PublicKey) -> BTreeMap<Address, Item> {
    let mut items = BTreeMap::new();
    if let Some(pull) = &draft.contents.pull {
        for (architecture, digest) in &pull.pins {
            let place = pull.agents.join(&digest.hex());
            items.insert(place, Item::Agent(architecture.clone(), *digest));
        }
        if let Some(version) = &draft.pinned_agent {
            let record = PublishedAgent {
                version: version.to_string(),
                pins: pull.pins.clone(),
            };
            // Its place sorts after those of the binaries, so it is written last.
            let place = PublishedAgent::address(&pull.agents, &record.version, signer);
            items.insert(place, Item::AgentRecord(record, signer.clone()));
        }
    }
    if let Some(place) = &draft.stored_at {
        let item = Item::Manifest(draft.clone().into(), signer.clone());
        items.insert(place.clone(), item);
    }
    items
}
