//! Runs a program within a time limit, logging its output and keeping the end of it.

use std::{
    collections::VecDeque,
    env, fmt,
    io::{self, PipeReader, Read},
    os::{
        fd::AsFd,
        unix::{
            fs::PermissionsExt,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::PathBuf,
    process::{Child, ExitStatus, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use nodeprep_manifest::report::Code;

use super::redact::{self, Filter};
use crate::{Failure, Result};

/// Ample for any system tool, and a fifth of the 15 minutes that EKS gives a node.
const TOOL_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a program that is out of time gets to clean up.
const GRACE: Duration = Duration::from_secs(2);
/// How long the pipe of a program that failed is read, if something else holds it open.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How often an exit is looked for while the pipe is open and quiet.
const TICK_MS: u8 = 10;
/// How much output is kept, tail first.
const KEPT_BYTES: usize = 8 << 10;
/// How many kept lines go into a report.
const TAIL_LINES: usize = 20;
/// How much output is logged. journald would drop a flood anyway, and our own messages with it.
const LOGGED_BYTES: usize = 1 << 20;
const LOGGED_LINES: usize = 5000;
/// Longer lines are logged in pieces.
const LINE_BYTES: usize = 4 << 10;
/// The most that a pipe can hold, so the most that a finished program can have left in it.
const PIPE_BYTES: usize = 1 << 20;
/// Searched after the inherited `PATH`. Ubuntu's bootstrap needs the last.
const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin";

/// Names the script or bootstrap that was started last.
const TRACKED: &str = "/run/nodeprep/child";

/// A program and its arguments. No shell reads them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub(crate) words: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) timeout: Duration,
    /// Whether the next run is to end it, should it outlive this one.
    pub(crate) is_tracked: bool,
}

/// How a program ended.
#[derive(Debug)]
pub(crate) struct Finished {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    /// The end of its stdout and stderr, interleaved.
    pub output: String,
    timeout: Duration,
}

impl Finished {
    pub fn code(&self) -> Option<i32> {
        self.status.and_then(|status| status.code())
    }

    pub fn succeeded(&self) -> bool {
        self.code() == Some(0)
    }

    /// Its last lines, fit to be quoted.
    pub fn tail(&self) -> String {
        let lines: Vec<&str> = self.output.trim_end().lines().collect();
        redact::clean(&lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }

    /// The failure of the program called `name`.
    pub fn failure(&self, code: Code, name: &str) -> Failure {
        let ending = match self.status.map(|status| (status.code(), status.signal())) {
            None => format!("timed out after {} s", self.timeout.as_secs()),
            Some((Some(code), _)) => format!("exited with code {code}"),
            Some((None, signal)) => format!("was killed by signal {}", signal.unwrap_or_default()),
        };
        Failure::new(code, format!("{name} {ending}")).with_output(&self.tail())
    }
}

impl Command {
    pub(crate) fn new<S: Into<String>>(words: impl IntoIterator<Item = S>) -> Self {
        Self { words: Vec::new(), env: Vec::new(), timeout: TOOL_TIMEOUT, is_tracked: false }.args(words)
    }

    pub(crate) fn args<S: Into<String>>(mut self, words: impl IntoIterator<Item = S>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    /// Finds the program, so that a step can fail before it has done half its work.
    pub(crate) fn locate(&self) -> Result<PathBuf> {
        let program = &self.words[0];
        env::split_paths(&search_path())
            .map(|dir| dir.join(program))
            .find(|path| path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0))
            .ok_or_else(|| {
                let message = format!(
                    "`{program}` is not on this image; add it to the image, or install it in an `early` script"
                );
                Failure::new(Code::ToolMissing, message)
            })
    }

    /// Runs it, and fails unless it exits with 0.
    pub(crate) fn succeed(&self, log_as: Option<&str>) -> Result<Finished> {
        let mut finished = self.run(log_as)?;
        if finished.succeeded() {
            return Ok(finished);
        }
        // mkfs follows its reason with a page of usage, which would push the reason out of the report.
        if let Some(usage) = finished.output.find("\nUsage: ") {
            finished.output.truncate(usage);
        }
        Err(finished.failure(Code::ToolFailed, &format!("`{self}`")))
    }

    /// Runs it in a process group of its own. Its output is logged under the step `log_as`, if any.
    pub(crate) fn run(&self, log_as: Option<&str>) -> Result<Finished> {
        let program = self.locate()?;
        let run = || -> io::Result<Finished> {
            let (pipe, writer) = io::pipe()?;
            let mut child = std::process::Command::new(program)
                .args(&self.words[1..])
                .env("PATH", search_path())
                .env("HOME", env::var_os("HOME").unwrap_or("/root".into()))
                .env_remove("NOTIFY_SOCKET")
                .env_remove("JOURNAL_STREAM")
                .envs(self.env.iter().cloned())
                .current_dir("/")
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .process_group(0)
                .spawn()?;
            if self.is_tracked {
                // Failing to note it is no reason to leave it unwatched now.
                let _ = std::fs::write(TRACKED, birth(&child.id().to_string()).unwrap_or_default());
            }
            let mut output = Output {
                pipe: Some(pipe),
                log_as,
                kept: VecDeque::new(),
                line: Vec::new(),
                logged: (0, 0),
                filter: log_as.map(|_| Filter::default()),
            };
            let status = output.follow(&mut child, self.timeout)?;
            if status.is_none() {
                let group = Pid::from_raw(child.id().cast_signed());
                // Either signal fails only if the group is gone already.
                let _ = killpg(group, Signal::SIGTERM);
                let start = Instant::now();
                output.follow(&mut child, GRACE)?;
                while killpg(group, None).is_ok() && start.elapsed() < GRACE {
                    output.read(0)?;
                    sleep(Duration::from_millis(TICK_MS.into()));
                }
                let _ = killpg(group, Signal::SIGKILL);
                output.follow(&mut child, GRACE)?;
            }
            // Its last words may still be on their way through a `tee`.
            let start = Instant::now();
            while status.is_some_and(|status| !status.success())
                && output.pipe.is_some()
                && start.elapsed() < LAST_WORDS
            {
                output.read(TICK_MS)?;
            }
            Ok(Finished { status, output: output.finish()?, timeout: self.timeout })
        };
        run().map_err(Failure::io("run", &self.words[0]))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &String| match nodeprep_manifest::rules::made_of(word, "-_./=:,+@") && !word.is_empty() {
            true => word.clone(),
            false => shlex::try_quote(word).map_or_else(|_| word.clone(), Into::into),
        };
        f.write_str(&self.words.iter().map(quote).collect::<Vec<_>>().join(" "))
    }
}

/// A process's id and start time, which no later process shares.
fn birth(id: &str) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    Some(format!("{id} {}", stat.rsplit_once(") ")?.1.split(' ').nth(19)?))
}

/// Ends the script that a killed agent left running, so that it does not run beside its next attempt.
pub(crate) fn end_orphan() {
    let noted = std::fs::read_to_string(TRACKED).unwrap_or_default();
    let id = noted.split(' ').next().filter(|id| birth(id).as_ref() == Some(&noted));
    if let Some(id) = id.and_then(|id| id.parse().ok()) {
        tracing::warn!("ending process group {id}, which an earlier run left behind");
        let _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
    }
}

fn search_path() -> String {
    env::var("PATH")
        .ok()
        .filter(|path| !path.is_empty())
        .map_or(STANDARD_PATH.into(), |path| format!("{path}:{STANDARD_PATH}"))
}

/// A program's output on its way to the log, in bounded memory.
struct Output<'a> {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    log_as: Option<&'a str>,
    kept: VecDeque<u8>,
    line: Vec<u8>,
    /// Lines and bytes.
    logged: (usize, usize),
    /// Output that is not logged is parsed, so it stays as it is until it is quoted.
    filter: Option<Filter>,
}

impl Output<'_> {
    /// Reads until the program exits, whoever else holds its pipe, or until `limit` has passed.
    fn follow(&mut self, child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
        let start = Instant::now();
        let mut pause = Duration::from_micros(100);
        loop {
            let status = child.try_wait()?;
            if status.is_some() || start.elapsed() >= limit {
                return Ok(status);
            }
            if self.pipe.is_some() {
                self.read(TICK_MS)?;
            } else {
                sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(TICK_MS.into()));
            }
        }
    }

    /// Takes one chunk, if one arrives within `wait_ms`, and returns its size.
    fn read(&mut self, wait_ms: u8) -> io::Result<usize> {
        let Some(pipe) = &mut self.pipe else { return Ok(0) };
        if matches!(poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], wait_ms), Ok(0) | Err(nix::Error::EINTR))
        {
            return Ok(0);
        }
        let mut chunk = [0; 32 << 10];
        let size = pipe.read(&mut chunk)?;
        if size == 0 {
            self.pipe = None;
        }
        self.take(&chunk[..size]);
        Ok(size)
    }

    /// An empty `chunk` is the end.
    fn take(&mut self, chunk: &[u8]) {
        let clean = self.filter.as_mut().map_or_else(|| chunk.to_vec(), |filter| filter.pass(chunk));
        self.kept.extend(&clean[clean.len().saturating_sub(KEPT_BYTES)..]);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES));
        for byte in clean {
            if self.log_as.is_none() {
                break;
            }
            if byte != b'\n' {
                self.line.push(byte);
            }
            if byte == b'\n' || self.line.len() == LINE_BYTES {
                self.log_line();
            }
        }
    }

    fn log_line(&mut self) {
        let Some(step) = self.log_as else { return };
        tracing::info!(step, "{step} | {}", String::from_utf8_lossy(&self.line));
        self.logged = (self.logged.0 + 1, self.logged.1 + self.line.len());
        self.line.clear();
        if self.logged.0 >= LOGGED_LINES || self.logged.1 >= LOGGED_BYTES {
            tracing::warn!(step, "{step}: further output is not logged; the report has its last lines");
            self.log_as = None;
        }
    }

    fn finish(mut self) -> io::Result<String> {
        let mut drained = 0;
        while let size @ 1.. = self.read(0)? {
            drained += size;
            if drained >= PIPE_BYTES {
                break;
            }
        }
        self.take(&[]);
        if !self.line.is_empty() {
            self.log_line();
        }
        if let Some(pipe) = self.pipe.take() {
            // A daemon still holds the pipe, and would die of SIGPIPE once the agent has gone.
            let _ = std::process::Command::new("cat")
                .env("PATH", search_path())
                .stdin(pipe)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
        }
        Ok(String::from_utf8_lossy(self.kept.make_contiguous()).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_reason_outlasts_its_usage() {
        let script = "echo too small; echo 'Usage: tool'; seq 40; exit 1";
        let failure = Command::new(["sh", "-c", script]).succeed(None).map(drop).unwrap_err();
        assert!(failure.message.ends_with("its last output:\ntoo small"), "{}", failure.message);
    }
}
