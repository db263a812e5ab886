//! Looks at every step of a running node, and runs those that are safe under pods.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    proof::State,
    report::{Status, StepReport},
    section::Section,
};

use crate::{
    Failure,
    boot::Accepted,
    engine::{Declaration, Differences, Graph, Importance, Proof, Spec, StepOutcome, check_step},
    platform::{Host, kubelet::Running},
    steps,
};

/// What was found of one step.
pub struct Finding {
    pub state: State,
    pub can_repair: bool,
    pub importance: Importance,
    pub report: StepReport,
    pub differences: Differences,
}

/// By step.
pub type Survey = BTreeMap<String, Finding>;

pub fn survey(host: &Host, accepted: &Accepted) -> Survey {
    let spec = Spec {
        is_serving: true,
        ..accepted.spec()
    };
    remember_kubelet(host, spec);
    let tasks = steps::before_the_gate(spec)
        .into_iter()
        .chain(steps::after_the_join(spec));
    let mut found = Survey::new();
    for task in tasks.filter(|task| task.declaration.is_listed()) {
        let outcome = check_step(host, spec.route, &task);
        if outcome.is_blank() {
            continue;
        }
        let state = match outcome.report.status {
            Status::Failed => State::Drifted,
            Status::Unchanged if task.declaration.proof == Proof::Unchecked => State::Unchecked,
            Status::Unchanged => State::Proven,
            Status::Changed | Status::Skipped => State::Unchecked,
        };
        let finding = Finding {
            state,
            can_repair: task.declaration.can_repair(),
            importance: task.declaration.importance,
            report: outcome.report,
            differences: outcome.differences,
        };
        found.insert(task.name().into(), finding);
    }
    found
}

/// Lets kubelet's settings stay proven after a repair has touched its files. If they cannot be seen, its step says why.
fn remember_kubelet(host: &Host, spec: Spec) {
    if !spec.manifest.sections().kubelet.items().is_empty()
        && let Ok(running) = Running::observe(host, spec.image())
        && let Err(failure) = running.remember(&host.root)
    {
        tracing::warn!("{failure}");
    }
}

pub fn drifted(survey: &Survey) -> impl Iterator<Item = &Finding> {
    survey
        .values()
        .filter(|finding| finding.state == State::Drifted)
}

/// Takes the steps that may run under pods to the manifest. Gives the names of those that acted.
pub fn repair(host: &Host, accepted: &Accepted) -> Result<Vec<String>, Failure> {
    run_steps(host, accepted, &Declaration::can_repair)
}

/// Unloads the blocked modules that are no longer in use.
pub fn repair_modules(host: &Host, accepted: &Accepted) -> Result<(), Failure> {
    run_steps(host, accepted, &|step| step.name == steps::MODULES_STEP).map(drop)
}

fn run_steps(
    host: &Host,
    accepted: &Accepted,
    is_chosen: &dyn Fn(&Declaration) -> bool,
) -> Result<Vec<String>, Failure> {
    let spec = Spec {
        is_serving: true,
        ..accepted.spec()
    };
    let mut changed = Vec::new();
    for all in [steps::before_the_gate(spec), steps::after_the_join(spec)] {
        let mut tasks = Vec::new();
        for task in all {
            if is_chosen(&task.declaration) {
                tasks.push(task);
            } else {
                tasks.push(task.idle());
            }
        }
        let outcomes = Graph::new(tasks).run(host, spec.route);
        if let Some(StepOutcome { report, .. }) = outcomes.iter().find(|it| it.blocks()) {
            return Err(Failure::of_step(report));
        }
        for StepOutcome { report, .. } in outcomes {
            if report.status == Status::Changed {
                changed.push(report.name);
            }
        }
    }
    Ok(changed)
}
