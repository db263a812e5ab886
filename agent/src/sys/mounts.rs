//! Mounts, and copying a directory onto another file system.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use nodeprep_manifest::Filesystem;

use super::{command::Command, machine::Machine, root::Root, systemd};
use crate::{Failure, Result};

/// One line of the mount table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub id: String,
    /// The id of the mount that it stands on.
    pub parent: String,
    /// `MAJOR:MINOR` of its device.
    pub device: String,
    /// The directory of its file system that it shows.
    pub root: String,
    pub target: String,
    /// Its own options, without those of its file system.
    pub options: String,
    /// Its file system's type.
    pub kind: String,
}

/// The mount table, oldest first. It is empty where there is no `/proc`.
pub fn table(root: &Root) -> Result<Vec<Mount>> {
    let text = root.read_text("/proc/self/mountinfo")?.unwrap_or_default();
    let parse = |line: &str| {
        let mut fields = line.split(' ');
        Some(Mount {
            id: fields.next()?.into(),
            parent: fields.next()?.into(),
            device: fields.next()?.into(),
            root: fields.next()?.into(),
            target: fields.next()?.into(),
            options: fields.next().unwrap_or_default().into(),
            kind: fields
                .skip_while(|field| *field != "-")
                .nth(1)
                .unwrap_or_default()
                .into(),
        })
    };
    Ok(text.lines().filter_map(parse).collect())
}

/// Whether what is written at `path` is gone after a reboot.
pub fn is_volatile(root: &Root, path: &str) -> Result<bool> {
    let real = root.canonical(path)?;
    let innermost = table(root)?
        .into_iter()
        .filter(|mount| real.starts_with(&mount.target))
        .max_by_key(|mount| mount.target.len());
    Ok(innermost.is_some_and(|mount| matches!(&*mount.kind, "tmpfs" | "ramfs")))
}

/// A mount point somewhere inside `dir`, which a mount on `dir` would hide.
pub fn nested(root: &Root, table: &[Mount], dir: &str) -> Result<Option<String>> {
    let dir = root.canonical(dir)?;
    let is_inside = |target: &Path| target != dir && target.starts_with(&dir);
    Ok(table
        .iter()
        .map(|mount| &mount.target)
        .find(|target| is_inside(Path::new(target)))
        .cloned())
}

/// Mounts a device with `noatime`, or binds a directory if `filesystem` is `None`.
pub fn mount(
    machine: &Machine,
    source: &str,
    target: &str,
    filesystem: Option<Filesystem>,
) -> Result<()> {
    let _turn = systemd::undisturbed();
    let real = machine.root.make_dirs(target)?;
    machine
        .mount(source, &real, filesystem)
        .map_err(Failure::io(&format!("mount {source} at"), target))
}

/// Has the image's `mount` bind a directory, or change the options of a mount.
pub fn run_tool(machine: &Machine, options: &str, source: &str, target: &str) -> Result<()> {
    let _turn = systemd::undisturbed();
    let command = Command::new(["mount", "-o", options, source, target]);
    machine.succeed(&command, None).map(drop)
}

pub fn unmount(machine: &Machine, target: &str) -> Result<()> {
    let _turn = systemd::undisturbed();
    machine
        .unmount(&machine.root.resolve(target)?)
        .map_err(Failure::io("unmount", target))
}

/// Copies `source` into the directory `target`, with owners, modes, times, hard links, device nodes and extended attributes.
pub fn copy_into(machine: &Machine, source: &str, target: &str) -> Result<()> {
    machine
        .succeed(
            &Command::new(["cp", "--archive", "--one-file-system", source, target]),
            None,
        )
        .map(drop)
}

/// Makes `copy` a whole copy of the directory `original`, which stays as it is. The files in
/// `overlay` are put on top. `copy` appears only when it is complete and on the disk.
pub fn copy_directory(
    machine: &Machine,
    original: &str,
    overlay: Option<&str>,
    copy: &str,
) -> Result<()> {
    let root = &machine.root;
    let source = root.make_dirs(original)?;
    let draft = format!("{copy}.nodeprep-draft");
    if root.exists(&draft) {
        fs::remove_dir_all(root.resolve(&draft)?).map_err(Failure::io("remove", &draft))?;
    }
    let real_draft = root.make_dirs(&draft)?;
    copy_into(machine, &format!("{original}/."), &draft)?;
    if let Some(overlay) = overlay {
        for name in root.list(overlay)? {
            copy_into(machine, &format!("{overlay}/{name}"), &draft)?;
        }
    }
    let real_copy = root.resolve(copy)?;
    let finish = || -> io::Result<()> {
        let model = source.metadata()?;
        std::os::unix::fs::chown(&real_draft, Some(model.uid()), Some(model.gid()))?;
        fs::set_permissions(&real_draft, model.permissions())?;
        machine.flush(&real_draft)?;
        fs::rename(&real_draft, &real_copy)
    };
    finish().map_err(Failure::io("create", copy))
}
