//! One wave of a push: its nodes take the update, and then stand their trial.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    Digest, Problem,
    proof::{Refused, State},
    report::Code,
};

use super::{
    course::Stop,
    ports::{Nodes, Wait, WaitStatus},
    trial::{self, Lapse, Step, Trial},
};
use crate::{
    Result,
    model::kubernetes::Node,
    plan::Checks,
    style::span,
    updates::{Witness, base_label},
};

const REMEDY: &str =
    "fix the fleet file and push again; the node's journal has more under `nodeprep-updates`";
const RELABELLED_REMEDY: &str = "replace that node, or put its label back; then push again";
const GONE_REMEDY: &str = "unless something else ended that node, the update breaks nodes; fix the fleet file and push again";
const EXPOSED_REMEDY: &str = "no update can take that module out of this kernel. Give the group an image without it, or turn it off with `kernel_args`; either needs new nodes. Then take its block out of the fleet file, unless the new image has it as a module";
/// The step that an exposed node reports as drifted.
const MODULES_STEP: &str = "modules";

/// Where a rollout leads.
pub(super) struct Targets<'a> {
    pub group: &'a str,
    /// By the label of its base: each channel's base, update and manifest.
    pub by_label: BTreeMap<String, Target>,
}

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub base: Digest,
    pub serial: u64,
    pub manifest: Digest,
}

impl Targets<'_> {
    pub fn of(&self, node: &Node) -> Option<Target> {
        self.by_label.get(base_label(node)?).copied()
    }

    pub fn is_behind(&self, node: &Node) -> bool {
        self.of(node)
            .is_some_and(|target| node.update() != Some(target.serial))
    }

    fn lapse(&self, node: Option<&Node>) -> Option<Lapse> {
        match node {
            Some(node) if self.of(node).is_none() => Some(Lapse::Relabelled),
            _ => Lapse::of(node),
        }
    }

    /// Those of `nodes` that have yet to be asked, each with its serial.
    pub fn requests<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) -> Vec<(&'n Node, u64)> {
        let unasked = |node: &'n Node| {
            let serial = self.of(node)?.serial;
            (node.requested() != Some(serial)).then_some((node, serial))
        };
        nodes.into_iter().filter_map(unasked).collect()
    }
}

pub(super) struct Wave<'a, N> {
    pub cluster: &'a N,
    pub targets: &'a Targets<'a>,
    /// Those that may still prove something.
    pub members: Vec<Witness>,
    /// The nodes of earlier waves.
    pub passed: &'a mut BTreeSet<Witness>,
    /// The nodes that are going for a cause of their own. It outlives the wave.
    pub excused: &'a mut BTreeSet<String>,
    /// On the way back, a node that lapses is left behind, and stops nothing.
    pub tolerates_lapses: bool,
}

/// The nodes of a wave that have passed, which may be none.
#[derive(Default)]
pub(super) struct Passed {
    pub nodes: Vec<Node>,
    /// The names of those that were exposed at any look. They do not show how a node does without the module.
    pub exposed: BTreeSet<String>,
}

impl Passed {
    fn see(&mut self, nodes: Vec<Node>) {
        let exposed = nodes.iter().filter(|node| !node.exposed().is_empty());
        self.exposed.extend(exposed.map(|node| node.name.clone()));
        self.nodes = nodes;
    }
}

impl<N: Nodes> Wave<'_, N> {
    pub async fn run(mut self, checks: Option<&Checks>) -> Result<Passed, Stop> {
        let nodes = self.look().await?;
        let behind = nodes.iter().filter(|node| self.targets.is_behind(node));
        self.cluster.request(&self.targets.requests(behind)).await?;
        let mut updated = Passed::default();
        updated.see(self.await_answers().await?);
        match checks {
            Some(checks) => self.stand_trial(checks, updated).await,
            None => Ok(updated),
        }
    }

    /// The members as they are now, all Ready.
    async fn look(&mut self) -> Result<Vec<Node>, Stop> {
        let watched: Vec<&Witness> = self.members.iter().chain(&*self.passed).collect();
        let found = find(self.cluster, self.targets.group, &watched).await?;
        self.keep_the_healthy(found).await
    }

    /// Drops the members that prove nothing any more, and returns the others out of `found`.
    ///
    /// One that has lapsed with no other cause fails the wave. So does a node of an earlier wave: harm may take its time.
    pub async fn keep_the_healthy(
        &mut self,
        mut found: BTreeMap<Witness, Node>,
    ) -> Result<Vec<Node>, Stop> {
        let watched = self.members.iter().chain(&*self.passed);
        let is_in_doubt = |member: &&Witness| {
            let node = found.get(*member);
            self.targets.lapse(node).is_some() || node.is_some_and(trial::is_leaving)
        };
        let in_doubt: Vec<&Witness> = watched.filter(is_in_doubt).collect();
        if !in_doubt.is_empty() {
            let departures = self.cluster.departures(&in_doubt).await;
            for (member, departure) in in_doubt.into_iter().zip(departures) {
                let (name, node) = (&member.name, found.get(member));
                if let Some(cause) = departure.other_cause(node) {
                    if !self.passed.contains(member) {
                        self.cluster
                            .report(&format!("{name} proves nothing, since {cause}"));
                    }
                    self.excused.insert(name.clone());
                    found.remove(member);
                } else if let Some(lapse) = self.targets.lapse(node) {
                    if !self.tolerates_lapses {
                        let remedy = match lapse {
                            Lapse::Gone => GONE_REMEDY,
                            Lapse::NotReady(_) => REMEDY,
                            Lapse::Relabelled => RELABELLED_REMEDY,
                        };
                        return Err(Stop::Nodes(Problem::new(format!("{name} {lapse}"), remedy)));
                    }
                    found.remove(member);
                }
            }
        }
        self.passed.retain(|earlier| found.contains_key(earlier));
        self.members.retain(|member| found.contains_key(member));
        let members = self.members.iter();
        Ok(members.filter_map(|member| found.remove(member)).collect())
    }

    async fn await_answers(&mut self) -> Result<Vec<Node>, Stop> {
        let cluster = self.cluster;
        let limit = cluster.timeout();
        let mut wait = cluster.wait("nodes to take the update");
        loop {
            let nodes = self.look().await?;
            let mut silent = Vec::new();
            for node in nodes.iter().filter(|node| self.targets.is_behind(node)) {
                let serial = self.targets.of(node).map(|target| target.serial);
                let refused = node.record().and_then(|record| record.refused);
                if let Some(refused) = refused.filter(|it| Some(it.serial) == serial) {
                    return Err(Stop::Nodes(refusal(node, &refused)));
                }
                silent.push(node.name.clone());
            }
            let Some(first) = silent.first() else {
                return Ok(nodes);
            };
            if wait.elapsed() >= limit {
                let what = format!("{first} did not answer in {}", span(limit));
                return Err(Stop::Nodes(Problem::new(what, REMEDY)));
            }
            let all = nodes.len();
            let done = all - silent.len();
            let status = WaitStatus {
                summary: format!("{done} of {all} have it"),
                share: Some((done as u64, all as u64)),
                rows: silent,
            };
            wait.pause(status, limit).await;
        }
    }

    /// They must stay Ready and on the update, and drift in no further step.
    async fn stand_trial(&mut self, checks: &Checks, mut updated: Passed) -> Result<Passed, Stop> {
        let cluster = self.cluster;
        let drift_at_first: BTreeMap<String, BTreeSet<String>> = updated
            .nodes
            .iter()
            .map(|node| (node.name.clone(), drifted_steps(node)))
            .collect();
        let mut trial = Trial::new(checks);
        let mut wait = cluster.wait("the soak");
        while let Some(first) = updated.nodes.first() {
            match trial.next(wait.elapsed()) {
                Step::Look => {
                    updated.see(self.look().await?);
                    for node in &updated.nodes {
                        let how = if self.targets.is_behind(node) {
                            "no longer runs the update"
                        } else if !drifted_steps(node).is_subset(&drift_at_first[&node.name]) {
                            "has drifted since"
                        } else {
                            continue;
                        };
                        let what = format!("{} {how}", node.name);
                        return Err(Stop::Nodes(Problem::new(what, REMEDY)));
                    }
                }
                Step::Pause => {
                    let summary = format!("updated, and must stay Ready for {}", span(checks.soak));
                    wait.pause(summary.into(), checks.soak).await;
                }
                Step::Judge(judge) => {
                    wait.hide();
                    let target = self.targets.of(first).expect("a member has a channel");
                    cluster
                        .judge(judge, self.targets.group, target.manifest, &self.members)
                        .await?;
                }
                Step::Passed => break,
            }
        }
        Ok(updated)
    }
}

fn refusal(node: &Node, refused: &Refused) -> Problem {
    let Refused { code, detail, .. } = refused;
    let name = &node.name;
    if code == Code::StillExposed.as_str() {
        let what = format!("{name} is still exposed, and did not keep it: {detail} [{code}]");
        return Problem::new(what, EXPOSED_REMEDY);
    }
    Problem::new(format!("{name} did not keep it: {detail} [{code}]"), REMEDY)
}

/// Those of `nodes` that are still there. Another instance's node of the same name has another key.
pub(super) async fn find(
    cluster: &impl Nodes,
    group: &str,
    nodes: &[&Witness],
) -> Result<BTreeMap<Witness, Node>> {
    let found = cluster.find(group, nodes).await?;
    Ok(found.into_iter().map(|it| (Witness::of(&it), it)).collect())
}

/// Being exposed is no harm that the update has done, so it does not count.
fn drifted_steps(node: &Node) -> BTreeSet<String> {
    let Some(record) = node.record() else {
        return BTreeSet::new();
    };
    let mut steps = record.steps_in(State::Drifted);
    if !record.exposed.is_empty() {
        steps.retain(|step| *step != MODULES_STEP);
    }
    steps.into_iter().map(Into::into).collect()
}
