//! Reads what concerns a node once it runs: its regular check, and its updates.

use nodeprep_manifest::{LiveSection, Manifest, Problem, Watch};

use super::{
    field::Field,
    keys::{FileKeys, NodeKeys},
    values,
};
use crate::diagnostics::Diagnostics;

pub fn read(
    node: Field<NodeKeys>,
    top: Field<FileKeys>,
    manifest: &mut Manifest,
    found: &mut Diagnostics,
) {
    let watch = node.watch();
    let live = node.live();
    if !manifest.os.image().runs_agent() {
        let asked = [
            ("watch", watch.place()),
            ("live", live.place().filter(|_| live.value())),
        ];
        for (key, at) in asked.into_iter().filter_map(|(key, at)| Some((key, at?))) {
            let what = format!("Bottlerocket runs no agent, so it has no `node.{key}`");
            found.error(
                at,
                Problem::new(what, format!("set `node.{key} = false` for this group")),
            );
        }
        return;
    }
    let is_off = watch.written().is_some() && !watch.is_given();
    let every_seconds = values::seconds(&watch.every().value())
        .ok()
        .filter(|_| !is_off);
    manifest.watch = Watch {
        every_seconds,
        on_drift: watch.on_drift().value(),
    };
    if !live.value() {
        // A layer may serve both kinds of group. Here the key means nothing, and an older agent would refuse it.
        for script in &mut manifest.scripts {
            script.live = false;
        }
        return;
    }
    if !manifest.os.image().is_past_end_of_life() {
        manifest.live_sections = LiveSection::ALL.iter().copied().collect();
    }
    manifest.live = top.delivery().store().get().map(|store| store.to_string());
    if !top.delivery().store().is_given() {
        let remedy =
            "set `delivery.store` to an S3 bucket in the cluster's region, or to an https URL";
        found.error(
            live.at(),
            Problem::new("`live` needs a store for its updates", remedy),
        );
    }
}
