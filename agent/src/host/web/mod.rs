//! The services that the agent may ask: the metadata service, a store, and the keepers of secrets.

mod aws;
mod http;
mod miss;
mod sigv4;

use std::{io::Write, time::Duration};

pub(crate) use http::Way;
pub(crate) use miss::{Miss, patiently};
use nodeprep_manifest::Proxy;
use reqwest::{Client, redirect::Policy};

/// The metadata service is on the instance's own host: it answers in milliseconds or not at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const METADATA_ATTEMPTS: usize = 3;
/// The largest answer that is needed is a role's credentials.
const METADATA_BYTES: u64 = 16 << 10;

/// Where the services are.
#[derive(Debug, Clone)]
pub struct Endpoints {
    /// The metadata service's URL.
    pub metadata: String,
    /// A URL that stands in for the region's S3.
    pub s3: Option<String>,
    /// The same for Parameter Store.
    pub ssm: Option<String>,
    /// The same for Secrets Manager.
    pub secrets_manager: Option<String>,
}

/// How this node reaches what is outside it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Route {
    /// The proxy. Without one, the environment's is used.
    pub(crate) proxy: Option<Proxy>,
    /// PEM certificates to trust, whether or not the system does yet.
    pub(crate) roots: String,
    /// The region of S3 and of secrets, if it is not the instance's.
    pub(crate) region: Option<String>,
}

impl Endpoints {
    /// An item under `meta-data/`, from IMDSv2 and never through a proxy.
    pub(super) fn metadata(&self, item: &str) -> Result<String, String> {
        let url = self.metadata.trim_end_matches('/');
        let ask = || {
            // Without roots of its own, a client cannot be built on an image that has no CA bundle.
            let builder = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
            let client = http::client(builder.timeout(METADATA_TIMEOUT))?;
            let text = |request| {
                http::read(request, METADATA_BYTES).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
            };
            let token = text(
                client.put(format!("{url}/latest/api/token")).header("X-aws-ec2-metadata-token-ttl-seconds", "60"),
            )?;
            text(client.get(format!("{url}/latest/meta-data/{item}")).header("X-aws-ec2-metadata-token", token))
        };
        (1..METADATA_ATTEMPTS)
            .fold(ask(), |result, _| result.or_else(|_| ask()))
            .map_err(|miss| format!("the metadata service: {miss}"))
    }

    /// One attempt to copy what is at an `https`, `http` or `s3` URL into `sink`.
    pub(crate) fn download(
        &self,
        way: &Way,
        url: &str,
        (timeout, limit): (Duration, u64),
        sink: &mut dyn Write,
    ) -> Result<(), Miss> {
        let request = if url.starts_with("s3://") {
            way.client(Policy::none(), timeout)?.get(self.presigned(way, url)?)
        } else {
            // What arrives is held against a hash, so it may come from anywhere.
            way.client(Policy::limited(5), timeout)?.get(url)
        };
        http::send(request, limit, sink)
    }
}
