//! Says what an update changes.

use nodeprep_manifest::{Manifest, keys::PublicKey, text::count};

use super::decision::{Decision, Need, Step};
use crate::{
    change::{self, LiveContent, live_part},
    updates::{Ledger, Stored},
};

/// How an update with this manifest and these keys differs from `old`.
fn since(old: &Stored, manifest: &Manifest, trust: &[PublicKey], signer: &str) -> Vec<String> {
    let [before, after] = comparable(&old.manifest, manifest);
    let old = LiveContent::new(&before, &old.update.keys(), &old.signer());
    change::sentences(&old.compare(&LiveContent::new(&after, trust, signer)))
}

/// The two, without any difference in what `new` pins.
fn comparable(old: &Manifest, new: &Manifest) -> [Manifest; 2] {
    if old.base() == new.base() {
        return [old.clone(), new.clone()];
    }
    live_part::compared(old, new)
}

/// How `stored` differs from the update before it.
pub fn history(stored: &Stored, previous: Option<&Stored>) -> Vec<String> {
    let Some(previous) = previous else {
        return vec!["the first update for this user data".into()];
    };
    let mut lines = Vec::new();
    match stored.update.undoes.map(|undone| undone.short()) {
        Some(undone) if stored.update.is_held => {
            lines.push(format!("a rollback from manifest {undone}"))
        }
        Some(undone) => lines.push(format!(
            "in the place of manifest {undone}, which did not pass"
        )),
        None => {}
    }
    let keys = stored.update.keys();
    lines.extend(since(previous, &stored.manifest, &keys, &stored.signer()));
    if lines.is_empty() {
        lines.push("the same manifest, with its secrets fetched again".into());
    }
    lines
}

/// The details of a push that starts from `ledger`. A line that several channels share stands once.
pub(super) fn details(decision: &Decision, ledger: &Ledger) -> Vec<String> {
    let live = decision.live;
    let recorded = &live.deployed.ledger;
    let mut lines = Vec::new();
    if let Some(open) = recorded.open.as_ref().filter(|_| decision.reaches_nodes) {
        lines.push(format!("{}; it is taken up from there", open.describe()));
    }
    let mut said: Vec<Vec<String>> = Vec::new();
    for step in decision.needed() {
        let changes = changes_of(decision, step);
        let state = state_of(decision, step, !changes.is_empty());
        for part in [changes, state] {
            if !said.contains(&part) {
                lines.extend_from_slice(&part);
                said.push(part);
            }
        }
    }
    if live.request.flags.secrets {
        lines.push("nodes fetch their secrets again (live)".into());
    }
    if ledger.held != recorded.held {
        lines.push("the group is held away from what it leaves".into());
    }
    if let Some(owner) = ledger
        .owner
        .as_ref()
        .filter(|_| ledger.owner != recorded.owner)
    {
        lines.push(format!("the group's updates belong to the owner `{owner}`"));
    }
    lines
}

/// What a step changes.
fn changes_of(decision: &Decision, step: &Step) -> Vec<String> {
    let (live, state) = (decision.live, step.state);
    let inputs = live.inputs;
    if step.is_idle {
        return vec![
            "earlier user data gets the keys too, so that the group can go back to it".into(),
        ];
    }
    let serving = live.deployed.serving().and_then(|it| it.good.as_ref());
    // A channel without nodes is compared with what the group's nodes have, since that is what they will lose.
    let old = match state.good.as_ref() {
        Some(good) if !state.nodes.is_empty() => Some(good),
        good => serving.or(good),
    };
    match old {
        Some(old) => since(old, &step.manifest, &inputs.trust, &inputs.signer.id()),
        None => Vec::new(),
    }
}

/// What else is to be said of its channel.
fn state_of(decision: &Decision, step: &Step, has_changes: bool) -> Vec<String> {
    let (live, state) = (decision.live, step.state);
    let mut lines = Vec::new();
    if step.is_idle {
        return lines;
    }
    let digest = step.manifest.digest().short();
    match &state.good {
        None if state.is_unused() => {
            lines.push(format!(
                "the first update for this user data, with manifest {digest}"
            ));
        }
        None => lines.push(format!(
            "its last update is lost; manifest {digest} takes its place"
        )),
        Some(good) if !live.is_genuine(state, good) => {
            lines.push("the store's update is not signed by a key of `signing.trust`".into());
        }
        Some(good) if !has_changes && step.changes_content() => lines.push(format!(
            "the store has manifest {} for this user data, from when it last served",
            good.update.manifest.short()
        )),
        Some(_) => {}
    }
    let serial = match step.need {
        Need::CatchUp(stored) | Need::Resume(stored) => Some(stored.serial()),
        Need::NewUpdate | Need::Nothing => state.good.as_ref().map(Stored::serial),
    };
    let serials = state.nodes.iter().filter_map(|node| node.update());
    let behind = serials.filter(|it| Some(*it) != serial).count();
    if behind > 0 && decision.reaches_nodes {
        lines.push(format!(
            "{} not on the store's update",
            count(behind, "node")
        ));
    }
    lines
}

/// How the live part of `new` differs from that of `old`.
pub(super) fn content(old: &Manifest, new: &Manifest) -> Vec<String> {
    // What `new` pins, and `old` has live, shows nowhere else.
    let widened = Manifest {
        live_sections: &old.live_sections | &new.live_sections,
        ..new.clone()
    };
    let [old, new] = live_part::compared(old, &widened).map(|it| LiveContent::new(&it, &[], ""));
    change::sentences(&old.compare(&new))
}
