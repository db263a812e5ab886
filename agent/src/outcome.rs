//! Tells the world how a run went: in the report file, on the serial console and in a terminal.

use std::{fmt::Write as _, fs::File, io::Write, os::unix::fs::OpenOptionsExt};

use nodeprep_manifest::report::{Code, NodeFacts, Outcome, Report, Status, StepReport};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{Failure, Result, host::Host, paths};

pub fn step(name: &str, status: Status, detail: String) -> StepReport {
    StepReport { name: name.into(), status, duration_ms: 0, detail, code: None, actions: Vec::new() }
}

pub fn failed_step(name: &str, failure: Failure) -> StepReport {
    StepReport { code: Some(failure.code), ..step(name, Status::Failed, failure.message) }
}

/// Leaves the report that holds if the agent never gets to write another.
pub fn begin(host: &Host, so_far: &Report) -> Result<()> {
    let message = "the run has not finished: it is under way, or the agent was killed; see `journalctl -u nodeprep`";
    let mut report = Report { failed_step: Some("run".into()), ..so_far.clone() };
    report.steps.push(failed_step("run", Failure::new(Code::Interrupted, message)));
    console(host, "nodeprep: manifest verified, preparing the node\n");
    save(host, &report)
}

pub fn save(host: &Host, report: &Report) -> Result<()> {
    host.root.write(paths::REPORT, format!("{:#}\n", serde_json::json!(report)).as_bytes(), 0o644)
}

/// Saves the report and sums it up on the console. A full disk must not hide the summary.
pub fn publish(host: &Host, report: &mut Report) {
    report.node = host.is_live().then(node_facts);
    if let Err(failure) = save(host, report) {
        tracing::error!("{failure}");
    }
    announce(host, report);
}

/// Prints the failures on the console, readably, and then the line that programs read.
pub fn announce(host: &Host, report: &Report) {
    let mut text = String::new();
    for step in report.steps.iter().filter(|step| step.status == Status::Failed) {
        let mut lines = step.detail.lines().map(printable);
        let _ = writeln!(text, "nodeprep: {} failed: {}", step.name, lines.next().unwrap_or_default());
        text.extend(lines.map(|line| format!("nodeprep:   | {line}\n")));
    }
    if report.result == Outcome::Failed {
        text += "nodeprep: this node will not join the cluster\n";
    }
    let summary = report.console_line();
    tracing::info!(result = report.result.as_str(), "{summary}");
    console(host, &format!("{text}{summary}\n"));
}

/// A failed write is harmless: not every machine has a console.
pub fn console(host: &Host, text: &str) {
    let open = |path| File::options().append(true).custom_flags(nix::libc::O_NOCTTY).open(path).ok();
    if let Some(mut console) = host.root.resolve("/dev/console").ok().and_then(open) {
        // Another program may be in the middle of a line.
        let _ = console.write_all(format!("\n{text}").as_bytes());
    }
}

/// The last report, if there is one.
pub fn last(host: &Host) -> Result<Option<Report>> {
    let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(Failure::io("parse", paths::REPORT));
    host.root.read(paths::REPORT)?.map(parse).transpose()
}

/// The report as a table.
pub fn table(report: &Report) -> String {
    let manifest = report.manifest.map(|digest| format!(", manifest {digest}")).unwrap_or_default();
    format!("{}{} in {} ms{manifest}\n", rows(report), report.result, report.duration_ms)
}

/// The table's rows: one for each step.
pub fn rows(report: &Report) -> String {
    let width = report.steps.iter().map(|step| step.name.len()).max().unwrap_or_default();
    let mut text = String::new();
    for step in &report.steps {
        let mut lines = step.detail.lines().map(printable);
        let _ = writeln!(
            text,
            "{:width$}  {:9} {:>6} ms  {}",
            step.name,
            step.status,
            step.duration_ms,
            lines.next().unwrap_or_default()
        );
        text.extend(lines.map(|line| format!("{:width$}    {line}\n", "")));
    }
    text
}

/// A script's output must not be able to redraw a terminal.
fn printable(line: &str) -> String {
    line.replace(char::is_control, " ")
}

fn node_facts() -> NodeFacts {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    NodeFacts {
        agent: env!("CARGO_PKG_VERSION").into(),
        kernel: System::kernel_version().unwrap_or_default(),
        memory_mib: system.total_memory() >> 20,
        uptime_seconds: System::uptime(),
    }
}
