//! Rolls a managed group through EKS, whose update can be watched but neither paused nor cancelled.

use std::collections::BTreeSet;

use nodeprep_aws::eks::{NodeGroup, Progress, Release};
use nodeprep_manifest::text::count;

use super::{
    Stop, groups,
    lookout::explain,
    pool::{Machine, Unit},
    roll::{Leg, Managed},
};
use crate::cloud::{
    changed, diagnosis,
    journal::{Journal, Stage},
    progress::{self, Standing},
    wait::{self, Look},
};

/// `open` is what an apply that was cut off has left written down.
pub(super) async fn roll(leg: &Leg<'_>, group: &Managed, open: Option<Journal>) -> Result<(), Stop> {
    let (applier, name, template) = (leg.applier, &group.name, leg.template());
    let (unit, is_forward) = (Unit::NodeGroup(name.clone()), leg.journal.stage == Stage::Rolling);
    let before = applier.present(&unit).await?;
    let live = before.node_group.as_ref().expect("a node group's pool has it");
    if is_forward && live.template != group.found {
        return Err(changed(format_args!("node group {name} is on another template version")).into());
    }
    // EKS goes back to an earlier template version, but not to an earlier release.
    let image = group.image.as_ref().filter(|_| is_forward).or(release(live));
    let what = format!("the update of {unit}");
    if let Some(open) = open {
        // What a group shows after a failed update is not documented, so the update itself is asked.
        let last = applier.aws.last_roll(applier.cluster, name).await.inspect_err(|error| progress::warn(error));
        let is_same_roll = is_forward && (open.stage, open.to) == (Stage::Rolling, leg.journal.to);
        match last.ok().flatten().map(|last| (last.version, last.progress)) {
            Some((version, Progress::Failed(reasons)))
                if is_same_roll && version.as_ref().is_none_or(|version| *version == template.version) =>
            {
                let problem = groups::failed_update(&what, &reasons);
                return Err(Stop::Nodes(explain(applier, problem, &before, |_| false).await));
            }
            Some((_, Progress::Failed(_))) => {}
            _ if live.template.as_ref() == Some(&template) && release(live) == image => return Ok(()),
            _ => {}
        }
    }
    let start = async || applier.aws.roll_node_group(applier.cluster, name, &template, image).await;
    let update = wait::patiently(name, applier.timeout, start).await?;

    let old: BTreeSet<&str> = before.machines.iter().map(Machine::id).collect();
    let is_new = |machine: &Machine| !old.contains(machine.id());
    let mut failure = None;
    let look = async || {
        let progress = applier.aws.update_progress(applier.cluster, Some(name), &update).await?;
        let pool = applier.present(&unit).await?;
        if progress != Progress::Running {
            return Ok(Look::Done((progress, pool)));
        }
        if failure.is_none() {
            failure = applier.lookout.failure(applier.aws, pool.machines.iter().filter(|it| is_new(it))).await;
            if let Some(failure) = &failure {
                progress::warn(format_args!("{failure}\n  help: {}", failure.remedy));
            }
        }
        let replaced = old.len() - pool.count(|machine| !is_new(machine));
        let doomed = if failure.is_some() { "; a new node has failed, but EKS cannot cancel an update" } else { "" };
        Ok(Look::Still(Standing {
            summary: format!("{replaced} of {} replaced{doomed}", count(old.len(), "node")),
            share: Some((replaced as u64, old.len() as u64)),
            rows: pool.rows(),
        }))
    };
    let (progress, after) = wait::until(&what, applier.timeout, look).await?;
    groups::await_rest(applier, name).await?;
    if let Progress::Failed(reasons) = progress {
        let problem = groups::failed_update(&what, &reasons);
        return Err(Stop::Nodes(match failure {
            Some(failure) => diagnosis::explained(problem, &[failure]),
            None => explain(applier, problem, &after, is_new).await,
        }));
    }
    match after.count(|machine| machine.is_ready() && !machine.proves(leg.manifest())) {
        0 => progress::report(format_args!("{unit} is on version {}", template.version)),
        left => progress::warn(format_args!(
            "EKS has ended {what}, but Kubernetes still shows {} with another manifest; see `nodeprep status`",
            count(left, "node")
        )),
    }
    Ok(())
}

fn release(group: &NodeGroup) -> Option<&Release> {
    group.spec.image.as_ref().map(|(_, image)| image)
}
