//! What a step is: a declaration, an observation and a decision.

use nodeprep_manifest::{
    Digest, Manifest,
    image::{Image, Join},
    kubelet::{self, Registration},
    section::Claim,
};

use super::plan::Plan;
use crate::{
    Result,
    platform::{Host, Route},
};

/// One thing that a node must have.
pub trait Step: Sync {
    /// All that its decision rests on.
    type Facts;

    fn declare(&self) -> Declaration;

    /// Looks at the node, and changes nothing.
    fn observe(&self, host: &Host) -> Result<Self::Facts>;

    /// Lists what is missing. It has no access to the node.
    fn decide(&self, facts: Self::Facts) -> Result<Plan>;
}

/// What the node must be.
#[derive(Clone, Copy)]
pub struct Spec<'a> {
    pub manifest: &'a Manifest,
    pub digest: Digest,
    /// Its labels and taints.
    pub registration: &'a Registration,
    /// Its way out.
    pub route: &'a Route,
    /// Whether this is the machine that builds an image, whose kernel and services are not the node's.
    pub is_baking: bool,
}

impl Spec<'_> {
    pub fn image(self) -> &'static Image {
        self.manifest.os.image()
    }

    /// The flags that kubelet gets from us.
    pub fn kubelet_flags(self) -> Vec<String> {
        let mut flags = kubelet::flags(self.manifest, self.digest, self.registration);
        if self.image().join == Join::BootstrapSh && !self.manifest.kubelet.config.is_empty() {
            flags.push(format!("--config-dir={}", self.image().kubelet_config_dir));
        }
        flags
    }
}

/// What one step provides and another needs. A step runs after all that provide something that it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    /// containerd's configuration has the manifest's settings.
    ContainerdConfig,
    TrustStore,
    Mirrors,
    /// The disks are mounted and bound, so that what is written lands on them.
    Disks,
    /// The drop-ins for the image's own units are written.
    UnitFiles,
    /// systemd has read them.
    LoadedUnits,
    Files,
    /// The image's daemons run with the new roots, proxy and settings.
    Daemons,
    /// The packages are installed, and the manifest's files stand over theirs.
    Packages,
    /// No reboot is ahead but a script's.
    Kernel,
    KernelArgs,
    Hugepages,
    Modules,
    Sysctl,
    Scripts,
    /// kubelet's hook has the labels that scripts wrote.
    Labels,
    Services,
}

/// A step that may touch anything runs alone. Barriers of one kind run in the order in which they are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Barrier {
    /// Before every other step.
    First,
    /// After every step but those that need what it provides.
    Last,
}

/// What a step says of itself.
#[derive(Debug, Clone, Default)]
pub struct Declaration {
    /// Its name in the report.
    pub name: String,
    pub needs: &'static [Resource],
    pub provides: &'static [Resource],
    /// The files and directories that it may change. A `*` stands for any name.
    pub owns: Vec<String>,
    pub barrier: Option<Barrier>,
    /// Whether the node may join without it.
    pub is_optional: bool,
    /// Whether an image can hold its work.
    pub can_be_baked: bool,
    /// Whether its actions prove themselves, so that it is not observed again straight after them.
    pub proves_itself: bool,
    /// Whether it only repeats an earlier step, whose proof is then its own too.
    pub is_repeat: bool,
    /// Whether it runs out of turn before another step's reboot, so that the two share it.
    pub shares_reboot: bool,
}

impl Declaration {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Adds the paths that its section of the manifest claims, and `others` of its own.
    pub fn owning(mut self, claims: Vec<Claim>, others: &[&str]) -> Self {
        self.owns.extend(claims.into_iter().map(|claim| claim.path));
        self.owns.extend(others.iter().map(ToString::to_string));
        self
    }
}

/// A step of any kind.
pub struct Task<'a> {
    pub declaration: Declaration,
    plan: Box<Planner<'a>>,
}

type Planner<'a> = dyn Fn(&Host) -> Result<Plan> + Sync + 'a;

impl<'a> Task<'a> {
    pub fn new(step: impl Step + 'a) -> Self {
        Self { declaration: step.declare(), plan: Box::new(move |host| step.decide(step.observe(host)?)) }
    }

    /// The same with nothing to do. It still holds its place, so the order of the others stays.
    pub fn idle(self) -> Self {
        Self { plan: Box::new(|_| Ok(Plan::default())), ..self }
    }

    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    /// Observes and decides.
    pub fn plan(&self, host: &Host) -> Result<Plan> {
        (self.plan)(host)
    }
}
