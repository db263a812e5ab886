//! Waits for a group to come up, to come to rest, or to go.

use std::time::Instant;

use nodeprep_aws::eks::{NodeGroup, Progress};
use nodeprep_manifest::{Digest, Problem};

use super::{
    LAUNCH_PATIENCE, NODE_WAIT, Stop, drain,
    lookout::{explain, kept_out},
    pool::{Pool, Unit},
    verdict::{self, Arrival},
};
use crate::{
    Error, Result,
    cloud::{
        apply::Applier,
        changed,
        decide::{is_busy, remedy},
        progress::{self, Standing, span},
        wait::{self, Look, Waiting},
    },
};

/// Since when launches have failed without a break.
#[derive(Default)]
pub struct Drought(Option<Instant>);

impl Drought {
    /// Whether it is time to give up, given the latest look.
    pub fn lasts(&mut self, is_failing: bool) -> bool {
        self.0 = is_failing.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.is_some_and(|since| since.elapsed() >= LAUNCH_PATIENCE)
    }
}

/// The words for a launch that failed, to follow others.
pub fn after_launch(failure: Option<&String>) -> String {
    failure.map(|why| format!("; the last launch failed: {why}")).unwrap_or_default()
}

/// Waits until the group has all its nodes, each with `manifest` if one is given.
pub async fn await_ready(applier: &Applier<'_>, unit: &Unit, manifest: Option<Digest>) -> Result<Pool, Stop> {
    let (mut waiting, mut drought) = (Waiting::new(format!("the nodes of {unit}")), Drought::default());
    loop {
        let pool = applier.present(unit).await?;
        if let Some(failure) = applier.lookout.failure(applier.aws, pool.machines.iter()).await {
            return Err(Stop::Nodes(kept_out(failure)));
        }
        let state = match verdict::arrival(unit, &pool, manifest) {
            Arrival::Up => return Ok(pool),
            Arrival::Failed(problem) => return Err(Stop::Nodes(explain(applier, problem, &pool, |_| true).await)),
            Arrival::Coming(state) => state,
        };
        let failure = pool.launch_failure(applier.aws).await;
        // While EKS is at work, it gives up by itself.
        let is_with_eks = pool.node_group.as_ref().is_some_and(is_busy);
        let limit = if is_with_eks { applier.timeout } else { applier.timeout.min(NODE_WAIT) };
        if drought.lasts(failure.is_some()) || waiting.idle() >= limit {
            let problem = Problem::new(
                format!("gave up waiting for {unit} after {}: {state}", span(waiting.idle())),
                "`nodeprep diagnose` shows more; if it only needs time, run this again with a longer `--timeout`",
            );
            return Err(Stop::Nodes(explain(applier, problem, &pool, |_| true).await));
        }
        let summary = state + &after_launch(failure.as_ref());
        waiting.pause(Standing { summary, share: None, rows: pool.rows() }, limit).await;
    }
}

/// Waits for a group that is to take another's pods. An apply that was cut off may have been draining it.
pub async fn await_successor(applier: &Applier<'_>, unit: &Unit) -> Result<(), Stop> {
    let pool = await_ready(applier, unit, None).await?;
    if let Some(api) = applier.api {
        drain::release(api, &pool).await?;
    }
    Ok(())
}

/// Waits until EKS has nothing more to do to a node group.
pub async fn await_rest(applier: &Applier<'_>, name: &str) -> Result<()> {
    let look = async || match applier.aws.node_group(applier.cluster, name).await? {
        Some(group) if is_busy(&group) => Ok(Look::still([vec![group.status], group.issues].concat().join("; "))),
        _ => Ok(Look::Done(())),
    };
    wait::until(&format!("node group {name}"), applier.timeout, look).await
}

/// The same for what an earlier apply left, with a failing node shown at once. If it `gives_up` on that, it says so.
async fn watch(applier: &Applier<'_>, unit: &Unit, gives_up: bool) -> Result<bool> {
    let mut has_failed = false;
    let look = async || {
        let Some(pool) = applier.pool(unit).await? else { return Ok(Look::Done(false)) };
        let Some(group) = pool.node_group.as_ref().filter(|group| is_busy(group)) else { return Ok(Look::Done(false)) };
        if !has_failed && let Some(failure) = applier.lookout.failure(applier.aws, pool.machines.iter()).await {
            progress::warn(&failure);
            has_failed = true;
        }
        let summary = [vec![group.status.clone()], group.issues.clone()].concat().join("; ");
        let standing = Standing { summary, share: None, rows: pool.rows() };
        Ok(if has_failed && gives_up { Look::Done(true) } else { Look::Still(standing) })
    };
    wait::until(&unit.to_string(), applier.timeout, look).await
}

pub async fn await_leftover(applier: &Applier<'_>, name: &str) -> Result<()> {
    watch(applier, &Unit::NodeGroup(name.into()), false).await.map(drop)
}

/// EKS takes 15 minutes to give up on a new group whose node has failed, and it never recovers. So it is deleted.
pub async fn await_creation(applier: &Applier<'_>, name: &str) -> Result<()> {
    let unit = Unit::NodeGroup(name.into());
    if watch(applier, &unit, true).await? {
        progress::report(format_args!("{unit} cannot come up, and is deleted"));
        drain::group(applier, &unit, usize::MAX).await?;
        delete(applier, &unit).await?;
    }
    Ok(())
}

/// The problem of an update that failed.
pub fn failed_update(what: &str, reasons: &[String]) -> Problem {
    Problem::new(format!("{what} failed: {}", reasons.join("; ")), remedy(reasons))
}

/// Waits for an update that replaces no node: of a node group, or else of Auto Mode.
pub async fn await_update(applier: &Applier<'_>, group: Option<&str>, id: &str) -> Result<()> {
    let what = group.map_or("the update of Auto Mode".into(), |name| format!("the update of node group {name}"));
    let look = async || match applier.aws.update_progress(applier.cluster, group, id).await? {
        Progress::Running => Ok(Look::still("in progress")),
        Progress::Done => Ok(Look::Done(())),
        Progress::Failed(reasons) => Err(Error::Failed(failed_update(&what, &reasons))),
    };
    wait::until(&what, applier.timeout, look).await?;
    // EKS takes no second update while the status still shows the first.
    match group {
        Some(name) => await_rest(applier, name).await,
        None => await_cluster(applier).await,
    }
}

pub async fn await_cluster(applier: &Applier<'_>) -> Result<()> {
    let look = async || {
        let status = crate::cloud::world::cluster(applier.aws, applier.cluster).await?.status;
        Ok(if status == "UPDATING" { Look::still(status) } else { Look::Done(()) })
    };
    wait::until("the cluster", applier.timeout, look).await
}

/// The node group, which must be there.
pub async fn node_group(applier: &Applier<'_>, name: &str) -> Result<NodeGroup> {
    let found = applier.aws.node_group(applier.cluster, name).await?;
    found.ok_or_else(|| changed(format_args!("node group {name} is gone")))
}

/// Deletes a group with its instances, and waits until it has gone.
pub async fn delete(applier: &Applier<'_>, unit: &Unit) -> Result<()> {
    let Applier { aws, cluster, .. } = *applier;
    // A retry of a call that took effect is refused, or finds nothing to delete.
    match unit {
        Unit::NodeGroup(name) => {
            let deleted = aws.delete_node_group(cluster, name).await;
            if deleted.is_err() && aws.node_group(cluster, name).await?.is_some_and(|left| left.status != "DELETING") {
                deleted?;
            }
        }
        Unit::ScalingGroup(name) => {
            let deleted = aws.delete_scaling_group(name).await;
            if deleted.is_err() && aws.scaling_group(name).await?.is_some_and(|left| !left.deleting) {
                deleted?;
            }
        }
    }
    await_gone(applier, unit).await
}

pub async fn await_gone(applier: &Applier<'_>, unit: &Unit) -> Result<()> {
    let look = async || match unit {
        Unit::NodeGroup(name) => match applier.aws.node_group(applier.cluster, name).await? {
            Some(left) if left.status == "DELETE_FAILED" => {
                Err(Error::failed(format!("{unit} is DELETE_FAILED: {}", left.issues.join("; ")), remedy(&left.issues)))
            }
            left => Ok(left.map_or(Look::Done(()), |left| Look::still(left.status))),
        },
        Unit::ScalingGroup(name) => {
            let left = applier.aws.scaling_group(name).await?;
            Ok(left.map_or(Look::Done(()), |_| Look::still("its instances are being terminated")))
        }
    };
    wait::until(&format!("{unit} to go"), applier.timeout, look).await
}
