//! One run, from the signature to the hand-over. Only this module opens the gate.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    thread,
    time::{Duration, Instant},
};

use nodeprep_manifest::{
    OnFailure,
    report::{Code, Outcome, Report, Status, StepReport},
};
use time::Date;

use crate::{
    Failure, Plan, Result,
    accept::{Accepted, Request, accept, settings},
    check,
    engine::{millis_since, side_by_side},
    host::{Host, Route, process},
    outcome, paths, power,
    steps::{self, Context, Step},
};

/// A run that takes longer than this has missed EKS's deadline anyway.
const LOCK_WAIT: Duration = Duration::from_secs(900);

/// What a run did.
#[derive(Debug, Clone, Default)]
pub struct Run {
    /// Its report.
    pub report: Report,
    /// The plan that each step of the report started from.
    pub plans: Vec<Plan>,
}

/// Verifies, prepares, proves, opens the gate and hands over.
///
/// A failure of any of those is in the report, and leaves the gate shut. An error means that the
/// run could not begin.
pub fn run(host: &Host, request: &Request, today: Date) -> Result<Run> {
    let _lock = lock(host)?;
    let start = Instant::now();
    let (mut run, was_open) = (Run::default(), host.root.exists(paths::READY));
    let accepted = accept(host, request, today);
    match &accepted {
        Ok(accepted) => run.prepare(host, accepted, start),
        Err(failure) => run.fail("verify", failure.clone()),
    }
    run.conclude(start);
    // A refusal is the node's own news only while it waits for a manifest.
    if accepted.is_err() && (was_open || (!request.is_default() && host.root.exists(paths::REPORT))) {
        return Ok(run);
    }
    if run.report.result == Outcome::Failed
        && let Err(failure) = host.root.remove(paths::READY)
    {
        tracing::error!("{failure}");
    }
    if run.report.failure().is_some_and(|step| step.code == Some(Code::Rebooting)) {
        power::reboot(host, &run.report)?;
        return Ok(run);
    }
    outcome::publish(host, &mut run.report);
    let on_failure = match &accepted {
        Ok(accepted) if run.report.result == Outcome::Ready => {
            run.after_joining(Context::new(host, accepted), start);
            return Ok(run);
        }
        Ok(accepted) => accepted.verified.manifest().on_failure,
        Err(_) => settings(&host.root).unwrap_or_default().on_failure,
    };
    // A slip in a person's own run must not end a node that has pods.
    if on_failure == OnFailure::Poweroff && host.is_unit() && !was_open {
        power::off(host);
    }
    Ok(run)
}

/// Does ahead what an image can hold. It leaves no report and no manifest, and the gate as it is.
pub fn bake(host: &Host, request: &Request, today: Date) -> Result<Report> {
    let _lock = host.is_live().then(|| lock(host)).transpose()?;
    let (start, mut run) = (Instant::now(), Run::default());
    let accepted = accept(host, request, today)?;
    run.verified(&accepted, start);
    let Accepted { verified, registration, route, .. } = &accepted;
    // The builder may be on another network than the nodes.
    let route = &Route { proxy: None, ..Route::clone(route) }.into();
    for stage in steps::baked(Context { host, verified, registration, route, is_baking: true }) {
        run.stage(host, &stage);
    }
    run.conclude(start);
    Ok(run.report)
}

/// What [`run`] would do now, step by step. A script can change what later steps find.
pub fn plan(host: &Host, accepted: &Accepted) -> Vec<(String, Result<Plan>)> {
    let context = Context::new(host, accepted);
    let stages = steps::stages(context).into_iter().chain([vec![steps::hand_over(context)]]);
    let steps = stages.chain(steps::joined(context)).flatten();
    steps.map(|step| (step.name, (step.plan)())).filter(|(_, plan)| !plan.as_ref().is_ok_and(Plan::is_blank)).collect()
}

impl Run {
    pub(crate) fn verified(&mut self, accepted: &Accepted, start: Instant) {
        let verified = &accepted.verified;
        let (manifest, digest, signer) = (verified.manifest(), verified.digest(), verified.signer().id());
        let detail = format!("signed by key {signer} for {}/{}", manifest.cluster, manifest.group);
        tracing::info!(step = "verify", "manifest {digest} is {detail}");
        (self.report.manifest, self.report.signer) = (Some(digest), Some(signer));
        self.record(
            StepReport { duration_ms: millis_since(start), ..outcome::step("verify", Status::Unchanged, detail) },
            Plan::default(),
        );
    }

    pub(crate) fn conclude(&mut self, start: Instant) {
        self.report.result = if self.report.failed_step.is_none() { Outcome::Ready } else { Outcome::Failed };
        self.report.duration_ms = millis_since(start);
    }

    fn prepare(&mut self, host: &Host, accepted: &Accepted, start: Instant) {
        self.verified(accepted, start);
        if let Err(failure) = begin(host, accepted, &self.report) {
            return self.fail("state", failure);
        }

        let context = Context::new(host, accepted);
        for stage in steps::stages(context) {
            self.stage(host, &stage);
        }
        if self.report.failed_step.is_none() {
            self.prove(context);
        }
        if self.report.failed_step.is_none()
            && let Err(failure) = open_gate(host, accepted)
        {
            self.fail("gate", failure);
        }
        self.stage(host, &[steps::hand_over(context)]);
        if self.report.failed_step.is_some() {
            steps::joined(context).iter().for_each(|stage| self.stage(host, stage));
        }
    }

    /// Observes every step once more, since a later one may have undone it.
    fn prove(&mut self, context: Context) {
        for step in steps::stages(context).into_iter().flatten() {
            let place = self.report.steps.iter().position(|found| found.name == step.name);
            if place.is_some_and(|place| self.report.steps[place].status == Status::Failed) {
                continue;
            }
            let judged = (step.plan)().and_then(|plan| check::judge(context.host, &step.name, &plan));
            let why = match judged {
                Ok(report) if report.status == Status::Failed => report.detail,
                Ok(_) => continue,
                Err(failure) => failure.message,
            };
            let later = self.report.steps.iter().skip(place.map_or(0, |place| place + 1));
            let later: Vec<&str> = later.filter(|it| it.status == Status::Changed).map(|it| &*it.name).collect();
            let message = format!("it was proven, and then undone; after it ran: {}\n{why}", later.join(", "));
            let report = outcome::failed_step(&step.name, Failure::new(Code::Undone, message));
            match place {
                Some(place) => self.report.steps[place] = report,
                None => self.record(report, Plan::default()),
            }
            if step.required {
                self.report.failed_step.get_or_insert(step.name);
            }
        }
    }

    /// Runs the `joined` scripts. A failure stops those after it and is reported, but the node stays.
    fn after_joining(&mut self, context: Context, start: Instant) {
        let stages = steps::joined(context);
        if !stages.is_empty() {
            stages.iter().for_each(|stage| self.stage(context.host, stage));
            self.report.failed_step = None;
            self.conclude(start);
            outcome::publish(context.host, &mut self.report);
        }
    }

    /// Runs steps side by side, or lists them as not reached if a required step has failed.
    fn stage(&mut self, host: &Host, steps: &[Step]) {
        if let Some(failed) = self.report.failed_step.clone() {
            for step in steps.iter().filter(|step| !(step.plan)().is_ok_and(|plan| plan.is_blank())) {
                self.record(
                    outcome::step(&step.name, Status::Skipped, format!("not reached, since {failed} failed")),
                    Plan::default(),
                );
            }
            return;
        }
        for (step, (report, plan)) in steps.iter().zip(side_by_side(host, steps)) {
            let failed = report.status == Status::Failed;
            if failed && (step.required || report.code == Some(Code::Rebooting)) {
                self.report.failed_step.get_or_insert_with(|| step.name.clone());
            }
            if failed || !plan.is_blank() {
                self.record(report, plan);
            }
        }
    }

    fn record(&mut self, step: StepReport, plan: Plan) {
        self.report.steps.push(step);
        self.plans.push(plan);
    }

    fn fail(&mut self, name: &str, failure: Failure) {
        tracing::error!(step = name, code = failure.code.as_str(), "{name} failed: {failure}");
        self.report.failed_step = Some(name.into());
        self.record(outcome::failed_step(name, failure), Plan::default());
    }
}

/// The first changes, made only after the manifest is verified.
fn begin(host: &Host, accepted: &Accepted, so_far: &Report) -> Result<()> {
    if host.root.peek(paths::READY) != Some(marker(accepted)) {
        host.root.remove(paths::READY)?;
    }
    if host.is_live() {
        process::end_orphan();
    }
    outcome::begin(host, so_far)?;
    accepted
        .to_cache
        .iter()
        .try_for_each(|envelope| host.root.write(paths::CACHED_MANIFEST, envelope.as_bytes(), 0o600))
}

fn marker(accepted: &Accepted) -> String {
    format!("{}\n", accepted.verified.digest())
}

fn open_gate(host: &Host, accepted: &Accepted) -> Result<()> {
    if !host.root.exists(paths::READY) {
        host.root.write(paths::READY, marker(accepted).as_bytes(), 0o644)?;
    }
    if host.is_live() {
        sd_notify::notify(&[sd_notify::NotifyState::Ready]).map_err(Failure::io("notify", "systemd"))?;
    }
    Ok(())
}

/// Two agents take turns. The lock goes with the process, however that ends.
fn lock(host: &Host) -> Result<File> {
    let path = host.root.make_dirs(paths::RUNTIME)?.join("lock");
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .map_err(Failure::io("lock", paths::RUNTIME))?;
    let start = Instant::now();
    let mut said = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(Failure::io("lock", paths::RUNTIME)(error)),
            Err(TryLockError::WouldBlock) if start.elapsed() > LOCK_WAIT => {
                return Err(Failure::new(
                    Code::Busy,
                    "another agent has been running for 15 minutes; see `systemctl status nodeprep`",
                ));
            }
            Err(TryLockError::WouldBlock) => {
                if !std::mem::replace(&mut said, true) {
                    tracing::info!("waiting for another agent to finish");
                }
                thread::sleep(Duration::from_millis(50));
            }
        }
    }
}
