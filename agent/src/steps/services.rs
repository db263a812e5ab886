//! Enables and starts services, and restarts those whose files have changed.

use std::{thread::sleep, time::Duration};

use nodeprep_manifest::report::Code;

use super::{
    Context,
    restart::{Debt, reload_now},
};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{
        Command, Host, mounts,
        systemd::{self, Unit, systemctl},
    },
    units,
};

/// Holds an empty file for each unit that is owed a restart.
const OWED: &str = "/run/nodeprep/owed/restart";
/// How the names start of the ways into a node that has failed, and of what must run from early on.
const NEVER_HELD: [&str; 6] = ["ssh", "amazon-ssm-agent", "snap.amazon-ssm-agent", "chrony", "auditd", "systemd-"];
/// Above the 90 s that systemd itself gives a unit.
const START_TIMEOUT: Duration = Duration::from_secs(100);
/// systemd calls a simple service active as soon as it has forked, so one that cannot start needs a moment to show it.
const SETTLE: Duration = Duration::from_secs(1);

pub(super) fn restart_later(unit: &str) -> Action {
    Action::Mark(format!("{OWED}/{unit}"))
}

pub(super) fn plan(context: Context) -> Result<Plan> {
    let host = context.host;
    let names: Vec<&str> = context.manifest().services.iter().map(String::as_str).collect();
    let mut plan = Plan::about(if names.is_empty() { String::new() } else { format!("run {}", names.join(", ")) });
    hold_for_disks(&mut plan, context, &names)?;
    if plan.actions.contains(&Action::Later(Debt::Reload)) || host.root.exists(&Debt::Reload.mark()) {
        plan.actions.extend(reload_now());
    }
    let owed = host.root.list(OWED)?;
    let owed: Vec<&str> = owed.iter().map(String::as_str).collect();
    let stale = owed.iter().zip(systemd::units(host, &owed)?).filter(|(_, unit)| unit.running());
    let stale: Vec<&str> = stale.map(|(name, _)| *name).collect();
    plan.actions.extend((!stale.is_empty()).then(|| Action::systemctl([&["restart"], &stale[..]].concat())));
    plan.actions.extend(owed.iter().map(|unit| Action::Unmark(format!("{OWED}/{unit}"))));

    let (mut enable, mut start, mut queued) = (Vec::new(), Vec::new(), Vec::new());
    for (name, unit) in names.iter().zip(systemd::units(host, &names)?) {
        match file_state(host, name, &unit)?.as_str() {
            "masked" | "masked-runtime" => {
                return Err(Failure::new(Code::ServiceFailed, format!("{name} is masked; unmask it in a script")));
            }
            // An unknown unit is among these, and enabling it says so.
            "" | "disabled" | "enabled-runtime" | "not-found" | "linked" => enable.push(*name),
            _ => plan.in_place = true,
        }
        // One that started too early may have used up its attempts.
        plan.actions.extend((unit.failed() && !context.is_baking).then(|| Action::systemctl(["reset-failed", name])));
        if !unit.active() && !context.is_baking {
            if unit.has_job { &mut queued } else { &mut start }.push((*name).to_owned());
        }
    }
    plan.actions.extend((!enable.is_empty()).then(|| Action::Enable(enable.into_iter().map(Into::into).collect())));
    plan.actions.extend((!start.is_empty()).then_some(Action::Start(start)));
    plan.actions.extend((!queued.is_empty()).then_some(Action::Await(queued)));
    Ok(plan)
}

/// The agent mounts the disks anew on each boot. A service that started before that would write underneath them.
fn hold_for_disks(plan: &mut Plan, context: Context, names: &[&str]) -> Result<()> {
    let (root, mounted) = (&context.host.root, mounts::table(&context.host.root));
    let disks = context.manifest().disks.values();
    let present = disks.filter(|disk| !disk.optional || mounted.iter().any(|mount| mount.target == disk.mount));
    let paths = present.flat_map(|disk| std::iter::once(&disk.mount).chain(&disk.bind));
    let conditions: String = paths.map(|path| format!("ConditionPathIsMountPoint={path}\n")).collect();
    let may_wait = |name: &str| !conditions.is_empty() && !NEVER_HELD.iter().any(|start| name.starts_with(start));
    let held: Vec<String> = names.iter().filter(|name| may_wait(name)).map(|name| units::full_name(name)).collect();
    for unit in &held {
        plan.unit_file(root, &units::drop_in(unit, "mounts"), Some(format!("[Unit]\n{conditions}")))?;
    }
    for dir in root.list(units::DIR)? {
        if let Some(unit) = dir.strip_suffix(".d").filter(|unit| !held.iter().any(|held| held == unit)) {
            plan.unit_file(root, &units::drop_in(unit, "mounts"), None)?;
        }
    }
    Ok(())
}

/// In a chroot, `systemctl` still reads and links unit files.
fn file_state(host: &Host, name: &str, unit: &Unit) -> Result<String> {
    if host.has_systemd() || !host.is_live() {
        return Ok(unit.file_state.clone());
    }
    let answer = systemctl(["is-enabled", name]).run(None)?.output;
    Ok(answer.lines().map(str::trim).find(|line| !line.contains(' ')).unwrap_or_default().into())
}

pub(crate) fn enable(step: &str, units: &[String]) -> Result<()> {
    let finished = systemctl(["enable"]).args(units).run(Some(step))?;
    let name = format!("enabling {} (add its package to `packages`, or its unit to `files`)", units.join(", "));
    if finished.succeeded() { Ok(()) } else { Err(finished.failure(Code::ServiceFailed, &name)) }
}

pub(crate) fn start(host: &Host, step: &str, units: &[String], settles: bool) -> Result<()> {
    let finished = Command { timeout: START_TIMEOUT, ..systemctl(["start"]).args(units) }.run(Some(step))?;
    let names: Vec<&str> = units.iter().map(String::as_str).collect();
    let started = systemd::units(host, &names)?;
    let mut settled = started.clone();
    if settles && finished.succeeded() {
        sleep(SETTLE);
        settled = systemd::units(host, &names)?;
    }
    // One that keeps dying is active between its restarts, but with another process each time.
    let fails = |(_, (before, after)): &(_, (&Unit, &Unit))| !after.active() || after.process != before.process;
    let Some((name, (_, unit))) = names.iter().zip(started.iter().zip(&settled)).find(fails) else { return Ok(()) };
    let why = match finished.status {
        None => {
            "did not start in time; a unit that is ordered after the boot's end, cloud-final or kubelet needs a `joined` script"
        }
        Some(_) if unit.failed() || !finished.succeeded() => "failed to start",
        Some(_) if unit.running() => "keeps restarting",
        Some(_) => "ran, but did not stay active; give it `RemainAfterExit=yes`, or start it from a script",
    };
    let log =
        Command::new(["journalctl", "--boot", "--no-pager", "--output=cat", "--lines=10", "--unit", name]).run(None);
    let tail = log.map(|log| log.tail()).unwrap_or_default();
    Err(Failure::new(Code::ServiceFailed, format!("{name} {why}")).with_output(&tail))
}
