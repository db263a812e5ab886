//! Puts a file system on the instance-store disks or a named volume, and moves directories onto it.
//!
//! Nothing is written to `fstab` or `mdadm.conf`. Each boot finds the disks by what they are and
//! what they hold, so there is no name or UUID to go stale after a stop and start.

mod layout;
mod observe;
mod volume;

use nodeprep_manifest::{Disk, KNOWN_BINDS, report::Code};

use super::{Context, HEADER, Step, kubelet, restart::Debt};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, selinux, systemd},
    units,
};

/// The array's name and the file system's label. They are how we know our own disks.
const OURS: &str = "nodeprep";

/// Present from before formatting starts until it has ended. A file system of ours that is found
/// beside this mark is half made and was never mounted.
fn formatting(disk: &Disk) -> String {
    format!("/var/lib/nodeprep/{}.pending", disk.volume.as_deref().unwrap_or("disks"))
}

/// `disks` for the instance store, and `disk:NAME` for each volume.
pub(super) fn steps(context: Context<'_>) -> Vec<Step<'_>> {
    let volumes = context.manifest().disks.iter().filter(|(_, disk)| disk.volume.is_some());
    let volumes = volumes.map(|(name, disk)| Step::new(format!("disk:{name}"), move || one(context, disk)));
    [context.step("disks", instance_store)].into_iter().chain(volumes).collect()
}

/// Also lets go of the services whose directories no disk binds any more.
fn instance_store(context: Context) -> Result<Plan> {
    let disks = || context.manifest().disks.values();
    let mut plan = disks().find(|disk| disk.volume.is_none()).map_or(Ok(Plan::default()), |disk| one(context, disk))?;
    shadow_amazons_tool(&mut plan, context.host, disks().any(|disk| disk.volume.is_none()))?;
    let is_unbound = |path: &str| !disks().any(|disk| disk.bind.iter().any(|bound| bound == path));
    hold_owners_back(&mut plan, context.host, is_unbound, false)?;
    Ok(plan)
}

/// Karpenter counts the array's capacity only if it may also tell the bootstrap to build one, and
/// Amazon's tool would take the disks although they are in use. It is looked for on the `PATH`.
fn shadow_amazons_tool(plan: &mut Plan, host: &Host, has_array: bool) -> Result<()> {
    const SHADOW: &str = "/usr/local/sbin/setup-local-disks";
    let script = format!("#!/bin/sh\n{HEADER}echo 'nodeprep manages the instance-store disks'\n");
    if has_array && host.root.exists("/usr/bin/setup-local-disks") {
        let write = plan.need_file(&host.root, SHADOW, script, 0o755)?;
        plan.actions.extend(write);
    } else if host.root.peek(SHADOW) == Some(script) {
        plan.push(Action::Remove(SHADOW.into()));
    }
    Ok(())
}

fn one(context: Context, disk: &Disk) -> Result<Plan> {
    let storage = observe::storage(context.host, disk)?;
    let (mut plan, layout) =
        if disk.volume.is_some() { layout::decide_volume(disk, &storage) } else { layout::decide(disk, &storage) }?;
    if layout == layout::Layout::Unknown {
        return Ok(plan);
    }
    // The unit files go first, so that systemd reads them while the disk is made.
    let disk_work = std::mem::take(&mut plan.actions);
    let is_listed = |path: &str| disk.bind.iter().any(|bound| bound == path);
    hold_owners_back(&mut plan, context.host, is_listed, layout != layout::Layout::NoDisk)?;
    plan.actions.extend(disk_work);
    if layout != layout::Layout::NoDisk {
        binds(&mut plan, context, disk, layout == layout::Layout::Fresh)?;
    }
    Ok(plan)
}

/// Where a bound directory lives on the disk. Known ones are where AWS's own tool puts them.
fn home(disk: &Disk, path: &str) -> String {
    match path.rsplit_once('/').filter(|_| KNOWN_BINDS.iter().any(|known| known.path == path)) {
        Some((_, name)) => format!("{}/{name}", disk.mount),
        None => format!("{}/paths{path}", disk.mount),
    }
}

fn binds(plan: &mut Plan, context: Context, disk: &Disk, fresh: bool) -> Result<()> {
    let (host, root) = (context.host, &context.host.root);
    // A new file system has no label at all.
    plan.actions.extend((fresh && selinux::is_on(host)).then(|| Action::Relabel(disk.mount.clone())));
    let unbound: Vec<&String> = disk.bind.iter().filter(|path| !root.same_file(&home(disk, path), path)).collect();
    if unbound.is_empty() {
        return Ok(());
    }
    let owners: Vec<&str> = KNOWN_BINDS
        .iter()
        .filter(|known| unbound.iter().any(|path| *path == known.path))
        .filter_map(|known| known.owner)
        .collect();
    let states = systemd::units(host, &[&[units::KUBELET, units::SNAP_KUBELET], &owners[..]].concat())?;
    let (kubelets, states) = states.split_at(2);
    if kubelets.iter().any(systemd::Unit::active) {
        let message =
            format!("kubelet is running, so {} cannot move under its pods; reboot or replace the node", unbound[0]);
        return Err(Failure::new(Code::DiskInUse, message));
    }
    for (&owner, state) in owners.iter().zip(states) {
        if state.running() || state.enabled {
            // An enabled one may be about to start, so it is stopped too.
            plan.actions.extend([Action::Later(Debt::Start(owner)), Action::systemctl(["stop", owner])]);
        }
    }
    for path in unbound {
        let source = home(disk, path);
        let is_new = fresh || !root.exists(&source);
        if is_new {
            plan.push(Action::Seed {
                original: path.clone(),
                overlay: kubelet::kept_files(context, path)?,
                copy: source.clone(),
            });
        }
        plan.push(Action::Bind { source, target: path.clone() });
        plan.actions.extend((is_new && selinux::is_on(host)).then(|| Action::Relabel(path.clone())));
    }
    Ok(())
}

/// On later boots, keeps each service from starting on the directory underneath its bind.
fn hold_owners_back(plan: &mut Plan, host: &Host, concerns: impl Fn(&str) -> bool, wanted: bool) -> Result<()> {
    for (known, owner) in
        KNOWN_BINDS.iter().filter(|known| concerns(known.path)).filter_map(|known| Some((known, known.owner?)))
    {
        let path = units::drop_in(owner, "disk");
        if !wanted && host.root.exists(&path) && systemd::unit(host, owner)?.enabled {
            plan.push(Action::Later(Debt::Start(owner)));
        }
        plan.unit_file(&host.root, &path, wanted.then(|| units::needs_disk(known.path)))?;
    }
    Ok(())
}
