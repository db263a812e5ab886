//! Plans and applies a fleet on AWS.
//!
//! [`world`] observes AWS into plain values, [`decide`] turns those and the fleet file into a
//! [`Plan`] without a single call, and [`apply`] carries that plan out, through [`rollout`] where
//! nodes are at stake. AWS is the only state, so an apply that is cut off is finished by planning again.

pub mod apply;
pub mod decide;
pub mod diagnosis;
mod failure;
pub mod journal;
pub mod kubernetes;
pub mod lock;
mod owned;
pub mod plan;
pub mod progress;
pub mod rollout;
pub mod show;
pub mod status;
pub mod store;
mod wait;
mod web_store;
pub mod world;

use std::collections::BTreeMap;

pub use failure::changed;
use nodeprep_aws::{Aws, Tags, template_data};
use nodeprep_manifest::{
    Digest, Problem,
    envelope::{Envelope, signed_bytes},
    keys::{Algorithm, PublicKey, SigningKey},
};
pub use plan::Plan;

use crate::{
    Error, Result,
    fleet::{Diagnostics, Fleet, Group, KeySource},
    names::{self, CLUSTER_TAG},
    release::Draft,
    signer,
};

/// The tag that names a resource's group.
pub const GROUP_TAG: &str = "nodeprep/group";

/// The tag of all that belongs to a canary, with a sum of what it runs; also its nodes' label and taint.
pub const CANARY_TAG: &str = "nodeprep/canary";

/// The name of a group's template, Auto Scaling group and instance profile.
fn resource_name(cluster: &str, group: &str) -> String {
    names::prefix(cluster) + group
}

/// The user's tags, and the two that make a resource ours.
fn group_tags(group: &Group) -> Tags {
    let ours = [(CLUSTER_TAG.into(), group.manifest.cluster.clone()), (GROUP_TAG.into(), group.name.clone())];
    group.compute.tags.clone().into_iter().chain(ours).collect()
}

/// The group that a resource belongs to, if it is ours.
fn owner<'a>(cluster: &str, tags: &'a BTreeMap<String, String>) -> Option<&'a String> {
    tags.get(GROUP_TAG).filter(|_| tags.get(CLUSTER_TAG).is_some_and(|name| name == cluster))
}

/// Whether every field of `raw.launch_template` can be sent.
pub fn check_raw(group: &Group, found: &mut Diagnostics) {
    if let Some((raw, at)) = &group.compute.raw_launch_template {
        found.check(*at, template_data::check(raw).map_err(|what| Problem::new(what, "spell it as the EC2 API does")));
    }
}

/// Every call is waiting on the network, so one thread does.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::failed(format!("cannot start: {error}"), "raise the limit on open files"))
}

/// Runs a command's calls.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime()?;
    let result = runtime.block_on(work);
    // A name lookup that was given up on cannot be cancelled, and must not hold the exit back.
    runtime.shutdown_background();
    result
}

/// Clients for the fleet's region.
pub async fn connect(fleet: &Fleet) -> Result<Aws> {
    let aws = Aws::connect(fleet.cluster.region.as_deref()).await;
    aws.ok_or_else(|| Error::invalid("no AWS region is set", "set `cluster.region`, or AWS_REGION"))
}

/// A key that signs manifests.
pub enum Signer {
    File(Box<SigningKey>),
    Kms { key: String, public: PublicKey },
}

impl Signer {
    pub async fn open(aws: &Aws, source: &KeySource) -> Result<Self> {
        match source {
            KeySource::File(path) => Ok(Self::File(signer::read_key(path)?.into())),
            KeySource::Kms(key) => {
                // KMS signs at most 4 kB with Ed25519, but any digest with P-256.
                let public = PublicKey::from_der(&aws.public_key(key).await?)
                    .ok()
                    .filter(|public| public.algorithm() == Algorithm::P256);
                let wrong = || {
                    Error::invalid(
                        format!("the KMS key {key} is not a P-256 key"),
                        "use one with the spec ECC_NIST_P256, for signing",
                    )
                };
                Ok(Self::Kms { key: key.clone(), public: public.ok_or_else(wrong)? })
            }
        }
    }

    pub fn public(&self) -> PublicKey {
        match self {
            Self::File(key) => key.public(),
            Self::Kms { public, .. } => public.clone(),
        }
    }

    pub async fn sign(&self, aws: &Aws, draft: &Draft) -> Result<Envelope> {
        let payload = draft.manifest.payload();
        match self {
            Self::File(key) => Envelope::sign(payload, key).map_err(Error::Failed),
            Self::Kms { key, public } => {
                let signature = aws.sign_digest(key, Digest::of(signed_bytes(&payload)).as_bytes()).await?;
                let envelope = Envelope::signed_by(payload, public, signature);
                let moved = || {
                    Error::failed(
                        format!("the signature from {key} does not match its public key"),
                        "if it is an alias that just moved, run this again",
                    )
                };
                Some(envelope).filter(|envelope| envelope.is_signed_by(public)).ok_or_else(moved)
            }
        }
    }
}
