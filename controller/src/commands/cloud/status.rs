//! `nodeprep status`.

use futures_util::future::try_join_all;
use nodeprep_core::{
    Error, Result,
    plan::{Plan, Verb, show},
    style::{BOLD, WARN, printable},
};
use nodeprep_manifest::text::count;
use serde_json::json;

use super::{
    Key, PlanArgs,
    planning::Goal,
    session::Session,
    table::{cell, table},
};
use crate::{
    cloud::{
        observe,
        progress::{self},
        status::{
            Status, Tally, {self},
        },
    },
    commands::Answer,
};

const AUTO_MODE_NODES: &str = "eks.amazonaws.com/compute-type=auto";

impl Session<'_> {
    pub async fn status(&self, key: &Key) -> Result<Answer> {
        let mut world = observe::resources(self.aws, &self.fleet.cluster.name).await?;
        let names = self.names(&world)?;
        world.referred.manifests =
            observe::manifests(self.aws, names.iter().flat_map(|name| world.of(name).in_use())).await;
        let without =
            "Without it, instances are counted by what they were launched with, and none is known to be Ready.";
        let api = self.access.open(&world, without).await;
        let mut groups = try_join_all(names.iter().map(|name| status::of(self.aws, api, &world, name))).await?;

        // Drift needs a plan, and so keys and agents that whoever only looks may not have.
        let args = PlanArgs { key: key.clone(), ..PlanArgs::default() };
        let planned = async {
            if !self.is_sound {
                return Err(Error::invalid("the fleet file has mistakes", "run `nodeprep validate`"));
            }
            self.planned(Goal::Apply(&args), self.public_key(key).await?).await
        };
        let is_in_file = |group: &Status| self.groups.iter().any(|found| found.name == group.name);
        match planned.await {
            Ok(planned) => {
                groups.iter_mut().filter(|group| is_in_file(group)).for_each(|group| compare(group, &planned.plan))
            }
            Err(why) => progress::warn(format_args!("drift is not shown, since no plan can be made: {why}")),
        }

        let mode = &world.cluster.auto_mode;
        let auto_nodes = match api.filter(|_| mode.enabled) {
            Some(api) => Some(api.nodes(AUTO_MODE_NODES).await?.len()),
            None => None,
        };
        let auto_mode = match (mode.enabled, auto_nodes) {
            (false, _) => "off".into(),
            (true, nodes) => {
                let pools = if mode.node_pools.is_empty() { "none".into() } else { mode.node_pools.join(", ") };
                let nodes = nodes.map(|nodes| format!("; {}", count(nodes, "node"))).unwrap_or_default();
                format!("on; built-in pools: {pools}{nodes}")
            }
        };
        let mut text = show::heading(&world) + "\n";
        let rows = groups.iter().map(|group| row(group, is_in_file(group) || !self.is_sound));
        text += &table(&["GROUP", "KIND", "HEALTH", "VERSION", "NODES", "PLACEMENT", "FLEET FILE"], rows);
        for group in &groups {
            let drift = group.drift.iter().flatten().map(|detail| format!("drift: {detail}"));
            let lines: String = group.issues.iter().cloned().chain(drift).map(|line| format!("  {line}\n")).collect();
            text.extend((!lines.is_empty()).then(|| format!("\n{WARN}{}{WARN:#}\n{}", group.name, printable(&lines))));
        }
        text += &format!("\n{BOLD}Auto Mode:{BOLD:#} {}\n", printable(&auto_mode));
        let json = json!({
            "cluster": world.name,
        "cluster_arn": world.cluster.arn,
        "region": world.region,
            "sees_nodes": api.is_some(),
            "groups": groups,
            "auto_mode": { "enabled": mode.enabled, "node_pools": mode.node_pools, "node_role": mode.node_role, "nodes": auto_nodes },
        });
        Ok(Answer::new(text, json))
    }
}

fn compare(group: &mut Status, plan: &Plan) {
    let changes = || plan.changes.iter().filter(|change| change.group.as_ref() == Some(&group.name));
    group.is_held = plan.held.contains(&group.name);
    group.pending = Some(changes().filter(|change| change.action != Verb::Prove).count());
    group.drift =
        Some(changes().filter(|change| change.drift).flat_map(|change| change.differences().to_vec()).collect());
}

fn row(group: &Status, is_in_file: bool) -> Vec<String> {
    let tally = |Tally { manifest, count, ready }: &Tally| {
        let ready = ready.map(|ready| format!(" ({ready} Ready)")).unwrap_or_default();
        format!("{count} on {}{ready}", manifest.as_deref().unwrap_or("an unknown manifest"))
    };
    let nodes: Vec<String> = group.nodes.iter().map(tally).collect();
    let zones = group.zones.iter().map(|(zone, count)| format!("{count} in {zone}"));
    let place: Vec<String> = group.placement.iter().cloned().chain(zones).collect();
    let file = group.pending.map(|pending| match pending {
        _ if group.drift.as_ref().is_some_and(|drift| !drift.is_empty()) => "drift".into(),
        _ if group.is_held => "held after a rollback".into(),
        0 => "in step".into(),
        _ => format!("{} to apply", count(pending, "change")),
    });
    vec![
        group.name.clone(),
        cell(group.kind),
        cell(group.health.as_ref()),
        cell(group.version.map(|number| format!("{number}: {}", cell(group.manifest.as_ref())))),
        cell(Some(nodes.join("\n")).filter(|_| !nodes.is_empty())),
        cell(Some(place.join("\n")).filter(|_| !place.is_empty())),
        if is_in_file {
            cell(file)
        } else {
            group.owner.as_ref().map_or("not in it".into(), |it| format!("not in it; owner {it}"))
        },
    ]
}
