//! Reads the arguments of `bootstrap.sh` and nodeadm's NodeConfig as settings.

use std::collections::BTreeMap;

use nodeprep_manifest::{Os, rules};
use serde_json::{Value, json};

use super::{
    fields::{Fields, taint, text_of},
    sheet::Table,
    shell::Variables,
};

/// What one group's user data says of how its nodes join.
#[derive(Default)]
pub struct Joining {
    /// What is set before any script starts.
    pub variables: Variables,
    /// Whether a script so far has called the bootstrap.
    pub was_called: bool,
    pub os: Option<Os>,
    /// Keys of `[cluster]`.
    pub cluster: BTreeMap<&'static str, String>,
    /// The managed group that a label names.
    pub group: Option<String>,
}

impl Joining {
    pub fn bootstrap_sh(&mut self, table: &mut Table, arguments: &[String]) {
        self.os = Some(Os::Al2);
        let (mut words, mut flags) = (arguments.iter(), BTreeMap::new());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((flag, _)) if flag.starts_with("--") => {
                    table.leave_out(format!("`{flag}=...`, which bootstrap.sh ignored because of its `=`"))
                }
                _ if word.starts_with("--") => {
                    drop(flags.insert(word.as_str(), words.next().cloned().unwrap_or_default()))
                }
                _ if self.cluster.contains_key("name") => {
                    table.leave_out(format!("the argument `{word}` of bootstrap.sh"))
                }
                _ => drop(self.cluster.insert("name", word.clone())),
            }
        }
        for (flag, key) in [
            ("--apiserver-endpoint", "endpoint"),
            ("--b64-cluster-ca", "certificate_authority"),
            ("--service-ipv4-cidr", "service_cidr"),
            ("--service-ipv6-cidr", "service_cidr"),
        ] {
            self.cluster.extend(flags.remove(flag).map(|value| (key, value)));
        }
        self.kubelet_flags(table, &flags.remove("--kubelet-extra-args").unwrap_or_default());
        for (flag, value) in flags {
            match (flag, value.as_str()) {
                // The service range tells the family.
                ("--ip-family", _) | ("--container-runtime", "containerd") | ("--use-max-pods", "true") => {}
                ("--use-max-pods", _) if table.get("node.kubelet.max_pods").is_some() => {}
                ("--dns-cluster-ip", "") => {}
                ("--dns-cluster-ip", address) if address.parse::<std::net::IpAddr>().is_ok() => {
                    self.kubelet_config(table, "clusterDNS", json!([address]))
                }
                ("--local-disks", "raid0") => instance_store(table, json!({})),
                _ => table.leave_out(format!("`{flag}` of bootstrap.sh")),
            }
        }
    }

    pub fn node_config(&mut self, table: &mut Table, mut document: Fields) {
        self.os = Some(Os::Al2023);
        let mut spec = Fields::of(document.take("spec").unwrap_or_default());
        for (field, key) in [
            ("name", "name"),
            ("apiServerEndpoint", "endpoint"),
            ("certificateAuthority", "certificate_authority"),
            ("cidr", "service_cidr"),
        ] {
            self.cluster
                .extend(spec.text(&format!("cluster.{field}")).filter(|text| !text.is_empty()).map(|text| (key, text)));
        }
        // A number wins over the expression, here as in nodeadm.
        table.set("node.kubelet.max_pods", spec.text("kubelet.maxPodsExpression"));
        spec.map("kubelet.config").into_iter().for_each(|(key, value)| self.kubelet_config(table, &key, value));
        let flags: Vec<String> = spec.list("kubelet.flags").iter().flatten().filter_map(text_of).collect();
        self.kubelet_flags(table, &flags.join(" "));
        if let Some(text) = spec.text("containerd.config") {
            match table.get("node.containerd.config") {
                Some(_) => table.leave_out("`containerd.config` of a second NodeConfig; merge it into the first"),
                None => table.set("node.containerd.config", text),
            }
        }
        if spec.peek("instance.localStorage.strategy") == "RAID0" {
            spec.take("instance.localStorage.strategy");
            let disabled = spec.list("instance.localStorage.disabledMounts").unwrap_or_default();
            let binds = [("kubelet", ""), ("containerd", "Containerd"), ("pod-logs", "PodLogs")];
            let binds =
                Vec::from_iter(binds.iter().filter(|(_, name)| !disabled.contains(&json!(name))).map(|(bind, _)| bind));
            let mount =
                spec.text("instance.localStorage.mountPath").map(|path| format!("{}/0", path.trim_end_matches('/')));
            instance_store(table, json!({ "mount": mount, "bind": (binds.len() < 3).then_some(binds) }));
        }
        spec.rest().into_iter().for_each(|(key, value)| table.set_in("raw.node_config", &key, value));
    }

    pub fn kubelet_config(&mut self, table: &mut Table, key: &str, value: Value) {
        let derived = self.cluster.get("service_cidr").and_then(|range| rules::cluster_dns(range).ok());
        match key {
            "maxPods" => table.set("node.kubelet.max_pods", value),
            "registerWithTaints" => {
                value.as_array().into_iter().flatten().for_each(|item| table.push("taints", taint(item)))
            }
            "clusterDNS" if derived.is_some_and(|address| value == json!([address])) => {}
            _ => table.set_in("node.kubelet.config", key, value),
        }
    }

    fn kubelet_flags(&mut self, table: &mut Table, text: &str) {
        let words = shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(Into::into).collect());
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let value = words.next_if(|next| word.starts_with("--") && !word.contains('=') && !next.starts_with('-'));
            let flag = value.map_or(word.clone(), |value| format!("{word}={value}"));
            let (name, value) = flag.split_once('=').unwrap_or((&flag, ""));
            let items = value.split(',').filter(|item| !item.is_empty());
            match (name, value.parse::<u32>()) {
                ("--node-labels", _) => items.for_each(|label| self.label(table, label)),
                ("--register-with-taints", _) => items.for_each(|taint| table.push("taints", taint)),
                ("--max-pods", Ok(count)) => table.set("node.kubelet.max_pods", count),
                _ => table.push("node.kubelet.flags", flag.as_str()),
            }
        }
    }

    /// EKS's own labels tell what the group is. It sets them again.
    fn label(&mut self, table: &mut Table, label: &str) {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        match key.strip_prefix("eks.amazonaws.com/") {
            Some("nodegroup") => self.group = Some(value.into()),
            Some("nodegroup-image") if table.get("ami").is_none() => table.set("ami", value),
            Some("capacityType") => table.set("capacity", (value == "SPOT").then_some("spot")),
            Some("nodegroup-image" | "sourceLaunchTemplateId" | "sourceLaunchTemplateVersion") => {}
            _ => table.set_in("labels", key, value),
        }
    }
}

/// Amazon's tool goes on where an instance has no disks.
fn instance_store(table: &mut Table, mut disk: Value) {
    disk["required"] = false.into();
    table.set("node.disks.scratch", disk);
}
