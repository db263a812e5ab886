//! Why an instance has not joined, found without a shell on it.

pub mod causes;
pub mod console;
pub mod health;
mod remedies;

use std::fmt;

use nodeprep_manifest::{Problem, words};
use serde::Serialize;

use crate::style::printable;

/// One reason why there is no Ready node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The instance, or the group that has none.
    pub subject: String,
    /// The agent's step that failed, if one did.
    pub step: Option<String>,
    /// The agent's code, or a [`Cause`].
    pub code: String,
    pub cause: String,
    pub remedy: String,
}

words! {
    /// A cause that is not the agent's.
    Cause {
        NotReady = "not-ready",
        AccessEntry = "access-entry",
        SecurityGroup = "security-group",
        EndpointAccess = "endpoint-access",
        ClusterTag = "cluster-tag",
        Capacity = "capacity",
        GroupHealth = "group-health",
        NoConsole = "no-console",
        AgentSilent = "agent-silent",
        AgentWorking = "agent-working",
        Cordoned = "cordoned",
        Unexplained = "unexplained",
    }
}

impl Finding {
    pub fn new(subject: &str, code: Cause, cause: String, remedy: &str) -> Self {
        Self { subject: subject.into(), step: None, code: code.to_string(), cause, remedy: remedy.into() }
    }

    /// For a group whose latest launch failed.
    pub fn no_capacity(group: &str, why: &str) -> Self {
        let remedy = "add instance types or subnets in other zones, raise the quota, or try again later";
        Self::new(group, Cause::Capacity, format!("EC2 did not launch an instance: {why}"), remedy)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = self.step.as_ref().map(|step| format!("step {step} failed ")).unwrap_or_default();
        let text = format!("{}: {step}({}): {}", self.subject, self.code, self.cause.trim_end());
        f.write_str(&printable(&text).replace('\n', "\n    | "))
    }
}

/// `problem` with the findings under it. A finding that is more than a guess brings its own remedy.
pub fn explained(problem: Problem, findings: &[Finding]) -> Problem {
    let guesses = [Cause::NoConsole, Cause::AgentSilent, Cause::AgentWorking].map(Cause::as_str);
    let remedy = findings.iter().find(|finding| !guesses.contains(&finding.code.as_str()));
    Problem {
        what: findings.iter().fold(problem.what, |what, finding| format!("{what}\n  {finding}")),
        remedy: remedy.map_or(problem.remedy, |finding| finding.remedy.clone()),
    }
}

/// Whether a word has the form of an instance's id.
pub fn is_instance_id(word: &str) -> bool {
    word.strip_prefix("i-").is_some_and(|hex| hex.len() >= 8 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
