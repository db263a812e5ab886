//! Runs a script, with its check and its retries.

use std::{fmt, io::Read, time::Duration};

use nodeprep_manifest::{
    Phase, Problem, Script,
    layout::paths,
    report::Code,
    sections::scripts::{self, MAX_LABEL_BYTES},
};

use crate::{
    Failure, Result,
    engine::{Action, Context, Effect, Subject, actions::display},
    platform::Host,
    sys::{
        Command, Finished,
        script::{prepare, working_file},
    },
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// A script, and the environment that it runs in.
#[derive(Clone)]
pub struct Invocation {
    pub script: Script,
    pub env: Vec<(String, String)>,
    /// Where its labels are kept.
    pub labels: String,
}

/// Where the script writes its labels.
pub fn labels_file(script: &Script) -> String {
    working_file(&format!("{}+labels", script.name))
}

/// Runs the script and its check until both pass or there is no retry left.
pub struct RunScript(pub Invocation);

impl Action for RunScript {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let Context { host, step, .. } = *context;
        let retries = self.0.script.retries;
        let containerd_config = host.root.peek(paths::CONTAINERD_CONFIG);
        let attempt = || self.0.attempt(host, step);
        context.output = host
            .retry(step, FIRST_PAUSE, attempt, |_, attempts| {
                attempts.failed <= retries
            })
            .map_err(|failure| match retries {
                0 => failure,
                _ => Failure::new(
                    failure.code,
                    format!("on the last of {} attempts, {failure}", retries + 1),
                ),
            })?;
        if host.root.peek(paths::CONTAINERD_CONFIG) != containerd_config {
            let note = format!(
                "nodeprep: this script changed {}, which EKS's bootstrap writes anew; put those settings in `containerd.config`",
                paths::CONTAINERD_CONFIG
            );
            tracing::warn!(step, "{note}");
            context.output = format!("{}\n{note}", context.output).trim_start().into();
        }
        Ok(())
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Script(&self.0.script.run)
    }
}

impl fmt::Display for RunScript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let script = &self.0.script;
        let interpreter = Command::interpreter(&script.run).words.join(" ");
        write!(
            f,
            "run script {} with {interpreter} (timeout {} s",
            script.name, script.timeout_seconds
        )?;
        if script.retries > 0 {
            write!(f, ", up to {} attempts", script.retries + 1)?;
        }
        f.write_str(if script.check.is_some() && !script.reboot {
            ", then its check)"
        } else {
            ")"
        })
    }
}

/// Runs only the check.
pub struct CheckScript(pub Invocation);

display!(CheckScript, |it| "check script {}", it.0.script.name);

impl Action for CheckScript {
    fn perform(&self, context: &mut Context) -> Result<()> {
        self.0.check(context.host, context.step)
    }

    fn effect(&self) -> Effect {
        Effect::Check
    }
}

impl Invocation {
    /// Returns the script's last lines.
    fn attempt(&self, host: &Host, step: &str) -> Result<String> {
        let Script {
            name, run, reboot, ..
        } = &self.script;
        host.root.touch(&labels_file(&self.script))?;
        let finished = self.execute(host, step, name, run)?;
        if !finished.succeeded() {
            let code = if finished.timed_out() {
                Code::ScriptTimeout
            } else {
                Code::ScriptFailed
            };
            return Err(finished.failure(code, &format!("script `{name}`")));
        }
        // What needs a reboot can be checked only after it.
        if !reboot {
            self.check(host, step)?;
        }
        self.keep_labels(host)?;
        Ok(finished.tail())
    }

    fn keep_labels(&self, host: &Host) -> Result<()> {
        let mut bytes = Vec::new();
        let written = labels_file(&self.script);
        if let Ok(file) = host.root.open(&written) {
            file.take(MAX_LABEL_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
                .map_err(Failure::io("read", &written))?;
        }
        let parsed = scripts::labels(&bytes);
        if parsed.as_ref().is_ok_and(|labels| labels.is_empty()) {
            return host.root.remove(&self.labels);
        }
        let bad_label = |problem| {
            Failure::rule(Code::BadLabel, &format!("script `{}`", self.script.name))(problem)
        };
        if self.script.phase == Phase::Joined {
            return Err(bad_label(Problem::new(
                "its labels come after the node has registered",
                "write them in the `main` phase",
            )));
        }
        if self.script.live {
            return Err(bad_label(Problem::new(
                "it is live, and a running node takes no new labels",
                "write them from a script that is not `live`",
            )));
        }
        parsed.map_err(bad_label)?;
        host.root.write(&self.labels, &bytes, 0o644)
    }

    fn check(&self, host: &Host, step: &str) -> Result<()> {
        let Script {
            name,
            check: Some(check),
            ..
        } = &self.script
        else {
            return Ok(());
        };
        let finished = self.execute(host, step, &format!("{name}+check"), check)?;
        if !finished.succeeded() {
            return Err(
                finished.failure(Code::CheckFailed, &format!("the check of script `{name}`"))
            );
        }
        Ok(())
    }

    fn execute(&self, host: &Host, step: &str, file_name: &str, text: &str) -> Result<Finished> {
        let timeout = Duration::from_secs(self.script.timeout_seconds.into());
        host.execute(
            &Command {
                env: self.env.clone(),
                timeout,
                ..prepare(host, file_name, text)?
            },
            Some(step),
        )
    }
}
