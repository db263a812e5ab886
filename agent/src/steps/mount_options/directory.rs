//! One directory of `mount_options`: how it is mounted, what is in its way, and its line for `/etc/fstab`.

use std::{collections::BTreeSet, path::Path};

use nodeprep_manifest::{
    MountOption,
    layout::{paths, units},
    report::Code,
    sections::{disks::CONTAINERD_DIR, mount_options::FSTAB},
};

use super::{
    actions::{BIND, place},
    fstab::Fstab,
    table::Place,
};
use crate::{Failure, Result, engine::Spec, platform::Host};

/// systemd mounts these itself, and then remounts them with the options of their lines.
/// Source: systemd-remount-fs.service(8).
const MOUNTED_BY_SYSTEMD: [&str; 2] = ["/dev/shm", "/run"];

pub struct Directory {
    pub path: String,
    /// `None` where the mounts say nothing of the node's.
    pub place: Option<Place>,
    /// Why it is not a plain directory, if it is not.
    flaw: Option<String>,
    /// The options with which the image's unit mounts it. They give a size as a share of the memory, unlike the mount table.
    unit_options: Option<String>,
}

impl Directory {
    pub fn observe(host: &Host, spec: Spec, path: &str) -> Result<Self> {
        let root = &host.root;
        let mut directory = Self {
            path: path.into(),
            place: None,
            flaw: None,
            unit_options: None,
        };
        if !host.runs_programs() || (spec.is_baking && !host.is_booted()) {
            return Ok(directory);
        }
        let real = root.canonical(path)?;
        if real != Path::new(path) {
            directory.flaw = Some(format!("{path} is a link to {}", real.display()));
        } else if !root.metadata(path).is_some_and(|found| found.is_dir()) {
            directory.flaw = Some(format!("there is no directory {path}"));
        }
        let mut found = place(host, path)?;
        if found.mount.kind == "autofs" {
            // This has it mounted.
            root.list(path)?;
            found = place(host, path)?;
        }
        directory.place = Some(found);
        for dir in [units::DIR, "/usr/lib/systemd/system"] {
            if let Some(text) = root.read_text(&format!("{dir}/{}", units::mount_unit(path)))? {
                let mut lines = text.lines().rev();
                let options = lines.find_map(|line| line.trim().strip_prefix("Options="));
                directory.unit_options = options.map(|it| it.replace("%%", "%"));
                break;
            }
        }
        Ok(directory)
    }

    /// Why it cannot be restricted now.
    pub fn obstacle(&self, spec: Spec, fstab: &Fstab) -> Option<Failure> {
        let path = &self.path;
        let wrong_image = |what: &str| {
            let message = format!("{what}; name another directory in `mount_options`");
            Some(Failure::new(Code::WrongImage, message))
        };
        if let Some(flaw) = &self.flaw {
            return wrong_image(flaw);
        }
        if self.place.as_ref()?.is_mount_point {
            return None;
        }
        if fstab.mounts_another(path) {
            return wrong_image(&format!("{FSTAB} lists {path}, but it is not mounted"));
        }
        let mut of_pods = [paths::KUBELET_DIR, CONTAINERD_DIR].into_iter();
        if spec.is_serving && of_pods.any(|dir| Path::new(dir).starts_with(path)) {
            let message = format!(
                "{path} is no mount point, and no update mounts over the pods' files; replace the node"
            );
            return Some(Failure::new(Code::NotLive, message));
        }
        None
    }

    /// Gives it a line, if it has none and one can be known to mount just what is there now.
    /// Without one, the agent restricts it anew on each boot.
    pub fn add_line(&self, spec: Spec, fstab: &mut Fstab) {
        let path = self.path.as_str();
        let Some(place) = &self.place else { return };
        // The agent mounts its disks later in the boot, and not over another mount.
        let mut on_disks = spec.manifest.disks.values().flat_map(|it| it.directories());
        if fstab.has_line(path) || on_disks.any(|dir| Path::new(path).starts_with(dir)) {
            return;
        }
        let mut words: Vec<&str> = Vec::new();
        let is_tmpfs = place.mount.kind == "tmpfs";
        let (source, kind) = if !place.is_mount_point || place.is_bound_to_itself {
            words.push(BIND);
            (path, "none")
        } else if is_tmpfs && MOUNTED_BY_SYSTEMD.contains(&path) {
            ("tmpfs", "tmpfs")
        } else if is_tmpfs && let Some(options) = &self.unit_options {
            // The line takes the place of the unit. With `nofail`, the boot would no longer wait for it.
            words.extend(options.split_terminator(','));
            words.push("x-systemd.before=local-fs.target");
            ("tmpfs", "tmpfs")
        } else {
            return;
        };
        words.extend(place.other_options());
        fstab.add_line(source, path, kind, &words.join(","));
        for option in self.inherited(spec, place) {
            fstab.add_option(path, option);
        }
    }

    /// The restrictions that it has without an entry of its own, once the directories above it have theirs.
    fn inherited(&self, spec: Spec, place: &Place) -> BTreeSet<MountOption> {
        let mut inherited = place.restrictions();
        for (above, options) in &spec.manifest.mount_options {
            let is_above = *above != self.path && Path::new(&self.path).starts_with(above);
            if is_above && Path::new(above).starts_with(&place.mount.target) {
                inherited.extend(options);
            }
        }
        inherited
    }
}
