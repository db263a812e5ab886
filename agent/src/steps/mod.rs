//! The steps of a boot, and their order.

mod certs;
pub(crate) mod containerd;
mod disks;
pub mod files;
mod hand_over;
pub(crate) mod joined;
mod kernel_defaults;
pub(crate) mod kubelet;
pub(crate) mod labels;
pub(crate) mod mirrors;
mod modules;
pub mod packages;
mod proxy;
pub mod restart;
pub mod scripts;
pub(crate) mod services;
pub(crate) mod sysctl;

use std::sync::Arc;

use nodeprep_manifest::{Manifest, Phase, Secret, envelope::Verified, kubelet::Registration};

use crate::{
    Plan, Result,
    accept::Accepted,
    action::Action,
    engine::Proof,
    host::{Host, Route, secrets},
};

/// The first line of a file that is ours alone.
const HEADER: &str = "# Written by nodeprep from the node's manifest.\n";

/// What every step is given.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    /// The node.
    pub host: &'a Host,
    /// What it must be.
    pub verified: &'a Verified,
    /// Its labels and taints.
    pub registration: &'a Registration,
    /// Its way out.
    pub route: &'a Arc<Route>,
    /// Whether this is the machine that builds an image, whose kernel and services are not the node's.
    pub is_baking: bool,
}

impl<'a> Context<'a> {
    /// For a boot. No program has run yet that could print a secret of an earlier one.
    pub(crate) fn new(host: &'a Host, accepted: &'a Accepted) -> Self {
        let Accepted { verified, registration, route, .. } = accepted;
        // Reading one hides it. One that cannot be read fails the step that needs it.
        verified.manifest().secrets().into_iter().for_each(|secret| drop(secrets::kept(host, secret)));
        Self { host, verified, registration, route, is_baking: false }
    }

    fn manifest(&self) -> &'a Manifest {
        self.verified.manifest()
    }

    /// A secret's value. If the node lacks it, `plan` fetches it.
    fn secret(&self, plan: &mut Plan, secret: &Secret) -> Result<Option<Vec<u8>>> {
        let value = secrets::kept(self.host, secret)?;
        if value.is_none() {
            plan.push_once(Action::Fetch(secret.clone(), self.route.clone()));
        }
        Ok(value)
    }

    fn step(self, name: &str, plan: fn(Context) -> Result<Plan>) -> Step<'a> {
        Step::new(name, move || plan(self))
    }

    /// One stage for each script of `phase`.
    fn scripts(self, phase: Phase) -> Vec<Stage<'a>> {
        let of_phase = self.manifest().scripts.iter().filter(|script| script.phase == phase);
        of_phase.map(|script| vec![scripts::step(self, script)]).collect()
    }

    /// The stages between the disks and the main scripts, which an image can have done ahead.
    fn system(self) -> Vec<Stage<'a>> {
        let in_turn = [
            self.step("packages", packages::plan),
            self.step("files-again", files::after_packages),
            self.step("modules", modules::plan),
            self.step("sysctl", sysctl::plan),
        ];
        in_turn.into_iter().map(|step| vec![step]).chain(self.scripts(Phase::Bake)).collect()
    }
}

/// One thing that a node must have.
pub(crate) struct Step<'a> {
    pub name: String,
    /// Whether the node fails to match its manifest without it.
    pub required: bool,
    pub proof: Proof,
    /// Whether it starts only when the others in its stage have written their unit files.
    pub follows_units: bool,
    /// Observes the node and decides. It changes nothing.
    pub plan: Box<dyn Fn() -> Result<Plan> + Sync + 'a>,
}

impl<'a> Step<'a> {
    /// A required step that is proven when it has nothing left to do.
    pub fn new(name: impl Into<String>, plan: impl Fn() -> Result<Plan> + Sync + 'a) -> Self {
        Self {
            name: name.into(),
            required: true,
            proof: Proof::NothingLeft,
            follows_units: false,
            plan: Box::new(plan),
        }
    }
}

/// Steps that cannot affect each other, and run at the same time.
pub(crate) type Stage<'a> = Vec<Step<'a>>;

/// The stages before the gate opens.
pub(crate) fn stages(context: Context<'_>) -> Vec<Stage<'_>> {
    let step = |name, plan| context.step(name, plan);
    let mut setup = vec![step("certs", certs::plan), step("proxy", proxy::plan), step("mirrors", mirrors::plan)];
    setup.extend(disks::steps(context));
    setup.extend([step("kubelet", kubelet::plan), Step { follows_units: true, ..step("reload", restart::reload) }]);

    let mut stages = vec![vec![step("secrets", drop_stale_secrets)]];
    stages.extend(context.scripts(Phase::Early));
    // The mirrors depend on containerd's configuration.
    stages.extend([vec![step("containerd", containerd::plan)], setup]);
    stages.extend([vec![step("files", files::plan)], vec![step("restart", restart::plan)]]);
    stages.extend(context.system());
    stages.extend(context.scripts(Phase::Main));
    stages.extend([vec![step("labels", labels::plan)], vec![step("services", services::plan)]]);
    stages.push(vec![step("kernel-defaults", kernel_defaults::plan)]);
    stages
}

/// Each step fetches its own secrets. This one only removes those that none needs.
fn drop_stale_secrets(context: Context) -> Result<Plan> {
    let stale = secrets::stale(context.host, context.manifest().secrets())?;
    Ok(Plan { actions: stale.into_iter().map(Action::Remove).collect(), ..Plan::default() })
}

/// The one step that follows the opening of the gate.
pub(crate) fn hand_over(context: Context<'_>) -> Step<'_> {
    Step { proof: Proof::ActionsSucceeded, ..context.step("hand-over", hand_over::plan) }
}

/// The stages after that: the wait for kubelet, and the scripts that need it.
pub(crate) fn joined(context: Context<'_>) -> Vec<Stage<'_>> {
    let mut stages = context.scripts(Phase::Joined);
    if !stages.is_empty() {
        stages.insert(0, vec![Step { proof: Proof::ActionsSucceeded, ..context.step("joined", joined::plan) }]);
    }
    stages
}

/// The stages that can be done ahead, in an image.
pub(crate) fn baked(context: Context<'_>) -> Vec<Stage<'_>> {
    let step = |name, plan| context.step(name, plan);
    let mut stages =
        vec![vec![step("certs", certs::plan), step("mirrors", mirrors::plan)], vec![step("files", files::plan)]];
    stages.extend(context.system());
    stages.push(vec![step("services", services::plan)]);
    stages
}
