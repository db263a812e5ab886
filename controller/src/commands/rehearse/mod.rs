//! `nodeprep rehearse`: a group's real boot, on the user's own image in a local VM.

mod bootstrap;
mod delivery;
mod progress;
pub mod services;
mod vm;

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::RecvTimeoutError,
    },
    time::{Duration, Instant},
};

use nodeprep_core::{
    Error, Result,
    fleet::{Fleet, Group},
    style::{self, BAD, DIM, GOOD, WARN, printable},
};
use nodeprep_manifest::{OnFailure, Phase, Secret, Source, layout::local_vm};
use progress::{Ending, Progress, VM_MARK};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use vm::{Disk, Hardware, Vm};

use super::{Answer, Common, Trust, load, report_diagnostics};
use crate::output;

const TICK: Duration = Duration::from_millis(100);
/// Beside the scripts' own limits: the agent's for its steps and for the join.
const STEPS_LIMIT: Duration = Duration::from_secs(30 * 60);
const INSTANCE_STORE_DISKS: usize = 2;
/// The files are sparse.
const DISK_GIB: u64 = 20;

#[derive(clap::Args)]
pub struct Rehearse {
    #[command(flatten)]
    hardware: Hardware,
    /// Take a secret, such as ssm:/token, from a file; may be repeated
    #[arg(long = "secret", value_name = "REF=FILE", value_parser = secret)]
    secrets: Vec<(Secret, PathBuf)>,
    /// After a failure, leave a root shell on the node
    #[arg(long)]
    keep: bool,
    /// How long each boot may take to reach the user data
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

fn secret(pair: &str) -> Result<(Secret, PathBuf), String> {
    let (reference, file) = pair
        .rsplit_once('=')
        .ok_or("write `ssm:/NAME=FILE` or `secretsmanager:NAME=FILE`")?;
    Ok((
        reference
            .parse()
            .map_err(|problem: nodeprep_manifest::Problem| problem.remedy)?,
        file.into(),
    ))
}

impl Rehearse {
    pub fn run(&self, common: &Common) -> Result<Answer> {
        let (fleet, found) = load(common, Trust::Skip)?;
        report_diagnostics(&found)?;
        let mut group = chosen(&fleet, &common.groups)?.for_trial();
        if self.keep {
            group.manifest.on_failure = OnFailure::Hold;
        }
        self.hardware.disk()?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, is_stopped.clone())
                .expect("these signals can be caught");
        }
        let scratch = private_folder().map_err(Error::writing(&std::env::temp_dir()))?;
        let request = delivery::Request {
            fleet: &fleet,
            group: &group,
            arch: &self.hardware.arch,
            secrets: &self.secrets,
            keep: self.keep,
        };
        let other_agent = delivery::prepare(request, scratch.path())?;
        if let Some(what) = &other_agent {
            output::say(style::note(format_args!("this does not run {what}")));
        }

        let mut vm = self.hardware.start(scratch.path(), &disks(&group))?;
        output::say(format_args!(
            "booting {} as a node of group {}\n",
            printable(&self.hardware.image.to_string_lossy()),
            group.name
        ));
        let start = Instant::now();
        let mut progress = Progress::new(group.manifest.os.image().join);
        let ending = self.follow(&mut vm, &group, &mut progress, &is_stopped)?;
        progress.left_out.extend(other_agent);
        let mut answer = self.answer(&group, ending, &progress, start.elapsed().as_secs())?;
        if self.keep && answer.status != 0 {
            let text = std::mem::take(&mut answer.text);
            output::say(format_args!(
                "{text}This is a root shell on the node. `exit` ends it.\n"
            ));
            shell(&mut vm, &is_stopped);
        }
        Ok(answer)
    }

    fn answer(
        &self,
        group: &Group,
        ending: Ending,
        progress: &Progress,
        seconds: u64,
    ) -> Result<Answer> {
        let mut text = printable(&nodeprep_manifest::timeline::draw(&progress.timeline));
        let (status, mut json) = match ending {
            Ending::NoBoot(what) => {
                let remedy = "use an image with cloud-init, curl, DHCP and a serial console; one for UEFI needs `--firmware`, another architecture `--arch`, and a slow machine `--timeout`";
                return Err(Error::failed(with_console(what, progress), remedy));
            }
            Ending::Passed { has_kubelet } => {
                let kubelet = if has_kubelet {
                    ", and kubelet started with its settings"
                } else {
                    ""
                };
                text += &format!(
                    "{GOOD}passed{GOOD:#} in {seconds}s: every required step was proven{kubelet}\n"
                );
                (
                    0,
                    json!({ "result": "passed", "kubelet_started": has_kubelet, "agent_ms": progress.agent_ms }),
                )
            }
            Ending::Failed { step, code, detail } => {
                text += &format!(
                    "{BAD}failed{BAD:#} in {seconds}s: {step} ({code}): {}\n",
                    printable(&detail).replace('\n', "\n  | ")
                );
                if !self.hardware.network {
                    text += "The guest had no outside network; `--network` gives it one.\n";
                }
                (
                    1,
                    json!({ "result": "failed", "failed_step": step, "code": code, "detail": detail }),
                )
            }
        };
        let mut not_rehearsed: Vec<String> = progress.left_out.iter().cloned().collect();
        not_rehearsed.extend(left_out(group));
        for what in &not_rehearsed {
            text += &format!("{WARN}Not rehearsed:{WARN:#} {what}.\n");
        }
        json["timeline"] = json!(progress.timeline);
        json["group"] = json!(group.name);
        json["steps"] = json!(progress.steps);
        json["reboots"] = json!(progress.reboots);
        json["not_rehearsed"] = json!(not_rehearsed);
        Ok(Answer {
            status,
            ..Answer::new(text, json)
        })
    }

    fn follow(
        &self,
        vm: &mut Vm,
        group: &Group,
        progress: &mut Progress,
        is_stopped: &AtomicBool,
    ) -> Result<Ending> {
        // A script may run again after a reboot.
        let scripts: u64 = group
            .manifest
            .scripts
            .iter()
            .map(|script| 2 * script.longest_seconds())
            .sum();
        let limit = self.timeout + STEPS_LIMIT + Duration::from_secs(scripts);
        let start = Instant::now();
        let mut unended = Vec::new();
        loop {
            let received = vm.console.recv_timeout(TICK);
            let now = start.elapsed();
            if is_stopped.load(Ordering::Relaxed) {
                return Err(Error::failed(
                    "the rehearsal was interrupted",
                    "nothing of it is left; run it again",
                ));
            }
            match received {
                Ok(bytes) => unended.extend(bytes),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let what = with_console(&vm.ending(), progress);
                    return Err(Error::failed(
                        what,
                        "fix that, and run this again; `--accel tcg` needs no KVM",
                    ));
                }
            }
            while let Some(end) = unended.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = unended.drain(..=end).collect();
                let line =
                    anstream::adapter::strip_str(&String::from_utf8_lossy(&line)).to_string();
                if let Some(shown) = progress.take(&line, now) {
                    output::say(format_args!("{DIM}{:>4}s{DIM:#}  {shown}\n", now.as_secs()));
                }
            }
            progress.glimpse(&String::from_utf8_lossy(&unended), now);
            if let Some(ending) = progress.ending(now, self.timeout) {
                return Ok(ending);
            }
            if now > limit {
                let what = with_console("the node has given no verdict", progress);
                return Err(Error::failed(
                    what,
                    "see whether a script stops the agent, or the console",
                ));
            }
        }
    }
}

/// It holds the secrets.
fn private_folder() -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new()
        .prefix("nodeprep-rehearsal-")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir()
}

fn chosen<'a>(fleet: &'a Fleet, names: &[String]) -> Result<&'a Group> {
    match fleet.select(names)?[..] {
        [group] if group.manifest.os.image().runs_agent() => Ok(group),
        [group] => Err(Error::invalid(
            format!(
                "group `{}` is on Bottlerocket, which runs no agent to rehearse",
                group.name
            ),
            "`nodeprep try` shows its settings",
        )),
        ref groups => Err(Error::invalid(
            "a rehearsal is of one group",
            format!(
                "add `--group` with one of: {}",
                groups
                    .iter()
                    .map(|it| &*it.name)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        )),
    }
}

fn disks(group: &Group) -> Vec<Disk> {
    let mut serials = Vec::new();
    let mut wanted = group.manifest.disks.values();
    if wanted.any(|disk| disk.volume.is_none()) {
        for number in 0..INSTANCE_STORE_DISKS {
            serials.push(format!("{}{number}", local_vm::INSTANCE_STORE));
        }
    }
    for (_, device) in group.compute.devices() {
        serials.push(format!("{}{device}", local_vm::VOLUME));
    }
    serials
        .into_iter()
        .map(|serial| Disk {
            serial,
            gib: DISK_GIB,
        })
        .collect()
}

/// What no image can show.
fn left_out(group: &Group) -> Vec<String> {
    let manifest = &group.manifest;
    let mut all = vec!["the join: there is no cluster, node role or EC2 hardware here".to_owned()];
    for script in &manifest.scripts {
        if script.phase == Phase::Joined {
            all.push(format!(
                "the script `{}`, which runs after the join",
                script.name
            ));
        }
    }
    if !manifest.mirrors.is_empty() {
        all.push("a pull through the mirrors".into());
    }
    for (name, volume) in &group.compute.volumes {
        if volume.snapshot.is_some() {
            all.push(format!(
                "the snapshot of the volume `{name}`, which is blank here"
            ));
        }
    }
    for (path, file) in &manifest.files {
        if let Source::Download { url, .. } = &file.source
            && url.starts_with("s3://")
        {
            let path = printable(path);
            all.push(format!("the download of {path}, since there is no S3 here"));
        }
    }
    for (name, file) in &manifest.package_files {
        if file.downloads().any(|(_, it)| it.url.starts_with("s3://")) {
            all.push(format!(
                "the download of the package file {name}, since there is no S3 here"
            ));
        }
    }
    all
}

fn with_console(what: &str, progress: &Progress) -> String {
    let tail: String = progress
        .tail
        .iter()
        .map(|line| format!("\n  | {line}"))
        .collect();
    if tail.is_empty() {
        what.into()
    } else {
        format!("{what}; the console ends with:{tail}")
    }
}

/// Joins the terminal to the console, until the shell there ends.
fn shell(vm: &mut Vm, is_stopped: &AtomicBool) {
    if let Some(mut keyboard) = vm.keyboard() {
        std::thread::spawn(move || {
            keyboard
                .write_all(b"\n")
                .and_then(|()| io::copy(&mut io::stdin(), &mut keyboard))
                .and_then(|_| keyboard.write_all(b"\nexit\n"))
        });
    }
    let ended = format!("{VM_MARK}shell-ended");
    let mut last = String::new();
    while !is_stopped.load(Ordering::Relaxed) && !last.contains(&ended) {
        match vm.console.recv_timeout(TICK) {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes);
                output::say(&text);
                last = last
                    .split_off(last.floor_char_boundary(last.len().saturating_sub(ended.len())))
                    + &text;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
