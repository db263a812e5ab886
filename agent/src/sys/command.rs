//! A program to run, and how it ended.

use std::{fmt, os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use nodeprep_manifest::{report::Code, rules};

use super::{
    output::{KEPT_BYTES, PARSED_BYTES},
    redact,
};
use crate::Failure;

/// Ample for any system tool, and a fifth of the 15 minutes that EKS gives a node.
const TOOL_TIMEOUT: Duration = Duration::from_secs(180);
/// How many lines of output go into a report.
const TAIL_LINES: usize = 20;

/// A program and its arguments. No shell reads them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    /// The program, and then its arguments.
    pub words: Vec<String>,
    /// Variables on top of the agent's own.
    pub env: Vec<(String, String)>,
    /// When it is ended, with all that it started.
    pub timeout: Duration,
    /// Whether it is a script, which may start anything. The next run ends one that outlives its agent.
    pub is_script: bool,
    /// Whether its output is parsed even if it is logged, so that more than its end is kept.
    pub is_parsed: bool,
}

impl Command {
    pub(crate) fn new<S: Into<String>>(words: impl IntoIterator<Item = S>) -> Self {
        Self {
            words: Vec::new(),
            env: Vec::new(),
            timeout: TOOL_TIMEOUT,
            is_script: false,
            is_parsed: false,
        }
        .args(words)
    }

    /// What runs a script: its `#!` line as the kernel splits it, else a bash that stops at the first error.
    ///
    /// The interpreter is called with the file's name, so a `noexec` mount is no obstacle.
    pub(crate) fn interpreter(script: &str) -> Self {
        let words = match script
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("#!"))
            .map(str::trim)
        {
            Some(line) => match line.split_once([' ', '\t']) {
                Some((program, argument)) => vec![program, argument.trim_start()],
                None => vec![line],
            },
            None => vec!["bash", "-eo", "pipefail"],
        };
        Self {
            is_script: true,
            ..Self::new(words)
        }
    }

    pub(crate) fn args<S: Into<String>>(mut self, words: impl IntoIterator<Item = S>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    /// Its first word.
    pub fn program(&self) -> &str {
        &self.words[0]
    }
}

impl Command {
    /// The program and its arguments, each as a shell would need it.
    pub fn quoted_words(&self) -> Vec<String> {
        let quote = |word: &String| {
            if rules::made_of(word, "-_./=:,+@") && !word.is_empty() {
                return word.clone();
            }
            shlex::try_quote(word).map_or_else(|_| word.clone(), Into::into)
        };
        self.words.iter().map(quote).collect()
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.quoted_words().join(" "))
    }
}

/// How a program ended.
#[derive(Debug)]
pub struct Finished {
    /// Its status, or else the time that it ran out of.
    pub status: Result<ExitStatus, Duration>,
    /// The end of its stdout and stderr, interleaved.
    pub output: String,
}

impl Finished {
    pub(crate) fn code(&self) -> Option<i32> {
        self.status.ok()?.code()
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.code() == Some(0)
    }

    pub(crate) fn timed_out(&self) -> bool {
        self.status.is_err()
    }

    /// Whether output that is parsed may have lost its start.
    pub(crate) fn is_cut(&self) -> bool {
        self.output.len() >= PARSED_BYTES
    }

    /// Its last lines, fit to be quoted.
    pub(crate) fn tail(&self) -> String {
        let lines: Vec<&str> = self.output.trim_end().lines().collect();
        let tail = redact::clean(&lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"));
        let start = tail.ceil_char_boundary(tail.len().saturating_sub(KEPT_BYTES));
        tail[start..].into()
    }

    /// How it ended, such as "exited with code 1".
    pub(crate) fn ending(&self) -> String {
        match self.status.map(|status| (status.code(), status.signal())) {
            Err(timeout) => format!("timed out after {} s", timeout.as_secs()),
            Ok((Some(code), _)) => format!("exited with code {code}"),
            Ok((None, signal)) => format!("was killed by signal {}", signal.unwrap_or_default()),
        }
    }

    /// The failure of the program called `name`.
    pub(crate) fn failure(&self, code: Code, name: &str) -> Failure {
        Failure::new(code, format!("{name} {}", self.ending())).with_output(&self.tail())
    }
}
