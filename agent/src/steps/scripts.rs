//! Runs the user's scripts.

use std::{fmt, io::Read, thread::sleep, time::Duration};

use nodeprep_manifest::{Digest, Phase, Problem, Script, When, report::Code};
use serde_json::json;

use super::{Context, Step, labels, proxy};
use crate::{
    Failure, Plan, Result,
    action::Action,
    engine::Proof,
    host::{Command, Host, mounts, process::Finished, secrets},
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
    /// Where its labels are kept.
    labels: String,
}

pub(super) fn step<'a>(context: Context<'a>, script: &'a Script) -> Step<'a> {
    let step = Step::new(format!("script:{}", script.name), move || plan(context, script));
    Step { required: !script.optional, proof: Proof::ActionsSucceeded, ..step }
}

/// The mark that this script has run, and how far that reaches.
fn done(context: Context, script: &Script) -> Result<(String, &'static str)> {
    let (dir, scope) = match script.when {
        _ if script.phase == Phase::Bake => (format!("{}/image", paths::STATE), "image"),
        When::Once => (context.host.instance_state()?, "instance"),
        When::EveryBoot => (paths::RUNTIME.into(), "boot"),
    };
    // A new timeout or check is no reason to run it again; new text or variables are.
    let mut content = vec![json!(script.run), json!(script.env.iter().collect::<Vec<_>>())];
    content.extend((!script.secret_env.is_empty()).then(|| json!(script.secret_env)));
    Ok((format!("{dir}/done/{}-{}", script.name, Digest::of(json!(content).to_string()).hex()), scope))
}

/// Holds the labels that the script wrote, for as long as it counts as done.
pub(super) fn labels_file(context: Context, script: &Script) -> Result<String> {
    Ok(done(context, script)?.0 + ".labels")
}

fn plan(context: Context, script: &Script) -> Result<Plan> {
    let (root, (done, scope)) = (&context.host.root, done(context, script)?);
    // It goes with the boot, so a run that finds it knows that the reboot is still owed.
    let reboot_owed = format!("{}/owed/reboot/{}", paths::RUNTIME, script.name);
    let invocation = |plan: &mut Plan| {
        let (env, labels) = (environment(context, script, plan)?, labels_file(context, script)?);
        Ok::<_, Failure>(Box::new(Invocation { script: script.clone(), env, labels }))
    };
    if root.exists(&done) {
        let mut plan = Plan::about(format!("already ran on this {scope}"));
        plan.in_place = true;
        if root.exists(&reboot_owed) {
            plan.push(Action::Reboot);
        } else if script.check.is_some() {
            let check = Action::Check(invocation(&mut plan)?);
            plan.push(check);
        }
        return Ok(plan);
    }
    if script.reboot && context.host.has_systemd() && mounts::is_volatile(root, paths::STATE) {
        let remedy = "keep that directory on a disk, or bake the change into the image";
        let message =
            format!("{} does not outlive a reboot, so the node would reboot for ever; {remedy}", paths::STATE);
        return Err(Failure::new(Code::WrongImage, message));
    }
    let mut plan =
        Plan::about(format!("runs once on each {scope}{}", if script.optional { ", and may fail" } else { "" }));
    let run = Action::Script(invocation(&mut plan)?);
    plan.push(run);
    plan.actions.extend(script.reboot.then_some(Action::Mark(reboot_owed)));
    plan.push(if script.when == When::Once { Action::MarkDone(done) } else { Action::Mark(done) });
    plan.actions.extend(script.reboot.then_some(Action::Reboot));
    Ok(plan)
}

fn environment(context: Context, script: &Script, plan: &mut Plan) -> Result<Vec<(String, String)>> {
    let (host, manifest) = (context.host, context.manifest());
    // A baked script must learn nothing that belongs to one instance.
    let (instance, region) = match script.phase {
        Phase::Bake => ("", manifest.region.clone()),
        _ => (host.instance_id()?, host.region_on(context.route)),
    };
    let ours = [
        ("NODEPREP_CLUSTER", manifest.cluster.clone()),
        ("NODEPREP_GROUP", manifest.group.clone()),
        ("NODEPREP_INSTANCE_ID", instance.to_owned()),
        ("NODEPREP_REGION", region.unwrap_or_default()),
        ("NODEPREP_MANIFEST", context.verified.digest().to_string()),
        ("NODEPREP_LABELS", working_file(&format!("{}+labels", script.name))),
    ];
    let mut env = proxy::environment(context, plan)?;
    env.extend(ours.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(script.env.clone()));
    for (name, secret) in &script.secret_env {
        if let Some(value) = context.secret(plan, secret)? {
            env.push((name.clone(), secrets::text(secret, value)?));
        }
    }
    Ok(env)
}

fn working_file(name: &str) -> String {
    format!("{}/scripts/{name}", paths::RUNTIME)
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
            let written = working_file(&format!("{name}+labels"));
            host.root.touch(&written)?;
            let result = self.execute(host, step, name, run).and_then(|finished| match finished.status {
                _ if finished.succeeded() => {
                    // What needs a reboot can be checked only after it.
                    if !self.script.reboot {
                        self.check(host, step)?;
                    }
                    self.keep_labels(host, &written).map(|()| finished.tail())
                }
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

    fn keep_labels(&self, host: &Host, written: &str) -> Result<()> {
        let mut bytes = Vec::new();
        if let Ok(file) = host.root.open(written) {
            file.take(labels::MAX_BYTES + 1).read_to_end(&mut bytes).map_err(Failure::io("read", written))?;
        }
        let verdict = match labels::parse(&bytes) {
            _ if bytes.len() as u64 > labels::MAX_BYTES => {
                Err(Problem::new(format!("$NODEPREP_LABELS is over {} bytes", labels::MAX_BYTES), "write fewer"))
            }
            Ok(labels) if labels.is_empty() => return host.root.remove(&self.labels),
            _ if self.script.phase == Phase::Joined => {
                Err(Problem::new("its labels come after the node has registered", "write them in the `main` phase"))
            }
            parsed => parsed.map(drop),
        };
        verdict.map_err(Failure::rule(Code::BadLabel, &format!("script `{}`", self.script.name)))?;
        host.root.write(&self.labels, &bytes, 0o644)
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
        let path = working_file(file_name);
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
        f.write_str(if script.check.is_some() && !script.reboot { ", then its check)" } else { ")" })
    }
}
