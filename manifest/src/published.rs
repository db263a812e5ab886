//! The store's signed record of which binaries a version of the agent has. Only the controller reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Digest, envelope::Envelope, keys::PublicKey, store::Address};

/// The DSSE payload type of a record.
pub const PAYLOAD_TYPE: &str = "application/vnd.nodeprep.agent.v1+json";

/// The hash of each binary, by its architecture as `uname -m` spells it.
pub type Pins = BTreeMap<String, Digest>;

/// One version of the agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishedAgent {
    /// As `delivery.agent_version` has it.
    pub version: String,
    /// Its binaries.
    pub pins: Pins,
}

impl PublishedAgent {
    /// Where the record of `version` is, under the prefix of the binaries.
    ///
    /// Each key has its own, so that none is ever written over: not for a rotation, nor by another fleet in that store.
    pub fn address(agents: &Address, version: &str, signer: &PublicKey) -> Address {
        // A place has no `+`, and a version no `_`.
        let name = version.replace('+', "_");
        agents.join(&format!("versions/{name}-{}.json", signer.id()))
    }

    /// Its envelope, still to be signed.
    pub fn unsigned(&self) -> Envelope {
        let payload = serde_json::to_vec(self).expect("a record has only string keys");
        Envelope::unsigned(PAYLOAD_TYPE, payload)
    }

    /// The record in `file`, if it is one that `signer` has signed.
    pub fn verified(file: &[u8], signer: &PublicKey) -> Option<Self> {
        let envelope = Envelope::parse_as(PAYLOAD_TYPE, file).ok()?;
        if !envelope.is_signed_by(signer) {
            return None;
        }
        serde_json::from_slice(envelope.payload()).ok()
    }
}
