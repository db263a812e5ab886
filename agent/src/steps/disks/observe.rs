//! Finds the instance-store disks by their model, or a volume by its name, and reads what each holds.

use std::{
    collections::BTreeMap,
    fs::File,
    os::unix::fs::OpenOptionsExt,
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::{Disk, Filesystem, report::Code};

use super::{OURS, formatting, volume};
use crate::{
    Failure, Result,
    host::{Command, Host, Root, mounts},
};

const MODEL: &str = "Amazon EC2 NVMe Instance Storage";

/// NVMe controllers are probed in the background early in the boot, normally within a second or two.
const LATE_DISK_WAIT: Duration = Duration::from_secs(20);

/// What a block device holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Contents {
    Blank,
    /// Our file system.
    Ours(Filesystem),
    /// A member of our array.
    Member,
    /// Anything else, and why it is left alone.
    Foreign(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Device {
    pub path: String,
    pub contents: Contents,
}

/// Our array, as the kernel has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Array {
    Running(Device),
    /// Not running. `held_by` is a device that has some of the members, and `size` is how many it should have.
    Apart {
        held_by: Option<String>,
        size: usize,
    },
}

/// Everything that the decision rests on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Storage {
    /// The instance-store disks, by serial number; or the one volume.
    pub disks: Vec<Device>,
    /// Present if any disk is a member.
    pub array: Option<Array>,
    /// The device that is mounted at the mount point.
    pub mounted: Option<String>,
    /// Whether an earlier run was cut off while formatting.
    pub half_formatted: bool,
}

pub(super) fn storage(host: &Host, disk: &Disk) -> Result<Storage> {
    let root = &host.root;
    if !host.is_live() && !root.exists("/sys/block") {
        // A scratch root has no hardware. Two stand-ins show what a typical instance would do.
        let blank = |number| Device { path: format!("/dev/INSTANCE-STORE-{number}"), contents: Contents::Blank };
        let contents = if disk.never_format { Contents::Ours(disk.filesystem) } else { Contents::Blank };
        let volume = disk.volume.as_ref().map(|name| vec![Device { path: format!("/dev/{name}"), contents }]);
        return Ok(Storage { disks: volume.unwrap_or(vec![blank(1), blank(2)]), ..Storage::default() });
    }
    let start = Instant::now();
    loop {
        let storage = look(host, disk)?;
        let members = storage.disks.iter().filter(|disk| disk.contents == Contents::Member).count();
        let expect_more = (storage.disks.is_empty() && !disk.optional)
            || matches!(storage.array, Some(Array::Apart { size, .. }) if members < size)
            || (storage.mounted.is_none() && controller_is_starting(root)?);
        if !expect_more || !host.has_systemd() || start.elapsed() > LATE_DISK_WAIT {
            return Ok(storage);
        }
        sleep(Duration::from_millis(250));
    }
}

fn attribute(root: &Root, path: String) -> String {
    root.peek(&path).unwrap_or_default().trim().to_owned()
}

/// Whether an NVMe controller has not yet said what it is, or is ours and has no disk yet.
fn controller_is_starting(root: &Root) -> Result<bool> {
    for name in root.list("/sys/class/nvme")? {
        let dir = format!("/sys/class/nvme/{name}");
        let has_disk = root.list(&dir)?.iter().any(|entry| entry.starts_with("nvme"));
        let starting = matches!(attribute(root, format!("{dir}/state")).as_str(), "new" | "resetting" | "connecting");
        if starting || (attribute(root, format!("{dir}/model")) == MODEL && !has_disk) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn look(host: &Host, disk: &Disk) -> Result<Storage> {
    let root = &host.root;
    let table = mounts::table(root);
    let blocks = root.list("/sys/block")?;
    let of = |name: &str, what: &str| attribute(root, format!("/sys/block/{name}/{what}"));
    let mut names: Vec<&String> = blocks
        .iter()
        .filter(|name| of(name, "hidden") != "1")
        .filter(|name| match &disk.volume {
            Some(wanted) => volume::is_mapped_as(host, name, &of(name, "device/model"), wanted),
            None => name.starts_with("nvme") && of(name, "device/model") == MODEL,
        })
        .collect();
    names.sort_by_cached_key(|name| of(name, "device/serial"));

    let mut storage =
        Storage { half_formatted: !disk.never_format && root.exists(&formatting(disk)), ..Storage::default() };
    let mut members = Vec::new();
    for name in names {
        let device = device(host, name, &table, disk.never_format)?;
        if device.contents == Contents::Member && disk.volume.is_none() {
            members.push(name.as_str());
        }
        storage.disks.push(device);
    }
    if !members.is_empty() {
        storage.array = Some(array(host, &members, &table)?);
    }
    let target = root.resolve(&disk.mount)?;
    storage.mounted =
        table.iter().rfind(|mount| root.resolve(&mount.target).is_ok_and(|found| found == target)).map(|mount| {
            blocks
                .iter()
                .find(|name| of(name, "dev") == mount.device)
                .map_or(format!("device {}", mount.device), |name| format!("/dev/{name}"))
        });
    Ok(storage)
}

fn array(host: &Host, members: &[&str], table: &[mounts::Mount]) -> Result<Array> {
    let root = &host.root;
    let holder = || members.iter().find_map(|name| root.list(&format!("/sys/block/{name}/holders")).ok()?.pop());
    let is_running = |name: &String| {
        !matches!(attribute(root, format!("/sys/block/{name}/md/array_state")).as_str(), "" | "clear" | "inactive")
    };
    if holder().filter(is_running).is_none() && host.has_systemd() {
        // udev assembles arrays too. If the wait fails, the look below still tells the truth.
        let _ = Command::new(["udevadm", "settle", "--timeout=20"]).run(None);
    }
    match holder() {
        Some(name) if is_running(&name) => Ok(Array::Running(device(host, &name, table, false)?)),
        held_by => {
            let examined =
                Command::new(["mdadm", "--examine", "--export", &format!("/dev/{}", members[0])]).succeed(None)?;
            let size = pairs(&examined.output).get("MD_DEVICES").and_then(|size| size.parse().ok());
            // An array of unknown size is never taken for complete, nor for lost.
            Ok(Array::Apart { held_by: held_by.map(|name| format!("/dev/{name}")), size: size.unwrap_or(usize::MAX) })
        }
    }
}

/// With `adopts`, a file system counts as ours whatever its label.
fn device(host: &Host, name: &str, table: &[mounts::Mount], adopts: bool) -> Result<Device> {
    let (root, path, dir) = (&host.root, format!("/dev/{name}"), format!("/sys/block/{name}"));
    let number = attribute(root, format!("{dir}/dev"));
    let mounted_at = table.iter().find(|mount| mount.device == number).map(|mount| &mount.target);
    let contents = if root.list(&dir)?.iter().any(|entry| entry.starts_with(name)) {
        Contents::Foreign("is partitioned".into())
    } else {
        match (signature(host, &path, adopts)?, mounted_at, root.list(&format!("{dir}/holders"))?.pop()) {
            (ours @ (Contents::Ours(_) | Contents::Member), ..) => ours,
            (_, Some(target), _) => Contents::Foreign(format!("is mounted at {target}")),
            (_, _, Some(holder)) => Contents::Foreign(format!("is part of /dev/{holder}")),
            (Contents::Blank, ..) if host.is_live() => claimable(&path)?,
            (other, ..) => other,
        }
    };
    Ok(Device { path, contents })
}

/// `blkid` also finds nothing on a disk that it cannot read, or that a program holds raw.
fn claimable(path: &str) -> Result<Contents> {
    use std::io::Read;
    let opened = File::options().read(true).custom_flags(nix::libc::O_EXCL).open(path);
    match opened.and_then(|mut disk| disk.read_exact(&mut [0; 4096])) {
        Ok(()) => Ok(Contents::Blank),
        Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {
            Ok(Contents::Foreign("is held by another program".into()))
        }
        Err(error) => Err(Failure::io("read", path)(error)),
    }
}

/// Asks what is on a device, bypassing every cache.
fn signature(host: &Host, path: &str, adopts: bool) -> Result<Contents> {
    if !host.is_live() {
        return Ok(Contents::Blank);
    }
    let probe = Command::new(["blkid", "-p", "-o", "export", path]).run(None)?;
    match probe.code() {
        Some(0) => Ok(classify(&pairs(&probe.output), adopts)),
        Some(2) => Ok(Contents::Blank),
        Some(8) => Ok(Contents::Foreign("carries several signatures".into())),
        _ => Err(probe.failure(Code::ToolFailed, &format!("`blkid` on {path}"))),
    }
}

fn classify(tags: &BTreeMap<&str, &str>, adopts: bool) -> Contents {
    let label = tags.get("LABEL").copied().unwrap_or_default();
    match (tags.get("TYPE").copied(), tags.get("PTTYPE")) {
        // mdadm puts the host's name and a colon before an array's.
        (Some("linux_raid_member"), _) if label.rsplit(':').next() == Some(OURS) => Contents::Member,
        (Some(kind), _) => match kind.parse() {
            Ok(filesystem) if label == OURS || adopts => Contents::Ours(filesystem),
            _ => Contents::Foreign(format!("holds someone else's {kind}")),
        },
        (None, Some(kind)) => Contents::Foreign(format!("has a {kind} partition table")),
        (None, None) => Contents::Blank,
    }
}

fn pairs(output: &str) -> BTreeMap<&str, &str> {
    output.lines().filter_map(|line| line.split_once('=')).collect()
}
