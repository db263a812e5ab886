//! Runs the user's scripts.

use std::{fmt, thread::sleep, time::Duration};

use nodeprep_manifest::{Digest, Script, When, report::Code};

use super::{Context, Step};
use crate::{
    Failure, Plan, Result,
    action::Action,
    engine::Proof,
    host::{Command, Host, process::Finished},
    paths,
};

/// The pause before a retry doubles from one second up to this.
const LONGEST_PAUSE_SECONDS: u64 = 16;

/// A script, and the environment that it runs in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invocation {
    /// The script.
    pub script: Script,
    env: Vec<(String, String)>,
}

pub(super) fn step<'a>(context: Context<'a>, script: &'a Script) -> Step<'a> {
    Step {
        name: format!("script:{}", script.name),
        required: !script.optional,
        proof: Proof::ActionsSucceeded,
        plan: Box::new(move || plan(context, script)),
    }
}

fn plan(context: Context, script: &Script) -> Result<Plan> {
    let host = context.host;
    let (dir, scope) = match script.when {
        When::Once => (host.instance_state()?, "instance"),
        When::EveryBoot => (paths::RUNTIME.into(), "boot"),
    };
    // A new timeout or check is no reason to run it again; new text or variables are.
    let content = Digest::of(serde_json::json!([script.run, script.env.iter().collect::<Vec<_>>()]).to_string());
    let done = format!("{dir}/done/{}-{}", script.name, content.hex());
    let invocation =
        || Ok::<_, Failure>(Box::new(Invocation { script: script.clone(), env: environment(context, script)? }));
    if host.root.exists(&done) {
        let mut plan = Plan::about(format!("already ran on this {scope}"));
        plan.in_place = true;
        if script.check.is_some() {
            plan.push(Action::Check(invocation()?));
        }
        return Ok(plan);
    }
    let mut plan =
        Plan::about(format!("runs once on each {scope}{}", if script.optional { ", and may fail" } else { "" }));
    plan.push(Action::Script(invocation()?));
    plan.push(if script.when == When::Once { Action::MarkDone(done) } else { Action::Mark(done) });
    Ok(plan)
}

fn environment(context: Context, script: &Script) -> Result<Vec<(String, String)>> {
    let manifest = context.manifest();
    let ours = [
        ("NODEPREP_CLUSTER", manifest.cluster.clone()),
        ("NODEPREP_GROUP", manifest.group.clone()),
        ("NODEPREP_INSTANCE_ID", context.host.instance_id()?.to_owned()),
        ("NODEPREP_REGION", manifest.region.clone().or_else(|| context.host.region()).unwrap_or_default()),
        ("NODEPREP_MANIFEST", context.verified.digest().to_string()),
    ];
    Ok(ours.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(script.env.clone()).collect())
}

/// What runs a script: its `#!` line as the kernel splits it, else a bash that stops at the first error.
///
/// The interpreter is called with the file's name, so a `noexec` mount is no obstacle.
pub(super) fn interpreter(text: &str) -> Vec<&str> {
    match text.lines().next().and_then(|line| line.strip_prefix("#!")).map(str::trim) {
        Some(line) => match line.split_once([' ', '\t']) {
            Some((program, argument)) => vec![program, argument.trim_start()],
            None => vec![line],
        },
        None => vec!["bash", "-eo", "pipefail"],
    }
}

impl Invocation {
    /// Runs the script and its check until both pass or the retries are spent. Returns its last lines.
    pub(crate) fn run(&self, host: &Host, step: &str) -> Result<String> {
        let Script { name, run, retries, .. } = &self.script;
        let mut attempt = 0;
        loop {
            let result = self.execute(host, step, name, run).and_then(|finished| match finished.status {
                _ if finished.succeeded() => self.check(host, step).map(|()| finished.tail()),
                None => Err(finished.failure(Code::ScriptTimeout, &format!("script `{name}`"))),
                Some(_) => Err(finished.failure(Code::ScriptFailed, &format!("script `{name}`"))),
            });
            match result {
                Err(failure) if attempt < *retries => {
                    tracing::warn!(step, "{step}: attempt {} of {} failed: {failure}", attempt + 1, retries + 1);
                    sleep(Duration::from_secs(2u64.saturating_pow(attempt).min(LONGEST_PAUSE_SECONDS)));
                    attempt += 1;
                }
                Err(failure) if attempt > 0 => {
                    return Err(Failure::new(
                        failure.code,
                        format!("on the last of {} attempts, {failure}", attempt + 1),
                    ));
                }
                result => return result,
            }
        }
    }

    /// Runs the check, if there is one.
    pub(crate) fn check(&self, host: &Host, step: &str) -> Result<()> {
        let Script { name, check: Some(check), .. } = &self.script else { return Ok(()) };
        let finished = self.execute(host, step, &format!("{name}+check"), check)?;
        if finished.succeeded() {
            Ok(())
        } else {
            Err(finished.failure(Code::CheckFailed, &format!("the check of script `{name}`")))
        }
    }

    fn execute(&self, host: &Host, step: &str, file_name: &str, text: &str) -> Result<Finished> {
        let path = format!("{}/scripts/{file_name}", paths::RUNTIME);
        host.root.write(&path, text.as_bytes(), 0o700)?;
        let timeout = Duration::from_secs(self.script.timeout_seconds.into());
        Command { env: self.env.clone(), timeout, is_tracked: true, ..Command::new(interpreter(text)).args([path]) }
            .run(Some(step))
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let script = &self.script;
        write!(
            f,
            "script {} with {} (timeout {} s",
            script.name,
            interpreter(&script.run).join(" "),
            script.timeout_seconds
        )?;
        if script.retries > 0 {
            write!(f, ", up to {} attempts", script.retries + 1)?;
        }
        f.write_str(if script.check.is_some() { ", then its check)" } else { ")" })
    }
}
