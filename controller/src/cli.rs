//! The command line: its grammar, and how results and errors are printed.

use std::{io::Write, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use nodeprep_core::{
    Error, Result, fleet,
    style::{ACCENT, BAD, printable},
};
use nodeprep_manifest::{Problem, envelope::Refusal, report::Code};
use serde_json::json;

use crate::{
    commands::{
        Answer, Common, build, diff, dry_run, export, iam, import, init, inspect, profile,
        rehearse, validate,
    },
    help, output,
};

/// Prepares Amazon EKS nodes from a signed manifest, before they join.
#[derive(Parser)]
#[command(
    name = "nodeprep",
    version,
    after_help = "Exit status: 0 done, 1 an operation failed, 2 invalid input, 3 not trusted, 4 differences found."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Write a fleet file for a cluster, and a key pair
    Init(init::Init),
    /// Make a key pair, PATH.key and PATH.pub
    Keygen(init::Keygen),
    /// Report every mistake in the fleet file
    Validate,
    /// Write each group's signed manifest and user data
    Build(build::Build),
    /// Show what a change to the fleet file means for nodes
    Diff(diff::Diff),
    /// Show what the agent would write and run, without running it
    Try(dry_run::Try),
    /// Run one group's real steps in a local QEMU VM
    Rehearse(rehearse::Rehearse),
    /// What QEMU runs for each connection of that VM
    #[command(hide = true)]
    RehearsalServices { folder: std::path::PathBuf },
    /// Explain a manifest or user data; with --trust, verify it
    Inspect(inspect::Inspect),
    #[cfg(feature = "aws")]
    #[command(flatten)]
    Cloud(crate::commands::cloud::Cloud),
    /// Write the fleet as files for Terraform, Karpenter and others
    Export(export::Export),
    /// Print a fleet file made from another tool's file or a node group
    Import(import::Import),
    /// Print the IAM policies that you and the nodes need
    Iam(iam::Iam),
    /// List the built-in profiles, or print one as a fleet file
    Profile(profile::Profile),
    /// Print the fleet file's JSON Schema
    Schema,
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The grammar, with its help.
pub fn command() -> clap::Command {
    help::arranged(Cli::command())
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let parsed = command()
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches));
    let cli = parsed.unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
            let _ = writeln!(
                std::io::stdout(),
                "{:#}",
                json!({ "errors": [{ "message": error.to_string().trim(), "remedy": "see `nodeprep --help`" }] })
            );
        }
        error.exit()
    });
    if cli.common.verbose {
        output::trace_calls();
    }
    let answer = answer(&cli).unwrap_or_else(|error| report_error(&error));
    // anstream strips control characters from a pipe, which suits text but not data.
    let written = if cli.common.json {
        writeln!(std::io::stdout(), "{:#}", answer.json)
    } else {
        anstream::stdout().write_all(answer.text.as_bytes())
    };
    match written {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            output::say(format_args!(
                "{BAD}error{BAD:#}: cannot write the output: {error}\n"
            ));
            1.into()
        }
        _ => answer.status.into(),
    }
}

fn answer(Cli { command, common }: &Cli) -> Result<Answer> {
    match command {
        Command::Init(init) => init.run(common),
        Command::Keygen(keygen) => keygen.run(),
        Command::Validate => validate::run(common),
        Command::Build(build) => build.run(common),
        Command::Diff(diff) => diff.run(common),
        Command::Try(dry_run) => dry_run.run(common),
        Command::Rehearse(rehearsal) => rehearsal.run(common),
        Command::RehearsalServices { folder } => Ok(rehearse::services::serve(folder)),
        Command::Inspect(inspect) => inspect.run(common),
        #[cfg(feature = "aws")]
        Command::Cloud(cloud) => cloud.run(common),
        Command::Export(export) => export.run(common),
        Command::Import(import) => import.run(common),
        Command::Iam(iam) => iam.run(common),
        Command::Profile(profile) => profile.run(),
        Command::Schema => Ok(Answer::new(
            format!("{:#}\n", fleet::schema()),
            fleet::schema(),
        )),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut self::command(), "nodeprep", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            Ok(Answer::new(script.clone(), json!({ "script": script })))
        }
    }
}

/// Prints each to stderr, and returns them all as JSON.
fn report_problems(problems: &[Problem], code: Option<Code>) -> serde_json::Value {
    let describe = |problem: &Problem| {
        output::say(format_args!(
            "{BAD}error{BAD:#}: {}\n  {ACCENT}help{ACCENT:#}: {}\n",
            printable(&problem.what),
            printable(&problem.remedy)
        ));
        json!({ "message": problem.what, "remedy": problem.remedy, "code": code })
    };
    json!({ "errors": problems.iter().map(describe).collect::<Vec<_>>() })
}

fn report_error(error: &Error) -> Answer {
    let json = match error {
        Error::Mistakes(found) => {
            output::say(found.render(true));
            found.json()
        }
        Error::Checks(problems) => report_problems(problems, None),
        Error::Failed(problem) | Error::Invalid(problem) => {
            report_problems(std::slice::from_ref(problem), None)
        }
        Error::Refused(Refusal { code, problem }) => {
            report_problems(std::slice::from_ref(problem), Some(*code))
        }
    };
    Answer {
        status: error.exit_status(),
        ..Answer::new(String::new(), json)
    }
}
