//! The command line. Only this module knows the real clock and the real metadata address.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, Subcommand, ValueEnum};
use nix::sys::stat::{Mode, umask};
use nodeprep_manifest::report::{Code, Outcome, Report, Status};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::{
    Failure, Plan, Result,
    accept::{Accepted, Request, accept, read_keys},
    boot, check, engine, hooks,
    host::{Endpoints, Host},
    install, logging, outcome, paths,
    steps::Step,
};

/// Prepares an EKS node from a signed manifest, and lets it join only if that worked.
#[derive(Parser)]
#[command(
    name = "nodeprep-agent",
    version,
    after_help = "Exit status: 0 done, 1 a step failed, 2 invalid input, 3 not trusted, 4 `check` found a difference."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Take DIR for the node's file system: write files there, and run nothing
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
    /// Print nothing on stdout
    #[arg(long, global = true, conflicts_with = "json")]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Verify, prepare, prove, open the gate, and hand over to EKS's bootstrap
    Run(Request),
    /// Check the signature and the manifest; change nothing
    Verify(Request),
    /// List what `run` would do; change nothing
    Plan(Request),
    /// Say whether the node still matches its manifest, step by step; change nothing
    Check(Request),
    /// Show the last report; exit 0 only if it says ready
    Status,
    /// Exit 0 only if this boot was prepared
    Gate,
    /// Put the agent, its unit and the gate into an image
    Install {
        /// A public key, or a directory of them; the image will accept no other signer
        #[arg(long, value_name = "FILE|DIR")]
        trust: Vec<PathBuf>,
    },
    /// Do ahead, in an image, the steps that belong to no one instance
    Bake(Request),
    /// Called by systemd from nodeprep's units
    #[command(hide = true)]
    Hook { moment: Moment },
}

#[derive(Clone, Copy, ValueEnum)]
enum Moment {
    Containerd,
    Kubelet,
    Stopped,
}

/// A command's result, for people and for programs.
struct Answer {
    text: String,
    json: Value,
    status: u8,
}

impl From<&Report> for Answer {
    fn from(report: &Report) -> Self {
        Self { text: outcome::table(report), json: json!(report), status: report.exit_status() }
    }
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
            println!("{:#}", json!(failed_report("usage", Failure::new(Code::BadSettings, error.to_string()))));
        }
        error.exit()
    });
    // Hardened images set 077, which would hide certificates from unprivileged programs.
    umask(Mode::from_bits_truncate(0o022));
    logging::start(cli.root.is_none());
    let answer = answer(&cli).unwrap_or_else(|failure| {
        eprintln!("error: {failure} [{}]", failure.code);
        Answer { text: String::new(), ..Answer::from(&failed_report(command_name(&cli.command), failure)) }
    });
    if !cli.quiet {
        let text = if cli.json { format!("{:#}\n", answer.json) } else { answer.text };
        // A reader that has gone away changes nothing about the node.
        let _ = io::stdout().write_all(text.as_bytes());
    }
    answer.status.into()
}

fn command_name(command: &Command) -> &'static str {
    match command {
        Command::Run(_) => "run",
        Command::Verify(_) | Command::Plan(_) | Command::Check(_) | Command::Bake(_) => "verify",
        Command::Status => "status",
        Command::Gate => "gate",
        Command::Install { .. } => "install",
        Command::Hook { .. } => "hook",
    }
}

fn failed_report(step: &str, failure: Failure) -> Report {
    Report { failed_step: Some(step.into()), steps: vec![outcome::failed_step(step, failure)], ..Report::default() }
}

fn answer(cli: &Cli) -> Result<Answer> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let web = Endpoints {
        metadata: variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or("http://169.254.169.254".into()),
        s3: variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")),
        ssm: variable("AWS_ENDPOINT_URL_SSM").or(variable("AWS_ENDPOINT_URL")),
        secrets_manager: variable("AWS_ENDPOINT_URL_SECRETS_MANAGER").or(variable("AWS_ENDPOINT_URL")),
    };
    let host = &cli.root.as_deref().map_or_else(|| Ok(Host::live(web)), Host::scratch)?;
    let today = OffsetDateTime::now_utc().date();
    match &cli.command {
        Command::Run(request) => Ok(Answer::from(&boot::run(host, request, today)?.report)),
        Command::Verify(request) => Ok(verified(&accept(host, request, today)?)),
        Command::Plan(request) => Ok(planned(host, &accept(host, request, today)?)),
        Command::Check(request) => {
            let report = check::check(host, &accept(host, request, today)?);
            let (verdict, status) = match report.result {
                Outcome::Ready => ("the node matches its manifest", 0),
                Outcome::Failed => ("the node differs from its manifest", Code::Differs.exit_status()),
            };
            Ok(Answer { text: format!("{}{verdict}\n", outcome::rows(&report)), json: json!(report), status })
        }
        Command::Bake(request) => Ok(Answer::from(&boot::bake(host, request, today)?)),
        Command::Status => {
            let none = || {
                Failure::new(Code::Io, format!("there is no report at {}: the agent has not run here", paths::REPORT))
            };
            let report = outcome::last(host)?.ok_or_else(none)?;
            Ok(Answer { status: (report.result != Outcome::Ready).into(), ..Answer::from(&report) })
        }
        Command::Gate => {
            let open = host.root.exists(paths::READY);
            let text = if open {
                "open: this boot was prepared\n"
            } else {
                "shut: this boot was not prepared; see `nodeprep-agent status`\n"
            };
            Ok(Answer { text: text.into(), json: json!({ "open": open }), status: (!open).into() })
        }
        Command::Install { trust } => {
            let keys = read_keys(trust)?;
            if keys.is_empty() && !trust.is_empty() {
                return Err(Failure::new(
                    Code::BadSettings,
                    "`--trust` names no key; a directory's keys end in .pub or .pem",
                ));
            }
            let report = one_step(host, "install", || install::plan(host, &keys));
            let text = report.steps.iter().map(|step| format!("{}: {}\n", step.status, step.detail)).collect();
            Ok(Answer { text, ..Answer::from(&report) })
        }
        Command::Hook { moment } => hook(host, *moment),
    }
}

fn one_step(host: &Host, name: &str, plan: impl Fn() -> Result<Plan> + Sync) -> Report {
    let step = engine::alone(host, &Step::new(name, plan));
    let failed = step.status == Status::Failed;
    let result = if failed { Outcome::Failed } else { Outcome::Ready };
    Report {
        result,
        failed_step: failed.then(|| name.into()),
        duration_ms: step.duration_ms,
        steps: vec![step],
        ..Report::default()
    }
}

fn hook(host: &Host, moment: Moment) -> Result<Answer> {
    let was_killed = |report: &Report| report.failure().is_some_and(|step| step.code == Some(Code::Interrupted));
    let report = match moment {
        Moment::Containerd => Some(match one_step(host, "containerd", || hooks::containerd_settings(host)) {
            settings if settings.result == Outcome::Failed => settings,
            _ => one_step(host, "mirrors", || hooks::containerd_mirrors(host)),
        }),
        Moment::Kubelet => Some(one_step(host, "kubelet", || hooks::before_kubelet(host))),
        Moment::Stopped => outcome::last(host)?.filter(was_killed),
    };
    let failed = report.filter(|report| report.result == Outcome::Failed);
    failed.iter().for_each(|report| outcome::announce(host, report));
    Ok(Answer { text: String::new(), json: json!(failed), status: failed.is_some().into() })
}

fn verified(accepted: &Accepted) -> Answer {
    let verified = &accepted.verified;
    let (manifest, digest, signer) = (verified.manifest(), verified.digest(), verified.signer().id());
    Answer {
        text: format!("{digest} is signed by key {signer} for {}/{}\n", manifest.cluster, manifest.group),
        json: json!({ "manifest": digest, "signer": signer, "cluster": manifest.cluster, "group": manifest.group }),
        status: 0,
    }
}

fn planned(host: &Host, accepted: &Accepted) -> Answer {
    let mut answer = verified(accepted);
    let mut steps = Vec::new();
    for (name, plan) in boot::plan(host, accepted) {
        match plan {
            Ok(plan) => {
                let actions: Vec<String> = plan.shown().map(ToString::to_string).collect();
                answer.text += &format!("\n{name}: {}\n", plan.summary);
                answer.text.extend(actions.iter().map(|action| format!("  {action}\n")));
                answer.text += if actions.is_empty() { "  nothing to do\n" } else { "" };
                steps.push(json!({ "name": name, "detail": plan.summary, "actions": actions }));
            }
            Err(failure) => {
                answer.text += &format!("\n{name} would fail: {failure}\n");
                answer.status = failure.code.exit_status();
                steps.push(json!({ "name": name, "detail": failure.message, "code": failure.code, "actions": [] }));
            }
        }
    }
    answer.json["steps"] = steps.into();
    answer
}
