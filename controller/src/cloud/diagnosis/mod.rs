//! Why an instance has not joined, found without a shell on it.

pub mod causes;
pub mod console;
mod remedies;

use std::fmt;

use causes::{Cause, Facts, Role};
use nodeprep_aws::{Aws, ec2::Instance, eks::Cluster};
use nodeprep_kube::Node;
use nodeprep_manifest::Problem;
use serde::Serialize;

use super::progress::printable;

/// The tag by which EKS names an instance's node group.
pub const NODE_GROUP_TAG: &str = "eks:nodegroup-name";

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

/// Looks instances up. What cannot be read is left out, so that one denied call hides nothing else.
pub struct Examiner<'a> {
    pub aws: &'a Aws,
    pub name: &'a str,
    pub cluster: &'a Cluster,
}

impl Examiner<'_> {
    /// `None` if EC2 knows neither the instance nor its console.
    pub async fn facts(&self, id: &str, instance: Option<Instance>, node: Option<Node>) -> Option<Facts> {
        let console = match self.aws.console(id).await {
            Ok(None) if instance.is_none() => return None,
            Ok(output) => Ok(console::read(&output.unwrap_or_default())),
            Err(error) => Err(error.to_string()),
        };
        let failure = console.as_ref().ok().and_then(|console| causes::agent_failure(id, &console.said));
        let has_failed = failure.is_some_and(|failure| !causes::is_transient(&failure));
        let role = match &instance {
            Some(instance) if self.cluster.has_access_entries && !has_failed => self.role(instance).await,
            _ => None,
        };
        Some(Facts { id: id.into(), console, instance, node, role })
    }

    pub async fn findings(&self, id: &str, node: Option<Node>) -> Vec<Finding> {
        let facts = self.facts(id, self.aws.instance(id).await.ok().flatten(), node).await;
        facts.map(|facts| causes::of(self.name, self.cluster, &facts)).unwrap_or_default()
    }

    async fn role(&self, instance: &Instance) -> Option<Role> {
        let arn = match instance.tags.get(NODE_GROUP_TAG) {
            Some(group) => self.aws.node_group(self.name, group).await.ok()??.spec.role,
            None => self.aws.profile(instance.profile.as_ref()?).await.ok()??.role?,
        };
        let entry = self.aws.access_entry(self.name, &arn).await.ok()?;
        Some(Role { created: self.aws.role_created(&arn).await.ok().flatten(), arn, entry })
    }
}

/// Whether a word has the form of an instance's id.
pub fn is_instance_id(word: &str) -> bool {
    word.strip_prefix("i-").is_some_and(|hex| hex.len() >= 8 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
