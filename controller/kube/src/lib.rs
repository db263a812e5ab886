//! The Kubernetes calls that nodeprep makes, in plain types.
//!
//! Only this crate sees `kube`. Each function is one call, or one listing. None decides anything.

mod nodes;
mod pods;
mod proxy;

use std::{fmt, time::Duration};

pub use nodes::Node;
pub use pods::{Eviction, Pod};

/// An API server that is there answers a handshake well within this.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The API server's own bound on a request.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// A call that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The HTTP status, if there was an answer.
    pub status: Option<u16>,
    /// The server's words, or why there was no answer.
    pub message: String,
}

impl Error {
    fn unanswered(message: impl fmt::Display) -> Self {
        Self { status: None, message: message.to_string() }
    }

    /// Whether the same call may well work in a moment.
    pub fn is_passing(&self) -> bool {
        self.status.is_none_or(|status| status == 429 || status >= 500)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| &cause.message);
                let words: Vec<&str> = [&status.message].into_iter().chain(causes).map(String::as_str).collect();
                Self { status: Some(status.code), message: words.join(" ") }
            }
            other => {
                let chain = std::iter::successors(Some(&other as &dyn std::error::Error), |error| error.source());
                Self::unanswered(chain.last().unwrap_or(&other))
            }
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// A cluster's API, with one bearer token.
#[derive(Clone)]
pub struct Client(kube::Client);

impl Client {
    /// Trusts only `authorities`, which are DER. Makes no call, and reads no kubeconfig.
    pub fn new(endpoint: &str, authorities: Vec<Vec<u8>>, token: String) -> Result<Self> {
        let mut config = kube::Config::new(endpoint.parse().map_err(Error::unanswered)?);
        if config.cluster_url.scheme_str() != Some("https") {
            return Err(Error::unanswered("it is not an https address"));
        }
        let proxy = proxy::for_host(config.cluster_url.host().unwrap_or_default(), |name| std::env::var(name).ok());
        // It may hold a password, which `kube` would repeat in its own refusal.
        let parsed =
            |url: String| url.parse().ok().filter(|_| url.starts_with("http://") || url.starts_with("https://"));
        let unusable = || Error::unanswered("HTTPS_PROXY is not an http or https URL");
        config.proxy_url = proxy.map(|url| parsed(url).ok_or_else(unusable)).transpose()?;
        config.root_cert = Some(authorities);
        config.auth_info.token = Some(token.into());
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // It would sit out the 429 by which a disruption budget refuses an eviction.
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }
}

async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| Error::unanswered("it did not answer in time"))??)
}
