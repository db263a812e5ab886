//! One run, from the signature to the hand-over. Only this module opens the gate.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    thread,
    time::{Duration, Instant},
};

use nodeprep_manifest::report::{Code, Outcome, Report, Status, StepReport};
use time::Date;

use crate::{
    Failure, Plan, Result,
    accept::{Accepted, Request, accept},
    engine::{converge, millis_since},
    host::{Host, process},
    outcome, paths,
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
    let mut run = Run::default();
    match accept(host, request, today) {
        Ok(accepted) => run.prepare(host, &accepted, start),
        Err(failure) => run.fail("verify", failure),
    }
    if run.report.failed_step.is_none() {
        run.report.result = Outcome::Ready;
    } else if let Err(failure) = host.root.remove(paths::READY) {
        tracing::error!("{failure}");
    }
    run.report.duration_ms = millis_since(start);
    outcome::publish(host, &mut run.report);
    Ok(run)
}

/// What [`run`] would do now, step by step. A script can change what later steps find.
pub fn plan(host: &Host, accepted: &Accepted) -> Vec<(String, Result<Plan>)> {
    let context = context(host, accepted);
    let steps = steps::stages(context).into_iter().flatten().chain([steps::hand_over(context)]);
    steps.map(|step| (step.name, (step.plan)())).filter(|(_, plan)| !plan.as_ref().is_ok_and(Plan::is_blank)).collect()
}

fn context<'a>(host: &'a Host, accepted: &'a Accepted) -> Context<'a> {
    Context { host, verified: &accepted.verified, registration: &accepted.registration }
}

impl Run {
    fn prepare(&mut self, host: &Host, accepted: &Accepted, start: Instant) {
        let verified = &accepted.verified;
        let (manifest, digest, signer) = (verified.manifest(), verified.digest(), verified.signer().id());
        let detail = format!("signed by key {signer} for {}/{}", manifest.cluster, manifest.group);
        tracing::info!(step = "verify", "manifest {digest} is {detail}");
        (self.report.manifest, self.report.signer) = (Some(digest), Some(signer));
        self.record(
            StepReport { duration_ms: millis_since(start), ..outcome::step("verify", Status::Unchanged, detail) },
            Plan::default(),
        );
        if let Err(failure) = begin(host, accepted, &self.report) {
            return self.fail("state", failure);
        }

        let context = context(host, accepted);
        for stage in steps::stages(context) {
            self.stage(host, &stage);
        }
        if self.report.failed_step.is_none()
            && let Err(failure) = open_gate(host, accepted)
        {
            self.fail("gate", failure);
        }
        self.stage(host, &[steps::hand_over(context)]);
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
        let results: Vec<_> = thread::scope(|scope| {
            let running: Vec<_> =
                steps.iter().map(|step| scope.spawn(|| converge(host, &step.name, step.proof, &step.plan))).collect();
            running
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        for (step, (report, plan)) in steps.iter().zip(results) {
            let failed = report.status == Status::Failed;
            if failed && step.required {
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
