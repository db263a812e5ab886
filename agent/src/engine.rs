//! Takes steps from their plans to their proofs.

use std::{sync::mpsc, thread, time::Instant};

use nodeprep_manifest::report::{ActionReport, Code, Status, StepReport};

use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, selinux},
    steps::Step,
};

/// The longest honest chain of plans: assemble an array, mount it, and bind what is on it.
const MAX_ROUNDS: usize = 3;

/// How a step is known to have worked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// Observed again, it has nothing left to do.
    NothingLeft,
    /// Its actions succeeded; they are their own proof.
    ActionsSucceeded,
}

/// Held by a step for as long as it may still change a unit file. Nothing is ever sent.
type UnitWriter = mpsc::Sender<()>;

/// Runs steps at the same time. Returns the report of each, and the plan that it started from.
pub fn side_by_side(host: &Host, steps: &[Step]) -> Vec<(StepReport, Plan)> {
    thread::scope(|scope| {
        let (writer, all_written) = mpsc::channel();
        let start = |step, writer| scope.spawn(move || converge(host, step, writer));
        let early: Vec<_> =
            steps.iter().map(|step| (!step.follows_units).then(|| start(step, Some(writer.clone())))).collect();
        drop(writer);
        all_written.iter().for_each(drop);
        let running: Vec<_> =
            steps.iter().zip(early).map(|(step, early)| early.unwrap_or_else(|| start(step, None))).collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Runs one step by itself.
pub fn alone(host: &Host, step: &Step) -> StepReport {
    converge(host, step, None).0
}

/// Plans, acts and proves.
fn converge(host: &Host, step: &Step, unit_writer: Option<UnitWriter>) -> (StepReport, Plan) {
    let (start, name) = (Instant::now(), step.name.as_str());
    let mut progress = Progress { host, name, unit_writer, actions: Vec::new(), changed: false, output: String::new() };
    let first = (step.plan)();
    let result = first.clone().and_then(|first| progress.finish(first, step.proof, &step.plan));
    let first = first.unwrap_or_default();
    let (status, code, detail) = match result {
        Err(failure) => (Status::Failed, Some(failure.code), failure.message),
        Ok(()) => {
            let status = match (progress.changed, first.in_place) {
                (true, _) => Status::Changed,
                (false, true) => Status::Unchanged,
                (false, false) => Status::Skipped,
            };
            (status, None, progress.detail(&first.summary))
        }
    };
    let report = StepReport {
        name: name.into(),
        status,
        duration_ms: millis_since(start),
        detail,
        code,
        actions: progress.actions,
    };
    match status {
        _ if code == Some(Code::Rebooting) => {}
        Status::Failed => {
            tracing::error!(step = name, code = code.map(Code::as_str), "{name} failed: {}", report.detail)
        }
        _ if first.is_blank() => {}
        _ => tracing::info!(step = name, duration_ms = report.duration_ms, "{name} {status}: {}", first.summary),
    }
    (report, first)
}

pub fn millis_since(start: Instant) -> u64 {
    start.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
}

struct Progress<'a> {
    host: &'a Host,
    name: &'a str,
    unit_writer: Option<UnitWriter>,
    actions: Vec<ActionReport>,
    changed: bool,
    output: String,
}

impl Progress<'_> {
    fn finish(&mut self, mut plan: Plan, proof: Proof, observe: impl Fn() -> Result<Plan>) -> Result<()> {
        selinux::settle(self.host, self.name)?;
        let is_fetch = |action: &&Action| matches!(action, Action::Fetch(..)) && action.is_possible_on(self.host);
        let fetches: Vec<Action> = plan.actions.iter().filter(is_fetch).cloned().collect();
        if !fetches.is_empty() {
            self.act(&fetches, true)?;
            plan = observe()?;
        }
        for _ in 0..MAX_ROUNDS {
            self.act(&plan.actions, plan.partial)?;
            if proof == Proof::ActionsSucceeded || self.left_to_do(&plan).is_none() {
                return Ok(());
            }
            let expected_more = plan.partial;
            plan = observe()?;
            if !expected_more {
                break;
            }
        }
        match self.left_to_do(&plan) {
            None => Ok(()),
            Some(action) => {
                let message = format!("the step acted, but the node still does not match: it would again {action}");
                Err(Failure::new(Code::NotProven, message))
            }
        }
    }

    /// The action that says most about what is missing, if anything is.
    fn left_to_do<'p>(&self, plan: &'p Plan) -> Option<&'p Action> {
        let possible = plan.actions.iter().filter(|action| action.is_possible_on(self.host));
        possible.min_by_key(|action| action.is_bookkeeping() || matches!(action, Action::Later(_)))
    }

    fn act(&mut self, actions: &[Action], more_follow: bool) -> Result<()> {
        let (host, step) = (self.host, self.name);
        actions.iter().filter(|action| action.is_possible_on(host)).try_for_each(Action::preflight)?;
        selinux::expect(host, step, actions.iter().filter_map(Action::written))?;
        for (at, action) in actions.iter().enumerate() {
            self.unit_writer.take_if(|_| !more_follow && !actions[at..].iter().any(Action::changes_unit));
            let result = action.is_possible_on(host).then(|| {
                if !action.is_bookkeeping() {
                    tracing::info!(step, "{step}: {action}");
                }
                action.perform(host, step)
            });
            let status = match &result {
                None => Status::Skipped,
                Some(Err(_)) => Status::Failed,
                Some(Ok(_)) if action.only_looks() => Status::Unchanged,
                Some(Ok(_)) => Status::Changed,
            };
            if !action.is_bookkeeping() {
                self.changed |= status == Status::Changed;
                self.actions.push(ActionReport { action: action.to_string(), status });
            }
            self.output.extend(result.transpose()?.flatten());
        }
        selinux::settle(host, step)
    }

    fn detail(&self, summary: &str) -> String {
        let skipped: Vec<&str> = self
            .actions
            .iter()
            .filter(|done| done.status == Status::Skipped)
            .map(|done| done.action.as_str())
            .collect();
        let mut detail = summary.to_owned();
        if !skipped.is_empty() {
            detail += &format!("\nskipped here: {}", skipped.join("; "));
        }
        if !self.output.is_empty() {
            detail += &format!("; its last output:\n{}", self.output);
        }
        detail
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Mutex, time::Duration};

    use super::*;
    use crate::units;

    #[test]
    fn a_step_that_follows_units_starts_after_the_last_of_them_and_before_its_writer_ends() {
        let dir = tempfile::tempdir().unwrap();
        let host = Host::scratch(dir.path()).unwrap();
        let paths = [units::drop_in("a.service", "x"), units::drop_in("b.service", "x"), "/etc/other".into()];
        let (tell, told) = mpsc::channel();
        let (told, seen) = (Mutex::new(told), Mutex::new(None));
        let writer = Step::new("writer", || {
            let mut plan = Plan::default();
            paths.iter().try_for_each(|path| plan.own_file(&host.root, path, Some("text".into())))?;
            if plan.actions.is_empty() {
                *seen.lock().unwrap() = told.lock().unwrap().recv_timeout(Duration::from_secs(30)).ok();
            } else {
                thread::sleep(Duration::from_millis(50));
            }
            Ok(plan)
        });
        let follower = Step::new("follower", || {
            tell.send(host.root.exists(&paths[1])).unwrap();
            Ok(Plan::default())
        });
        let reports = side_by_side(&host, &[Step { follows_units: true, ..follower }, writer]);
        assert_eq!(reports.iter().map(|(report, _)| &report.name).collect::<Vec<_>>(), ["follower", "writer"]);
        assert_eq!(*seen.lock().unwrap(), Some(true));
    }
}
