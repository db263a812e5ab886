//! From what is known of an instance to why it has not joined. Makes no call.

use nodeprep_manifest::{proof::CONDITION, report::Code};

use super::{
    Cause, Finding,
    console::{Console, Said},
    remedies::remedy,
};
use crate::{
    model::{
        ec2::Instance,
        eks::{AccessEntry, Cluster},
        kubernetes::Node,
    },
    reach::Passage,
};

/// What is known of one instance.
#[derive(Debug, Clone)]
pub struct Facts {
    pub id: String,
    /// Its console, or why that could not be read.
    pub console: Result<Console, String>,
    pub instance: Option<Instance>,
    /// Its node, if it is known to have registered.
    pub node: Option<Node>,
    /// Its role, if that and its access entry could be looked up.
    pub role: Option<Role>,
    /// Whether security groups let it ask the cluster's API.
    pub to_api: Passage,
}

impl Facts {
    /// The agent's last word.
    fn said(&self) -> &Said {
        match &self.console {
            Ok(console) => &console.said,
            Err(_) => &Said::Blank,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Role {
    pub arn: String,
    pub created: Option<i64>,
    pub entry: Option<AccessEntry>,
}

/// The finding, if this is a failure of the agent's.
pub fn agent_failure(id: &str, said: &Said) -> Option<Finding> {
    let Said::Failed { step, code, detail } = said else {
        return None;
    };
    Some(Finding {
        subject: id.into(),
        step: Some(step.clone()),
        code: code.clone(),
        cause: detail.clone(),
        remedy: remedy(code).into(),
    })
}

/// The finding, if the node's last check says that pods cannot work there.
pub fn unfitness(id: &str, node: &Node) -> Option<Finding> {
    let step = node.record()?.unfit_by()?;
    let code = Code::Unfit.as_str();
    Some(Finding {
        subject: id.into(),
        step: Some(step.into()),
        code: code.into(),
        cause: format!(
            "the node is Ready, but its last check found it unfit for pods; the condition {CONDITION} in `kubectl describe node` says why"
        ),
        remedy: remedy(code).into(),
    })
}

/// Whether it is a failure to join that waiting may fix.
pub fn is_transient(failure: &Finding) -> bool {
    failure.code.parse().is_ok_and(Code::is_transient)
}

/// Why the instance is not a Ready node: the likeliest first, and never nothing.
pub fn of(name: &str, cluster: &Cluster, facts: &Facts) -> Vec<Finding> {
    let said = facts.said();
    if let Some(failure) = agent_failure(&facts.id, said) {
        let mut found = Vec::new();
        // kubelet tells how it fails to join, and AWS's records may tell why.
        if is_transient(&failure) {
            found = outside(name, cluster, facts);
        }
        found.push(failure);
        return found;
    }
    if let Some(node) = &facts.node {
        let cause = format!(
            "it has joined as {}, but is not Ready: {}",
            node.name, node.message
        );
        let remedy = "look at the CNI's pod on that node, and at `kubectl describe node`";
        return vec![Finding::new(&facts.id, Cause::NotReady, cause, remedy)];
    }
    if let Said::Joined(_) = said {
        return vec![by_console(facts)];
    }
    let mut found = outside(name, cluster, facts);
    if found.is_empty() || *said != Said::Ready {
        found.push(by_console(facts));
    }
    found
}

/// What AWS's own records show to be in the way.
pub fn outside(name: &str, cluster: &Cluster, facts: &Facts) -> Vec<Finding> {
    let id = &facts.id;
    let mut found = Vec::new();
    found.extend(access_entry(cluster, facts));
    // A terminated instance has given up its interfaces, and with them its groups and addresses.
    let Some(instance) = facts.instance.as_ref().filter(|it| it.state == "running") else {
        return found;
    };
    found.extend(security_groups(cluster, facts, instance));
    found.extend(endpoint_access(cluster, id, instance));
    let tag = crate::names::membership_tag(name);
    if !instance.tags.contains_key(&tag) {
        let cause = format!("it lacks the tag {tag}");
        let remedy = "have whatever launches it set that tag to `owned`";
        found.push(Finding::new(id, Cause::ClusterTag, cause, remedy));
    }
    found
}

/// Many clusters do without EKS's own security group, so its lack counts only where the rules do not decide.
fn security_groups(cluster: &Cluster, facts: &Facts, instance: &Instance) -> Option<Finding> {
    let finding =
        |cause, remedy| Some(Finding::new(&facts.id, Cause::SecurityGroup, cause, remedy));
    let own = instance.security_groups.join(", ");
    match facts.to_api {
        Passage::Open => None,
        Passage::Closed if cluster.has_private_endpoint => {
            let theirs = cluster
                .security_group
                .iter()
                .chain(&cluster.other_security_groups);
            let theirs: Vec<&str> = theirs.map(String::as_str).collect();
            finding(
                format!(
                    "security groups do not admit it ({own}) to port 443 of the control plane ({})",
                    theirs.join(", ")
                ),
                "give it the security groups of the nodes that have joined, or add rules for this traffic",
            )
        }
        Passage::Closed => finding(
            format!(
                "its security groups ({own}) let nothing out to port 443, where the cluster's public endpoint is"
            ),
            "add an outbound rule for that port, unless it goes through a proxy",
        ),
        Passage::Unknown => {
            let clusters = cluster.security_group.as_ref()?;
            if instance.security_groups.contains(clusters) {
                return None;
            }
            finding(
                format!(
                    "whether its security groups ({own}) let it reach port 443 of the control plane could not be told"
                ),
                "compare them with those of a node that has joined",
            )
        }
    }
}

fn access_entry(cluster: &Cluster, facts: &Facts) -> Option<Finding> {
    let Role {
        arn,
        created,
        entry,
    } = facts.role.as_ref()?;
    let finding = |cause, remedy| Some(Finding::new(&facts.id, Cause::AccessEntry, cause, remedy));
    let Some(entry) = entry else {
        let mut cause = format!("its role {arn} has no access entry");
        if cluster.has_config_map {
            cause += ", so it can join only if the aws-auth ConfigMap maps it";
        }
        return finding(
            cause,
            "create one of the type EC2_LINUX; for a self-managed group, `nodeprep apply` does",
        );
    };
    let kind = entry.kind.as_str();
    let has_agent = !matches!(facts.said(), Said::Blank | Said::Nothing);
    // Auto Mode's nodes and Windows's have types of their own, and never the agent.
    if matches!(kind, "EC2" | "EC2_WINDOWS") && !has_agent {
        return None;
    }
    if kind != "EC2_LINUX" {
        return finding(
            format!("the access entry of its role {arn} is of the type {kind}, not EC2_LINUX"),
            "give the nodes a role of their own, or delete that entry and make it again",
        );
    }
    if (*created)? > entry.created? {
        return finding(
            format!(
                "its role {arn} is newer than its access entry, which is tied to an earlier role of that name"
            ),
            "delete the entry, and make it again",
        );
    }
    None
}

fn endpoint_access(cluster: &Cluster, id: &str, instance: &Instance) -> Option<Finding> {
    if cluster.has_private_endpoint {
        return None;
    }
    let finding = |cause, remedy| Some(Finding::new(id, Cause::EndpointAccess, cause, remedy));
    let ranges = &cluster.public_ranges;
    if !ranges.iter().any(|range| range == "0.0.0.0/0") {
        return finding(
            format!(
                "the cluster has no private endpoint, and its public one admits only {}",
                ranges.join(", ")
            ),
            "turn private endpoint access on, or admit the address from which the nodes leave the VPC",
        );
    }
    if !instance.has_public_address {
        return finding(
            "the cluster has no private endpoint and the instance no public address, so it needs a NAT".into(),
            "check its subnet's default route, or turn private endpoint access on",
        );
    }
    None
}

/// How far its console shows it to have come.
pub fn by_console(facts: &Facts) -> Finding {
    let finding = |kind, cause: String, remedy: &str| Finding::new(&facts.id, kind, cause, remedy);
    let console = match &facts.console {
        Ok(console) => console,
        Err(why) => {
            let remedy = "the caller needs ec2:GetConsoleOutput; `nodeprep iam` prints it";
            return finding(
                Cause::NoConsole,
                format!("its console cannot be read: {why}"),
                remedy,
            );
        }
    };
    let alarm = console
        .alarm
        .as_ref()
        .map(|line| format!("; its console has:\n{line}"))
        .unwrap_or_default();
    match &console.said {
        Said::Blank => finding(
            Cause::NoConsole,
            "its console is still empty".into(),
            "look again in a minute",
        ),
        Said::Nothing => finding(
            Cause::AgentSilent,
            format!("the agent has not run{alarm}"),
            "unless it is still booting or runs Bottlerocket, check its user data and its route to EC2's API",
        ),
        Said::Working => finding(
            Cause::AgentWorking,
            "the agent is still preparing it".into(),
            "look again in a few minutes",
        ),
        Said::Joined(node) => finding(
            Cause::NotReady,
            format!("it has joined as {node}, but no Ready node of that name was seen"),
            "look at `kubectl describe node`; if there is none, it was deleted, and the instance must be replaced",
        ),
        Said::Ready | Said::Failed { .. } => finding(
            Cause::Unexplained,
            format!(
                "the agent prepared it and opened the gate, and AWS shows nothing in its way{alarm}"
            ),
            "check its route to the endpoint, ECR, EC2 and STS, the VPC's DNS settings, and the role's policies",
        ),
    }
}
