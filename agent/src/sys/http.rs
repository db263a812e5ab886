//! One HTTP request, within bounds of time and size.

use std::time::Duration;

use nodeprep_manifest::Proxy;
use reqwest::Method;

use super::fetch_error::FetchError;

/// A request. Its headers may hold a signature, so it is never logged.
pub struct Request<'a> {
    /// Its method.
    pub method: Method,
    /// Its URL.
    pub url: String,
    /// Its headers.
    pub headers: Vec<(&'static str, String)>,
    /// Its body.
    pub body: Vec<u8>,
    /// How it leaves the node.
    pub via: Via<'a>,
    /// How many redirects are followed.
    pub redirects: usize,
    /// For the whole of it.
    pub timeout: Duration,
    /// The most bytes that the answer may have.
    pub limit: u64,
    /// Is asked before and while it runs. An answer breaks it off.
    pub objection: Option<&'a dyn Fn() -> Option<FetchError>>,
}

/// How a request leaves the node.
#[derive(Clone, Copy)]
pub enum Via<'a> {
    /// Plain HTTP, and never through a proxy.
    Direct,
    /// gRPC on this Unix socket.
    Grpc(&'a str),
    /// The way to anything outside the instance.
    Route {
        /// The proxy, with any credentials in its URLs. Without one, the environment's is used.
        proxy: Option<&'a Proxy>,
        /// PEM certificates to trust, whether or not the system does yet.
        roots: &'a str,
    },
    /// The way to the cluster's API server.
    Cluster {
        /// As for `Route`, but the environment's is never used.
        proxy: Option<&'a Proxy>,
        /// The cluster's CA, which alone is trusted.
        authority: &'a [u8],
        /// The client's certificate and key as PEM, unless it has a token.
        identity: Option<&'a str>,
    },
}

impl<'a> Request<'a> {
    /// A GET that follows no redirect.
    pub(crate) fn get(url: impl Into<String>, via: Via<'a>, timeout: Duration, limit: u64) -> Self {
        Self {
            method: Method::GET,
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
            via,
            redirects: 0,
            timeout,
            limit,
            objection: None,
        }
    }
}
