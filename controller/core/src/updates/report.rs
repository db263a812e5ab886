//! What `status` and `history` say of a live group's updates. Neither needs a key.

use nodeprep_manifest::Problem;
use time::OffsetDateTime;

use super::{Deployed, Reader, Sources, Stored, nodes_of};
use crate::{
    expiry, export,
    fleet::{Fleet, Group},
    model::kubernetes::Node,
};

/// `None` if the file has no store, or if the group is live neither in it nor on any node.
fn deployed<'a>(
    reader: &mut Reader<'a>,
    fleet: &Fleet,
    group: &Group,
) -> Option<Result<Deployed<'a>, Problem>> {
    let nodes: Vec<&Node> = nodes_of(reader.world.nodes(), &group.name).collect();
    if group.manifest.live.is_none() && nodes.iter().all(|node| node.update().is_none()) {
        return None;
    }
    let sources = Sources {
        store: fleet.store.as_ref()?,
        group,
        nodes: &nodes,
        manifests: &export::manifests(fleet, reader.world, group),
        verifiers: &fleet.verifiers(&fleet.trust),
        returning_to: None,
    };
    Some(Deployed::read(reader, &sources))
}

/// What is wrong, or soon will be, with what is deployed. The file may have moved on from that.
pub fn issues(
    reader: &mut Reader,
    fleet: &Fleet,
    group: &Group,
    now: OffsetDateTime,
) -> Vec<String> {
    let deployed = match deployed(reader, fleet, group) {
        None => return Vec::new(),
        Some(Err(problem)) => return vec![problem.to_string()],
        Some(Ok(deployed)) => deployed,
    };
    let mut issues = Vec::new();
    if let Some(open) = &deployed.ledger.open {
        issues.push(format!(
            "{}; `push` or `rollback` takes it up",
            open.describe()
        ));
    }
    let serving = deployed.serving().map(|state| &state.channel);
    for state in &deployed.channels {
        let is_launched = state.is_launched || state.is_synced || serving == Some(&state.channel);
        if is_launched && state.latest.is_none() {
            issues.push(format!(
                "no new node can join, since {} is lost or would be refused; `push` puts it back",
                state.channel.address(None)
            ));
        }
        let for_new_nodes = state.latest.iter().filter(|_| is_launched);
        let in_use = for_new_nodes.chain(&state.running);
        for line in in_use.flat_map(|it| expiry::describe(&it.manifest, now)) {
            if !issues.contains(&line) {
                issues.push(line);
            }
        }
    }
    issues
}

/// The updates of a group's present user data.
#[derive(Default)]
pub struct History {
    /// Newest first.
    pub updates: Vec<Stored>,
    /// The serial of the one that new nodes get.
    pub in_use: Option<u64>,
}

pub fn history(
    reader: &mut Reader,
    fleet: &Fleet,
    group: &Group,
    most: usize,
) -> Result<History, Problem> {
    let Some(deployed) = deployed(reader, fleet, group).transpose()? else {
        return Ok(History::default());
    };
    let Some(state) = deployed.serving() else {
        return Ok(History::default());
    };
    let newest = state.newest.as_ref();
    Ok(History {
        updates: newest.map_or(Vec::new(), |it| reader.history(&state.channel, it, most)),
        in_use: state.latest.as_ref().map(Stored::serial),
    })
}
