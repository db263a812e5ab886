//! HTTP within bounds of time and size. No error repeats a URL, since a signed one is a secret.

use std::{
    fmt,
    io::Write,
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::{Proxy, rules};
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, RequestBuilder, Response, StatusCode, redirect::Policy};

/// Rides out a slow network start and a role whose credentials come late, well inside EKS's 15 minutes.
const PATIENCE: Duration = Duration::from_secs(90);
/// A refusal seldom mends itself, but a new IAM policy can take this long to reach a service.
const PATIENCE_WITH_REFUSAL: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may send nothing.
const SILENCE: Duration = Duration::from_secs(30);

/// Why a request failed.
#[derive(Debug, Clone)]
pub(crate) struct Miss {
    why: String,
    /// Whether trying again is unlikely to help.
    is_lasting: bool,
}

impl Miss {
    pub fn passing(why: impl ToString) -> Self {
        Self { why: why.to_string(), is_lasting: false }
    }

    pub fn lasting(why: impl ToString) -> Self {
        Self { why: why.to_string(), is_lasting: true }
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let why = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Self { is_lasting: error.is_redirect() || why.contains("invalid peer certificate"), why }
    }
}

/// Tries until it works or patience ends. `what` names the thing in the log.
pub(crate) fn patiently<T>(what: &str, mut attempt: impl FnMut() -> Result<T, Miss>) -> Result<T, Miss> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
    loop {
        match attempt() {
            Err(miss) if start.elapsed() + pause < if miss.is_lasting { PATIENCE_WITH_REFUSAL } else { PATIENCE } => {
                tracing::warn!("cannot fetch {what} yet: {miss}");
            }
            result => return result,
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(8));
    }
}

/// A route that is ready for use: the proxy's URLs hold its credentials, if it has any.
pub(crate) struct Way<'a> {
    pub proxy: Option<Proxy>,
    pub roots: &'a str,
    pub region: &'a dyn Fn() -> Option<String>,
}

impl Way<'_> {
    pub(super) fn region(&self) -> Result<String, Miss> {
        (self.region)().ok_or_else(|| Miss::passing("the node's region is not known"))
    }

    pub(super) fn client(&self, redirects: Policy, timeout: Duration) -> Result<Client, Miss> {
        let roots = Certificate::from_pem_bundle(self.roots.as_bytes())?;
        let builder = || -> Result<ClientBuilder, Miss> {
            let mut builder = Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE).timeout(timeout);
            if let Some(proxy) = &self.proxy {
                let https = proxy.https.as_ref().map(reqwest::Proxy::https);
                builder = builder.no_proxy();
                for scheme in https.into_iter().chain(proxy.http.as_ref().map(reqwest::Proxy::http)) {
                    builder = builder.proxy(scheme?.no_proxy(NoProxy::from_string(&proxy.no_proxy.join(","))));
                }
            }
            Ok(builder)
        };
        // The first fails on an image that has no CA bundle.
        let has_system_roots = client(builder()?.tls_certs_merge(roots.clone()).redirect(redirects));
        has_system_roots.or_else(|_| client(builder()?.tls_certs_only(roots).redirect(Policy::none())))
    }
}

/// Each request has a runtime of its own, so no connection is kept for the next.
pub(super) fn client(builder: ClientBuilder) -> Result<Client, Miss> {
    Ok(builder.pool_max_idle_per_host(0).build()?)
}

/// The answer's body.
pub(super) fn read(request: RequestBuilder, limit: u64) -> Result<Vec<u8>, Miss> {
    let mut bytes = Vec::new();
    send(request, limit, &mut bytes).map(|()| bytes)
}

/// Copies the answer's body into `sink`.
pub(super) fn send(request: RequestBuilder, limit: u64, sink: &mut dyn Write) -> Result<(), Miss> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Miss::passing)?;
    runtime.block_on(async {
        let mut response = request.send().await?;
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }
        let mut size = 0;
        while let Some(chunk) = response.chunk().await? {
            size += chunk.len() as u64;
            if size > limit {
                return Err(Miss::lasting(format!("it sent more than {limit} bytes")));
            }
            sink.write_all(&chunk).map_err(|error| Miss::lasting(format!("cannot write it down: {error}")))?;
        }
        Ok(())
    })
}

/// The status and AWS's name for the error. The rest of such a body can repeat the request's token.
async fn refusal(mut response: Response) -> Miss {
    let status = response.status();
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let xml = String::from_utf8_lossy(&body);
    let name = json["__type"].as_str().and_then(|name| name.rsplit('#').next());
    let name = name.or_else(|| xml.split_once("<Code>")?.1.split('<').next());
    let name = name.filter(|name| name.len() < 64 && rules::made_of(name, "."));
    let may_pass = status.is_server_error()
        || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
        || name.is_some_and(|name| name.starts_with("Throttl"));
    let why = format!("it answered {status}{}", name.map(|name| format!(" ({name})")).unwrap_or_default());
    Miss { why, is_lasting: !may_pass }
}
