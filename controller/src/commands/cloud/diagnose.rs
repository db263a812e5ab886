//! `nodeprep diagnose`.

use futures_util::future::join_all;
use nodeprep_core::{
    Error, Result, diagnosis,
    diagnosis::{Cause, Finding, causes, causes::Facts, console::Said, health},
    model::{ec2::Instance, eks::Issue, kubernetes::Node},
    names::{CLUSTER_TAG, GROUP_TAG, NODE_GROUP_TAG},
    planner::in_scope,
    style::{ACCENT, GOOD},
    world::World,
};
use nodeprep_manifest::text::count;
use serde_json::json;

use super::session::Session;
use crate::{
    cloud::{examiner::Examiner, observe},
    commands::Answer,
};

impl Session<'_> {
    pub async fn diagnose(&self, wanted: Option<&str>) -> Result<Answer> {
        let wanted = wanted.map(str::trim);
        if let Some(word) = wanted.filter(|word| !diagnosis::is_instance_id(word)) {
            let remedy = "give one such as i-0123456789abcdef0, or none to look at all";
            return Err(Error::invalid(format!("`{word}` is not an instance's id"), remedy));
        }
        let (aws, name) = (self.aws, self.fleet.cluster.name.as_str());
        let world = observe::resources(aws, name).await?;
        let groups = self.names(&world)?;
        let without = "Without it, an instance counts as joined if neither its console nor AWS says otherwise.";
        let nodes = match self.access.open(&world, without).await {
            Some(api) => Some(api.nodes("").await?),
            None => None,
        };
        let instances: Vec<(String, Option<Instance>)> = match wanted {
            Some(id) => vec![(id.into(), aws.instance(id).await.ok().flatten())],
            None => {
                let is_asked =
                    |found: &Instance| found.tags.get(GROUP_TAG).is_some_and(|it| in_scope(&self.common.groups, it));
                let all = aws.instances(CLUSTER_TAG, name).await?.into_iter();
                all.filter(is_asked).map(|found| (found.id.clone(), Some(found))).collect()
            }
        };
        let examiner = Examiner { aws, name, cluster: &world.cluster };
        let examine = async |(id, instance): &(String, Option<Instance>)| {
            let is_it = |node: &&Node| match &node.instance {
                Some(named) => named == id,
                None => instance.as_ref().is_some_and(|found| found.private_name == node.name),
            };
            let node = nodes.iter().flatten().find(is_it).cloned();
            let is_running = !instance.as_ref().is_some_and(Instance::is_ending);
            if let Some(node) = node.as_ref().filter(|node| node.is_ready && node.is_draining() && is_running) {
                let cause = format!("nodeprep has cordoned its node {}, so no pod can start there", node.name);
                let remedy = "unless an apply is draining it now, run `nodeprep apply`, which uncordons it";
                return Some(vec![Finding::new(id, Cause::Cordoned, cause, remedy)]);
            }
            if node.as_ref().is_some_and(|node| node.is_ready) {
                return Some(Vec::new());
            }
            let facts = examiner.facts(id, instance.clone(), node).await?;
            let mut found = findings(&world, &facts, nodes.is_some(), wanted.is_some());
            let group =
                self.groups.iter().find(|it| instance.as_ref().and_then(|it| it.tags.get(GROUP_TAG)) == Some(&it.name));
            if group.is_some_and(|group| !group.compute.cluster_security_group) {
                found.retain(|finding| finding.code != Cause::SecurityGroup.as_str());
            }
            Some(found)
        };
        let examined = join_all(instances.iter().map(examine)).await;
        if let (Some(id), [None]) = (wanted, &examined[..]) {
            let remedy = "check the id and the region; a terminated instance is forgotten after about an hour";
            return Err(Error::invalid(format!("{} has no instance {id}", world.region), remedy));
        }
        let mut found: Vec<Finding> = examined.into_iter().flatten().flatten().collect();
        for group in groups.iter().filter(|_| wanted.is_none()) {
            found.extend(self.of_group(&world, group).await?);
        }
        let running =
            instances.iter().filter(|(_, instance)| !instance.as_ref().is_some_and(Instance::is_ending)).count();
        let json = json!({ "cluster": name, "sees_nodes": nodes.is_some(), "instances": running, "findings": found });
        Ok(Answer::new(text(&found, running, nodes.is_some()), json))
    }

    /// What keeps a group from having instances at all.
    async fn of_group(&self, world: &World, group: &str) -> Result<Vec<Finding>> {
        let (owned, mut found) = (world.of(group), Vec::new());
        for group_ref in owned.group_refs().into_iter().chain(owned.canary.group_refs()) {
            let Some(pool) = observe::pool(self.aws, &world.name, None, &group_ref).await? else { continue };
            found.extend(
                observe::launch_failure(self.aws, &pool).await.map(|why| Finding::no_capacity(group_ref.name(), &why)),
            );
            if let Some(issues) = pool.node_group.map(|group| group.issues).filter(|issues| !issues.is_empty()) {
                found.push(Finding::new(
                    group_ref.name(),
                    Cause::GroupHealth,
                    Issue::join(&issues),
                    health::remedy(&issues),
                ));
            }
        }
        Ok(found)
    }
}

/// What there is to say of an instance that is not known to be Ready. One that is `asked` for gets every guess.
fn findings(world: &World, facts: &Facts, is_seen: bool, is_asked: bool) -> Vec<Finding> {
    let said = facts.console.as_ref().map_or(&Said::Blank, |console| &console.said);
    let failure = causes::agent_failure(&facts.id, said);
    let instance = facts.instance.clone().unwrap_or_default();
    // A failed canary has been removed by now, and its console is still there.
    if instance.is_ending() && !is_asked {
        let ended = |finding: Finding| Finding { subject: format!("{} (terminated)", finding.subject), ..finding };
        return failure.map(ended).into_iter().collect();
    }
    let mut node_groups = world.owned.values().flat_map(|owned| &owned.node_groups);
    let group = node_groups.find(|group| instance.tags.get(NODE_GROUP_TAG) == Some(&group.spec.name));
    if !is_seen && !is_asked && matches!(said, Said::Joined(_)) {
        return Vec::new();
    }
    let seems_well = match group {
        Some(group) if group.status != "ACTIVE" => false,
        Some(_) => *said != Said::Working,
        None => *said == Said::Ready,
    };
    if !is_seen && !is_asked && failure.is_none() && seems_well {
        return causes::outside(&world.name, &world.cluster, facts);
    }
    causes::of(&world.name, &world.cluster, facts)
}

/// A bad change fails every instance alike, so each cause is told once.
fn text(found: &[Finding], instances: usize, is_seen: bool) -> String {
    if found.is_empty() {
        let how = if is_seen { "is a Ready node" } else { "shows no failure" };
        return format!("{GOOD}Nothing is wrong:{GOOD:#} of {}, each {how}.\n", count(instances, "instance"));
    }
    let mut merged: Vec<Finding> = Vec::new();
    for finding in found {
        match merged.iter_mut().find(|other| (&other.step, &other.cause) == (&finding.step, &finding.cause)) {
            Some(other) => other.subject += &format!(", {}", finding.subject),
            None => merged.push(finding.clone()),
        }
    }
    let told: Vec<String> =
        merged.iter().map(|it| format!("{it}\n  {ACCENT}help{ACCENT:#}: {}\n", it.remedy)).collect();
    told.join("\n")
}
