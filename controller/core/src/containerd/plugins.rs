//! Whether each plugin that the settings name, or that the CRI needs, would be there.
//!
//! Source, unless one is named: containerd/containerd, `cmd/containerd/server/server.go`.

use nodeprep_manifest::{
    Problem,
    sections::containerd::{CRI_V2, IMAGES_V3, RUNTIME_V3},
};
use toml::Value;

use super::{Version, get, rules::Rules};
use crate::diagnostics::suggest;

const SNAPSHOTTER: &str = "io.containerd.snapshotter.v1";
const DIFFER: &str = "io.containerd.differ.v1";
const CONTENT: &str = "io.containerd.content.v1";
const SANDBOXER: &str = "io.containerd.sandbox.controller.v1";
/// The short name of each type that a proxy plugin can have, and the whole.
const PROXY_TYPES: [(&str, &str); 4] = [
    ("snapshot", SNAPSHOTTER),
    ("content", CONTENT),
    ("diff", DIFFER),
    ("sandbox", SANDBOXER),
];
const OWN_CONTENT: &str = "io.containerd.content.v1.content";
const OVERLAYFS: &str = "io.containerd.snapshotter.v1.overlayfs";
const WALKING: &str = "io.containerd.differ.v1.walking";
/// containerd's own releases have it, and the build of 2.1 that was asked does not.
const ZFS: &str = "io.containerd.snapshotter.v1.zfs";
const DIFFERS: [&str; 3] = [
    "plugins",
    "io.containerd.service.v1.diff-service",
    "default",
];
const UNPACKING: [&str; 3] = [
    "plugins",
    "io.containerd.transfer.v1.local",
    "unpack_config",
];

/// A plugin in containerd itself.
struct Builtin {
    id: &'static str,
    /// Whether the CRI does not load without it, under the image's settings.
    is_needed: bool,
}

fn builtins(version: Version) -> impl Iterator<Item = Builtin> {
    let column = match version {
        Version::V1_7 => 1,
        Version::V2_1 => 2,
    };
    let rows = include_str!("plugins.txt")
        .lines()
        .filter(|row| row.starts_with("io."));
    rows.filter_map(move |row| {
        let cells: Vec<&str> = row.split(' ').collect();
        let builtin = Builtin {
            id: cells[0],
            is_needed: cells[column] == "needed",
        };
        (cells[column] != "-" || builtin.id == ZFS).then_some(builtin)
    })
}

/// The name of the plugin `id`, if it is of this type.
fn name_in<'a>(kind: &str, id: &'a str) -> Option<&'a str> {
    id.strip_prefix(kind)?.strip_prefix('.')
}

/// Why containerd would not have a snapshotter.
struct Lack {
    why: String,
    remedy: String,
    /// Whether nothing else of the group could make up for it.
    is_certain: bool,
}

impl<'a> Rules<'a> {
    pub fn plugins(&mut self) {
        for name in self.names_in(&["proxy_plugins"]) {
            self.proxy(name);
        }
        for key in ["disabled_plugins", "required_plugins"] {
            if self.list(&[key]).iter().any(|id| id.split('.').count() < 4) {
                let remedy = format!("write each plugin's whole name, such as `{CRI_V2}`");
                self.refuse(&[key], "", remedy);
            }
        }
        self.disabled();
        self.required();
        for name in self.list(&DIFFERS) {
            self.differ(&DIFFERS, name);
        }
        let keys = self.snapshotter_keys();
        match (self.text(&keys), self.version) {
            (None, _) | (Some(""), Version::V1_7) => {}
            (Some(name), _) => self.snapshotter(&keys, name, "its CRI would not load"),
        }
        self.unpacking();
    }

    fn snapshotter_keys(&self) -> Vec<&'a str> {
        self.of_images(&["containerd", "snapshotter"], &["snapshotter"])
    }

    /// The whole name of a proxy plugin's type, if this version has that.
    fn proxy_type(&self, name: &str) -> Option<&'static str> {
        let given = self.text(&["proxy_plugins", name, "type"])?;
        let (_, kind) = PROXY_TYPES
            .into_iter()
            .find(|(short, whole)| given == *short || given == *whole)?;
        (kind != SANDBOXER || self.version != Version::V1_7).then_some(kind)
    }

    /// The names of the plugins of one type, with the proxies.
    fn names_of(&self, kind: &str) -> Vec<&'a str> {
        let mut names = self.names_in(&["proxy_plugins"]);
        names.retain(|name| self.proxy_type(name) == Some(kind));
        for builtin in builtins(self.version) {
            names.extend(name_in(kind, builtin.id));
        }
        names
    }

    fn is_disabled(&self, id: &str) -> bool {
        self.list(&["disabled_plugins"]).contains(&id)
    }

    fn proxy(&mut self, name: &str) {
        // nodeadm gives this one its type and its address.
        if name == "soci" && self.around.has_fast_image_pull {
            return;
        }
        let table = ["proxy_plugins", name];
        let Some(kind) = self.proxy_type(name) else {
            let keys = ["proxy_plugins", name, "type"];
            let remedy = match self.text(&keys).unwrap_or_default() {
                "sandbox" | SANDBOXER => {
                    "remove the plugin; that type came with containerd 2".into()
                }
                word => suggest(word, &PROXY_TYPES.map(|(short, _)| short)),
            };
            return self.refuse(&keys, "", remedy);
        };
        if self.filled(&["proxy_plugins", name, "address"]).is_none() {
            let what = format!(
                "containerd could not reach the proxy plugin `{name}`, which has no address"
            );
            let remedy = "set its `address` to the path of its socket";
            self.report(&table, true, Problem::new(what, remedy));
        } else if kind == CONTENT && self.version == Version::V2_1 && !self.is_disabled(OWN_CONTENT)
        {
            let remedy = format!("add `{OWN_CONTENT}` to `disabled_plugins`");
            self.refuse(&table, " beside its own content store", remedy);
        }
    }

    fn disabled(&mut self) {
        let is_cri = |id: &str| [CRI_V2, IMAGES_V3, RUNTIME_V3].contains(&id);
        for id in self.list(&["disabled_plugins"]) {
            let is_needed = builtins(self.version).any(|it| it.id == id && it.is_needed);
            if is_cri(id) || (is_needed && !self.has_stand_in(id)) {
                let what = format!("kubelet cannot use containerd without `{id}`");
                let problem = Problem::new(what, "take it out of `disabled_plugins`");
                self.report(&["disabled_plugins"], true, problem);
            }
        }
    }

    /// Whether the settings put another plugin in the place of one that is needed.
    fn has_stand_in(&self, id: &str) -> bool {
        // containerd 2's transfer service unpacks with overlayfs and `walking`, unless it is told otherwise.
        let is_free_to_unpack = self.version == Version::V1_7 || !self.unpack_configs().is_empty();
        match id {
            OVERLAYFS => {
                let chosen = self.filled(&self.snapshotter_keys());
                is_free_to_unpack && chosen.is_some_and(|name| name != "overlayfs")
            }
            WALKING => is_free_to_unpack && !self.list(&DIFFERS).is_empty(),
            OWN_CONTENT => self.names_of(CONTENT).len() > 1,
            _ => false,
        }
    }

    fn required(&mut self) {
        let keys = ["required_plugins"];
        for id in self.list(&keys) {
            if let Some(name) = name_in(SNAPSHOTTER, id) {
                self.snapshotter(&keys, name, "it would not start");
                continue;
            }
            let is_of_type = |(_, kind): &(&str, &str)| {
                name_in(kind, id).is_some_and(|name| self.names_of(kind).contains(&name))
            };
            let exists =
                builtins(self.version).any(|it| it.id == id) || PROXY_TYPES.iter().any(is_of_type);
            if self.is_disabled(id) {
                let why = format!(", since `{id}` is disabled");
                self.refuse(&keys, &why, "take it out of one of the lists");
            } else if !exists {
                let what = format!("containerd has no plugin `{id}`, so it would not start");
                let problem = Problem::new(what, "take it out of `required_plugins`");
                self.report(&keys, !self.may_import(), problem);
            }
        }
    }

    fn differ(&mut self, keys: &[&str], name: &str) {
        let known = self.names_of(DIFFER);
        if self.is_disabled(&format!("{DIFFER}.{name}")) {
            self.refuse(
                keys,
                &format!(", since `{name}` is disabled"),
                "name another differ",
            );
        } else if !known.contains(&name) {
            let what = format!("containerd has no differ `{name}`, so its CRI would not load");
            self.report(
                keys,
                !self.may_import(),
                Problem::new(what, suggest(name, &known)),
            );
        }
    }

    fn unpack_configs(&self) -> &'a [Value] {
        let list = get(self.settings, &UNPACKING).and_then(Value::as_array);
        list.map_or(&[], Vec::as_slice)
    }

    /// Only containerd 2's CRI needs the transfer service. Source: containerd/containerd, `plugins/transfer/plugin.go`.
    fn unpacking(&mut self) {
        if self.version == Version::V1_7 {
            return;
        }
        for entry in self.unpack_configs() {
            let text = |key: &str| entry.get(key).and_then(Value::as_str).unwrap_or_default();
            if text("platform").is_empty() {
                self.refuse(
                    &UNPACKING,
                    " without a platform",
                    "add one, such as `platform = \"linux\"`",
                );
            }
            self.snapshotter(&UNPACKING, text("snapshotter"), "its CRI would not load");
            if !text("differ").is_empty() {
                self.differ(&UNPACKING, text("differ"));
            }
        }
    }

    /// Reports the snapshotter that `keys` name, if containerd would not have it.
    pub fn snapshotter(&mut self, keys: &[&str], name: &str, consequence: &str) {
        if let Some(lack) = self.lack_of(name) {
            let what = format!(
                "containerd has no snapshotter `{name}`{}, so {consequence}",
                lack.why
            );
            self.report(keys, lack.is_certain, Problem::new(what, lack.remedy));
        }
    }

    /// containerd passes over a snapshotter that is not set up. Source: containerd/containerd, `plugins/snapshots`.
    fn lack_of(&self, name: &str) -> Option<Lack> {
        let around = self.around;
        let id = format!("{SNAPSHOTTER}.{name}");
        let lack = |why: &str, remedy: &str, is_certain| {
            Some(Lack {
                why: why.into(),
                remedy: remedy.into(),
                is_certain,
            })
        };
        if self.is_disabled(&id) {
            return lack(
                " while that is disabled",
                "take it out of `disabled_plugins`",
                true,
            );
        }
        // What is wrong with a proxy is said of that.
        if self.names_in(&["proxy_plugins"]).contains(&name)
            && self.proxy_type(name).is_none_or(|kind| kind == SNAPSHOTTER)
        {
            return None;
        }
        let has_all_settings = !self.may_import();
        let is_image_unchanged = !around.has_additions && !around.has_custom_image;
        let is_set = |key: &str| self.filled(&["plugins", &id, key]).is_some();
        let known = self.names_of(SNAPSHOTTER);
        match name {
            // Source: awslabs/amazon-eks-ami, `UseSOCISnapshotter` in `nodeadm/internal/containerd/config.go`.
            "soci" if around.has_fast_image_pull => lack(
                " on an instance that nodeadm finds too small for it",
                "remove it; `FastImagePull` chooses SOCI where it can",
                false,
            ),
            "soci" => lack(
                "",
                "remove it, and on AL2023 set `raw.node_config.featureGates.FastImagePull`; or define it under `proxy_plugins`",
                has_all_settings,
            ),
            _ if !known.contains(&name) => {
                let remedy = format!(
                    "define it under `proxy_plugins`; or {}",
                    suggest(name, &known)
                );
                lack("", &remedy, has_all_settings)
            }
            "devmapper" if !is_set("pool_name") || !is_set("base_image_size") => {
                let remedy =
                    format!("set `pool_name` and `base_image_size` under `[plugins.\"{id}\"]`");
                lack(" without a thin pool", &remedy, has_all_settings)
            }
            "blockfile" if !is_set("scratch_file") => {
                let remedy = format!("set `scratch_file` under `[plugins.\"{id}\"]`");
                lack(" without a scratch file", &remedy, has_all_settings)
            }
            "btrfs" | "zfs" => lack(
                " unless its folder is on such a file system",
                "use `overlayfs`, unless a script or the image mounts one there",
                is_image_unchanged,
            ),
            "aufs" => lack(
                " unless the kernel has that file system",
                "use `overlayfs`",
                is_image_unchanged,
            ),
            _ => None,
        }
    }

    /// containerd 2 looks it up only when a pod starts, and 1.7 does without.
    /// Source: containerd/containerd, `internal/cri/server/sandbox_service.go`.
    pub fn sandboxer(&mut self, keys: &[&str], is_runc: bool) {
        let Some(name) = self.filled(keys).filter(|_| self.version == Version::V2_1) else {
            return;
        };
        let mut known = self.names_of(SANDBOXER);
        known.push("podsandbox");
        if !known.contains(&name) {
            let what =
                format!("containerd has no sandboxer `{name}`, so that runtime would start no pod");
            self.report(
                keys,
                !self.may_import(),
                Problem::new(what, suggest(name, &known)),
            );
        } else if name == "shim" && is_runc {
            let what = "runc's shim makes no sandboxes, so that runtime would start no pod";
            self.report(
                keys,
                true,
                Problem::new(what, "remove it, or write \"podsandbox\""),
            );
        }
    }
}
