//! The steps of a boot, and their order.

mod certs;
mod disks;
mod hand_over;
pub(crate) mod kubelet;
pub(crate) mod mirrors;
pub mod restart;
pub mod scripts;

use nodeprep_manifest::{Manifest, Phase, envelope::Verified, kubelet::Registration};

use crate::{Plan, Result, engine::Proof, host::Host};

/// What every step is given.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    /// The node.
    pub host: &'a Host,
    /// What it must be.
    pub verified: &'a Verified,
    /// Its labels and taints.
    pub registration: &'a Registration,
}

impl<'a> Context<'a> {
    fn manifest(&self) -> &'a Manifest {
        self.verified.manifest()
    }
}

/// One thing that a node must have.
pub(crate) struct Step<'a> {
    pub name: String,
    /// Whether the gate stays shut when it fails.
    pub required: bool,
    pub proof: Proof,
    /// Observes the node and decides. It changes nothing.
    pub plan: Box<dyn Fn() -> Result<Plan> + Sync + 'a>,
}

impl<'a> Step<'a> {
    fn new(name: &str, proof: Proof, context: Context<'a>, plan: fn(Context) -> Result<Plan>) -> Self {
        Self { name: name.into(), required: true, proof, plan: Box::new(move || plan(context)) }
    }
}

/// The stages before the gate opens. The steps of one stage cannot affect each other, and run at the same time.
pub(crate) fn stages(context: Context<'_>) -> Vec<Vec<Step<'_>>> {
    let step = |name, plan| Step::new(name, Proof::NothingLeft, context, plan);
    let scripts = |phase| {
        let of_phase = context.manifest().scripts.iter().filter(move |script| script.phase == phase);
        of_phase.map(move |script| vec![scripts::step(context, script)])
    };
    let setup = [
        vec![
            step("certs", certs::plan),
            step("mirrors", mirrors::plan),
            step("disks", disks::plan),
            step("kubelet", kubelet::plan),
        ],
        vec![step("restart", restart::plan)],
    ];
    scripts(Phase::Early).chain(setup).chain(scripts(Phase::Main)).collect()
}

/// The one step after the gate has opened.
pub(crate) fn hand_over(context: Context<'_>) -> Step<'_> {
    Step::new("hand-over", Proof::ActionsSucceeded, context, hand_over::plan)
}
