//! kubelet's settings.

use serde::{Deserialize, Serialize};

use crate::{
    Problem,
    image::{Image, Join},
    problem::Problems,
    rules::{Verdict, expect, is_word},
    section::{Claim, Entry, Item, Section, step_if_used},
};

/// Where nodeadm takes a NodeConfig from, if the user data lacks ours.
pub const NODEADM_DROP_IN: &str = "/etc/eks/nodeadm.d/90-nodeprep.json";

/// The settings in EKS's own NodeConfig. It is merged after ours, and so would have the last word.
pub const SET_BY_EKS: [&str; 2] = ["clusterDNS", "maxPods"];

/// The keys that take the place of kubelet's own for taints. In a NodePool, `taints` are permanent.
pub const WHERE_TAINTS_GO: &str = "the group's `taints`; under Karpenter, `raw.karpenter.startupTaints` for one that something takes off the node";

/// The values that kubelet insists on under `protectKernelDefaults`, as EKS's images set it.
/// Source: kubernetes/kubernetes, `setupKernelTunables` in `pkg/kubelet/cm/container_manager_linux.go`.
pub const KERNEL_DEFAULTS: [(&str, &str); 6] = [
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
];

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

impl Kubelet {
    /// Whether kubelet registers its Node itself, as it does unless it is told otherwise.
    pub fn registers(&self) -> bool {
        self.boolean("--register-node", "registerNode")
            .unwrap_or(true)
    }

    /// Whether it turns `protectKernelDefaults` on or off, whatever the image says.
    pub fn protects_kernel_defaults(&self) -> Option<bool> {
        self.boolean("--protect-kernel-defaults", "protectKernelDefaults")
    }

    /// The [`leaves`] of `config`, without a pod limit that `max_pods` takes the place of.
    pub fn settings(&self) -> Vec<(String, &serde_json::Value)> {
        let mut all = leaves(&self.config);
        all.retain(|(name, _)| name != "maxPods" || self.max_pods.is_none());
        all
    }

    /// A setting that a flag or the configuration may give. The last flag wins.
    fn boolean(&self, flag: &str, key: &str) -> Option<bool> {
        let value = self
            .flags
            .iter()
            .rev()
            .find_map(|given| given.strip_prefix(flag));
        value
            .map(|value| value != "=false")
            .or_else(|| self.config.get(key)?.as_bool())
    }
}

/// What names the pod limit among the step's items.
pub const MAX_PODS_ITEM: &str = "max_pods";

/// Each value in `config` that is no table, with the keys that lead to it joined by dots. That is its item's name.
pub fn leaves(
    config: &serde_json::Map<String, serde_json::Value>,
) -> Vec<(String, &serde_json::Value)> {
    let mut found = Vec::new();
    for (key, value) in config {
        match value.as_object() {
            Some(table) => {
                for (rest, leaf) in leaves(table) {
                    found.push((format!("{key}.{rest}"), leaf));
                }
            }
            None => found.push((key.clone(), value)),
        }
    }
    found
}

/// The drop-in that holds `config`. It sorts after nodeadm's own, in which EKS's user data may have had the last word.
/// Source: awslabs/amazon-eks-ami, `nodeadm/internal/kubelet/config.go`, which writes `40-nodeadm.conf`.
pub fn config_file(image: &Image) -> String {
    format!("{}/50-nodeprep.conf", image.kubelet_config_dir)
}

impl Section for &Kubelet {
    fn check(&self, image: &Image, problems: &mut Problems) {
        problems.each("kubelet.flags", &self.flags, |given| {
            flag(given).and_then(|()| flag_on(image, given))
        });
        match self.max_pods {
            Some(MaxPods::Expression(_)) => {
                problems.check("kubelet.max_pods", max_pods_expression_on(image))
            }
            Some(MaxPods::Count(count)) => {
                problems.require("kubelet.max_pods", count > 0, "the limit is 0")
            }
            None => {}
        }
    }

    fn claims(&self, image: &Image) -> Vec<Claim> {
        vec![
            Claim::file("kubelet", config_file(image)),
            Claim::file("kubelet", NODEADM_DROP_IN),
        ]
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("kubelet", **self != Kubelet::default())
    }

    fn items(&self) -> Vec<Item> {
        let item = |name: &str, value: String| {
            Item::new("kubelet", name, format!("kubelet runs with {value}"))
        };
        let mut items = Vec::new();
        if let Some(limit) = &self.max_pods {
            let limit = serde_json::json!(limit);
            items.push(item(MAX_PODS_ITEM, format!("a limit of {limit} pods")));
        }
        for (name, value) in self.settings() {
            items.push(item(&name, format!("{name} = {value}")));
        }
        for flag in &self.flags {
            items.push(item(flag, flag.clone()));
        }
        items
    }

    fn entries(&self) -> Vec<Entry> {
        let Kubelet {
            max_pods,
            config,
            flags,
        } = self;
        let limit = max_pods.iter().map(|limit| match limit {
            MaxPods::Count(count) => format!("max_pods = {count}"),
            MaxPods::Expression(expression) => format!("max_pods = {expression}"),
        });
        let lines = limit
            .chain(config.iter().map(|(key, value)| format!("{key} = {value}")))
            .chain(flags.clone());
        vec![Entry::titled(
            "kubelet's settings",
            self,
            lines.map(|line| ("kubelet", line)).collect(),
        )]
    }
}

/// A kubelet flag. Each bootstrap joins flags with spaces and splits them again.
/// Source: awslabs/amazon-eks-ami, `nodeadm/internal/kubelet/environment.go` and `kubelet.service`.
pub fn flag(flag: &str) -> Verdict {
    let name = flag.split_once('=').map_or(flag, |(name, _)| name);
    let instead = match name {
        "--node-labels" => Some("the group's `labels`"),
        "--register-with-taints" => Some(WHERE_TAINTS_GO),
        "--config-dir" => Some("`config`"),
        _ => None,
    };
    if let Some(instead) = instead {
        return Err(Problem::new(
            format!("nodeprep sets `{name}` itself"),
            format!("use {instead}"),
        ));
    }
    let holds = name
        .strip_prefix("--")
        .is_some_and(|word| is_word(word, "-", 80))
        && flag
            .chars()
            .all(|c| c.is_ascii_graphic() && !"\"'`\\$".contains(c));
    let remedy = "write one `--name=value` for each entry, without spaces, quotes, `$` or `\\`; or use `config`";
    expect(
        holds,
        flag,
        "a kubelet flag that survives the bootstrap",
        remedy,
    )
}

/// What one image's bootstrap cannot carry.
pub fn flag_on(image: &Image, flag: &str) -> Verdict {
    match flag.chars().find(|&c| image.unsafe_in_flags.contains(c)) {
        Some(c) => Err(Problem::new(
            format!(
                "bootstrap.sh on {} cannot pass the `{c}` in `{flag}` on to kubelet",
                image.os
            ),
            "put the setting in `config` instead",
        )),
        None => Ok(()),
    }
}

/// Only nodeadm evaluates a `max_pods` expression.
pub fn max_pods_expression_on(image: &Image) -> Verdict {
    match image.join {
        Join::Nodeadm => Ok(()),
        Join::BootstrapSh | Join::Settings => Err(Problem::new(
            format!(
                "a `max_pods` expression needs nodeadm, which {} lacks",
                image.os
            ),
            "give a number",
        )),
    }
}
