//! Chooses the binaries that nodes pull.
//!
//! A pinned version means the hashes in the lock file, or else those in the store's record. Only a version that has
//! neither takes them from the binaries at hand. Whoever can write to the store thus chooses nothing: a record counts
//! only with the signature of one of the fleet's keys.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    Problem,
    keys::PublicKey,
    published::{Pins, PublishedAgent},
    store::Address,
};

use crate::{
    Error, Result,
    agents::{self, Agent, AgentVersion},
    fleet::{Delivery, Fleet, Group},
};

/// The agents that nodes are to pull.
#[derive(Debug, Clone, Default)]
pub struct Chosen {
    /// By architecture.
    pub agents: BTreeMap<String, Agent>,
    /// That the binaries at hand were passed over, and why.
    pub note: Option<String>,
}

pub fn is_any_pulled(groups: &[&Group]) -> bool {
    let is_pulled = |group: &&Group| group.delivery == Some(Delivery::Pulled);
    groups.iter().any(is_pulled)
}

pub fn pins_of(agents: &BTreeMap<String, Agent>) -> Pins {
    let pin = |(name, agent): (&String, &Agent)| (name.clone(), agent.digest);
    agents.iter().map(pin).collect()
}

/// The agents of `version` with these hashes, without their bytes.
pub fn agents_of(version: &AgentVersion, pins: &Pins) -> BTreeMap<String, Agent> {
    let mut agents = BTreeMap::new();
    for (name, digest) in pins {
        let agent = Agent {
            digest: *digest,
            version: version.stated(),
            content: None,
        };
        agents.insert(name.clone(), agent);
    }
    agents
}

/// The hashes that the fleet's keys have recorded for its pinned version, if they have.
///
/// A record that is not genuine is an [`Error::Checks`]. Any other error is one of `read`.
pub async fn published(
    fleet: &Fleet,
    signer: Option<&PublicKey>,
    read: impl AsyncFn(&Address) -> Result<Option<Vec<u8>>>,
) -> Result<Option<Pins>> {
    let (Some(version), Some(store)) = (&fleet.agent_version, &fleet.store) else {
        return Ok(None);
    };
    let version = version.to_string();
    let mut keys = BTreeSet::new();
    keys.extend(fleet.verifiers(&fleet.trust));
    keys.extend(signer.cloned());

    let mut first: Option<(Address, Pins)> = None;
    for key in &keys {
        let place = PublishedAgent::address(&store.join("agents"), &version, key);
        let Some(file) = read(&place).await? else {
            continue;
        };
        let record = PublishedAgent::verified(&file, key).filter(|it| it.version == version);
        let Some(PublishedAgent { pins, .. }) = record else {
            return Err(Error::Checks(vec![not_genuine(&place)]));
        };
        match &first {
            None => first = Some((place, pins)),
            Some((other, others_pins)) if *others_pins != pins => {
                return Err(Error::Checks(vec![Problem::new(
                    format!("{other} and {place} record different binaries as agent {version}"),
                    "find out how each came about, and delete the wrong one",
                )]));
            }
            Some(_) => {}
        }
    }
    Ok(first.map(|(_, pins)| pins))
}

pub fn not_genuine(place: &Address) -> Problem {
    Problem::new(
        format!("{place} is not the signed record that its name says"),
        "find out who wrote it, delete it, and run this again",
    )
}

/// `published` is what [`published`] has found, if it was asked.
pub fn choose(fleet: &Fleet, published: Option<&Pins>) -> Result<Chosen, Problem> {
    let at_hand = agents::read(fleet.agent_dir.as_deref());
    let Some(version) = &fleet.agent_version else {
        return Ok(Chosen {
            agents: at_hand?,
            note: None,
        });
    };
    let locked = fleet.lock.pins(version);
    if let (Some(locked), Some(published)) = (locked, published)
        && locked != published
    {
        return Err(Problem::new(
            format!(
                "{} has other hashes for agent {version} than were published",
                fleet.lock.path.display()
            ),
            format!(
                "remove that version from the file, to take the published ones; or give this build a name of its own, like {}",
                relabelled(version)
            ),
        ));
    }
    match locked.or(published) {
        // The store may be the only place that has them, so no binary at hand is needed.
        Some(pins) => Ok(pinned(version, pins, at_hand.unwrap_or_default())),
        None => first_of(fleet, version, at_hand?),
    }
}

fn pinned(version: &AgentVersion, pins: &Pins, at_hand: BTreeMap<String, Agent>) -> Chosen {
    let mut agents = agents_of(version, pins);
    let mut note = None;
    for (name, binary) in at_hand {
        match agents.get_mut(&name) {
            Some(agent) if agent.digest == binary.digest => agent.content = binary.content,
            Some(_) | None => note = Some(passed_over(version, &name, &binary)),
        }
    }
    Chosen { agents, note }
}

fn passed_over(version: &AgentVersion, architecture: &str, binary: &Agent) -> String {
    let start = format!(
        "nodes pull the pinned agent {version}, and not the nodeprep-agent-{architecture} at hand"
    );
    match binary.release() {
        Some(release) if release == version.release() => format!(
            "{start}, which is another build of that release; to move to it, set {}",
            relabelled(version)
        ),
        Some(release) => format!("{start}, which is {release}"),
        None => start,
    }
}

/// The setting for another build of `version`.
pub fn relabelled(version: &AgentVersion) -> String {
    format!("`delivery.agent_version = \"{}+NAME\"`", version.release())
}

/// The binaries at hand, as those of a version that has no hashes yet.
fn first_of(
    fleet: &Fleet,
    version: &AgentVersion,
    at_hand: BTreeMap<String, Agent>,
) -> Result<Chosen, Problem> {
    let is_other = |(_, binary): &(&String, &Agent)| binary.version != version.stated();
    let Some((architecture, other)) = at_hand.iter().find(is_other) else {
        return Ok(Chosen {
            agents: at_hand,
            note: None,
        });
    };
    let states = match &other.version {
        Some(stated) => format!("is {stated}"),
        None => format!("states no version, like those of {}", AgentVersion::FIRST),
    };
    Err(Problem::new(
        format!(
            "`delivery.agent_version` is {version}, but neither {} nor a record in the store gives its hashes, \
             and the nodeprep-agent-{architecture} at hand {states}",
            fleet.lock.path.display()
        ),
        format!(
            "run `nodeprep publish` once with the agents of {} in `delivery.agent_dir`, and commit the lock file; or change the version",
            version.release()
        ),
    ))
}

/// How `binary` differs from the pinned agent, for a trial that runs it. `None` if it is not known to.
pub fn difference(fleet: &Fleet, architecture: &str, binary: &Agent) -> Option<String> {
    let version = fleet.agent_version.as_ref()?;
    if binary.version != version.stated() {
        let release = binary.release().map(|it| it.to_string());
        return Some(release.unwrap_or_else(|| "another release".into()));
    }
    let pins = fleet.lock.pins(version)?;
    let is_pinned = pins.get(architecture) == Some(&binary.digest);
    (!is_pinned).then(|| "another build of that release".into())
}
