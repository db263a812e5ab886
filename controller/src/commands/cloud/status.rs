//! `nodeprep status`.

use futures_util::future::try_join_all;
use nodeprep_manifest::text::count;
use serde_json::json;

use super::{
    Key, Wishes,
    session::{Goal, Session},
    table::{cell, table},
};
use crate::{
    Result,
    cloud::{
        Plan,
        kubernetes::Sight,
        plan::Verb,
        progress::{self, printable},
        status::{self, Status, Tally},
        world::World,
    },
    commands::Answer,
    style::{BOLD, WARN},
};

const AUTO_MODE_NODES: &str = "eks.amazonaws.com/compute-type=auto";

impl Session<'_> {
    pub async fn status(&self, key: &Key) -> Result<Answer> {
        let (world, sight) = (World::resources(&self.aws, &self.fleet.cluster.name).await?, Sight::new(&self.aws));
        let names = self.names(&world)?;
        let without =
            "Without it, instances are counted by what they were launched with, and none is known to be Ready.";
        let api = sight.open(&world, without).await.as_ref().ok();
        let mut groups = try_join_all(names.iter().map(|name| status::observe(&self.aws, api, &world, name))).await?;

        // Drift needs a plan, and so keys and agents that whoever only looks may not have.
        let wishes = Wishes { key: key.clone(), ..Wishes::default() };
        let planned = async { self.planned(Goal::Apply(&wishes), self.public_key(key).await?, &sight).await };
        match planned.await {
            Ok(planned) => groups.iter_mut().for_each(|group| compare(group, &planned.plan)),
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
        let mut text =
            format!("{BOLD}{}{BOLD:#} in {}, Kubernetes {}\n\n", world.name, world.region, world.cluster.version);
        text +=
            &table(&["GROUP", "KIND", "HEALTH", "VERSION", "NODES", "PLACEMENT", "FLEET FILE"], groups.iter().map(row));
        for group in &groups {
            let drift = group.drift.iter().flatten().map(|detail| format!("drift: {detail}"));
            let lines: String = group.issues.iter().cloned().chain(drift).map(|line| format!("  {line}\n")).collect();
            text.extend((!lines.is_empty()).then(|| format!("\n{WARN}{}{WARN:#}\n{}", group.name, printable(&lines))));
        }
        text += &format!("\n{BOLD}Auto Mode:{BOLD:#} {}\n", printable(&auto_mode));
        let json = json!({
            "cluster": world.name,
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
    group.pending = Some(changes().filter(|change| change.action != Verb::Prove).count());
    group.drift =
        Some(changes().filter(|change| change.drift).flat_map(|change| change.differences().to_vec()).collect());
}

fn row(group: &Status) -> Vec<String> {
    let tally = |Tally { manifest, count, ready }: &Tally| {
        let ready = ready.map(|ready| format!(" ({ready} Ready)")).unwrap_or_default();
        format!("{count} on {}{ready}", manifest.as_deref().unwrap_or("an unknown manifest"))
    };
    let nodes: Vec<String> = group.nodes.iter().map(tally).collect();
    let zones = group.zones.iter().map(|(zone, count)| format!("{count} in {zone}"));
    let place: Vec<String> = group.placement.iter().cloned().chain(zones).collect();
    let file = group.pending.map(|pending| match pending {
        _ if group.drift.as_ref().is_some_and(|drift| !drift.is_empty()) => "drift".into(),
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
        cell(file),
    ]
}
