//! What a push cannot undo, will not run and will not check.

use std::collections::BTreeSet;

use nodeprep_manifest::Manifest;

use super::decision::Decision;
use crate::{
    change::{Irreversible, Notice},
    plan::{GroupIrreversible, Plan, Waves},
};

/// Between what each channel's nodes are to have, and each update that they have or may have.
pub(super) fn irreversible(decision: &Decision) -> BTreeSet<Irreversible> {
    let mut found = BTreeSet::new();
    for step in decision.needed().filter(|it| !it.state.nodes.is_empty()) {
        let state = step.state;
        let updates = state.good.iter().chain(&state.open).chain(&state.running);
        let mut present: Vec<&Manifest> = updates.map(|it| &it.manifest).collect();
        // Of a channel whose updates are lost, nothing but the base is known.
        if present.is_empty() {
            present.extend(&state.base);
        }
        for manifest in present {
            found.extend(Irreversible::between(manifest, &step.manifest));
        }
        if decision.live.request.flags.secrets {
            found.extend(Irreversible::of_new_secrets(&step.manifest));
        }
    }
    found
}

/// `rolls` is whether the command goes on to replace the nodes, whose successors run every script.
pub(super) fn report(decision: &Decision, waves: &Waves, rolls: bool, plan: &mut Plan) {
    let group = &decision.live.group.name;
    for what in &waves.irreversible {
        plan.irreversible.insert(GroupIrreversible {
            group: group.clone(),
            what: what.clone(),
        });
    }
    if rolls {
        return;
    }
    let mut notices = BTreeSet::new();
    for step in decision.needed().filter(|it| !it.state.nodes.is_empty()) {
        let Some(good) = &step.state.good else {
            continue;
        };
        notices.extend(Notice::of_update(&good.manifest, &step.manifest));
        for (name, pull) in &step.manifest.images {
            if !pull.required && !good.manifest.images.contains_key(name) {
                plan.unproven.insert(format!(
                    "whether the nodes of group {group} get image {name}, which is not `required`"
                ));
            }
        }
    }
    for notice in notices {
        plan.note(Some(group), notice.to_string());
    }
}
