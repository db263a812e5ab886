//! Runs the manifest's checks, which look at the node and change nothing.

use std::{
    panic,
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use nodeprep_manifest::{
    Check,
    report::Code,
    sections::checks::{self, OPTIONAL_STEP, STEP},
    text::count,
};

use crate::{
    Failure, Result,
    engine::{
        Action, Context, Declaration, Effect, Importance, Order, Plan, Proof, Resource, Secrets,
        Spec, Step, Task, actions::display,
    },
    platform::Host,
    sys::{Command, redact, script},
};

/// Keeps a small node's cores busy while some checks wait for the disk, and leaves a large one's to its pods.
const AT_ONCE: usize = 4;
/// How much of a check's output goes on the Node, whose record holds every check that fails.
const SHOWN_CHARACTERS: usize = 200;

/// One step for the checks that keep a node out, and one for the others, if there are any.
pub fn tasks<'a>(spec: Spec<'a>, section: checks::Checks<'a>) -> Vec<Task<'a>> {
    let mut tasks = Vec::new();
    // In this order, since the failure of a required step stops those after it.
    for (name, importance) in [
        (OPTIONAL_STEP, Importance::Optional),
        (STEP, Importance::Required),
    ] {
        let mut checks = section.0.clone();
        checks.retain(|_, check| check.step_name() == name);
        if !checks.is_empty() {
            tasks.push(Task::new(Checks {
                spec,
                name,
                importance,
                checks: checks.into_iter().collect(),
            }));
        }
    }
    tasks
}

struct Checks<'a> {
    spec: Spec<'a>,
    name: &'static str,
    importance: Importance,
    checks: Vec<(String, Check)>,
}

impl Step for Checks<'_> {
    /// Whether they can be run here.
    type Facts = bool;

    /// The services come after all else that follows the scripts. No repair can make a check pass, so none runs this step.
    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::Services],
            order: Order::Last,
            importance: self.importance,
            proof: Proof::AfterAllChanges,
            ..Declaration::named(self.name)
        }
    }

    fn observe(&self, host: &Host) -> Result<bool> {
        // Only a secret that this process has read is blanked out of the output.
        if self.checks.iter().any(|(_, check)| check.show_output) {
            Secrets::observe(host, &self.spec.manifest.secrets())?;
        }
        Ok(host.runs_programs())
    }

    fn decide(&self, can_run: bool) -> Result<Plan> {
        let manifest = self.spec.manifest;
        let mut plan = Plan::about(format!("pass {}", count(self.checks.len(), "check")));
        plan.in_place = can_run;
        plan.push(RunChecks {
            checks: self.checks.clone(),
            env: vec![
                ("NODEPREP_CLUSTER".into(), manifest.cluster.clone()),
                ("NODEPREP_GROUP".into(), manifest.group.clone()),
                ("NODEPREP_MANIFEST".into(), self.spec.digest.to_string()),
            ],
        });
        Ok(plan)
    }
}

/// Runs every check, also after one has failed.
struct RunChecks {
    checks: Vec<(String, Check)>,
    env: Vec<(String, String)>,
}

display!(RunChecks, |it| "run {}", count(it.checks.len(), "check"));

impl Action for RunChecks {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let waiting = Mutex::new(self.checks.iter());
        let next = || {
            let mut waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.next()
        };
        let work = || {
            let mut failed = Vec::new();
            while let Some((name, check)) = next() {
                if let Err(observed) = self.run_one(host, name, check) {
                    failed.push((name.clone(), observed));
                }
            }
            failed
        };
        thread::scope(|scope| {
            for worker in [(); AT_ONCE].map(|()| scope.spawn(work)) {
                let failed = worker.join();
                let failed = failed.unwrap_or_else(|cause| panic::resume_unwind(cause));
                context.differences.extend(failed);
            }
        });
        if context.differences.is_empty() {
            return Ok(());
        }
        let names: Vec<&str> = context.differences.keys().map(String::as_str).collect();
        let mut message = format!(
            "{} failed: {}",
            count(names.len(), "check"),
            names.join(", ")
        );
        for (name, observed) in &context.differences {
            message += &format!("\n{name}: {observed}");
        }
        Err(Failure::new(Code::CheckFailed, message))
    }

    fn effect(&self) -> Effect {
        Effect::Check
    }
}

impl RunChecks {
    /// The error is what was observed. The output is not logged, since a check may print what it finds in any file.
    fn run_one(&self, host: &Host, name: &str, check: &Check) -> Result<(), String> {
        let run = || {
            // No script's name starts with `+`.
            let command = Command {
                env: self.env.clone(),
                timeout: Duration::from_secs(check.timeout_seconds.into()),
                ..script::prepare(host, &format!("+{name}"), &check.run)?
            };
            host.execute(&command, None)
        };
        let finished = run().map_err(|failure| format!("it could not be run: {failure}"))?;
        if finished.succeeded() {
            return Ok(());
        }
        let ending = format!("it {}", finished.ending());
        match first_line(&finished.output) {
            Some(line) if check.show_output => Err(format!("{ending}: {line}")),
            _ => Err(ending),
        }
    }
}

/// It is cut only after its secrets are gone, so that no part of one is left.
fn first_line(output: &str) -> Option<String> {
    let line = output.lines().find(|line| !line.trim().is_empty())?;
    let clean = redact::clean(line).replace(char::is_control, " ");
    Some(clean.trim().chars().take(SHOWN_CHARACTERS).collect())
}
