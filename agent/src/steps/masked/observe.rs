//! Finds the units that the entries stand for, and how each stands.

use std::path::Path;

use nodeprep_manifest::{layout::units, sections::services_masked::mask_path};

use crate::{
    Result,
    platform::Host,
    sys::{Root, systemd},
};

/// A link to this masks a unit. Source: systemd.unit(5).
pub const NOTHING: &str = "/dev/null";

/// Where images and packages keep their units.
const UNIT_DIRS: [&str; 4] = [
    units::DIR,
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// One unit that must be masked.
pub struct Target {
    /// Its full name.
    pub unit: String,
    /// The manifest's entry for whose sake it is masked.
    pub entry: String,
    /// Whether the link is there.
    pub is_masked: bool,
    /// Whether systemd holds a definition of it, which it could start.
    pub is_loaded: bool,
    /// Whether it runs, or is about to.
    pub runs: bool,
}

pub fn is_masked(root: &Root, unit: &str) -> bool {
    root.read_link(&mask_path(unit)).as_deref() == Some(Path::new(NOTHING))
}

/// The entries' units, and for a service also its sockets and the unit of which it is an alias.
///
/// systemd no longer shows those ties once they are masked. So `earlier` has each unit that was masked, with its entry's.
pub fn targets(
    host: &Host,
    entries: &[String],
    earlier: Vec<(&String, &String)>,
) -> Result<Vec<Target>> {
    let root = &host.root;
    let mut targets = Vec::new();
    for entry in entries {
        add(&mut targets, root, &units::full_name(entry), entry);
    }
    for entry in entries {
        let name = units::full_name(entry);
        if let Some(stem) = name.strip_suffix(".service") {
            let socket = format!("{stem}.socket");
            let has_file = |dir: &&str| root.entry(&format!("{dir}/{socket}")).is_some();
            if UNIT_DIRS.iter().any(has_file) {
                add(&mut targets, root, &socket, entry);
            }
        }
        for (unit, _) in earlier.iter().filter(|(_, owner)| **owner == name) {
            add(&mut targets, root, unit, entry);
        }
    }
    // As a rule, one call settles all of them.
    let mut asked = 0;
    while host.is_booted() && asked < targets.len() {
        let names: Vec<String> = targets[asked..].iter().map(|it| it.unit.clone()).collect();
        for shown in systemd::show(host, "Id,ActiveState,Job,TriggeredBy", &names)? {
            let target = &mut targets[asked];
            asked += 1;
            target.is_loaded = !matches!(shown.value("LoadState"), "masked" | "not-found");
            target.runs = !matches!(shown.value("ActiveState"), "inactive" | "failed")
                || !matches!(shown.value("Job"), "" | "0");
            // Other aliases stand alone: `ctrl-alt-del.target` is one of `reboot.target`.
            if !target.unit.ends_with(".service") {
                continue;
            }
            let entry = target.entry.clone();
            let sockets = shown.units("TriggeredBy");
            let sockets = sockets.iter().filter(|unit| unit.ends_with(".socket"));
            for unit in shown.units("Id").iter().chain(sockets) {
                add(&mut targets, root, unit, &entry);
            }
        }
    }
    Ok(targets)
}

fn add(targets: &mut Vec<Target>, root: &Root, unit: &str, entry: &str) {
    if targets.iter().all(|known| known.unit != unit) {
        targets.push(Target {
            unit: unit.into(),
            entry: entry.into(),
            is_masked: is_masked(root, unit),
            is_loaded: false,
            runs: false,
        });
    }
}
