//! Reads `[node.disks]`, and ties each named volume to its device.

use std::collections::BTreeMap;

use nodeprep_manifest::{Disk, Problem, sections};

use super::{
    Compute,
    diagnostics::{Diagnostics, closest},
    tree::Node,
    values,
};

const DEFAULT_MOUNT: &str = "/mnt/k8s-disks/0";
const DEFAULT_BINDS: [&str; 3] = ["kubelet", "containerd", "pod-logs"];

pub fn read(node: &Node, compute: &Compute, found: &mut Diagnostics) -> BTreeMap<String, Disk> {
    let mut disks: BTreeMap<String, Disk> = BTreeMap::new();
    for (name, entry) in node.entries("disks") {
        let Some(disk) = disk(name, entry, compute, found) else { continue };
        let place = entry.get("bind").map_or(entry.place_of("mount"), |bind| bind.at);
        let is_sound = found.check(place, sections::disks::layout(&disk)).is_some()
            && found
                .check(entry.at, disks.values().try_for_each(|other| sections::disks::apart(&disk, other)))
                .is_some();
        disks.extend(is_sound.then(|| (name.clone(), disk)));
    }
    disks
}

fn disk(name: &str, entry: &Node, compute: &Compute, found: &mut Diagnostics) -> Option<Disk> {
    let volume = entry.text("source").and_then(|source| source.strip_prefix("volume:")).map(str::trim);
    let device = volume.map(|volume| device(volume, compute)).transpose();
    let device = found.check(entry.place_of("source"), device)?;
    let never_format = entry.text("format") == Some("never");
    let has_snapshot = volume.is_some_and(|volume| compute.volumes[volume].snapshot.is_some());
    if never_format && !has_snapshot {
        let what = "`format = \"never\"` needs a volume from a snapshot: any other disk starts blank";
        found.error(entry.place_of("format"), Problem::new(what, "give the volume a `snapshot`, or remove `format`"));
    } else if has_snapshot && !never_format {
        let what = "this volume starts from a snapshot, and the node refuses a disk that holds someone else's data";
        found.warn(entry.place_of("source"), Problem::new(what, "add `format = \"never\"` to mount it as it is"));
    }
    let names = match entry.raw("bind") {
        None if volume.is_none() => DEFAULT_BINDS.map(str::to_owned).into(),
        _ => entry.strings("bind"),
    };
    let default_mount = volume.map_or(DEFAULT_MOUNT.into(), |_| format!("/mnt/{name}"));
    Some(Disk {
        mount: entry.text("mount").map_or(default_mount, |mount| values::directory(mount).into()),
        filesystem: entry.parsed("filesystem").unwrap_or_default(),
        bind: names.iter().map(|name| values::bind_path(name).to_owned()).collect(),
        optional: entry.flag("required") == Some(false),
        volume: device,
        never_format,
    })
}

fn device(volume: &str, compute: &Compute) -> Result<String, Problem> {
    compute.devices().find(|(name, _)| *name == volume).map(|(_, device)| device).ok_or_else(|| {
        let remedy = match closest(volume, compute.volumes.keys().map(String::as_str)) {
            Some(meant) => format!("did you mean `volume:{meant}`?"),
            None => format!("add `volumes.{volume} = {{ size_gib = ... }}` to each group that gets this disk"),
        };
        Problem::new(format!("a group that gets this disk has no volume `{volume}`"), remedy)
    })
}
