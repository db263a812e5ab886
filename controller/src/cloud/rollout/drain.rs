//! Empties nodes by eviction, so that the API server holds every PodDisruptionBudget.

use std::{collections::BTreeSet, time::Duration};

use nodeprep_kube::{Eviction, Node, Pod};
use nodeprep_manifest::{Problem, text::count};
use time::OffsetDateTime;

use super::{
    NODE_WAIT, Stop,
    pool::{Pool, Unit},
};
use crate::{
    Result,
    cloud::{
        apply::Applier,
        kubernetes::{Kubernetes, is_draining},
        progress::{self, Standing, span},
        wait::Waiting,
    },
};

/// After a pod's grace period kubelet has killed it, and what remains is a record. This allows for clocks.
const SLACK_SECONDS: i64 = 10;

/// Whether a node must not end while it has this pod.
fn holds(pod: &Pod, node: &Node, now: i64) -> bool {
    // A node that is not Ready may never confirm that a pod has ended.
    let is_ending = |ends_at| node.is_ready && now <= ends_at + SLACK_SECONDS;
    !pod.is_of_node && !pod.has_ended && pod.ends_at.is_none_or(is_ending)
}

/// The pods that a node is still to be rid of.
pub async fn left(api: &Kubernetes<'_>, node: &Node) -> Result<Vec<Pod>> {
    let (pods, now) = (api.pods(node).await?, OffsetDateTime::now_utc().unix_timestamp());
    Ok(pods.into_iter().filter(|pod| holds(pod, node, now)).collect())
}

/// One try at evicting some pods.
#[derive(Debug, Default)]
pub struct Pass {
    pods: usize,
    pub has_evicted: bool,
    refusal: Option<String>,
}

impl Pass {
    pub async fn over(api: &Kubernetes<'_>, pods: &[Pod]) -> Result<Self> {
        let mut pass = Self { pods: pods.len(), ..Self::default() };
        for pod in pods.iter().filter(|pod| pod.ends_at.is_none()) {
            match api.evict(pod).await? {
                Eviction::Granted => pass.has_evicted = true,
                Eviction::Refused(why) => {
                    pass.refusal.get_or_insert(format!("{}/{} cannot be evicted: {why}", pod.namespace, pod.name));
                }
            }
        }
        Ok(pass)
    }

    /// How long to go on without progress. Pods that have been evicted get their grace period, however long.
    pub fn patience(&self, timeout: Duration) -> Duration {
        if self.refusal.is_some() { timeout.min(NODE_WAIT) } else { timeout }
    }

    pub fn describe(&self) -> String {
        self.refusal.clone().unwrap_or_else(|| format!("{} to end", count(self.pods, "pod")))
    }

    pub fn remedy(&self) -> &'static str {
        match self.refusal {
            Some(_) => "loosen that PodDisruptionBudget, or give its pods more replicas or somewhere to go",
            None => "see why those pods take so long to end, or give a longer `--timeout`",
        }
    }
}

/// Gives back every node of the pool that nodeprep has cordoned.
pub async fn release(api: &Kubernetes<'_>, pool: &Pool) -> Result<()> {
    for node in pool.machines.iter().filter_map(|machine| machine.node.as_ref()).filter(|node| is_draining(node)) {
        api.uncordon(node).await?;
        progress::report(format_args!("uncordoned {}", node.name));
    }
    Ok(())
}

/// Drains a group that is to be deleted, `at_once` nodes at a time. If that fails, the group serves as before.
pub async fn group(applier: &Applier<'_>, unit: &Unit, at_once: usize) -> Result<(), Stop> {
    let Some(api) = applier.api else { return Ok(()) };
    let (mut waiting, mut emptied) = (Waiting::new(format!("the drain of {unit}")), BTreeSet::new());
    while let Some(pool) = applier.pool(unit).await? {
        let nodes: Vec<&Node> = pool.machines.iter().filter_map(|machine| machine.node.as_ref()).collect();
        // All are cordoned first, so that no pod moves twice.
        for node in nodes.iter().filter(|node| !is_draining(node)) {
            api.cordon(node).await?;
            emptied.remove(&node.name);
        }
        let (mut pods, mut busy) = (Vec::new(), 0);
        for node in &nodes {
            if busy < at_once && !emptied.contains(&node.name) {
                let left = left(api, node).await?;
                if left.is_empty() {
                    progress::report(format_args!("drained {}", node.name));
                    emptied.insert(node.name.clone());
                    waiting.moved();
                }
                busy += usize::from(!left.is_empty());
                pods.extend(left);
            }
        }
        if pods.is_empty() {
            break;
        }
        let pass = Pass::over(api, &pods).await?;
        let limit = pass.patience(applier.timeout);
        if pass.has_evicted {
            waiting.moved();
        } else if waiting.idle() >= limit {
            if let Some(pool) = applier.pool(unit).await? {
                release(api, &pool).await?;
            }
            return Err(Stop::Nodes(Problem::new(
                format!("{unit} stays, since its drain made no progress in {}: {}", span(limit), pass.describe()),
                format!("{}, and run this again; `--force` deletes the group undrained", pass.remedy()),
            )));
        }
        let share = Some((emptied.len() as u64, nodes.len() as u64));
        waiting.pause(Standing { summary: pass.describe(), share, rows: Vec::new() }, limit).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pod_that_runs_and_can_move_holds_its_node() {
        let (ready, silent) = (Node { is_ready: true, ..Node::default() }, Node::default());
        let ending = Pod { ends_at: Some(100), ..Pod::default() };
        assert!(holds(&Pod::default(), &ready, 0) && holds(&Pod::default(), &silent, 0));
        assert!(!holds(&Pod { is_of_node: true, ..Pod::default() }, &ready, 0));
        assert!(!holds(&Pod { has_ended: true, ..Pod::default() }, &ready, 0));
        assert!(holds(&ending, &ready, 100));
        assert!(!holds(&ending, &ready, 200) && !holds(&ending, &silent, 0));
    }
}
