//! Checks `raw.node_config`. nodeadm ignores a field that it does not know, so a typo must be caught here.

use nodeprep_manifest::{
    Kubelet, Manifest, MaxPods, Problem,
    image::Join,
    sections::{
        kubelet::SET_BY_EKS,
        {self},
    },
};
use serde_json::Value;

use super::tree::Setting;
use crate::diagnostics::{Diagnostics, suggest};

/// The fields of each table whose keys are nodeadm's own.
const FIELDS: [(&str, &[&str]); 7] = [
    ("", &["cluster", "containerd", "instance", "kubelet", "featureGates"]),
    ("cluster", &["name", "apiServerEndpoint", "certificateAuthority", "cidr", "enableOutpost", "id"]),
    ("containerd", &["config", "baseRuntimeSpec"]),
    ("instance", &["localStorage", "environment", "network"]),
    ("instance.localStorage", &["strategy", "mountPath", "disabledMounts"]),
    ("instance.network", &["nameservers", "domains"]),
    ("kubelet", &["config", "flags", "maxPodsExpression"]),
];

/// The content of `spec`, whether or not that level was written.
pub fn read(raw: &Setting, manifest: &Manifest, found: &mut Diagnostics) -> Value {
    if manifest.os.image().join != Join::Nodeadm {
        let what = format!("`raw.node_config` needs nodeadm, which {} lacks", manifest.os);
        found
            .error(raw.at, Problem::new(what, "use `[node.kubelet]` and `[node.containerd]`, or drop it with `false`"));
    }
    let spec = raw.get("spec").unwrap_or(raw);
    let is_header = |key: &str| ["spec", "apiVersion", "kind", "metadata"].contains(&key);
    for (key, entry) in raw.raw_entries().filter(|(key, _)| raw.get("spec").is_some() && !is_header(key)) {
        found.error(entry.at, Problem::new(format!("`{key}` stands beside `spec`"), "move it inside"));
    }
    for (path, known) in FIELDS {
        let table = if path.is_empty() { Some(spec) } else { spec.get(path) };
        for (key, entry) in
            table.into_iter().flat_map(Setting::raw_entries).filter(|(key, _)| !known.contains(&key.as_str()))
        {
            found.error(entry.at, Problem::new(format!("nodeadm would ignore `{key}`"), suggest(key, known)));
        }
    }
    for (item, flag) in spec
        .get("kubelet.flags")
        .into_iter()
        .flat_map(Setting::as_items)
        .filter_map(|item| Some((item, item.as_text()?)))
    {
        found.check(item.at, sections::kubelet::flag(flag));
    }
    let has_array = manifest.disks.values().any(|disk| disk.volume.is_none());
    if let Some(strategy) = spec.get("instance.localStorage.strategy").filter(|_| has_array) {
        let what = "nodeadm and `[node.disks]` would both take the instance store";
        found.error(strategy.at, Problem::new(what, "keep one of them"));
    }
    spec.get("containerd.config").into_iter().for_each(|config| found.conceal(config.at));
    if let Some(config) = spec.get("containerd.config").filter(|_| manifest.containerd.is_some()) {
        found.error(config.at, Problem::new("`[node.containerd]` sets this too", "keep that one"));
    }
    let fast_pull = spec.get("featureGates.FastImagePull").filter(|gate| gate.json() == true);
    if let Some(gate) = fast_pull.filter(|_| !manifest.mirrors.is_empty()) {
        let what = "with `FastImagePull`, SOCI fetches layers by itself, and would pass `[node.mirrors]` by";
        found.error(gate.at, Problem::new(what, "keep one of them"));
    }
    let variables = spec.entries("instance.environment").flat_map(|(_, unit)| unit.raw_entries());
    for (_, value) in variables.filter(|(name, _)| matches!(&*name.to_lowercase(), "https_proxy" | "http_proxy")) {
        found.check(value.at, value.as_text().map_or(Ok(()), sections::proxy::url));
    }
    spec.json()
}

/// Copies into the manifest what EKS's own part of the user data would override, so that the agent upholds it.
pub fn uphold(spec: &Value, kubelet: &mut Kubelet) {
    for key in SET_BY_EKS {
        kubelet.config.extend(spec["kubelet"]["config"].get(key).map(|value| (key.into(), value.clone())));
    }
    if let Some(expression) = spec["kubelet"]["maxPodsExpression"].as_str() {
        kubelet.max_pods.get_or_insert(MaxPods::Expression(expression.into()));
    }
}
