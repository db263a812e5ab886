//! The two services that the agent may ask: the metadata service and S3.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::{
    MAX_MANIFEST_BYTES,
    store::{Location, s3_host},
};
use reqwest::{Client, ClientBuilder, RequestBuilder, redirect::Policy};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};

/// The metadata service is on the instance's own host: it answers in milliseconds or not at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const METADATA_ATTEMPTS: usize = 3;
/// The largest answer that is needed is a role's credentials.
const METADATA_BYTES: usize = 16 << 10;
const S3_TIMEOUT: Duration = Duration::from_secs(30);
/// Rides out a slow network start and a role whose credentials come late, well inside EKS's 15 minutes.
const S3_DEADLINE: Duration = Duration::from_secs(90);

/// Where the services are.
#[derive(Debug, Clone)]
pub struct Endpoints {
    /// The metadata service's URL.
    pub metadata: String,
    /// A URL that stands in for the region's S3.
    pub s3: Option<String>,
}

impl Endpoints {
    /// An item under `meta-data/`, from IMDSv2 and never through a proxy.
    pub(super) fn metadata(&self, item: &str) -> Result<String, String> {
        let url = self.metadata.trim_end_matches('/');
        // Without roots of its own, a client cannot be built on an image that has no CA bundle.
        let client = client(Client::builder().no_proxy().tls_certs_only([]).timeout(METADATA_TIMEOUT))?;
        let text =
            |request| send(request, METADATA_BYTES).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        let ask = || {
            let token = text(
                client.put(format!("{url}/latest/api/token")).header("X-aws-ec2-metadata-token-ttl-seconds", "60"),
            )?;
            text(client.get(format!("{url}/latest/meta-data/{item}")).header("X-aws-ec2-metadata-token", token))
        };
        (1..METADATA_ATTEMPTS)
            .fold(ask(), |result, _| result.or_else(|_| ask()))
            .map_err(|why| format!("the metadata service: {why}"))
    }

    /// A manifest from S3, fetched with the instance's role.
    pub(crate) fn manifest(&self, location: &Location, region: &str) -> Result<Vec<u8>, String> {
        let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
        loop {
            match self.object(location, region) {
                Err(why) if start.elapsed() + pause < S3_DEADLINE => {
                    tracing::warn!("cannot fetch {location} yet: {why}")
                }
                result => return result,
            }
            sleep(pause);
            pause = (pause * 2).min(Duration::from_secs(8));
        }
    }

    fn object(&self, location: &Location, region: &str) -> Result<Vec<u8>, String> {
        let role = self.metadata("iam/security-credentials/")?;
        let answer: serde_json::Value =
            serde_json::from_str(&self.metadata(&format!("iam/security-credentials/{role}"))?).unwrap_or_default();
        let field = |name: &str| answer[name].as_str().ok_or(format!("the role's credentials have no {name}"));
        let credentials =
            Credentials::new_with_token(field("AccessKeyId")?, field("SecretAccessKey")?, field("Token")?);

        let style = if self.s3.is_none() && location.has_own_host() { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let endpoint = self.s3.clone().unwrap_or_else(|| format!("https://{}", s3_host(region)));
        let endpoint = endpoint.parse().map_err(|_| "S3's endpoint is not a URL")?;
        let bucket = Bucket::new(endpoint, style, location.bucket.clone(), region.to_owned())
            .map_err(|error| error.to_string())?;
        let signed = bucket.get_object(Some(&credentials), &location.key).sign(Duration::from_secs(300));
        send(client(Client::builder().timeout(S3_TIMEOUT))?.get(signed), MAX_MANIFEST_BYTES)
    }
}

/// Each request has a runtime of its own, so no connection is kept for the next.
fn client(builder: ClientBuilder) -> Result<Client, String> {
    builder.redirect(Policy::none()).pool_max_idle_per_host(0).build().map_err(explain)
}

fn send(request: RequestBuilder, limit: usize) -> Result<Vec<u8>, String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    runtime.block_on(async {
        let mut response = request.send().await.map_err(explain)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > limit {
                return Err(format!("it sent more than {limit} bytes"));
            }
        }
        Ok(bytes)
    })
}

/// The causes, without the URL: a signed one is a secret.
fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
