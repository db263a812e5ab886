//! Takes running nodes to a signed update: one first, and then waves. New nodes get it once a running one has proven it.

use std::{collections::BTreeSet, time::Duration};

use nodeprep_manifest::{Digest, Problem, text::count};

use super::{
    course::{self, Rollout, Stop},
    ports::{Nodes, Store, Wait},
    publication::Publication,
    queue::{Pace, Queue},
    wave::{self, Target, Targets, Wave},
};
use crate::{
    Error, Result,
    change::Irreversible,
    model::kubernetes::Node,
    plan::{ChannelPush, Growth, NoWayBack, Push, Unreached, Waves, Why},
    updates::{Witness, base_label, nodes_of},
    world::journal::Stage,
};

/// A node that has just registered is Ready, and says which update it has, well within this.
const NEW_NODE_WAIT: Duration = Duration::from_secs(180);

struct Run<'a, S, N> {
    push: &'a Push,
    waves: &'a Waves,
    publication: Publication<'a, S>,
    cluster: &'a N,
    /// Whether it is going back from a failure, which has no soak and no judge.
    skips_checks: bool,
    /// The nodes that are going for a cause of their own.
    excused: BTreeSet<String>,
    /// The channels whose new nodes do not get it as things stand, since only exposed nodes have run it.
    unproven: BTreeSet<Digest>,

    /// The instances that there were when new nodes were given the update. They may have fetched the one before.
    at_promotion: BTreeSet<String>,
    /// The instances that have been seen as nodes, even if those have gone since.
    joined: BTreeSet<String>,
    /// The nodes as they were when the group was last listed. A rollout ends with a listing.
    last_look: Vec<Node>,
    /// The names in the first listing.
    first_look: Option<BTreeSet<String>>,
    queue: Queue,
}

/// Returns the nodes that do not have what was asked, although none has failed.
pub async fn run(
    store: &impl Store,
    cluster: &impl Nodes,
    push: &Push,
    waves: &Waves,
) -> Result<Vec<Unreached>> {
    let mut publication = Publication::store(store, push).await?;
    publication.begin(push.stage).await?;
    let mut run = Run {
        push,
        waves,
        publication,
        cluster,
        skips_checks: waves.checks.is_none(),
        excused: BTreeSet::new(),
        unproven: BTreeSet::new(),
        at_promotion: BTreeSet::new(),
        joined: BTreeSet::new(),
        last_look: Vec::new(),
        first_look: None,
        queue: Queue::default(),
    };
    course::run(&mut run).await?;
    if !waves.precedes_roll {
        return Ok(run.unreached().await);
    }
    if !run.unproven.is_empty() {
        return Err(Error::failed(
            format!(
                "only nodes that are still exposed have run the update of group {}, so new nodes do not get it, and the roll has not begun",
                push.group
            ),
            "run this again; with `rollout.canary = 0`, that sends it unproven",
        ));
    }
    Ok(Vec::new())
}

impl<'a, S: Store, N: Nodes> Run<'a, S, N> {
    fn targets(&self) -> Targets<'a> {
        let by_label = self.publication.sent.iter().map(|sent| {
            let target = Target {
                base: sent.base(),
                serial: sent.stored.serial(),
                manifest: sent.stored.update.manifest,
            };
            (sent.base().short(), target)
        });
        Targets {
            group: &self.push.group,
            by_label: by_label.collect(),
        }
    }

    fn behind(&self, targets: &Targets) -> Vec<&Node> {
        nodes_of(&self.last_look, &self.push.group)
            .filter(|node| targets.is_behind(node) && !self.is_latecomer(node, targets))
            .collect()
    }

    /// Whether it has joined a channel whose new nodes do not get the update. Such nodes may keep coming, so they get no wave.
    fn is_latecomer(&self, node: &Node, targets: &Targets) -> bool {
        let first_look = self.first_look.as_ref();
        let is_unproven = |target: Target| self.unproven.contains(&target.base);
        first_look.is_some_and(|names| !names.contains(&node.name))
            && targets.of(node).is_some_and(is_unproven)
    }

    fn pace(&self) -> Pace {
        let growth = if self.skips_checks {
            Growth::All
        } else {
            self.waves.growth
        };
        Pace {
            growth,
            widest: self.waves.widest,
        }
    }

    /// Works out for which channels the waves so far have proven it.
    ///
    /// Returns whether one that needs a proof has had none of its provers run it, exposed or not.
    fn weigh_proof(&mut self) -> bool {
        let planned: Vec<&ChannelPush> =
            self.publication.sent.iter().map(|it| it.planned).collect();
        let open = self.publication.open();
        let mut is_untried = false;
        self.unproven.clear();
        for channel in planned {
            let base = channel.channel.base();
            let provers = channel.provers.as_ref();
            match provers.filter(|_| open.stage == Stage::Rolling) {
                Some(provers) if provers.is_disjoint(&open.proven) => {
                    if provers.is_disjoint(&open.tried) {
                        is_untried = true;
                    } else {
                        self.unproven.insert(base);
                    }
                }
                // Something else has proven it, so here even an exposed node will do.
                Some(_) | None if open.tried.contains(&base) => {
                    open.proven.insert(base);
                }
                Some(_) | None => {}
            }
        }
        is_untried
    }

    /// The wave that is written down, which may have no members.
    fn wave<'w>(&'w mut self, targets: &'w Targets<'w>) -> Wave<'w, N> {
        let open = self.publication.open();
        Wave {
            cluster: self.cluster,
            targets,
            members: open.wave.clone(),
            passed: &mut open.passed,
            excused: &mut self.excused,
            tolerates_lapses: self.skips_checks,
        }
    }

    async fn run_wave(&mut self, targets: &Targets<'_>) -> Result<(), Stop> {
        let checks = self.waves.checks.as_ref().filter(|_| !self.skips_checks);
        let passed = self.wave(targets).run(checks).await?;
        let open = self.publication.open();
        open.wave.clear();
        if passed.nodes.is_empty() {
            return Ok(());
        }
        open.waves_passed += 1;
        if checks.is_some() {
            open.passed.extend(passed.nodes.iter().map(Witness::of));
        }
        let mut exposed = 0;
        for node in &passed.nodes {
            let base = targets.of(node).expect("a member has a channel").base;
            open.tried.insert(base);
            if passed.exposed.contains(&node.name) {
                exposed += 1;
            } else {
                open.proven.insert(base);
            }
        }
        let mut event = format!("{} updated", count(passed.nodes.len(), "node"));
        if exposed > 0 {
            event += &format!(", {exposed} of them still exposed");
        }
        self.cluster.report(&event);
        Ok(())
    }

    /// Writes the next wave down, and gives new nodes what is proven. Returns whether there is such a wave.
    async fn plan_wave(&mut self, targets: &Targets<'_>) -> Result<bool> {
        self.weigh_proof();
        for base in self.publication.open().proven.clone() {
            self.publication.promote(base).await?;
        }
        self.note_promotion().await;
        let pace = self.pace();
        let mut wave = self.wave_from_queue(targets, pace).await?;
        if wave.is_empty() {
            // This also finds the nodes that have been launched with the update before this one.
            self.list_group(targets).await?;
            let waiting = self.queue.next_wave(self.publication.open(), pace);
            wave = waiting.into_iter().map(|it| it.node).collect();
        }
        if wave.is_empty() {
            return Ok(false);
        }
        self.publication.open().wave = wave;
        self.publication.write_ledger().await?;
        Ok(true)
    }

    /// The next wave by the last listing. It is empty if one of its nodes has changed since.
    async fn wave_from_queue(&mut self, targets: &Targets<'_>, pace: Pace) -> Result<Vec<Witness>> {
        let waiting = self.queue.next_wave(self.publication.open(), pace);
        let nodes: Vec<&Witness> = waiting.iter().map(|it| &it.node).collect();
        let found = wave::find(self.cluster, &self.push.group, &nodes).await?;
        for member in &waiting {
            let now = found.get(&member.node);
            if !now.is_some_and(|node| member.is_unchanged(node, targets)) {
                return Ok(Vec::new());
            }
        }
        Ok(waiting.into_iter().map(|it| it.node).collect())
    }

    async fn list_group(&mut self, targets: &Targets<'_>) -> Result<()> {
        self.last_look = self.cluster.list(&self.push.group).await?;
        let names = self.last_look.iter().map(|it| it.name.clone());
        self.first_look.get_or_insert_with(|| names.collect());
        let instances = self.last_look.iter().filter_map(|it| it.instance.clone());
        self.joined.extend(instances);
        let mut behind = self.behind(targets);
        behind.retain(|node| !self.excused.contains(&node.name));
        self.queue = Queue::new(&behind, targets);
        Ok(())
    }

    /// Notes the group's instances, after new nodes have been given another update.
    async fn note_promotion(&mut self) {
        if self.publication.take_promotion() {
            self.at_promotion
                .extend(self.cluster.instances(&self.push.group).await);
        }
    }

    async fn unreached(&self) -> Vec<Unreached> {
        let group = &self.push.group;
        let targets = self.targets();
        let mut unreached = Vec::new();
        for node in nodes_of(&self.last_look, group) {
            if let Some(why) = self.why_unreached(node, &targets) {
                unreached.push(Unreached::new(group, node, why));
            }
            unreached.extend(Unreached::exposed(group, node));
        }
        if !self.unproven.is_empty() {
            unreached.push(Unreached::unnamed(group, Why::Unproven));
        }
        let booting = &self.at_promotion - &self.joined;
        if !booting.is_empty() {
            let still_there = self.cluster.instances(group).await;
            for instance in booting.intersection(&still_there) {
                unreached.push(Unreached {
                    node: Some(instance.clone()),
                    ..Unreached::unnamed(group, Why::NotJoined)
                });
            }
        }
        unreached
    }

    fn why_unreached(&self, node: &Node, targets: &Targets) -> Option<Why> {
        if targets.of(node).is_none() {
            let base = base_label(node).map(String::from);
            let is_in_the_plan = self.waves.known_bases.contains(&base);
            return (!is_in_the_plan).then_some(Why::JoinedMeanwhile);
        }
        if !targets.is_behind(node) {
            Why::of_proxy(node, self.waves.renews_proxy_password)
        } else if self.excused.contains(&node.name) {
            Some(Why::Leaving)
        } else if self.is_latecomer(node, targets) {
            Some(Why::Unproven)
        } else {
            Some(Why::NotReady)
        }
    }

    /// Fails if the last listing shows that a node of a wave that has passed is no longer well.
    async fn check_passed_nodes(&mut self, targets: &Targets<'_>) -> Result<(), Stop> {
        let listed = self.last_look.iter();
        let found = listed.map(|it| (Witness::of(it), it.clone())).collect();
        self.wave(targets).keep_the_healthy(found).await?;
        Ok(())
    }
}

impl<S: Store, N: Nodes> Rollout for Run<'_, S, N> {
    fn name(&self) -> String {
        format!("the update of group {}", self.push.group)
    }

    fn way_back(&self) -> Result<String, NoWayBack> {
        let good = self.waves.way_back.clone()?;
        Ok(format!("manifest {}", good.short()))
    }

    async fn enter(&mut self, stage: Stage) -> Result<()> {
        if stage != Stage::Returning {
            return self.publication.stop().await;
        }
        self.skips_checks = true;

        self.queue = Queue::default();
        self.publication.turn_back().await
    }

    async fn move_nodes(&mut self) -> Result<(), Stop> {
        let (cluster, targets) = (self.cluster, self.targets());
        let limit = cluster.timeout().min(NEW_NODE_WAIT);
        let mut wait = None;

        loop {
            if !self.publication.open().wave.is_empty() || self.plan_wave(&targets).await? {
                self.run_wave(&targets).await?;
                continue;
            }
            self.check_passed_nodes(&targets).await?;
            if self.weigh_proof() {
                return Err(Stop::Nodes(Problem::new(
                    "no node was left to prove it",
                    "run this again; with no Ready node, a canary proves it",
                )));
            }
            let behind = self.behind(&targets);
            let new_nodes = behind.iter().filter(|it| it.record().is_none()).count();
            let wait = wait.get_or_insert_with(|| cluster.wait("new nodes"));
            if new_nodes == 0 || self.skips_checks || wait.elapsed() >= limit {
                break;
            }
            let summary = format!("{} not Ready yet", count(new_nodes, "node"));
            wait.pause(summary.into(), limit).await;
        }
        for base in targets.by_label.values().map(|target| target.base) {
            if !self.unproven.contains(&base) {
                self.publication.promote(base).await?;
            }
        }
        self.note_promotion().await;
        // These take it when they return.
        cluster
            .request(&targets.requests(self.behind(&targets)))
            .await?;
        if !self.unproven.is_empty() {
            return Ok(self.publication.await_canary().await?);
        }
        // It stays open for those, so that `rollback` does not take it for a release to go back from.
        // A roll that follows replaces them, but none follows a failure.
        let began_as_rollback = self.push.stage == Stage::Returning;
        let is_replaced_next = self.waves.precedes_roll && began_as_rollback;
        if self.publication.open().stage == Stage::Returning
            && !is_replaced_next
            && !self.left_behind().is_empty()
        {
            return Ok(self.publication.write_ledger().await?);
        }
        Ok(self.publication.close().await?)
    }

    fn left_behind(&self) -> Vec<String> {
        let targets = self.targets();
        let may_have_failed_update = |node: &&Node| {
            let Some((record, target)) = node.record().zip(targets.of(node)) else {
                return false;
            };
            let answered = [record.update, record.refused.map(|it| it.serial)];
            let is_other = |serial| serial != target.serial && !answered.contains(&Some(serial));
            record.manifest != Some(target.manifest) || node.requested().is_some_and(is_other)
        };
        let behind = self.behind(&targets).into_iter();
        let behind = behind.filter(|node| !self.excused.contains(&node.name));
        behind
            .filter(may_have_failed_update)
            .map(|it| it.name.clone())
            .collect()
    }

    fn irreversible(&self) -> Vec<&Irreversible> {
        self.waves.irreversible.iter().collect()
    }

    fn warn(&self, message: &str) {
        self.cluster.warn(message);
    }
}
