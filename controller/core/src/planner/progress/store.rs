//! Whether the store has what a group's user data refers to: the steps `publish` and `push`.

use nodeprep_manifest::{Manifest, Problem, update};

use super::{Subject, wanted::Wanted};
use crate::{
    change::Notice,
    model::kubernetes::Node,
    plan::{
        progress::{Gap, Progress},
        stored::{self, Item},
    },
    planner::objects,
    updates::{Deployed, Reader, Sources, Stored},
    user_data::Contents,
};

/// Gives the serial of the update that the nodes of a live group should run. It finds nothing while `reader` lacks anything.
pub fn check<'a>(
    subject: Subject<'a>,
    wanted: &Wanted,
    progress: &mut Progress,
    reader: &mut Reader<'a>,
) -> Result<Option<u64>, Problem> {
    let mut gaps = Vec::new();
    for (place, item) in stored::items(&wanted.draft, &wanted.signer) {
        let is_real = match item {
            Item::Agent(..) => wanted.has_agents,
            Item::AgentRecord(..) => wanted.has_agents && wanted.has_signer,
            Item::Manifest(..) => wanted.has_signer,
        };
        if is_real && !objects::is_there(&item, &place, reader.object(&place))? {
            gaps.push(Gap::NotStored(place.to_string()));
        }
    }
    let mut serial = None;
    if let Some((whole, store)) = wanted.draft.live.as_ref().zip(subject.fleet.store.as_ref()) {
        let nodes: Vec<&Node> = subject.hosts.iter().flat_map(|host| &host.node).collect();
        let sources = Sources {
            store,
            group: subject.group,
            nodes: &nodes,
            manifests: std::slice::from_ref(whole),
            verifiers: &wanted.verifiers,
            returning_to: None,
        };
        let deployed = Deployed::read(reader, &sources)?;
        // What an export would give new nodes, and what they get now.
        for contents in [&wanted.draft.contents].into_iter().chain(&wanted.deployed) {
            gaps.extend(keeps_new_nodes_out(subject, &deployed, contents, wanted));
        }
        let launched = wanted.deployed.as_ref().and_then(|it| it.settings.digest);
        if let Some(base) = launched.and_then(|base| deployed.channel(base)?.base.as_ref()) {
            let notices = Notice::of_sections(base, whole);
            gaps.extend(notices.into_iter().map(Gap::LiveSections));
        }
        let good = deployed
            .channel(wanted.draft.digest)
            .and_then(|it| it.good.as_ref());
        gaps.extend(needs_push(&deployed, good, whole, wanted));
        serial = good.map(Stored::serial);
    }
    if !reader.missing.is_empty() {
        return Ok(None);
    }
    for gap in gaps {
        progress.add(gap);
    }
    Ok(serial)
}

/// Whether the store has an update for a new node with this user data, and the agent would accept it.
fn keeps_new_nodes_out(
    subject: Subject,
    deployed: &Deployed,
    contents: &Contents,
    wanted: &Wanted,
) -> Option<Gap> {
    let state = deployed.channel(contents.settings.digest?)?;
    let Some(latest) = &state.latest else {
        return Some(Gap::NotStored(state.channel.address(None).to_string()));
    };
    let has_real_keys = wanted.trust.is_some() || Some(contents) == wanted.deployed.as_ref();
    let today = subject.means.today;
    let refusal = latest
        .check_at_launch(&state.channel, &contents.keys, today)
        .err()?;
    has_real_keys.then_some(Gap::RefusedUpdate(refusal.problem.what))
}

fn needs_push(
    deployed: &Deployed,
    good: Option<&Stored>,
    whole: &Manifest,
    wanted: &Wanted,
) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if let Some(open) = &deployed.ledger.open {
        gaps.push(Gap::OpenRollout(open.describe()));
    }
    let Some(good) = good else {
        return gaps;
    };
    let has_content = good.manifest == *whole;
    let is_held = !has_content && deployed.ledger.holds(whole);
    if is_held {
        gaps.push(Gap::Held);
    }
    let keys = update::ids(&good.update.keys());
    let has_keys = wanted.trust.as_ref().is_none_or(|trust| keys == *trust);
    if !has_keys || !(has_content || is_held) {
        gaps.push(Gap::OldUpdate);
    }
    gaps
}
