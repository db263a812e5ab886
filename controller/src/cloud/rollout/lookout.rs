//! Reads the consoles of instances that are awaited, so that a failure shows at once and not after EKS's timeout.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use nodeprep_aws::Aws;
use nodeprep_manifest::{Problem, console::JOIN_STEP};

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
/// A node that cannot reach the API server, or is refused by it, keeps trying. A new access entry or route works within this.
const JOIN_GRACE: Duration = Duration::from_secs(180);

/// What has been read so far.
#[derive(Default)]
pub struct Lookout {
    /// The instances whose Node is registered.
    joined: RefCell<BTreeSet<String>>,
    /// Since when each has been seen trying in vain.
    trying: RefCell<BTreeMap<String, Instant>>,
    has_warned: Cell<bool>,
}

impl Lookout {
    /// The first failure of the agent's on those machines that are not Ready.
    pub async fn failure(&self, aws: &Aws, machines: impl Iterator<Item = &Machine>) -> Option<Finding> {
        let awaited = machines.filter(|machine| !machine.is_ready()).filter_map(Machine::instance);
        let ids: Vec<&str> = awaited.filter(|id| !self.joined.borrow().contains(*id)).take(MOST_CONSOLES).collect();
        let mut failure = None;
        for (id, output) in ids.iter().zip(join_all(ids.iter().map(|id| aws.console(id))).await) {
            match output.map(|output| console::read(&output.unwrap_or_default()).said) {
                Ok(Said::Joined(_)) => drop(self.joined.borrow_mut().insert((*id).into())),
                Ok(said) => failure = failure.or(causes::agent_failure(id, &said).filter(|it| self.is_final(it))),
                Err(error) if !self.has_warned.replace(true) => {
                    progress::warn(format_args!("a node that fails will not be noticed early, since {error}"));
                }
                Err(_) => {}
            }
        }
        failure
    }

    fn is_final(&self, failure: &Finding) -> bool {
        if !causes::is_transient(failure) {
            return true;
        }
        let mut trying = self.trying.borrow_mut();
        let since = trying.entry(failure.subject.clone()).or_insert_with(|| {
            progress::warn(format_args!("{failure}\n  it keeps trying, and gets {}", progress::span(JOIN_GRACE)));
            Instant::now()
        });
        since.elapsed() >= JOIN_GRACE
    }
}

/// The problem of a group in which the agent has failed.
pub fn kept_out(failure: Finding) -> Problem {
    let what = match failure.step.as_deref() {
        Some(JOIN_STEP) => "a new node was prepared, but does not join the cluster",
        _ => "the agent keeps a new node out of the cluster",
    };
    diagnosis::explained(Problem::new(what, ""), &[failure])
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
