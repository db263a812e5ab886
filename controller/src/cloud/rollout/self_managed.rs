//! Rolls a self-managed group node by node, by carrying out what [`step::next`] says.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_aws::{
    Bounds,
    autoscaling::{Launches, ScalingGroup},
};
use nodeprep_kube::Pod;
use nodeprep_manifest::{Problem, text::count};

use super::{
    NODE_WAIT, Stop,
    drain::{self, Pass},
    groups::{Drought, after_launch},
    lookout::{explain, kept_out},
    pool::{Machine, Pool, Unit},
    roll::{Leg, SelfManaged},
    step::{self, Rules, Seat, Situation, Step},
    verdict,
};
use crate::{
    Result,
    cloud::{
        journal::{Journal, Stage},
        kubernetes::Kubernetes,
        progress::{self, Standing, span},
        wait::{self, Waiting},
    },
};

/// Without the cluster no node can be drained, so none is replaced.
pub(super) async fn roll(leg: &mut Leg<'_>, group: &SelfManaged) -> Result<(), Stop> {
    let (applier, unit) = (leg.applier, Unit::ScalingGroup(group.name.clone()));
    if leg.journal.stage == Stage::Returning {
        point_back(leg, group, &applier.present(&unit).await?.scaling_groups[0]).await?;
    }
    let Some(api) = applier.api else { return Ok(()) };
    let result = replace(leg, group, api, &unit).await;
    match result {
        Ok(()) => progress::report(format_args!("{unit} is on version {}", leg.journal.to)),
        Err(Stop::Nodes(_)) => drain::release(api, &applier.present(&unit).await?).await?,
        Err(Stop::Other(_)) => {}
    }
    result
}

/// Has the group launch the earlier version again, in the way that it did if that is known.
async fn point_back(leg: &Leg<'_>, group: &SelfManaged, live: &ScalingGroup) -> Result<()> {
    let template = leg.template();
    if live.launches.template == template {
        return Ok(());
    }
    let launches = if group.found.template == template {
        group.found.clone()
    } else if leg.version()?.data["InstanceType"].is_string() {
        Launches { template, instance_types: Vec::new(), spot: false, ..live.launches.clone() }
    } else if live.launches.instance_types.is_empty() {
        let running: BTreeSet<String> = live.members.iter().map(|member| member.instance_type.clone()).collect();
        Launches { template, instance_types: running.into_iter().collect(), ..live.launches.clone() }
    } else {
        Launches { template, ..live.launches.clone() }
    };
    let bounds = Bounds { min: live.size.min, max: live.size.max };
    let update = async || leg.applier.aws.update_scaling_group(&group.name, &launches, bounds).await;
    wait::patiently(&group.name, leg.applier.timeout, update).await
}

/// One look at the group.
struct Look {
    pool: Pool,
    situation: Situation,
    /// What is left on the nodes that are being drained.
    pods: Vec<Pod>,
    launch_failure: Option<String>,
}

fn is_current(leg: &Leg, machine: &Machine) -> bool {
    machine.member.as_ref().is_some_and(|member| member.template == leg.template())
}

async fn look(leg: &Leg<'_>, api: &Kubernetes<'_>, unit: &Unit) -> Result<Look> {
    let (pool, manifest) = (leg.applier.present(unit).await?, leg.manifest());
    let mut left = BTreeMap::new();
    for machine in pool.machines.iter().filter(|machine| machine.is_draining()) {
        if let Some(node) = &machine.node {
            left.insert(machine.id().to_owned(), drain::left(api, node).await?);
        }
    }
    let seat = |machine: &Machine| Seat {
        id: machine.id().into(),
        zone: machine.member.as_ref().map(|member| member.zone.clone()).unwrap_or_default(),
        is_current: is_current(leg, machine),
        has_node: machine.node.is_some(),
        is_ready: machine.proves(manifest.filter(|_| is_current(leg, machine))),
        is_draining: machine.is_draining(),
        is_empty: left.get(machine.id()).is_some_and(Vec::is_empty),
    };
    let (size, launch_failure) = (pool.scaling_groups[0].size, pool.launch_failure(leg.applier.aws).await);
    let situation = Situation {
        seats: pool.machines.iter().map(seat).collect(),
        min: size.min,
        max: size.max,
        desired: size.desired,
        recorded: leg.journal.size,
        cannot_launch: launch_failure.is_some(),
    };
    Ok(Look { pool, situation, pods: left.into_values().flatten().collect(), launch_failure })
}

async fn replace(leg: &mut Leg<'_>, group: &SelfManaged, api: &Kubernetes<'_>, unit: &Unit) -> Result<(), Stop> {
    let SelfManaged { max, max_unavailable, may_surge, .. } = *group;
    let rules = Rules { max, max_unavailable, may_surge, is_returning: leg.journal.stage == Stage::Returning };
    let (applier, manifest) = (leg.applier, leg.manifest());
    let mut waiting = Waiting::new(format!("the roll of {unit}"));
    let (mut drought, mut last) = (Drought::default(), Step::Wait);
    loop {
        let Look { pool, situation, pods, launch_failure } = look(leg, api, unit).await?;
        let step = step::next(&situation, rules);
        let current = || pool.machines.iter().filter(|machine| is_current(leg, machine));
        // On the way back, the bad nodes go whatever is wrong with the others.
        if !rules.is_returning || step == Step::Wait {
            let failure = applier.lookout.failure(applier.aws, current()).await.map(kept_out);
            if let Some(problem) = failure.or_else(|| verdict::impostor(current(), manifest)) {
                return Err(Stop::Nodes(problem));
            }
        }
        let (done, all) = (current().filter(|machine| machine.proves(manifest)).count(), situation.size(rules));
        let stands = format!("{done} of {} Ready on version {}", count(all as usize, "node"), leg.journal.to);
        let (is_dry, mut limit) = (drought.lasts(launch_failure.is_some()), applier.timeout.min(NODE_WAIT));
        let summary = match &step {
            Step::Done => return Ok(()),
            Step::Evict => {
                let pass = Pass::over(api, &pods).await?;
                limit = pass.patience(applier.timeout);
                if pass.has_evicted {
                    waiting.moved();
                } else if waiting.idle() >= limit {
                    let what = format!("a drain made no progress in {}: {}", span(limit), pass.describe());
                    return Err(Stop::Nodes(Problem::new(what, pass.remedy())));
                }
                format!("{stands}; {}", pass.describe())
            }
            // A step that comes twice was taken, and does not show yet.
            _ if step != Step::Wait && step != last => {
                act(leg, api, unit, &pool, &step).await?;
                waiting.moved();
                last = step;
                continue;
            }
            _ if is_dry || waiting.idle() >= limit => {
                let what = format!("no further node became Ready in {}: {stands}", span(waiting.idle()));
                let problem = Problem::new(what, "`nodeprep diagnose` shows more");
                return Err(Stop::Nodes(explain(applier, problem, &pool, |machine| is_current(leg, machine)).await));
            }
            _ => stands + &after_launch(launch_failure.as_ref()),
        };
        last = Step::Wait;
        let share = Some((done as u64, all as u64));
        waiting.pause(Standing { summary, share, rows: pool.rows() }, limit).await;
    }
}

async fn act(leg: &mut Leg<'_>, api: &Kubernetes<'_>, unit: &Unit, pool: &Pool, step: &Step) -> Result<()> {
    let (applier, aws) = (leg.applier, leg.applier.aws);
    let node = |id: &str| {
        let machine = pool.machines.iter().find(|machine| machine.id() == id);
        machine.and_then(|machine| machine.node.as_ref()).expect("only a seat that has a node is cordoned")
    };
    match step {
        Step::Record(size) => leg.record(Journal { size: Some(*size), ..leg.journal }).await?,
        Step::Resize { desired, max } => {
            let resize = async || aws.resize_scaling_group(unit.name(), *desired, *max).await;
            wait::patiently(unit.name(), applier.timeout, resize).await?;
            if let Some(desired) = desired {
                progress::report(format_args!("{} is to have {}", unit.name(), count(*desired as usize, "instance")));
            }
        }
        Step::Cordon(id) => {
            api.cordon(node(id)).await?;
            progress::report(format_args!("cordoned {}", node(id).name));
        }
        Step::Uncordon(id) => {
            api.uncordon(node(id)).await?;
            progress::report(format_args!("uncordoned {}", node(id).name));
        }
        Step::Terminate { id, shrinks } => {
            // A retry of a call that took effect is refused.
            let ended = wait::patiently(id, applier.timeout, async || aws.terminate(id, *shrinks).await).await;
            if ended.is_err() && applier.present(unit).await?.machines.iter().any(|machine| machine.id() == id) {
                ended?;
            }
            progress::report(format_args!("terminated {id}"));
        }
        Step::Evict | Step::Wait | Step::Done => {}
    }
    Ok(())
}
