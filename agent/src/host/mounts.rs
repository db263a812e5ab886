//! Mounts, and moving a directory's contents onto another file system.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::Filesystem;

use super::{Command, Host, Root};
use crate::{Failure, Result};

/// mdadm waits only a few seconds for udev, which a busy first boot can outlast.
const DEVICE_WAIT: Duration = Duration::from_secs(60);

/// One line of the mount table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// `MAJOR:MINOR` of its device.
    pub device: String,
    pub target: String,
    /// Its file system's type.
    pub kind: String,
}

/// The mount table, oldest first.
pub fn table(root: &Root) -> Vec<Mount> {
    let text = root.peek("/proc/self/mountinfo").unwrap_or_default();
    let parse = |line: &str| {
        let mut fields = line.split(' ');
        Some(Mount {
            device: fields.nth(2)?.into(),
            target: fields.nth(1)?.into(),
            kind: fields.skip_while(|field| *field != "-").nth(1).unwrap_or_default().into(),
        })
    };
    text.lines().filter_map(parse).collect()
}

/// Whether what is written at `path` is gone after a reboot.
pub fn is_volatile(root: &Root, path: &str) -> bool {
    let real = root.resolve(path).unwrap_or_default();
    let holder = table(root).into_iter().filter(|mount| real.starts_with(&mount.target));
    holder.max_by_key(|mount| mount.target.len()).is_some_and(|mount| matches!(&*mount.kind, "tmpfs" | "ramfs"))
}

/// Waits until `path` exists. If it never does, the tool that needs it says so.
pub fn await_device(host: &Host, path: &str) {
    let start = Instant::now();
    while host.has_systemd() && !host.root.exists(path) && start.elapsed() < DEVICE_WAIT {
        sleep(Duration::from_millis(20));
    }
}

/// Mounts a device with `noatime`, or binds a directory if `filesystem` is `None`.
pub fn mount(root: &Root, source: &str, target: &str, filesystem: Option<Filesystem>) -> Result<()> {
    let _turn = super::systemd::undisturbed();
    mount_call(source, &root.make_dirs(target)?, filesystem).map_err(Failure::io(&format!("mount {source} at"), target))
}

#[cfg(target_os = "linux")]
fn mount_call(source: &str, target: &Path, filesystem: Option<Filesystem>) -> nix::Result<()> {
    use nix::mount::MsFlags;
    let flags = if filesystem.is_some() { MsFlags::MS_NOATIME } else { MsFlags::MS_BIND };
    nix::mount::mount(Some(source), target, filesystem.map(Filesystem::as_str), flags, None::<&str>)
}

#[cfg(not(target_os = "linux"))]
fn mount_call(_: &str, _: &Path, _: Option<Filesystem>) -> nix::Result<()> {
    Err(nix::Error::ENOSYS)
}

/// Makes `copy` a whole copy of the directory `original`, which stays as it is. The files in
/// `overlay` are put on top. `copy` appears only when it is complete and on the disk.
pub fn seed(root: &Root, original: &str, overlay: Option<&str>, copy: &str) -> Result<()> {
    let source = root.make_dirs(original)?;
    let draft = format!("{copy}.nodeprep-draft");
    if root.exists(&draft) {
        fs::remove_dir_all(root.resolve(&draft)?).map_err(Failure::io("remove", &draft))?;
    }
    let real_draft = root.make_dirs(&draft)?;
    // `cp -a` keeps owners, modes, times, hard links, device nodes and extended attributes.
    let cp = Command::new(["cp", "--archive", "--one-file-system"]);
    cp.clone().args([format!("{original}/."), draft.clone()]).succeed(None)?;
    if let Some(overlay) = overlay {
        for name in root.list(overlay)? {
            cp.clone().args([format!("{overlay}/{name}"), draft.clone()]).succeed(None)?;
        }
    }
    let real_copy = root.resolve(copy)?;
    let finish = || -> io::Result<()> {
        let model = source.metadata()?;
        std::os::unix::fs::chown(&real_draft, Some(model.uid()), Some(model.gid()))?;
        fs::set_permissions(&real_draft, model.permissions())?;
        flush(&real_draft)?;
        fs::rename(&real_draft, &real_copy)
    };
    finish().map_err(Failure::io("create", copy))
}

/// Writes out everything that is pending on the file system of `path`.
pub fn flush(path: &Path) -> io::Result<()> {
    let handle = fs::File::open(path)?;
    #[cfg(target_os = "linux")]
    return Ok(nix::unistd::syncfs(handle)?);
    #[cfg(not(target_os = "linux"))]
    handle.sync_all()
}
