//! Says whether a step holds now, without fixing it: for `check`, and for the last look before the gate opens.

use nodeprep_manifest::report::{ActionReport, Code, Status, StepReport};

use super::{
    action::{Context, Differences, Effect},
    converge::StepOutcome,
    declaration::{Importance, Proof},
    graph::Graph,
    plan::Plan,
    step::Task,
};
use crate::{
    Failure, Result,
    platform::{Host, Route},
};

/// The step is `unchanged`, `skipped` if it cannot be checked here, or `failed`. Its checks are run.
pub fn check_step(host: &Host, route: &Route, task: &Task) -> StepOutcome {
    let start = host.now();
    let mut context = Context {
        host,
        route,
        step: task.name(),
        output: String::new(),
        differences: Differences::new(),
    };
    let report = task
        .plan(host)
        .and_then(|plan| check_plan(&mut context, &plan));
    let report = report.unwrap_or_else(|failure| failure.report(task.name()));
    let report = StepReport {
        duration_ms: host.millis_since(start),
        ..report
    };
    let mut outcome = StepOutcome::new(task, report, Plan::default());
    outcome.differences = context.differences;
    outcome
}

/// Fails if the plan would change the node, or if one of its checks fails.
///
/// It leaves the items that differ in `context`, unless something was not looked at: the others count as proven.
fn check_plan(context: &mut Context, plan: &Plan) -> Result<StepReport> {
    let (possible, unknown): (Vec<_>, Vec<_>) = plan
        .shown()
        .partition(|action| action.is_possible_on(context.host));
    let (checks, changes): (Vec<_>, Vec<_>) = possible
        .into_iter()
        .partition(|action| action.effect() == Effect::Check);
    let changes: Vec<String> = changes.iter().map(ToString::to_string).collect();
    let has_seen_all = unknown.is_empty() && plan.inputs.is_empty() && !plan.partial;
    if has_seen_all && checks.is_empty() {
        context.differences.clone_from(&plan.differences);
    }
    if !changes.is_empty() {
        let failure = Failure::new(
            Code::Differs,
            format!("`run` would {}", changes.join("\nand ")),
        );
        let actions = changes
            .into_iter()
            .map(|action| ActionReport {
                action,
                status: Status::Skipped,
            })
            .collect();
        return Ok(StepReport {
            actions,
            ..failure.report(context.step)
        });
    }
    if let Some(failure) = &plan.unmet {
        return Err(failure.clone());
    }
    for (index, check) in checks.iter().enumerate() {
        if let Err(failure) = check.perform(context) {
            if !has_seen_all || index + 1 < checks.len() {
                context.differences.clear();
            }
            return Err(failure);
        }
    }
    let is_checked = unknown.is_empty() && (plan.in_place || context.host.is_booted());
    let status = if is_checked {
        Status::Unchanged
    } else {
        Status::Skipped
    };
    Ok(StepReport::new(context.step, status, plan.summary.clone()))
}

/// Observes every step that succeeded once more, since a later one may have undone it.
pub fn prove(host: &Host, route: &Route, graph: &Graph, outcomes: &mut [StepOutcome]) {
    // An optional step may have changed the node before it failed.
    let may_have_changed = |outcome: &&StepOutcome| {
        outcome.report.status == Status::Changed || outcome.importance == Importance::Optional
    };
    let changed: Vec<(usize, String)> = outcomes
        .iter()
        .filter(may_have_changed)
        .map(|outcome| (outcome.turn, outcome.report.name.clone()))
        .collect();
    for (task, outcome) in graph.tasks().zip(outcomes) {
        if outcome.report.status == Status::Failed || !task.declaration.is_listed() {
            continue;
        }
        if task.declaration.proof == Proof::AfterAllChanges {
            continue;
        }
        let now = check_step(host, route, task).report;
        if now.status != Status::Failed {
            continue;
        }
        // Not being able to look is no pass, but nor does it show that anything was undone.
        if matches!(now.code, Some(Code::Io | Code::ToolFailed)) {
            outcome.report = now;
            continue;
        }
        let later: Vec<&str> = changed
            .iter()
            .filter(|(turn, _)| *turn > outcome.turn)
            .map(|(_, name)| name.as_str())
            .collect();
        let suspects = if later.is_empty() {
            "no step changed the node after it, so something else on the node did".into()
        } else {
            format!("after it ran: {}", later.join(", "))
        };
        let step = task.name();
        let message = format!("it was proven, and then undone; {suspects}\n{}", now.detail);
        tracing::error!(
            step,
            code = Code::Undone.as_str(),
            "{step} failed: {message}"
        );
        let report = &mut outcome.report;
        report.status = Status::Failed;
        report.code = Some(Code::Undone);
        report.detail = message;
    }
}
