//! The AWS calls that nodeprep makes, in plain types.
//!
//! The SDK takes minutes to compile, so only this crate sees it. Each function is one call, or one
//! listing with all its pages. None decides anything.

#[macro_use]
mod call;

pub mod autoscaling;
pub mod ec2;
pub mod eks;
pub mod iam;
mod kms;
pub mod s3;
mod ssm;
pub mod template_data;
mod token;

use std::{collections::BTreeMap, time::Duration};

use aws_config::{Region, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
pub use call::{Error, Result};
use tokio::sync::Semaphore;

/// Well inside the 100 calls that EC2 lets an account make at once.
const CALLS_AT_ONCE: usize = 20;

/// A resource's tags.
pub type Tags = BTreeMap<String, String>;

/// A group's bounds and its present size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    /// The fewest instances.
    pub min: i32,
    /// The most.
    pub max: i32,
    /// How many there are to be now.
    pub desired: i32,
}

/// New bounds for a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    /// The fewest instances.
    pub min: i32,
    /// The most.
    pub max: i32,
}

/// One version of a launch template.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TemplateRef {
    /// The template's id.
    pub id: String,
    /// A number, or `$Latest` or `$Default` if someone else set it.
    pub version: String,
}

/// Clients for one region.
#[derive(Debug)]
pub struct Aws {
    region: String,
    credentials: Option<SharedCredentialsProvider>,
    permits: Semaphore,
    autoscaling: aws_sdk_autoscaling::Client,
    ec2: aws_sdk_ec2::Client,
    eks: aws_sdk_eks::Client,
    iam: aws_sdk_iam::Client,
    kms: aws_sdk_kms::Client,
    s3: aws_sdk_s3::Client,
    ssm: aws_sdk_ssm::Client,
    sts: aws_sdk_sts::Client,
}

impl Aws {
    /// Takes credentials and endpoints as the AWS CLI does. `None` if no region is set anywhere.
    pub async fn connect(region: Option<&str>) -> Option<Self> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(10))
            .operation_attempt_timeout(Duration::from_secs(120));
        let retries = RetryConfig::standard().with_max_attempts(5).with_initial_backoff(Duration::from_millis(200));
        let mut loader = aws_config::from_env().timeout_config(timeouts.build()).retry_config(retries);
        if let Some(region) = region {
            loader = loader.region(Region::new(region.to_owned()));
        }
        let config = loader.load().await;
        // A stand-in for S3 has no DNS name for each bucket.
        let is_redirected = config.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        Some(Self {
            region: config.region()?.to_string(),
            credentials: config.credentials_provider(),
            permits: Semaphore::new(CALLS_AT_ONCE),
            autoscaling: aws_sdk_autoscaling::Client::new(&config),
            ec2: aws_sdk_ec2::Client::new(&config),
            eks: aws_sdk_eks::Client::new(&config),
            iam: aws_sdk_iam::Client::new(&config),
            kms: aws_sdk_kms::Client::new(&config),
            s3: aws_sdk_s3::Client::from_conf(
                aws_sdk_s3::config::Builder::from(&config).force_path_style(is_redirected).build(),
            ),
            ssm: aws_sdk_ssm::Client::new(&config),
            sts: aws_sdk_sts::Client::new(&config),
        })
    }

    /// The region.
    pub fn region(&self) -> &str {
        &self.region
    }

    /// The caller's ARN.
    pub async fn caller(&self) -> Result<String> {
        Ok(call!(self, "sts:GetCallerIdentity", "the caller", self.sts.get_caller_identity())?.arn.unwrap_or_default())
    }
}

/// An SDK enum's spelling on the wire, or nothing.
fn word(value: Option<impl AsRef<str>>) -> String {
    value.map(|value| value.as_ref().to_owned()).unwrap_or_default()
}

/// `None` for an empty collection, since AWS refuses some of those.
fn some<T, C: FromIterator<T>>(items: impl IntoIterator<Item = T>) -> Option<C> {
    let mut items = items.into_iter().peekable();
    items.peek().is_some().then(|| items.collect())
}
