//! Reads the consoles of instances that are awaited, so that a failure shows at once and not after EKS's timeout.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use futures_util::future::join_all;
use nodeprep_aws::Aws;
use nodeprep_manifest::Problem;

use super::pool::{Machine, Pool};
use crate::cloud::{
    apply::Applier,
    diagnosis::{
        self, Examiner, Finding, causes,
        console::{self, Said},
    },
    progress, world,
};

/// A bad change fails every node alike, so a few consoles tell as much as all.
const MOST_CONSOLES: usize = 10;
const MOST_EXPLAINED: usize = 2;

/// What has been read so far.
#[derive(Default)]
pub struct Lookout {
    /// The instances on which the agent has opened the gate.
    prepared: RefCell<BTreeSet<String>>,
    has_warned: Cell<bool>,
}

impl Lookout {
    /// The first failure of the agent's on those machines that are not Ready.
    pub async fn failure(&self, aws: &Aws, machines: impl Iterator<Item = &Machine>) -> Option<Finding> {
        let awaited = machines.filter(|machine| !machine.is_ready()).filter_map(Machine::instance);
        let ids: Vec<&str> = awaited.filter(|id| !self.prepared.borrow().contains(*id)).take(MOST_CONSOLES).collect();
        let mut failure = None;
        for (id, output) in ids.iter().zip(join_all(ids.iter().map(|id| aws.console(id))).await) {
            match output.map(|output| console::read(&output.unwrap_or_default()).said) {
                Ok(Said::Ready) => drop(self.prepared.borrow_mut().insert((*id).into())),
                Ok(said) => failure = failure.or(causes::agent_failure(id, &said)),
                Err(error) if !self.has_warned.replace(true) => {
                    progress::warn(format_args!("a node that fails will not be noticed early, since {error}"));
                }
                Err(_) => {}
            }
        }
        failure
    }
}

/// The problem of a group in which the agent has failed.
pub fn kept_out(failure: Finding) -> Problem {
    diagnosis::explained(Problem::new("the agent keeps a new node out of the cluster", ""), &[failure])
}

/// `problem`, with a diagnosis of the instances that it names, or else of the `suspects` that are not Ready.
pub async fn explain(
    applier: &Applier<'_>,
    problem: Problem,
    pool: &Pool,
    suspects: impl Fn(&Machine) -> bool,
) -> Problem {
    let Applier { aws, cluster: name, .. } = *applier;
    let Ok(cluster) = world::cluster(aws, name).await else { return problem };
    let words = problem.what.split([' ', '(', ')', ',']);
    let mut ids: Vec<&str> = words.filter(|word| diagnosis::is_instance_id(word)).collect();
    if ids.is_empty() {
        ids.extend(pool.machines.iter().filter(|it| !it.is_ready() && suspects(it)).filter_map(Machine::instance));
    }
    let mut findings = Vec::new();
    for id in ids.into_iter().take(MOST_EXPLAINED) {
        let machine = pool.machines.iter().find(|machine| machine.instance() == Some(id));
        if !machine.is_some_and(Machine::is_ready) {
            let node = machine.and_then(|machine| machine.node.clone());
            findings.extend(Examiner { aws, name, cluster: &cluster }.findings(id, node).await);
        }
    }
    if let Some((group, why)) = pool.scaling_groups.first().zip(pool.launch_failure(aws).await) {
        findings.insert(0, Finding::no_capacity(&group.name, &why));
    }
    diagnosis::explained(problem, &findings)
}
