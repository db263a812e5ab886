//! Puts a file system on the instance-store disks, and moves directories onto it.
//!
//! Nothing is written to `fstab` or `mdadm.conf`. Each boot finds the disks by what they are and
//! what they hold, so there is no name or UUID to go stale after a stop and start.

mod layout;
mod observe;

use nodeprep_manifest::{Disk, KNOWN_BINDS, report::Code};

use super::{Context, kubelet, restart::Debt};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, systemd},
    units,
};

/// The array's name and the file system's label. They are how we know our own disks.
const OURS: &str = "nodeprep";

/// Present from before formatting starts until it has ended. A file system of ours that is found
/// beside this mark is half made and was never mounted.
const FORMATTING: &str = "/var/lib/nodeprep/disks.pending";

pub(super) fn plan(context: Context) -> Result<Plan> {
    let host = context.host;
    let (mut plan, mut bound) = (Plan::default(), &[][..]);
    if let Some(disk) = context.manifest().disks.values().next() {
        let layout;
        (plan, layout) = layout::decide(disk, &observe::storage(host, disk)?)?;
        match layout {
            layout::Layout::NoDisk => {}
            layout::Layout::Unknown => return Ok(plan),
            layout::Layout::Fresh | layout::Layout::Existing => {
                binds(&mut plan, context, disk, layout == layout::Layout::Fresh)?;
                bound = &disk.bind;
            }
        }
    }
    hold_owners_back(&mut plan, host, bound)?;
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
            plan.actions.extend([Action::Later(Debt::Start(owner)), Action::Systemctl(vec!["stop", owner])]);
        }
    }
    for path in unbound {
        let source = home(disk, path);
        if fresh || !root.exists(&source) {
            plan.push(Action::Seed {
                original: path.clone(),
                overlay: kubelet::kept_files(context, path)?,
                copy: source.clone(),
            });
        }
        plan.push(Action::Bind { source, target: path.clone() });
    }
    Ok(())
}

/// On later boots, keeps each service from starting on the directory underneath its bind.
fn hold_owners_back(plan: &mut Plan, host: &Host, bound: &[String]) -> Result<()> {
    for (known, owner) in KNOWN_BINDS.iter().filter_map(|known| Some((known, known.owner?))) {
        let path = units::drop_in(owner, "disk");
        let wanted = bound.iter().any(|path| path == known.path);
        if !wanted && host.root.exists(&path) && systemd::unit(host, owner)?.enabled {
            plan.push(Action::Later(Debt::Start(owner)));
        }
        plan.unit_file(&host.root, &path, wanted.then(|| units::needs_disk(known.path)))?;
    }
    Ok(())
}
