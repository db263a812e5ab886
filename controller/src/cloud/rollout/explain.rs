//! Says why the nodes that were awaited have not come.

use nodeprep_core::{
    diagnosis,
    diagnosis::Finding,
    model::eks::Issue,
    rollout::pool::{Machine, Pool},
};
use nodeprep_manifest::{Problem, console::JOIN_STEP};

use crate::cloud::{applier::Applier, examiner::Examiner, observe};

const MOST_EXPLAINED: usize = 2;

/// The problem of a group in which the agent has failed.
pub fn kept_out(failure: Finding) -> Problem {
    let what = match failure.step.as_deref() {
        Some(JOIN_STEP) => "a new node was prepared, but does not join the cluster",
        _ => "the agent keeps a new node out of the cluster",
    };
    diagnosis::explained(Problem::new(what, ""), &[failure])
}

/// `problem`, with a diagnosis of the instances among the `named` resources, or else of the suspects that are not Ready.
pub async fn explain(
    applier: &Applier<'_>,
    problem: Problem,
    named: &[String],
    pool: &Pool,
    is_suspect: impl Fn(&Machine) -> bool,
) -> Problem {
    let aws = applier.aws;
    // The problem is worth telling without a diagnosis.
    let Ok(cluster) = observe::cluster(aws, applier.cluster).await else {
        return problem;
    };
    let examiner = Examiner::new(aws, applier.cluster, &cluster);
    let mut ids: Vec<&str> = named
        .iter()
        .map(String::as_str)
        .filter(|id| diagnosis::is_instance_id(id))
        .collect();
    if ids.is_empty() {
        let suspects = pool
            .machines
            .iter()
            .filter(|it| !it.is_ready() && is_suspect(it));
        ids = suspects.filter_map(Machine::instance).collect();
    }
    let mut findings = Vec::new();
    for id in ids.into_iter().take(MOST_EXPLAINED) {
        let machine = pool.machines.iter().find(|it| it.instance() == Some(id));
        if !machine.is_some_and(Machine::is_ready) {
            let node = machine.and_then(|machine| machine.node.clone());
            findings.extend(examiner.findings(id, node).await);
        }
    }
    if let Some(group) = pool.scaling_groups.first()
        && let Some(why) = observe::launch_failure(aws, pool).await
    {
        findings.insert(0, Finding::no_capacity(&group.name, &why));
    }
    diagnosis::explained(problem, &findings)
}

/// The resources that EKS's issues name.
pub fn named_by<'a>(issues: impl IntoIterator<Item = &'a Issue>) -> Vec<String> {
    issues
        .into_iter()
        .flat_map(|issue| issue.resources.clone())
        .collect()
}
