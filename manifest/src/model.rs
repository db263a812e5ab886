//! The payload of a signed manifest, format version 1.
//!
//! Unknown fields are refused and unused ones are left out, so an old agent takes a new
//! controller's manifest exactly when it can honour all of it. Field order is part of the digest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{File, Module, Proxy, Secret};

/// The payload format that this crate reads and writes.
pub const FORMAT_VERSION: u32 = 1;

/// The largest envelope that is read, in bytes.
pub const MAX_MANIFEST_BYTES: usize = 16 << 20;

/// Everything that a node of one group must be before it joins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// Always [`FORMAT_VERSION`].
    pub version: u32,
    /// The cluster that this was signed for.
    pub cluster: String,
    /// The node group that this was signed for.
    pub group: String,
    /// The cluster's region, for scripts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The last day (UTC, `YYYY-MM-DD`) on which a new node accepts this manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    /// The image's family, which decides how the node joins.
    pub os: Os,
    /// Set when the agent itself calls `bootstrap.sh`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Connection>,
    /// Certificates to trust, as PEM bundles by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub certs: BTreeMap<String, String>,
    /// containerd mirrors by registry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mirrors: BTreeMap<String, Mirror>,
    /// Disks by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub disks: BTreeMap<String, Disk>,
    /// Scripts, in the order in which they run within a phase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripts: Vec<Script>,
    /// kubelet's settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: Kubelet,
    /// The proxy that the node's programs go through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// TOML that is merged over containerd's configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub containerd: Option<String>,
    /// Files by path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, File>,
    /// Packages to install.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// Kernel modules by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, Module>,
    /// Kernel parameters by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctl: BTreeMap<String, String>,
    /// Units to enable and start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// What the node does when a required step fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
}

impl Manifest {
    /// A manifest that asks for nothing but the gate and the hand-over.
    pub fn new(cluster: &str, group: &str, os: Os) -> Self {
        Self {
            version: FORMAT_VERSION,
            cluster: cluster.into(),
            group: group.into(),
            region: None,
            expires: None,
            os,
            bootstrap: None,
            certs: BTreeMap::new(),
            mirrors: BTreeMap::new(),
            disks: BTreeMap::new(),
            scripts: Vec::new(),
            kubelet: Kubelet::default(),
            proxy: None,
            containerd: None,
            files: BTreeMap::new(),
            packages: Vec::new(),
            modules: BTreeMap::new(),
            sysctl: BTreeMap::new(),
            services: Vec::new(),
            on_failure: OnFailure::default(),
        }
    }

    /// Every secret that it refers to.
    pub fn secrets(&self) -> BTreeSet<&Secret> {
        let of_proxy = self.proxy.iter().flat_map(|proxy| &proxy.credentials);
        let of_mirrors = self.mirrors.values().flat_map(Mirror::secrets);
        let of_scripts = self.scripts.iter().flat_map(|script| script.secret_env.values());
        of_proxy.chain(of_mirrors).chain(self.files.values().filter_map(File::secret)).chain(of_scripts).collect()
    }

    /// The bytes that are signed and digested. Equal manifests give equal bytes.
    pub fn payload(&self) -> Vec<u8> {
        let mut sorted = self.clone();
        // Another crate may switch on serde_json's `preserve_order`, which must not move a digest.
        sorted.kubelet.config.sort_keys();
        sorted.kubelet.config.values_mut().for_each(serde_json::Value::sort_all_objects);
        serde_json::to_vec(&sorted).expect("a manifest has only string keys")
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares an enum whose variants are spelt the same in fleet files, JSON and messages.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            /// Every spelling.
            pub const WORDS: &[&str] = &[$($word),+];

            /// This variant's spelling.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Problem;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::Problem::new(format!("`{word}` is not known"), format!("use one of: {}", Self::WORDS.join(", ")))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

words! {
    /// An EKS image family.
    #[derive(Default)]
    Os {
        /// Amazon Linux 2023, which joins through nodeadm.
        #[default]
        Al2023 = "al2023",
        /// Amazon Linux 2, which joins through `bootstrap.sh`.
        Al2 = "al2",
        /// Ubuntu's EKS image, which joins through `bootstrap.sh` and runs kubelet as a snap.
        Ubuntu = "ubuntu",
        /// Bottlerocket, which runs no agent and takes settings as TOML.
        Bottlerocket = "bottlerocket",
    }
}

impl Os {
    /// Whether it joins through `bootstrap.sh`.
    pub fn has_bootstrap_sh(self) -> bool {
        matches!(self, Self::Al2 | Self::Ubuntu)
    }
}

words! {
    /// What a node does when it may not join.
    #[derive(Default)]
    OnFailure {
        /// It stays up, so that it can be looked at.
        #[default]
        Hold = "hold",
        /// It powers off, so that its group replaces it.
        Poweroff = "poweroff",
    }
}

/// How a node reaches its cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    /// The API server's URL.
    pub endpoint: String,
    /// The cluster's CA: base64 of PEM.
    pub certificate_authority: String,
    /// The range of Kubernetes service addresses.
    pub service_cidr: String,
}

/// Where containerd pulls one registry's images from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    /// URLs, tried in order. A path is a pull-through prefix.
    pub endpoints: Vec<String>,
    /// Whether the registry itself is tried last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: bool,
    /// PEM certificates that vouch for the endpoints, beside the system's roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// The PEM certificate that containerd shows to the endpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_cert: Option<String>,
    /// That certificate's private key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_key: Option<Secret>,
    /// `user:password` for the endpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Secret>,
}

impl Mirror {
    /// The secrets that it needs.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.client_key.iter().chain(&self.credentials)
    }
}

/// A file system on the instance-store disks, or on one EBS volume.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    /// Where it is mounted.
    pub mount: String,
    /// What it is formatted as.
    pub filesystem: Filesystem,
    /// Absolute paths of directories that move onto it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bind: Vec<String>,
    /// Whether the node may join without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The volume's device in the block device mapping, such as `sdf`. Without one, it is the instance store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    /// Whether the volume is only mounted, with the file system that it came with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_format: bool,
}

words! {
    /// A file system type.
    #[derive(Default)]
    Filesystem {
        /// XFS.
        #[default]
        Xfs = "xfs",
        /// ext4.
        Ext4 = "ext4",
    }
}

/// A directory that the fleet file can bind by a short name.
#[derive(Debug, Clone, Copy)]
pub struct KnownBind {
    /// Its name in the fleet file.
    pub name: &'static str,
    /// Its path on the node.
    pub path: &'static str,
    /// The service, other than kubelet, that keeps files open there.
    pub owner: Option<&'static str>,
}

/// Every directory that has a short name.
pub const KNOWN_BINDS: &[KnownBind] = &[
    KnownBind { name: "kubelet", path: "/var/lib/kubelet", owner: None },
    KnownBind { name: "containerd", path: "/var/lib/containerd", owner: Some("containerd.service") },
    KnownBind { name: "pod-logs", path: "/var/log/pods", owner: None },
    KnownBind { name: "docker", path: "/var/lib/docker", owner: Some("docker.service") },
    KnownBind { name: "soci", path: "/var/lib/soci-snapshotter-grpc", owner: Some("soci-snapshotter.service") },
];

/// A script that runs as root before the node joins.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// Names it in the report and the journal.
    pub name: String,
    /// Its text.
    pub run: String,
    /// How often it runs.
    pub when: When,
    /// Where in the boot it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Phase,
    /// A script that proves it worked, run on every boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The limit for one attempt.
    pub timeout_seconds: u32,
    /// Further attempts after a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Whether the node may join when it fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Further environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Environment variables whose values are secrets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_env: BTreeMap<String, Secret>,
    /// Whether the node reboots once the script has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot: bool,
}

words! {
    /// How often a script runs.
    When {
        /// Until it has succeeded on this instance with this content.
        Once = "once",
        /// Until it has succeeded on this boot.
        EveryBoot = "every-boot",
    }
}

words! {
    /// Where in the boot a script runs.
    #[derive(Default)]
    Phase {
        /// Before every other step.
        Early = "early",
        /// While an image is built; on an image that lacks it, before the main scripts.
        Bake = "bake",
        /// After every other step but the services.
        #[default]
        Main = "main",
        /// Once kubelet runs, so outside the gate.
        Joined = "joined",
    }
}

/// kubelet's settings, on top of the image's own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubelet {
    /// The most pods that the node takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_pods: Option<MaxPods>,
    /// Part of a KubeletConfiguration.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub config: serde_json::Map<String, serde_json::Value>,
    /// Command-line flags, each `--name` or `--name=value`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

/// A pod limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum MaxPods {
    /// A fixed number.
    Count(u32),
    /// A CEL expression that nodeadm evaluates.
    Expression(String),
}
