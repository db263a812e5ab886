//! The way to a cluster's own API: found or given up on within seconds, and then kept open for hours.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use nodeprep_aws::{Aws, eks::Cluster};
use nodeprep_kube::{Client, Eviction, Node, Pod};
use nodeprep_manifest::{Problem, certs, text};
use tokio::sync::OnceCell;

use super::{
    progress,
    wait::{self, Look},
    world::World,
};
use crate::{Error, Result};

/// A private endpoint drops packets from outside, so silence has to count as an answer soon.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A token lasts 15 minutes.
const TOKEN_LIFE: Duration = Duration::from_secs(600);
/// Rides out the replacement of a control plane instance.
const PATIENCE: Duration = Duration::from_secs(60);

/// On a node that nodeprep is draining. Its value says whether someone had cordoned the node before.
const DRAINING: &str = "nodeprep/draining";
const FOUND_CORDONED: &str = "found-cordoned";

const ACCESS_REMEDY: &str =
    "give the caller an access entry that may list and patch nodes, list pods and create pods/eviction";
const ROUTE_REMEDY: &str = "run nodeprep where the endpoint can be reached, or set HTTPS_PROXY";

/// Whether nodeprep has cordoned this node.
pub fn is_draining(node: &Node) -> bool {
    node.is_cordoned && node.annotations.contains_key(DRAINING)
}

/// Tries the cluster when it is first needed, and only once.
pub struct Sight<'a> {
    aws: &'a Aws,
    found: OnceCell<Result<Kubernetes<'a>, Problem>>,
}

impl<'a> Sight<'a> {
    pub fn new(aws: &'a Aws) -> Self {
        Self { aws, found: OnceCell::new() }
    }

    /// The cluster, or why it cannot be used. That is also said at once, with what follows `without` it.
    pub async fn open(&self, world: &World, without: &str) -> &Result<Kubernetes<'a>, Problem> {
        let connect = async || {
            let found = Kubernetes::connect(self.aws, &world.name, &world.cluster).await;
            found.inspect_err(|why| progress::warn(format_args!("{}\n  {without}\n  help: {}", why.what, why.remedy)))
        };
        self.found.get_or_init(connect).await
    }

    /// The cluster, if it was tried and answered.
    pub fn get(&self) -> Option<&Kubernetes<'a>> {
        self.found.get()?.as_ref().ok()
    }

    /// Why the cluster cannot be used, if it was tried.
    pub fn failure(&self) -> Option<&Problem> {
        self.found.get()?.as_ref().err()
    }
}

/// A cluster's API.
pub struct Kubernetes<'a> {
    aws: &'a Aws,
    name: String,
    cluster: Cluster,
    client: RefCell<(Instant, Client)>,
}

async fn client(aws: &Aws, name: &str, cluster: &Cluster) -> Result<(Instant, Client), nodeprep_kube::Error> {
    let unusable = |message: String| nodeprep_kube::Error { status: None, message };
    let authorities = text::from_base64(&cluster.certificate_authority).and_then(|pem| certs::read(&pem).ok());
    let der = |authority: &certs::Certificate| {
        text::from_base64(&authority.pem().lines().filter(|line| !line.starts_with('-')).collect::<String>())
    };
    let authorities = authorities.ok_or_else(|| unusable("EKS gives no usable CA for it".into()))?;
    let token = aws.cluster_token(name).await.map_err(|error| unusable(error.to_string()))?;
    Ok((Instant::now(), Client::new(&cluster.endpoint, authorities.iter().filter_map(der).collect(), token)?))
}

fn problem(cluster: &Cluster, error: &nodeprep_kube::Error) -> Problem {
    let (how, remedy) = match error.status {
        Some(401 | 403) => ("refuses the caller", ACCESS_REMEDY),
        Some(_) => ("failed", "run this again when the cluster is well"),
        None => ("cannot be reached", ROUTE_REMEDY),
    };
    Problem::new(format!("the cluster's Kubernetes API at {} {how}: {error}", cluster.endpoint), remedy)
}

impl<'a> Kubernetes<'a> {
    async fn connect(aws: &'a Aws, name: &str, cluster: &Cluster) -> Result<Self, Problem> {
        let made = client(aws, name, cluster).await.map_err(|error| problem(cluster, &error))?;
        // One lost connection must not decide that a whole apply goes without the cluster.
        let twice = async {
            match made.1.probe().await {
                Err(error) if error.is_passing() => made.1.probe().await,
                first => first,
            }
        };
        let silent = nodeprep_kube::Error { status: None, message: format!("no answer in {PROBE_TIMEOUT:?}") };
        let answer = tokio::time::timeout(PROBE_TIMEOUT, twice).await.unwrap_or(Err(silent));
        answer.map_err(|error| problem(cluster, &error))?;
        Ok(Self { aws, name: name.into(), cluster: cluster.clone(), client: made.into() })
    }

    async fn call<T>(&self, send: impl AsyncFn(Client) -> nodeprep_kube::Result<T>) -> Result<T> {
        let attempt = async |renews: bool| {
            if renews || self.client.borrow().0.elapsed() > TOKEN_LIFE {
                self.client.replace(client(self.aws, &self.name, &self.cluster).await?);
            }
            let client = self.client.borrow().1.clone();
            send(client).await
        };
        let start = Instant::now();
        let look = async || {
            let answer = match attempt(false).await {
                // A token also ends with the credentials that signed it.
                Err(error) if error.status == Some(401) => attempt(true).await,
                answer => answer,
            };
            match answer {
                Ok(value) => Ok(Look::Done(value)),
                Err(error) if error.is_passing() && start.elapsed() < PATIENCE => Ok(Look::still(error.message)),
                Err(error) if error.status == Some(401) => Err(Error::failed(
                    problem(&self.cluster, &error).what,
                    "renew your credentials, and run this again; it carries on where it stopped",
                )),
                Err(error) => Err(Error::Failed(problem(&self.cluster, &error))),
            }
        };
        wait::until("the Kubernetes API", Duration::MAX, look).await
    }

    pub async fn nodes(&self, selector: &str) -> Result<Vec<Node>> {
        self.call(async |client| client.nodes(selector).await).await
    }

    pub async fn cordon(&self, node: &Node) -> Result<()> {
        let mark = if node.is_cordoned { FOUND_CORDONED } else { "cordoned" };
        self.call(async |client| client.cordon(&node.name, true, (DRAINING, Some(mark))).await).await
    }

    /// Leaves a node as [`Self::cordon`] found it.
    pub async fn uncordon(&self, node: &Node) -> Result<()> {
        let stays = node.annotations.get(DRAINING).is_some_and(|mark| mark == FOUND_CORDONED);
        self.call(async |client| client.cordon(&node.name, stays, (DRAINING, None)).await).await
    }

    pub async fn pods(&self, node: &Node) -> Result<Vec<Pod>> {
        self.call(async |client| client.pods(&node.name).await).await
    }

    pub async fn evict(&self, pod: &Pod) -> Result<Eviction> {
        self.call(async |client| client.evict(pod).await).await
    }
}
