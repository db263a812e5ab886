//! Whether each running node is what the file gives.

use nodeprep_manifest::{Manifest, kubelet::BASE_LABEL, text};

use super::{Launch, Subject};
use crate::{
    inventory::Host,
    model::kubernetes::Node,
    plan::{
        Unreached,
        progress::{Gap, Progress},
    },
    release::Draft,
};

enum State {
    Current,
    /// Only a new node can be current.
    Old,
    /// An update would make it current.
    WithoutUpdate,
    Unknown,
}

/// `serial` is that of a live group's last good update.
pub fn count(
    subject: Subject,
    draft: Option<&Draft>,
    serial: Option<u64>,
    launches: &[Launch],
    progress: &mut Progress,
) {
    let mut old = Vec::new();
    let mut without_update = Vec::new();
    let mut not_joined = Vec::new();
    let mut exposed = Vec::new();
    let mut unknown = 0;
    let sees_nodes = subject.world.exported.sees_nodes;
    // A held group is to run the store's update, and not the file's.
    let is_held = progress.gaps.contains(&Gap::Held);
    for (host, launch) in subject.hosts.iter().zip(launches) {
        let name = host.node.as_ref().map_or(host.id(), |node| &node.name);
        let has_other_update = host.node.as_ref().and_then(Node::update).zip(serial);
        let has_other_update = has_other_update.is_some_and(|(has, wanted)| has != wanted);
        let node = host.node.as_ref();
        let exposure = node.and_then(|node| Unreached::exposed(&subject.group.name, node));
        match state(host, *launch, draft, sees_nodes) {
            State::Current if sees_nodes && host.node.is_none() => not_joined.push(name.to_owned()),
            // The manifest is the same, but the keys or the secrets may not be.
            State::Current if has_other_update => without_update.push(name.to_owned()),
            State::Current if exposure.is_some() => {}
            State::Current => progress.current += 1,
            State::Old => old.push(name.to_owned()),
            State::WithoutUpdate if is_held && !has_other_update => {}
            State::WithoutUpdate => without_update.push(name.to_owned()),
            State::Unknown => unknown += 1,
        }
        exposed.extend(exposure);
    }
    if !exposed.is_empty() {
        progress.add(Gap::Exposed(exposed));
    }
    // While new nodes would be old too, it says nothing to name these.
    if !old.is_empty() && !progress.gaps.iter().any(Gap::reaches_nodes) {
        progress.add(Gap::OldNodes(old));
    }
    if !not_joined.is_empty() {
        progress.add(Gap::NotJoined(not_joined));
    }
    if !without_update.is_empty() {
        progress.add(Gap::NodesWithoutUpdate(without_update));
    }
    if unknown > 0 {
        progress.unseen.insert(format!(
            "whether it is current on {}",
            text::count(unknown, "node")
        ));
    }
}

fn state(host: &Host, launch: Launch, draft: Option<&Draft>, sees_nodes: bool) -> State {
    if launch == Launch::Earlier || draft.is_some_and(|draft| has_other_user_data(host, draft)) {
        return State::Old;
    }
    if let Some(whole) = draft.and_then(|draft| draft.live.as_ref()) {
        if !sees_nodes {
            return State::Unknown;
        }
        if lacks_live_content(host, whole) {
            return State::WithoutUpdate;
        }
    }
    match launch {
        Launch::Current => State::Current,
        Launch::Earlier => State::Old,
        Launch::Unknown => State::Unknown,
    }
}

/// By the label that has the digest which its user data pins.
fn has_other_user_data(host: &Host, draft: &Draft) -> bool {
    let Some(node) = &host.node else {
        return false;
    };
    let pinned = match draft.live {
        Some(_) => node.labels.get(BASE_LABEL).map(String::as_str),
        None => host.manifest(),
    };
    pinned != Some(&draft.digest.short())
}

/// A machine that has yet to join takes the store's update, which is checked on its own.
fn lacks_live_content(host: &Host, whole: &Manifest) -> bool {
    host.node.is_some() && host.manifest() != Some(&whole.digest().short())
}
