//! HTTP within bounds of time and size.

use std::{io::Write, time::Duration};

use nodeprep_manifest::{Proxy, report::Code};
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, RequestBuilder, redirect::Policy};

use super::Miss;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may send nothing.
const SILENCE: Duration = Duration::from_secs(30);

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
            return Err(Miss::refusal(response).await);
        }
        let mut size = 0;
        while let Some(chunk) = response.chunk().await? {
            size += chunk.len() as u64;
            if size > limit {
                return Err(Miss::lasting(format!("it sent more than {limit} bytes")).coded(Code::FetchTooLarge));
            }
            sink.write_all(&chunk).map_err(Miss::unwritten)?;
        }
        Ok(())
    })
}
