//! Says whether a node still matches its manifest. It only looks, and runs the scripts' checks.

use std::time::Instant;

use nodeprep_manifest::report::{ActionReport, Code, Report, Status, StepReport};

use crate::{
    Failure, Plan, Result,
    accept::Accepted,
    action::Action,
    boot::Run,
    engine::millis_since,
    host::Host,
    outcome,
    steps::{self, Context},
};

/// A report in which each step is `unchanged`, `skipped` if it cannot be judged here, or `failed`.
pub fn check(host: &Host, accepted: &Accepted) -> Report {
    let (start, context, mut run) = (Instant::now(), Context::new(host, accepted), Run::default());
    run.verified(accepted, start);
    for step in steps::stages(context).into_iter().chain(steps::joined(context)).flatten() {
        let began = Instant::now();
        let report = match (step.plan)() {
            Ok(plan) if plan.is_blank() => continue,
            plan => plan.and_then(|plan| judge(host, &step.name, &plan)),
        };
        let report = report.unwrap_or_else(|failure| outcome::failed_step(&step.name, failure));
        if report.status == Status::Failed && step.required {
            run.report.failed_step.get_or_insert(step.name);
        }
        run.report.steps.push(StepReport { duration_ms: millis_since(began), ..report });
    }
    run.conclude(start);
    run.report
}

pub(crate) fn judge(host: &Host, name: &str, plan: &Plan) -> Result<StepReport> {
    let (possible, unknown): (Vec<_>, Vec<_>) = plan.shown().partition(|action| action.is_possible_on(host));
    let owed: Vec<String> = possible.iter().filter(|action| !action.only_looks()).map(ToString::to_string).collect();
    if !owed.is_empty() {
        let failure = Failure::new(Code::Differs, format!("`run` would {}", owed.join("\nand ")));
        let actions = owed.into_iter().map(|action| ActionReport { action, status: Status::Skipped }).collect();
        return Ok(StepReport { actions, ..outcome::failed_step(name, failure) });
    }
    for check in possible.iter().filter(|action| matches!(action, Action::Check(_))) {
        check.perform(host, name)?;
    }
    let is_judged = plan.in_place && unknown.is_empty();
    Ok(outcome::step(name, if is_judged { Status::Unchanged } else { Status::Skipped }, plan.summary.clone()))
}
