//! Turns a merged `[node]` into a manifest's steps, inlining the files that it names.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    Disk, Kubelet, MAX_MANIFEST_BYTES, Manifest, MaxPods, Mirror, Os, Problem, Script,
    certs::{self, Certificate},
    rules,
};
use time::OffsetDateTime;

use super::{
    diagnostics::{Diagnostics, Place},
    scripts,
    tree::{Node, Value},
    values,
};
use crate::files;

const DEFAULT_MOUNT: &str = "/mnt/k8s-disks/0";
const DEFAULT_BINDS: [&str; 3] = ["kubelet", "containerd", "pod-logs"];

/// Remembers each certificate and script by its place, since many groups inherit the same ones.
pub struct NodeReader {
    now: OffsetDateTime,
    bundles: BTreeMap<Place, Option<String>>,
    scripts: BTreeMap<Place, Option<Script>>,
}

impl NodeReader {
    pub fn new(now: OffsetDateTime) -> Self {
        Self { now, bundles: BTreeMap::new(), scripts: BTreeMap::new() }
    }

    pub fn read(&mut self, node: &Node, manifest: &mut Manifest, found: &mut Diagnostics) {
        for (name, entry) in node.entries("certs") {
            let Some(source) = entry.get("file").or(entry.get("pem")) else {
                found.error(
                    entry.at,
                    Problem::new(format!("the certificate `{name}` has no content"), "add `file` or `pem`"),
                );
                continue;
            };
            let bundle = self.bundles.entry(source.at).or_insert_with(|| bundle(name, entry, source, self.now, found));
            manifest.certs.extend(bundle.clone().map(|pem| (name.clone(), pem)));
        }
        manifest.mirrors = node
            .entries("mirrors")
            .map(|(registry, entry)| (registry.clone(), mirror(registry, entry, found)))
            .collect();
        manifest.disks = node.entries("disks").map(|(name, entry)| (name.clone(), disk(entry, found))).collect();
        if let Some((_, second)) = node.entries("disks").nth(1) {
            found.check(second.at, rules::disk_count(manifest.disks.len()));
        }
        for entry in node.items("scripts") {
            manifest
                .scripts
                .extend(self.scripts.entry(entry.at).or_insert_with(|| scripts::read(entry, found)).clone());
        }
        if let Some(entry) = node.get("kubelet") {
            manifest.kubelet = kubelet(entry, manifest.os, found);
        }
    }
}

fn bundle(name: &str, entry: &Node, source: &Node, now: OffsetDateTime, found: &mut Diagnostics) -> Option<String> {
    let read = match entry.text("file") {
        Some(file) => files::read(&found.path_from(source.at, file), MAX_MANIFEST_BYTES)
            .and_then(|bytes| certs::read(&bytes).map_err(|problem| problem.at(file))),
        // What is not a certificate may be a key.
        None => certs::read(source.as_text()?.as_bytes())
            .map_err(|problem| problem.at(format!("`{name}`")))
            .inspect_err(|_| found.conceal(source.at)),
    };
    let certificates = found.check(source.at, read)?;
    for certificate in &certificates {
        let about = format!("`{name}`: the certificate {}", certificate.subject);
        if certificate.not_after < now {
            found.warn(
                source.at,
                Problem::new(
                    format!("{about} expired on {}", certificate.not_after.date()),
                    "replace it with the current one",
                ),
            );
        }
        if !certificate.is_ca {
            found.warn(
                source.at,
                Problem::new(
                    format!("{about} is not a CA"),
                    "give the CA that issued it; Amazon Linux leaves any other out of its bundle",
                ),
            );
        }
    }
    Some(certificates.iter().map(Certificate::pem).collect())
}

fn mirror(registry: &str, entry: &Node, found: &mut Diagnostics) -> Mirror {
    if entry.get("endpoints").is_none_or(|list| matches!(&list.value, Value::List(items) if items.is_empty())) {
        let problem = Problem::new(
            format!("the mirror of `{registry}` has no `endpoints`"),
            "list at least one URL: endpoints = [\"https://...\"]",
        );
        found.error(entry.place_of("endpoints"), problem);
    }
    for item in
        entry.items("endpoints").iter().filter(|item| item.as_text().is_some_and(|url| url.starts_with("http://")))
    {
        found.warn(item.at, Problem::new("images from this mirror can be read and replaced on the way", "use https"));
    }
    let fallback = entry.flag("fallback").unwrap_or(false);
    if registry == "_default" && !fallback {
        let what = "`_default` without `fallback` also catches EKS's own images in ECR, such as the CNI and kube-proxy";
        found.warn(entry.at, Problem::new(what, "make sure that the mirror serves them, or set `fallback = true`"));
    }
    Mirror {
        endpoints: entry.strings("endpoints").iter().map(|url| url.trim_end_matches('/').to_owned()).collect(),
        fallback,
    }
}

fn disk(entry: &Node, found: &mut Diagnostics) -> Disk {
    let names =
        if entry.raw("bind").is_some() { entry.strings("bind") } else { DEFAULT_BINDS.map(str::to_owned).into() };
    let disk = Disk {
        mount: values::directory(entry.text("mount").unwrap_or(DEFAULT_MOUNT)).into(),
        filesystem: entry.parsed("filesystem").unwrap_or_default(),
        bind: names.iter().map(|name| values::bind_path(name).to_owned()).collect(),
        optional: entry.flag("required") == Some(false),
    };
    found.check(entry.get("bind").map_or(entry.place_of("mount"), |bind| bind.at), rules::disk_layout(&disk));
    disk
}

fn kubelet(entry: &Node, os: Os, found: &mut Diagnostics) -> Kubelet {
    let max_pods = match entry.text("max_pods") {
        Some(text) => Some(
            text.parse()
                .ok()
                .filter(|&count| count > 0)
                .map_or_else(|| MaxPods::Expression(text.into()), MaxPods::Count),
        ),
        None => entry.number("max_pods").map(MaxPods::Count),
    };
    if matches!(max_pods, Some(MaxPods::Expression(_))) {
        let is_number = entry.text("max_pods").is_some_and(|text| text.parse::<f64>().is_ok());
        let verdict = if is_number {
            Err(Problem::new("`max_pods` is out of range", "give a whole number above 0"))
        } else {
            rules::max_pods_expression_on(os)
        };
        found.check(entry.place_of("max_pods"), verdict);
    }
    for (item, flag) in entry.items("flags").iter().filter_map(|item| Some((item, item.as_text()?))) {
        found.check(item.at, rules::kubelet_flag_on(os, flag));
    }
    let flag =
        entry.items("flags").iter().find(|item| item.as_text().is_some_and(|flag| flag.starts_with("--max-pods")));
    if let Some(rival) = entry.get("config.maxPods").or(flag).filter(|_| max_pods.is_some()) {
        found.error(rival.at, Problem::new("this sets the pod limit, and so does `max_pods`", "keep `max_pods`"));
    }
    for (key, value) in entry.entries("config").filter(|(key, _)| key.contains(['_', '-'])) {
        found.error(
            value.at,
            Problem::new(
                format!("kubelet would ignore `{key}`"),
                "write the keys of `config` in camelCase, as KubeletConfiguration does",
            ),
        );
    }
    if let Some(taints) = entry.get("config.registerWithTaints") {
        found.error(taints.at, Problem::new("nodeprep sets the taints itself", "use the group's `taints`"));
    }
    let config = entry.entries("config").map(|(key, value)| (key.clone(), value.json())).collect();
    Kubelet { max_pods, config, flags: entry.strings("flags") }
}
