//! Reads what is known of an instance that has not joined.

use nodeprep_aws::Aws;
use nodeprep_core::{
    diagnosis::{
        Finding,
        causes::{self, Facts, Role},
        console,
    },
    model::{ec2::Instance, eks::Cluster, kubernetes::Node},
    names::NODE_GROUP_TAG,
    reach::{self, Passage},
    world::network::Network,
};
use tokio::sync::OnceCell;

/// Looks instances up. What cannot be read is left out, so that one denied call hides nothing else.
pub struct Examiner<'a> {
    aws: &'a Aws,
    name: &'a str,
    cluster: &'a Cluster,
    /// The VPC's security groups and subnets, unless they could not be read.
    network: OnceCell<Option<Network>>,
}

impl<'a> Examiner<'a> {
    pub fn new(aws: &'a Aws, name: &'a str, cluster: &'a Cluster) -> Self {
        Self {
            aws,
            name,
            cluster,
            network: OnceCell::new(),
        }
    }

    /// `None` if EC2 knows neither the instance nor its console.
    pub async fn facts(
        &self,
        id: &str,
        instance: Option<Instance>,
        node: Option<Node>,
    ) -> Option<Facts> {
        let console = match self.aws.console(id).await {
            Ok(None) if instance.is_none() => return None,
            Ok(output) => Ok(console::read(&output.unwrap_or_default())),
            Err(error) => Err(error.to_string()),
        };
        let failure = console
            .as_ref()
            .ok()
            .and_then(|console| causes::agent_failure(id, &console.said));
        let has_failed = failure.is_some_and(|failure| !causes::is_transient(&failure));
        let role = match &instance {
            Some(instance) if self.cluster.has_access_entries && !has_failed => {
                self.role(instance).await
            }
            _ => None,
        };
        let to_api = match &instance {
            Some(instance) if !has_failed => self.passage_to_api(instance).await,
            Some(_) | None => Passage::Unknown,
        };
        Some(Facts {
            id: id.into(),
            console,
            instance,
            node,
            role,
            to_api,
        })
    }

    pub async fn findings(&self, id: &str, node: Option<Node>) -> Vec<Finding> {
        let instance = readable(self.aws.instance(id).await);
        match self.facts(id, instance, node).await {
            Some(facts) => causes::of(self.name, self.cluster, &facts),
            None => Vec::new(),
        }
    }

    async fn passage_to_api(&self, instance: &Instance) -> Passage {
        let read = async || {
            let vpc = &self.cluster.vpc;
            let both = tokio::try_join!(self.aws.security_groups_in(vpc), self.aws.subnets_in(vpc));
            let (security_groups, subnets) = both.ok()?;
            Some(Network {
                security_groups,
                subnets,
                ..Network::default()
            })
        };
        match self.network.get_or_init(read).await {
            Some(network) => reach::to_api(self.cluster, network, instance),
            None => Passage::Unknown,
        }
    }

    async fn role(&self, instance: &Instance) -> Option<Role> {
        let aws = self.aws;
        let arn = match instance.tags.get(NODE_GROUP_TAG) {
            Some(group) => readable(aws.node_group(self.name, group).await)?.spec.role,
            None => readable(aws.profile(instance.profile.as_ref()?).await)?.role?,
        };
        // An entry that cannot be read must not pass for one that is missing.
        let entry = aws.access_entry(self.name, &arn).await.ok()?;
        let created = readable(aws.role(&arn).await).map(|role| role.created);
        Some(Role {
            arn,
            entry,
            created,
        })
    }
}

/// The thing, if it exists and the call for it worked.
fn readable<T>(answer: nodeprep_aws::Result<Option<T>>) -> Option<T> {
    answer.ok().flatten()
}
