//! The cluster, the store, the agents and the keys that user data is built with.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    Digest, Problem,
    keys::{Algorithm, PublicKey, SigningKey},
    store::Address,
    text,
};

use super::pin::{self, Chosen};
use crate::{
    agents::{ARCHITECTURES, Agent, AgentVersion},
    fleet::{Cluster, Fleet},
    user_data::Pull,
};

/// A certificate of the size of a cluster's, for no real one.
pub const EXAMPLE_CA: &str = include_str!("example-cluster-ca.pem");

/// What every group's user data is built from, beside the group's own settings.
#[derive(Debug, Clone)]
pub struct BuildInputs {
    /// The cluster.
    pub cluster: Cluster,
    /// Where large manifests and pulled agents go.
    pub store: Option<Address>,
    /// The agent's binaries, by architecture. Empty if no group pulls one.
    pub agents: BTreeMap<String, Agent>,
    /// `delivery.agent_version`, which those binaries then have.
    pub agent_version: Option<AgentVersion>,
    /// That other binaries are at hand, and why they were passed over.
    pub agent_note: Option<String>,
    /// The key that signs.
    pub signer: PublicKey,
    /// The keys that nodes are told to trust.
    pub trust: Vec<PublicKey>,
}

impl BuildInputs {
    /// For real nodes.
    pub fn new(fleet: &Fleet, chosen: Chosen, signer: PublicKey) -> Result<Self, Problem> {
        if !fleet.trust.is_empty() && !fleet.trust.contains(&signer) {
            let what = format!(
                "the signing key {} is not in `signing.trust`, so every node would refuse its signature",
                signer.id()
            );
            return Err(Problem::new(
                what,
                "add its public key there, or sign with a key that is listed",
            ));
        }
        let trust = if fleet.trust.is_empty() {
            vec![signer.clone()]
        } else {
            fleet.trust.clone()
        };
        Ok(Self {
            cluster: fleet.cluster.clone(),
            store: fleet.store.clone(),
            agents: chosen.agents,
            agent_version: fleet.agent_version.clone(),
            agent_note: chosen.note,
            signer,
            trust,
        })
    }

    /// For no real node: a key that is never stored, and example values for whatever the file leaves out.
    pub fn example(fleet: &Fleet) -> Result<(Self, SigningKey), Problem> {
        let key = SigningKey::generate(Algorithm::Ed25519)?;
        let mut cluster = fleet.cluster.clone();
        cluster.region.get_or_insert_with(|| "us-east-1".into());
        cluster
            .endpoint
            .get_or_insert_with(|| "https://cluster.example".into());
        cluster
            .certificate_authority
            .get_or_insert_with(|| text::base64(EXAMPLE_CA));
        cluster
            .service_cidr
            .get_or_insert_with(|| "10.100.0.0/16".into());
        let mut inputs = Self {
            cluster,
            store: fleet.store.clone(),
            agents: example_agents(fleet),
            agent_version: fleet.agent_version.clone(),
            agent_note: None,
            signer: key.public(),
            trust: fleet.trust.clone(),
        };
        if inputs.trust.is_empty() {
            inputs.trust.push(key.public());
        }
        Ok((inputs, key))
    }

    /// The store, for something that `needs` it.
    pub(super) fn store(&self, needs: &str) -> Result<&Address, Problem> {
        let remedy =
            "set `delivery.store` to an S3 bucket in the cluster's region, or to an https URL";
        self.store
            .as_ref()
            .ok_or_else(|| Problem::new(needs, remedy))
    }

    /// The region that nodes are told for `store`, which only S3 has.
    pub(super) fn region_of(&self, store: &Address) -> Result<Option<String>, Problem> {
        match (store.s3(), &self.cluster.region) {
            (None, _) => Ok(None),
            (Some(_), Some(region)) => Ok(Some(region.clone())),
            (Some(_), None) => Err(Problem::new(
                "nodes need the store's region",
                "set `cluster.region`",
            )),
        }
    }

    /// How user data fetches the agent.
    pub(super) fn pull(&self) -> Result<Pull, Problem> {
        let store = self.store("a pulled agent needs a store")?;
        // One new binary renews the user data, whatever the others are.
        let version = self.agents.values().find_map(|it| it.version.clone());
        Ok(Pull {
            version,
            agents: store.join("agents"),
            region: self.region_of(store)?,
            pins: pin::pins_of(&self.agents),
        })
    }
}

/// Those of the lock file, or else stand-ins whose content is their name.
fn example_agents(fleet: &Fleet) -> BTreeMap<String, Agent> {
    let pinned = fleet.agent_version.as_ref();
    if let Some(version) = pinned
        && let Some(pins) = fleet.lock.pins(version)
    {
        return pin::agents_of(version, pins);
    }
    let mut agents = BTreeMap::new();
    for architecture in ARCHITECTURES {
        let (version, name) = match pinned {
            Some(version) => (version.stated(), format!("{architecture} {version}")),
            None => (AgentVersion::own().stated(), architecture.to_owned()),
        };
        let agent = Agent {
            digest: Digest::of(&name),
            version,
            content: Some(name.into()),
        };
        agents.insert(architecture.to_owned(), agent);
    }
    agents
}
