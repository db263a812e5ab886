//! Reads what concerns a node once it runs: its checks, its updates, and the controls that its steps serve.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{LiveSection, Manifest, Problem, Watch, sections::package_files};

use super::{
    field::Field,
    keys::{FileKeys, NodeKeys},
    values,
};
use crate::diagnostics::Diagnostics;

/// The names of the steps that serve each control. They are in no manifest, so a change to them touches no node.
pub type Controls = BTreeMap<String, BTreeSet<String>>;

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

pub fn controls(node: Field<NodeKeys>) -> Controls {
    let mut all = Controls::new();
    let mut add = |step: &str, controls: Field<Vec<String>>| {
        for control in controls.distinct() {
            all.entry(control).or_default().insert(step.into());
        }
    };

    for (_, entry) in node.certs().entries() {
        add("certs", entry.controls());
    }

    for (_, entry) in node.mirrors().entries() {
        add("mirrors", entry.controls());
    }

    for (_, entry) in node.files().entries() {
        add("files", entry.controls());
    }

    for (_, entry) in node.package_files().entries() {
        add(package_files::STEP, entry.controls());
    }

    for (_, entry) in node.modules().entries() {
        add("modules", entry.controls());
    }
    for (name, entry) in node.disks().entries() {
        let is_volume = entry.source().value().starts_with("volume:");
        add(
            &if is_volume {
                format!("disk:{name}")
            } else {
                "disks".into()
            },
            entry.controls(),
        );
    }
    for entry in node.scripts().items() {
        add(
            &format!("script:{}", entry.name().text().unwrap_or_default()),
            entry.controls(),
        );
    }
    add("kubelet", node.kubelet().controls());
    add("proxy", node.proxy().controls());
    add("containerd", node.containerd().controls());
    let lists = node.controls();
    for controls in [
        lists.sysctl(),
        lists.kernel_args(),
        lists.hugepages(),
        lists.packages(),
        lists.services(),
    ] {
        add(controls.spelling, controls);
    }
    all
}
