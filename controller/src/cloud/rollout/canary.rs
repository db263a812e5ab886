//! Judges a canary that has been started, and removes one.

use std::{process::Stdio, time::Duration};

use nodeprep_manifest::{Digest, Problem, text::count};

use super::{
    Stop, drain, groups,
    lookout::{explain, kept_out},
    pool::{Machine, Pool, Unit},
    verdict,
};
use crate::{
    Error, Result,
    cloud::{
        apply::Applier,
        changed,
        progress::{self, Standing, span},
        wait::{self, Waiting},
        world::World,
    },
    fleet::Judge,
};

/// What a canary has to show.
#[derive(Debug, Clone)]
pub struct Trial {
    pub unit: Unit,
    /// The value of its tag, which tells it from another apply's canary.
    pub sum: String,
    pub manifest: Digest,
    pub soak: Duration,
    pub judge: Option<Judge>,
}

pub async fn judge(applier: &Applier<'_>, group: &str, trial: &Trial) -> Result<(), Stop> {
    let Trial { unit, manifest, soak, .. } = trial;
    let start = groups::await_ready(applier, unit, Some(*manifest)).await?;
    let look = async || {
        let now = applier.pool(unit).await?.ok_or_else(|| changed("the canary is gone"))?;
        if let Some(failure) = applier.lookout.failure(applier.aws, now.machines.iter()).await {
            return Err(Stop::Nodes(kept_out(failure)));
        }
        match verdict::lapse(unit, &start, &now, *manifest) {
            Some(problem) if now.is_seen && now.machines.iter().any(|machine| machine.node.is_some()) => {
                Err(Stop::Nodes(problem))
            }
            Some(problem) => Err(Stop::Nodes(explain(applier, problem, &now, |_| true).await)),
            None => Ok(now),
        }
    };
    let how = if start.is_seen { format!("Ready with manifest {}", manifest.short()) } else { "ACTIVE".into() };
    let mut waiting = Waiting::new("the canary's soak");
    while waiting.idle() < *soak {
        let standing = Standing {
            summary: format!("{how}, and has to stay so for {}", span(*soak)),
            share: Some((waiting.idle().as_secs(), soak.as_secs())),
            rows: start.rows(),
        };
        waiting.pause(standing, *soak).await;
        look().await?;
    }
    drop(waiting);
    if let Some(judge) = &trial.judge {
        run(applier, judge, group, trial, &start).await?;
        look().await?;
    }
    progress::report(format_args!("the canary passed: {}, {how}", count(start.desired(), "node")));
    Ok(())
}

/// Runs the user's command. Its output goes to stderr, since stdout may be for JSON.
async fn run(applier: &Applier<'_>, judge: &Judge, group: &str, trial: &Trial, pool: &Pool) -> Result<(), Stop> {
    let nodes: Vec<&str> = pool.machines.iter().filter_map(|it| Some(it.node.as_ref()?.name.as_str())).collect();
    let instances: Vec<&str> = pool.machines.iter().filter_map(Machine::instance).collect();
    progress::report("running the judge");
    let mut command = tokio::process::Command::new("bash");
    command.args(["-eo", "pipefail", "-c", &judge.command]).current_dir(&judge.dir).envs([
        ("NODEPREP_CLUSTER", applier.cluster),
        ("NODEPREP_GROUP", group),
        ("NODEPREP_MANIFEST", &trial.manifest.to_string()),
        ("NODEPREP_NODES", &nodes.join(" ")),
        ("NODEPREP_INSTANCES", &instances.join(" ")),
    ]);
    let ended = command.stdin(Stdio::null()).stdout(std::io::stderr()).kill_on_drop(true).status();
    let how = match tokio::time::timeout(applier.timeout, ended).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("ended with {status}"),
        Ok(Err(error)) => return Err(Error::failed(format!("cannot run the judge: {error}"), "install bash").into()),
        Err(_) => format!("did not end within {}", span(applier.timeout)),
    };
    Err(Stop::Nodes(Problem::new(format!("`rollout.judge` {how}"), "go by its output above")))
}

/// Drains and deletes whatever there is of a group's canary; given a `sum`, only if that is the canary's.
pub async fn remove(applier: &Applier<'_>, group: &str, sum: Option<&str>) -> Result<()> {
    let world = World::resources(applier.aws, applier.cluster).await?;
    let remains = &world.of(group).canary;
    if remains.is_empty() || sum.is_some_and(|sum| !remains.is_of(sum)) {
        return Ok(());
    }
    progress::report("removing the canary");
    for unit in remains.units() {
        // Only a pod that tolerates the canary's taint can be there. One that will not go does not keep it.
        if let Err(stop) = drain::group(applier, &unit, usize::MAX).await {
            let why = match stop {
                Stop::Nodes(_) => "a pod on it would not go".into(),
                Stop::Other(error) => error.to_string(),
            };
            progress::warn(format_args!("the canary is deleted undrained: {why}"));
        }
        groups::delete(applier, &unit).await?;
    }
    for found in &remains.placement_groups {
        let delete = async || applier.aws.delete_placement_group(&found.name).await;
        wait::patiently(&found.name, applier.timeout, delete).await?;
    }
    if let Some(template) = &remains.template {
        applier.aws.delete_template(&template.id).await?;
    }
    Ok(())
}
