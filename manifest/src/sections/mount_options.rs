//! Restrictions on what a mounted file system allows.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::files;
use crate::{
    Problem,
    image::Image,
    problem::Problems,
    rules::{Verdict, expect, made_of},
    section::{Claim, Entry, Item, Section, step_if_used},
};

/// The name of its step.
pub const STEP: &str = "mount-options";

/// Where the options are kept for the next boot.
pub const FSTAB: &str = "/etc/fstab";

/// The node's programs, the pods' volumes, the images and the devices are under these.
const NEED_EVERYTHING: [&str; 14] = [
    "/dev/pts",
    "/etc/eks",
    "/opt/cni",
    "/run/containerd",
    "/snap",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/sbin",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/lib/nodeprep",
];

crate::string_enum! {
    /// One restriction.
    MountOption {
        /// Device files do not work.
        Nodev = "nodev",
        /// Programs do not run.
        Noexec = "noexec",
        /// Programs gain no rights from their mode.
        Nosuid = "nosuid",
    }
}

/// Options by mount point.
#[derive(Clone, Copy)]
pub struct MountOptions<'a>(pub &'a BTreeMap<String, BTreeSet<MountOption>>);

/// What names one option of one mount point among the step's items.
pub fn item_name(path: &str, option: MountOption) -> String {
    format!("{path} {option}")
}

impl Section for MountOptions<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        for (path, options) in self.0 {
            problems.check("mount_options", mount_point(path));
            problems.require("mount_options", !options.is_empty(), "it has no option");
            for option in options {
                problems.check("mount_options", is_safe(path, *option));
            }
        }
    }

    fn claims(&self, _: &Image) -> Vec<Claim> {
        if self.0.is_empty() {
            return Vec::new();
        }
        vec![Claim::file("mount_options", FSTAB)]
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used(STEP, !self.0.is_empty())
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(path, options): (&String, &BTreeSet<MountOption>)| {
            let words: Vec<&str> = options.iter().map(|option| option.as_str()).collect();
            let description = format!("{path}: {}", words.join(", "));
            Entry::named("mount", path, options, description)
        };
        self.0.iter().map(entry).collect()
    }

    fn items(&self) -> Vec<Item> {
        let mut items = Vec::new();
        for (path, options) in self.0 {
            for option in options {
                let expected = format!("{path} is mounted with {option}");
                items.push(Item::new(STEP, item_name(path, *option), expected));
            }
        }
        items
    }
}

/// A directory whose mount may be restricted.
pub fn mount_point(path: &str) -> Verdict {
    expect(
        files::is_plain_path(path) && made_of(path, "/-_."),
        path,
        "a directory below `/`",
        "write it like `/dev/shm`, with letters, digits and `-_.`",
    )
}

/// Fails if the option would keep the node from booting, or pods from running.
///
/// A bind mount keeps the options of its source, so they would reach the pods' volumes too. Source: mount(2).
pub fn is_safe(path: &str, option: MountOption) -> Verdict {
    let overlaps =
        |needed: &&&str| Path::new(needed).starts_with(path) || Path::new(path).starts_with(needed);
    let needed = NEED_EVERYTHING.iter().find(overlaps);
    let breaks = match (option, needed) {
        (MountOption::Noexec, Some(needed)) if !needed.starts_with("/dev") => Some(needed),
        (MountOption::Nodev, Some(needed)) if needed.starts_with("/dev") => Some(needed),
        _ => None,
    };
    match breaks {
        Some(needed) => Err(Problem::new(
            format!("`{option}` on {path} would reach {needed}, and pods would not run"),
            "leave it out; hardening guides exempt Kubernetes nodes",
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::{MountOption::Noexec, is_safe};

    #[test]
    fn noexec_is_refused_above_and_below_what_pods_need() {
        for path in [
            "/var",
            "/opt/cni/bin",
            "/usr/lib64",
            "/var/lib/kubelet/pods",
        ] {
            assert!(is_safe(path, Noexec).is_err(), "{path}");
        }
        for path in ["/dev/shm", "/var/log", "/var/lib/kubelet-notes"] {
            assert!(is_safe(path, Noexec).is_ok(), "{path}");
        }
    }
}
