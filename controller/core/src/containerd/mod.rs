//! Whether containerd would start with a group's settings, and honour them.
//!
//! `keys` holds each key against what a version knows. `rules`, `daemon` and `plugins` then check the values,
//! together with the image's own.

mod daemon;
mod keys;
mod plugins;
mod rules;

use std::collections::BTreeMap;

use nodeprep_manifest::{
    Os, Problem,
    image::Join,
    sections::containerd::{IMAGES_V3, RUNTIME_V3},
};
use toml::Table;

/// The first release of Amazon Linux 2023 in which all of Kubernetes 1.30 and later has containerd 2.
/// Source of both days: awslabs/amazon-eks-ami, `CHANGELOG.md` and `templates/al2023/variables-*.json`.
const ALL_ON_2: &str = "20251120";
/// The first whose containerd is newer than our tables.
const FIRST_NEWER: &str = "20260318";

/// The versions of containerd that `keys.txt` has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Version {
    V1_7,
    V2_1,
}

/// The plugins' names in a configuration. containerd 2 reads both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    V2,
    V3,
}

/// What the settings meet on a group's nodes.
pub struct Surroundings<'a> {
    pub os: Os,
    pub has_custom_image: bool,
    /// The release of EKS's image, such as `1.33.0-20260101`.
    pub release: Option<&'a str>,
    /// The minor version of Kubernetes.
    pub kubernetes: Option<u32>,
    /// Whether the manifest has scripts, packages or drop-ins, which may add what the settings rely on.
    pub has_additions: bool,
    /// Whether nodeadm has that feature gate, with which it defines the snapshotter `soci`.
    pub has_fast_image_pull: bool,
    /// The user's own configuration of kubelet.
    pub kubelet: &'a serde_json::Value,
}

#[derive(Debug, Clone)]
pub struct Finding {
    /// The keys that lead to the setting.
    pub keys: Vec<String>,
    pub problem: Problem,
    /// Whether it holds on every node that the group may have.
    pub is_certain: bool,
}

impl Finding {
    /// A mistake on every node, in the setting at `keys`.
    pub fn mistake(keys: &[&str], problem: Problem) -> Self {
        Self {
            keys: keys.iter().map(ToString::to_string).collect(),
            problem,
            is_certain: true,
        }
    }
}

impl Version {
    fn name(self) -> &'static str {
        match self {
            Self::V1_7 => "1.7",
            Self::V2_1 => "2.1",
        }
    }
}

impl Surroundings<'_> {
    /// The day of the release, if the file pins one of EKS's own images.
    fn day(&self) -> Option<&str> {
        let release = self.release.filter(|_| !self.has_custom_image)?;
        Some(release.split_once('-')?.1)
    }

    /// The versions that the nodes may have. Settings in the later format rule containerd 1 out.
    fn versions(&self, format: Format) -> &'static [Version] {
        let may_be_old = self.has_custom_image
            || self.day().is_some_and(|day| day < ALL_ON_2)
            || self.kubernetes.is_some_and(|minor| minor < 30);
        match (self.os.image().containerd_major, format) {
            (Some(1), _) => &[Version::V1_7],
            (_, Format::V3) => &[Version::V2_1],
            (Some(_), Format::V2) if !may_be_old => &[Version::V2_1],
            (_, Format::V2) => &[Version::V1_7, Version::V2_1],
        }
    }

    /// Whether the nodes may have a containerd that is newer than all of those.
    fn may_be_newer(&self) -> bool {
        match self.os.image().containerd_major {
            Some(1) => false,
            Some(_) => self.day().is_none_or(|day| day >= FIRST_NEWER),
            None => true,
        }
    }

    fn has_nodeadm(&self) -> bool {
        match self.os.image().join {
            Join::Nodeadm => true,
            Join::BootstrapSh | Join::Settings => false,
        }
    }

    /// nodeadm searches the text, so for it a name in a comment counts.
    /// Source: awslabs/amazon-eks-ami, `nodeadm/internal/containerd/config.go`.
    fn format(&self, text: &str, settings: &Table) -> Format {
        let is_named = |plugin: &&str| {
            if self.has_nodeadm() {
                text.contains(plugin)
            } else {
                get(settings, &["plugins", plugin]).is_some()
            }
        };
        if [IMAGES_V3, RUNTIME_V3].iter().any(is_named) {
            Format::V3
        } else {
            Format::V2
        }
    }
}

/// What is wrong with `settings`, which were parsed from `text`.
pub fn check(text: &str, settings: &Table, around: &Surroundings) -> Vec<Finding> {
    let format = around.format(text, settings);
    let versions = around.versions(format);
    let mut by_keys: BTreeMap<Vec<String>, Vec<(Version, Finding)>> = BTreeMap::new();
    for &version in versions {
        let may_be_newer = around.may_be_newer() && versions.last() == Some(&version);
        let mut found = keys::check(settings, version, format, may_be_newer);
        found.extend(rules::check(settings, version, format, around));
        for finding in found {
            let seen = by_keys.entry(finding.keys.clone()).or_default();
            if seen.last().is_none_or(|(earlier, _)| *earlier != version) {
                seen.push((version, finding));
            }
        }
    }
    let mut findings = Vec::new();
    for mut seen in by_keys.into_values() {
        let is_on_all = seen.len() == versions.len();
        let Some((version, mut finding)) = seen.pop() else {
            continue;
        };
        if !is_on_all {
            finding.is_certain = false;
            finding.problem.what += &format!(" (if the image has containerd {})", version.name());
        }
        findings.push(finding);
    }
    findings
}

/// What `keys` lead to.
fn get<'a>(table: &'a Table, keys: &[&str]) -> Option<&'a toml::Value> {
    let (first, rest) = keys.split_first()?;
    rest.iter()
        .try_fold(table.get(*first)?, |value, key| value.get(key))
}

/// Keys as TOML writes them: `plugins."io.containerd.grpc.v1.cri".cni`.
fn dotted(keys: &[impl AsRef<str>]) -> String {
    let mut parts = Vec::new();
    for key in keys.iter().map(AsRef::as_ref) {
        if key.contains(['.', ' ', ':', '/']) {
            parts.push(format!("\"{key}\""));
        } else {
            parts.push(key.to_owned());
        }
    }
    parts.join(".")
}
