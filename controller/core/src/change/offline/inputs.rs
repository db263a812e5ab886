//! Stand-ins for what all groups of a file draw on: the cluster, the keys and the agent.

use nodeprep_manifest::{Digest, Problem, keys::PublicKey};

use super::lookup::{Lookup, Outlook};
use crate::{
    change::LaunchKeys,
    fleet::{Cluster, Delivery, Fleet, Group},
    release::{BuildInputs, may_keep_keys},
};

/// Two fleet files.
pub struct Files<'a> {
    pub old: &'a Fleet,
    pub new: &'a Fleet,
    /// Of each, with a signer of its own that neither file knows.
    examples: [BuildInputs; 2],
}

impl<'a> Files<'a> {
    pub fn new(old: &'a Fleet, new: &'a Fleet) -> Result<Self, Problem> {
        let examples = [BuildInputs::example(old)?.0, BuildInputs::example(new)?.0];
        Ok(Self { old, new, examples })
    }

    fn differ_in(&self, table: &str, key: &str) -> bool {
        self.old.written[table][key] != self.new.written[table][key]
    }

    /// What they leave open of all that `group` draws on.
    pub(super) fn open(&self, group: &Group) -> Vec<Lookup> {
        let mut open = Vec::new();
        if self.signers(Outlook::Best) != self.signers(Outlook::Worst) {
            open.push(Lookup::Signer);
        }
        if self.leave_agent_open() && group.delivery == Some(Delivery::Pulled) {
            open.push(Lookup::Agent);
        }
        if group.manifest.live.is_some() && self.drops_key(&self.inputs(Outlook::Best)) {
            open.push(Lookup::LaunchKeys);
        }
        let is_given = |fleet: &Fleet| fleet.cluster.private_endpoint.is_some();
        if is_given(self.old) != is_given(self.new) && group.manifest.proxy.is_some() {
            open.push(Lookup::PrivateEndpoint);
        }
        open
    }

    /// Whether it takes the binaries at hand to tell if both pull the same agent.
    fn leave_agent_open(&self) -> bool {
        match (&self.old.agent_version, &self.new.agent_version) {
            (Some(_), Some(_)) => false,
            (Some(_), None) | (None, Some(_)) => true,
            (None, None) => self.differ_in("delivery", "agent_dir"),
        }
    }

    /// Makes the stand-ins for the agents the same, or not, as the files and the outlook say.
    fn settle_agents(&self, outlook: Outlook, old: &mut BuildInputs, new: &mut BuildInputs) {
        match (&self.old.agent_version, &self.new.agent_version, outlook) {
            // A version has one set of hashes, also where a lock file is yet to get them.
            (Some(before), Some(after), _) => {
                let is_locked = |fleet: &Fleet| fleet.lock.pins(before).is_some();
                if before == after && !(is_locked(self.old) && is_locked(self.new)) {
                    old.agents.clone_from(&new.agents);
                }
            }
            (Some(_), None, Outlook::Best) => old.agents.clone_from(&new.agents),
            (None, Some(_), Outlook::Best) => new.agents.clone_from(&old.agents),
            (None, None, Outlook::Best) => {}
            (_, _, Outlook::Worst) => {
                if self.leave_agent_open() {
                    for agent in new.agents.values_mut() {
                        agent.digest = Digest::of(agent.digest.hex());
                    }
                }
            }
        }
    }

    /// Whether the new file neither trusts nor has retired a key that the old one did.
    fn drops_key(&self, [old, new]: &[BuildInputs; 2]) -> bool {
        let had = self.old.verifiers(&old.trust);
        !may_keep_keys(&had, &new.trust, &self.new.retired)
    }

    /// What becomes of the keys in a live group's user data. At worst it has a dropped one, which the old inputs get.
    pub(super) fn launch_keys(
        &self,
        group: &Group,
        outlook: Outlook,
        inputs: &mut [BuildInputs; 2],
    ) -> LaunchKeys {
        let is_dropped = outlook == Outlook::Worst && self.drops_key(inputs);
        let [old, new] = inputs;
        let is_continued = old.trust.iter().any(|key| new.trust.contains(key));
        if group.manifest.live.is_none() || (is_continued && !is_dropped) {
            return LaunchKeys::Kept;
        }
        for key in &self.old.retired {
            if !self.new.retired.contains(key) && !old.trust.contains(key) {
                old.trust.push(key.clone());
            }
        }
        LaunchKeys::Present
    }

    /// The old file's inputs, and the new one's.
    pub fn inputs(&self, outlook: Outlook) -> [BuildInputs; 2] {
        let [old_signer, new_signer] = self.signers(outlook);
        let [old_example, new_example] = &self.examples;
        let mut old = inputs(self.old, self.new, old_example, old_signer, outlook);
        let mut new = inputs(self.new, self.old, new_example, new_signer, outlook);
        self.settle_agents(outlook, &mut old, &mut new);
        [old, new]
    }

    /// A signer is one of its file's `signing.trust`, or any key if there is no such list. It is taken to be the same
    /// in both files, unless the lists rule that out or, at worst, `signing.key` has changed.
    fn signers(&self, outlook: Outlook) -> [&PublicKey; 2] {
        let strangers = self.examples.iter().map(|inputs| &inputs.signer);
        let any: Vec<&PublicKey> = strangers
            .chain(&self.old.trust)
            .chain(&self.new.trust)
            .collect();
        let candidates = |fleet: &'a Fleet| match &fleet.trust[..] {
            [] => any.clone(),
            listed => listed.iter().collect(),
        };
        let before = candidates(self.old);
        let after = candidates(self.new);
        let should_differ = outlook == Outlook::Worst && self.differ_in("signing", "key");
        for &old in &before {
            if let Some(new) = after.iter().find(|&&new| (new != old) == should_differ) {
                return [old, new];
            }
        }
        [before[0], after[0]]
    }
}

fn inputs(
    fleet: &Fleet,
    other: &Fleet,
    example: &BuildInputs,
    signer: &PublicKey,
    outlook: Outlook,
) -> BuildInputs {
    let trust = match &fleet.trust[..] {
        [] => vec![signer.clone()],
        listed => listed.to_vec(),
    };
    BuildInputs {
        cluster: cluster(&fleet.cluster, &other.cluster, &example.cluster, outlook),
        signer: signer.clone(),
        trust,
        ..example.clone()
    }
}

/// A plan refuses an address that is not the cluster's own. So what only the `other` file gives is what a lookup finds.
fn cluster(own: &Cluster, other: &Cluster, example: &Cluster, outlook: Outlook) -> Cluster {
    let first = |field: fn(&Cluster) -> &Option<String>| {
        [own, other, example]
            .into_iter()
            .find_map(|cluster| field(cluster).clone())
    };
    // This one overrules the lookup.
    let looked_up = match outlook {
        Outlook::Best => other.private_endpoint,
        Outlook::Worst => other.private_endpoint.map(|is_private| !is_private),
    };
    Cluster {
        region: first(|it| &it.region),
        endpoint: first(|it| &it.endpoint),
        certificate_authority: first(|it| &it.certificate_authority),
        service_cidr: first(|it| &it.service_cidr),
        private_endpoint: own.private_endpoint.or(looked_up),
        ..own.clone()
    }
}
