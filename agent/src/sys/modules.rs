//! Whether the running kernel has a module, and whether it could let go of it.

use super::root::Root;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// It is loaded, and nothing holds it.
    Idle,
    /// It is loaded, and cannot be unloaded. These are the other modules among its users.
    InUse(Vec<String>),
    BuiltIn,
}

pub fn presence(root: &Root, name: &str) -> Presence {
    let name = name.replace('-', "_");
    let folder = format!("/sys/module/{name}");
    // A module that is built in has a folder only if it has parameters or a version, and never this file.
    // Source: torvalds/linux, `Documentation/ABI/stable/sysfs-module`.
    let Some(count) = root.peek(&format!("{folder}/refcnt")) else {
        if root.exists(&folder) || is_listed_as_built_in(root, &name) {
            return Presence::BuiltIn;
        }
        return Presence::Absent;
    };
    if count.trim() == "0" && !is_permanent(root, &name) {
        return Presence::Idle;
    }
    // The names are only for a message.
    Presence::InUse(root.list(&format!("{folder}/holders")).unwrap_or_default())
}

/// The release of the kernel that runs.
pub fn kernel_release(root: &Root) -> Option<String> {
    Some(root.peek("/proc/sys/kernel/osrelease")?.trim().into())
}

fn is_listed_as_built_in(root: &Root, name: &str) -> bool {
    let list = kernel_release(root)
        .and_then(|release| root.peek(&format!("/lib/modules/{release}/modules.builtin")));
    let ending = format!("/{name}.ko");
    list.is_some_and(|list| {
        list.replace('-', "_")
            .lines()
            .any(|it| it.ends_with(&ending))
    })
}

/// One that has no code to unload itself.
fn is_permanent(root: &Root, name: &str) -> bool {
    let is_its_line = |line: &str| line.split(' ').next() == Some(name);
    root.peek("/proc/modules").is_some_and(|table| {
        let mut lines = table.lines();
        lines.any(|line| is_its_line(line) && line.contains("[permanent]"))
    })
}
