//! Whether kubelet would start with a group's settings, and honour them.
//!
//! `names` holds each flag, field and gate against what a version knows, and lays them over the bootstrap's own
//! settings. `rules`, `managers` and `server` then check the values of the result, and `advice` what they would do.

mod advice;
mod checker;
mod facts;
mod managers;
mod names;
mod rules;
mod server;

use std::collections::BTreeMap;

use checker::Checker;
use facts::{NAMES, NameKind};
pub use names::NODEADM_GATES;
use nodeprep_manifest::go_values as syntax;
pub use nodeprep_manifest::go_values::{duration, quantity};
use nodeprep_manifest::{Kubelet, Os, Problem};
use serde_json::Value;

/// Which setting a finding is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The keys that lead to it in the configuration.
    Field(Vec<String>),
    /// The whole flag.
    Flag(String),
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub subject: Subject,
    pub problem: Problem,
    /// Whether it is a mistake on every version and machine that the nodes may have.
    pub is_certain: bool,
}

/// The 34 of `1.34`.
pub fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("1.")?.parse().ok()
}

/// The manifest's settings with those of a NodeConfig's `spec` over them.
pub fn with_raw(kubelet: &Kubelet, spec: Option<&Value>) -> Kubelet {
    let raw = spec.map_or(&Value::Null, |spec| &spec["kubelet"]);
    let mut all = kubelet.clone();
    for (key, value) in raw["config"].as_object().into_iter().flatten() {
        crate::json::merge(all.config.entry(key).or_insert(Value::Null), value);
    }
    all.flags.extend(
        raw["flags"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|flag| flag.as_str().map(Into::into)),
    );
    all
}

/// The user's own configuration, with the flags that stand for its fields laid over it.
pub fn effective(kubelet: &Kubelet, os: Os) -> Value {
    names::read(kubelet, os, *NAMES.read_for(NameKind::Flag).end(), false)
        .0
        .of_user()
}

/// The bootstrap's cgroups for reserved resources, which kubelet refuses beside reserved CPUs.
/// Source: kubernetes/kubernetes, `pkg/kubelet/apis/config/validation/validation.go`.
pub fn cgroups_in_the_way(kubelet: &Kubelet, os: Os) -> Vec<&'static str> {
    let merged = names::read(kubelet, os, *NAMES.versions.end(), false).0;
    let reserves = os.image().has_eks_settings && !merged.text("reservedSystemCPUs").is_empty();
    let is_the_images = |field: &&str| reserves && merged.source(field).is_none();
    ["kubeReservedCgroup", "systemReservedCgroup"]
        .into_iter()
        .filter(is_the_images)
        .collect()
}

/// What is wrong on `version`, or with none on any that EKS supports.
pub fn check(kubelet: &Kubelet, os: Os, version: Option<u32>) -> Vec<Finding> {
    if kubelet.config.is_empty() && kubelet.flags.is_empty() {
        return Vec::new();
    }
    let last = os.image().last_kubernetes.unwrap_or_else(facts::newest);
    let versions = version.map_or(*NAMES.versions.start()..=last, |minor| minor..=minor);
    let mut by_subject: BTreeMap<Subject, Vec<(u32, Finding)>> = BTreeMap::new();
    for minor in versions.clone() {
        let (merged, mut found) = names::read(kubelet, os, minor, version.is_some());
        let mut checker = Checker::new(&merged);
        rules::check(&mut checker);
        managers::check(&mut checker);
        server::check(&mut checker);
        found.extend(checker.found);
        for finding in found {
            let seen = by_subject.entry(finding.subject.clone()).or_default();
            if seen.last().is_none_or(|(earlier, _)| *earlier != minor) {
                seen.push((minor, finding));
            }
        }
    }
    let merge = |seen: Vec<(u32, Finding)>| {
        let minors: Vec<_> = seen.iter().map(|(minor, _)| format!("1.{minor}")).collect();
        let (_, mut finding) = seen.into_iter().next_back()?;
        if minors.len() < versions.clone().count() {
            finding.is_certain = false;
            finding.problem.what += &format!(" (on Kubernetes {})", minors.join(", "));
            finding.problem.remedy += "; or set `cluster.version`, if yours is another";
        }
        Some(finding)
    };
    by_subject.into_values().filter_map(merge).collect()
}

/// What kubelet accepts, and was probably not meant.
pub fn advise(kubelet: &Kubelet, os: Os, version: Option<u32>, has_scripts: bool) -> Vec<Finding> {
    let minor = version.unwrap_or(*NAMES.read_for(NameKind::Flag).end());
    let merged = names::read(kubelet, os, minor, version.is_some()).0;
    let mut checker = Checker::new(&merged);
    advice::check(&mut checker, has_scripts);
    checker.found
}

/// The user's settings that name something of the node's, without which kubelet exits.
pub fn needs_of_node(kubelet: &Kubelet, os: Os) -> Vec<(&'static str, String)> {
    let merged = names::read(kubelet, os, *NAMES.read_for(NameKind::Flag).end(), false).0;
    let mut needs = Vec::new();
    for field in &facts::RULES.of_the_node {
        if merged.source(field).is_some() && !matches!(merged.text(field), "" | "/") {
            needs.push((field.as_str(), merged.text(field).to_owned()));
        }
    }
    needs
}

/// What [`check`] cannot say of these settings.
pub fn unchecked(kubelet: &Kubelet, version: Option<u32>) -> Option<String> {
    let has_names = !kubelet.flags.is_empty() || kubelet.config.contains_key("featureGates");
    let (read, what) = if has_names {
        (
            NAMES.read_for(NameKind::Flag),
            "new and removed flags, and its removed gates,",
        )
    } else {
        (NAMES.read_for(NameKind::Field), "settings")
    };
    let is_covered = read.contains(&version.unwrap_or(*NAMES.versions.end()));
    let which = version.map_or(format!("after 1.{}", read.end()), |minor| {
        format!("1.{minor}")
    });
    (!is_covered && (has_names || !kubelet.config.is_empty())).then(|| {
        format!(
            "kubelet's {what} on Kubernetes {which}; nodeprep has read those of 1.{} to 1.{}",
            read.start(),
            read.end()
        )
    })
}
