//! The parts of a manifest that describe the operating system: files, modules and the proxy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Digest, Secret, model::is_default};

/// A file that the node must have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// What it holds.
    pub source: Source,
    /// Its permission bits.
    pub mode: u32,
    /// `user` or `user:group`, as names or ids. By default root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Units that are restarted, if they run, when the file changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restart: Vec<String>,
}

impl File {
    /// The secret that it holds.
    pub fn secret(&self) -> Option<&Secret> {
        if let Source::Secret(secret) = &self.source { Some(secret) } else { None }
    }
}

/// Where a file's content comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
pub enum Source {
    /// This text.
    Text(String),
    /// These bytes.
    Base64(String),
    /// A download.
    Download {
        /// An `https`, `http` or `s3` URL.
        url: String,
        /// What it must hash to.
        sha256: Digest,
    },
    /// A secret.
    Secret(Secret),
}

/// A kernel module that is to be loaded, or kept from loading.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    /// Its parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    /// Whether it is kept from loading.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: bool,
}

/// A forward proxy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proxy {
    /// Its URL, for HTTPS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub https: Option<String>,
    /// Its URL, for plain HTTP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    /// Every host, domain and range that is reached directly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub no_proxy: Vec<String>,
    /// `user:password` for the proxy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Secret>,
}

impl Proxy {
    /// What any EKS node reaches directly: itself, the metadata service, Pod Identity's agent, and
    /// names inside the VPC and the cluster. Addresses are literal, since Python knows no ranges.
    pub const ALWAYS_DIRECT: [&str; 10] = [
        "localhost",
        "127.0.0.1",
        "::1",
        "169.254.169.254",
        "fd00:ec2::254",
        "169.254.170.23",
        "fd00:ec2::23",
        ".internal",
        ".svc",
        ".cluster.local",
    ];

    /// Adds an entry to `no_proxy`, once.
    pub fn bypass(&mut self, entry: &str) {
        if !self.no_proxy.iter().any(|known| known == entry) {
            self.no_proxy.push(entry.into());
        }
    }

    /// Whether HTTPS to the host of this name goes around the proxy.
    pub fn is_direct(&self, host: &str) -> bool {
        let covers = |entry: &String| {
            let domain = entry.trim_start_matches('.');
            entry == "*" || host == domain || host.ends_with(&format!(".{domain}"))
        };
        self.https.is_none() || self.no_proxy.iter().any(covers)
    }

    /// The environment that sends a program through it. Some read only one case, so both are set.
    pub fn variables(&self) -> Vec<(String, String)> {
        let no_proxy = Some(self.no_proxy.join(","));
        [("HTTPS_PROXY", &self.https), ("HTTP_PROXY", &self.http), ("NO_PROXY", &no_proxy)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
            .flat_map(|(name, value)| [(name.to_owned(), value.clone()), (name.to_lowercase(), value.clone())])
            .collect()
    }
}
