//! The recorded node's masks, mount table, package list and FIPS tool. The system suite has the real rpm, dpkg and mount.

use std::{collections::BTreeSet, fs};

use super::recording::Recording;

pub const MOUNTS: &str = "/proc/self/mountinfo";
pub const POLICY: &str = "/etc/crypto-policies/state/current";
/// The units that were masked when systemd last read its files.
const MASKED: &str = "/run/masked-units";

pub fn answer(system: &Recording, words: &[&str]) -> Option<(i32, String)> {
    let mut output = String::new();
    match *words {
        ["systemctl", "daemon-reload"] => read_units(system),
        ["systemctl", "show", _, "--", ref names @ ..] => {
            let blocks: Vec<String> = names.iter().map(|name| show(system, name)).collect();
            output = blocks.join("\n");
        }
        ["rpm", "--query", .., "--all"] => {
            for (name, version) in &system.state().packages {
                output += &format!("{name} {version}\n");
            }
        }
        ["rpm", "--query", "--list", ..] => {}
        ["mount", "-o", "rbind,rslave,rshared", _, target] => bind(system, target),
        ["mount", "-o", options, "none", target] => remount(system, options, target),
        ["fips-mode-setup", "--enable"] => {
            write(system, POLICY, "FIPS\n");
            let menu = system.read("/boot/grub/grub.cfg").replace(" fips=1", "");
            let menu = format!("{} fips=1\n", menu.trim_end());
            write(system, "/boot/grub/grub.cfg", &menu);
        }
        _ => return None,
    }
    Some((0, output))
}

fn write(system: &Recording, path: &str, text: &str) {
    system.append(path, "");
    fs::write(system.path(path), text).unwrap();
}

fn read_units(system: &Recording) {
    let mut masked = String::new();
    let entries = fs::read_dir(system.path("/etc/systemd/system"));
    for entry in entries.into_iter().flatten().map(Result::unwrap) {
        if fs::read_link(entry.path()).is_ok_and(|target| target.as_os_str() == "/dev/null") {
            masked += &format!("{}\n", entry.file_name().display());
        }
    }
    write(system, MASKED, &masked);
}

/// A unit's file holds its other properties, as systemctl would show them.
fn show(system: &Recording, name: &str) -> String {
    if !system.path(MASKED).exists() {
        read_units(system);
    }
    let file = system.read(&format!("/usr/lib/systemd/system/{name}"));
    let (load, properties) = if system.read(MASKED).lines().any(|it| it == name) {
        ("masked", "")
    } else if file.is_empty() {
        ("not-found", "")
    } else {
        ("loaded", &*file)
    };
    let state = system.state();
    let active = state.units.get(name).map_or("inactive", |unit| unit.0);
    let job = state.jobs.get(name).map_or("", |_| "7");
    format!("{properties}Id={name}\nLoadState={load}\nActiveState={active}\nJob={job}\n")
}

/// Onto a directory of the first mount.
fn bind(system: &Recording, target: &str) {
    let id = 100 + system.read(MOUNTS).lines().count();
    let line = format!("{id} 1 8:1 {target} {target} rw - xfs /dev/xvda1 rw\n");
    system.append(MOUNTS, &line);
}

fn remount(system: &Recording, options: &str, target: &str) {
    let kept = options
        .split(',')
        .filter(|word| *word == "rw" || word.starts_with("no"));
    let options = Vec::from_iter(BTreeSet::from_iter(kept)).join(",");
    let mut table = String::new();
    for line in system.read(MOUNTS).lines() {
        let mut fields: Vec<&str> = line.split(' ').collect();
        if fields[4] == target {
            fields[5] = &options;
        }
        table += &(fields.join(" ") + "\n");
    }
    write(system, MOUNTS, &table);
}
