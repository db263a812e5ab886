//! Reads what a node must not have or allow, and its checks.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    Check, Manifest, Problem,
    sections::{mount_options, packages, services},
};

use super::{
    field::Field,
    keys::{CheckKeys, NodeKeys},
    shell, values,
};
use crate::diagnostics::{Diagnostics, Place};

/// The places of the checks whose text has been parsed, since many groups inherit the same ones.
pub type Parsed = BTreeSet<Place>;

pub fn read(
    node: Field<NodeKeys>,
    manifest: &mut Manifest,
    parsed: &mut Parsed,
    found: &mut Diagnostics,
) {
    manifest.packages_absent = node.packages_absent().distinct();
    manifest.services_masked = node.services_masked().distinct();
    manifest.fips_mode = node.fips().value();
    for (path, list) in node.mount_options().entries() {
        let options = BTreeSet::from_iter(list.get().unwrap_or_default());
        for option in &options {
            found.check(list.at(), mount_options::is_safe(path, *option));
        }
        if !options.is_empty() {
            manifest.mount_options.insert(path.clone(), options);
        }
    }
    for (name, entry) in node.checks().entries() {
        if let Some(check) = read_check(name, entry, parsed, found) {
            manifest.checks.insert(name.clone(), check);
        }
    }
    check_contradictions(node, found);
}

/// `None` if the entry is mistaken.
fn read_check(
    name: &str,
    entry: Field<CheckKeys>,
    parsed: &mut Parsed,
    found: &mut Diagnostics,
) -> Option<Check> {
    if !entry.run().is_given() {
        let what = format!("the check `{name}` has no `run`");
        let remedy = "add a command that fails unless the node is as it must be";
        found.error(entry.at(), Problem::new(what, remedy));
    }
    let run = entry.run().get()?;
    if parsed.insert(entry.run().at()) {
        shell::check(name, &run, entry.run().at(), found);
    }
    Some(Check {
        run,
        timeout_seconds: values::seconds(&entry.timeout().value()).ok()?,
        optional: !entry.required().value(),
        show_output: entry.show_output().value(),
    })
}

fn check_contradictions(node: Field<NodeKeys>, found: &mut Diagnostics) {
    let mut refuse = |at: Place, what: String| {
        // A baseline's entry has its own message.
        if !found.has_error_at(at) {
            found.error(at, Problem::new(what, "keep one of them"));
        }
    };
    let package_files = node.package_files().entries();
    let package_files = package_files.map(|(name, entry)| (name.as_str(), entry.at()));
    for (entry, at) in node.packages().texts().chain(package_files) {
        let mut absent = node.packages_absent().texts();
        if absent.any(|(name, _)| packages::is_named(entry, name)) {
            refuse(at, format!("`{entry}` is also in `packages_absent`"));
        }
    }
    for (unit, at) in node.services().texts() {
        let mut masked = node.services_masked().texts();
        if masked.any(|(other, _)| services::is_same(unit, other)) {
            refuse(at, format!("`{unit}` is also in `services_masked`"));
        }
    }
    // modprobe takes `-` and `_` for the same. Source: modprobe(8).
    let mut is_blocked = BTreeMap::new();
    for (name, entry) in node.modules().entries() {
        let blocked = entry.blocked().value();
        if is_blocked.insert(name.replace('-', "_"), blocked) == Some(!blocked) {
            let what = format!("`{name}` is both loaded and blocked, under two spellings");
            refuse(entry.at(), what);
        }
    }
}
