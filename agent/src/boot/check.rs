//! Looks at a node without changing it: whether it still matches its manifest, and what a run would do.

use nodeprep_manifest::report::Report;
use time::Date;

use super::{
    accept::{Accepted, Request, accept},
    follow, gate,
    record::Run,
};
use crate::{
    Result,
    engine::{Declaration, Graph, Plan, Spec, Task, check_step},
    join::HandOver,
    platform::Host,
    steps,
    sys::systemd,
};

/// A report in which each step is `unchanged`, `skipped` if it cannot be checked here, or `failed`. Scripts' checks are run.
pub fn check(host: &Host, request: &Request, today: Date) -> Result<Report> {
    let mut run = Run::begin(host);
    let accepted = accept(host, request, today)?;
    let spec = Spec {
        is_serving: gate::is_open(host) && systemd::is_kubelet_active(host)?,
        ..accepted.spec()
    };
    run.verified(host, &accepted);
    let check_all = |tasks| {
        let graph = Graph::new(tasks);
        graph
            .tasks()
            .filter(|task| task.declaration.is_listed())
            .map(|task| check_step(host, spec.route, task))
            .collect()
    };
    run.add(check_all(steps::before_the_gate(spec)));
    if host.is_booted() {
        follow::look_once(host, spec, &mut run);
    }
    run.add(check_all(steps::after_the_join(spec)));
    run.conclude(host);
    Ok(run.report)
}

/// What a run would do now, step by step. A script can change what later steps find.
pub fn plan(host: &Host, accepted: &Accepted) -> Vec<(Declaration, Result<Plan>)> {
    let spec = accepted.spec();
    let graphs = [
        steps::before_the_gate(spec),
        vec![Task::new(HandOver(spec))],
        steps::after_the_join(spec),
    ]
    .map(Graph::new);
    let tasks = graphs
        .iter()
        .flat_map(Graph::tasks)
        .filter(|task| task.declaration.is_listed());
    let plans = tasks.map(|task| (task.declaration.clone(), task.plan(host)));
    plans
        .filter(|(_, plan)| !plan.as_ref().is_ok_and(Plan::is_blank))
        .collect()
}
