//! Finds the mount that a path really leads to. Source: proc_pid_mountinfo(5).

use std::{collections::BTreeSet, path::Path};

use nodeprep_manifest::MountOption;

use crate::sys::mounts::Mount;

/// How a directory is mounted.
pub struct Place {
    /// The mount that holds it.
    pub mount: Mount,
    pub is_mount_point: bool,
    /// Whether it is a mount point that shows just what is underneath.
    pub is_bound_to_itself: bool,
}

impl Place {
    /// The table also lists mounts that others cover, in any order. So this goes down from the root, as the kernel does.
    pub fn of(table: &[Mount], path: &str) -> Option<Self> {
        let is_on_the_way = |mount: &&Mount| Path::new(path).starts_with(&mount.target);
        let mut ahead: Vec<&Mount> = table.iter().filter(is_on_the_way).collect();
        let mut passed: Vec<&Mount> = Vec::new();
        loop {
            let is_next = |mount: &Mount| match passed.last() {
                Some(last) => mount.parent == last.id,
                None => mount.parent == mount.id || table.iter().all(|it| it.id != mount.parent),
            };
            // Of two on the same mount, the one nearer the root covers the other.
            let next = (0..ahead.len()).rev().filter(|at| is_next(ahead[*at]));
            match next.min_by_key(|at| ahead[*at].target.len()) {
                Some(at) => passed.push(ahead.remove(at)),
                None => break,
            }
        }
        let mount = passed.pop()?;
        let is_mount_point = mount.target == path;
        let shows_the_same = |under: &&Mount| {
            let rest = Path::new(path).strip_prefix(&under.target);
            under.device == mount.device
                && rest
                    .is_ok_and(|rest| Path::new(&under.root).join(rest) == Path::new(&mount.root))
        };
        Some(Self {
            mount: mount.clone(),
            is_mount_point,
            is_bound_to_itself: is_mount_point && passed.last().is_some_and(shows_the_same),
        })
    }

    pub fn has(&self, option: &str) -> bool {
        self.mount.options.split(',').any(|word| word == option)
    }

    pub fn restrictions(&self) -> BTreeSet<MountOption> {
        let all = MountOption::ALL.iter().copied();
        all.filter(|option| self.has(option.as_str())).collect()
    }

    /// Its other options that a remount would clear unless they are named. The kernel keeps those for access times.
    /// Source: mount(2), "Remounting an existing mount".
    pub fn other_options(&self) -> Vec<&'static str> {
        let all = ["ro", "rw", "nosymfollow"].into_iter();
        all.filter(|option| self.has(option)).collect()
    }
}
