//! The values that containerd refuses when it starts, and those with which a node would run no pod.
//!
//! Source, unless one is named: containerd/containerd, `internal/cri/config/config.go`, and `pkg/cri/config/config.go` in 1.7.

use nodeprep_manifest::{
    Problem,
    sections::containerd::{CRI_V2, IMAGES_V3, RUNC, RUNTIME_V3},
};
use toml::{Table, Value};

use super::{
    Finding, Format, Surroundings, Version, dotted, get,
    keys::{Kind, RUNC_OPTIONS},
};
use crate::diagnostics::suggest;

/// The image defines one of these, with its type and `SystemdCgroup`: the second if it has NVIDIA's toolkit.
/// Source: awslabs/amazon-eks-ami, `nodeadm/internal/containerd/runtime_config.go`.
const IMAGES_RUNTIMES: [&str; 2] = ["runc", "nvidia"];
const CNI_BIN_DIR: &str = "/opt/cni/bin";

/// The types of runtime that containerd 2 has no shim for. Source: containerd/containerd, `RELEASES.md`.
const RETIRED_RUNTIMES: [&str; 2] = ["io.containerd.runc.v1", "io.containerd.runtime.v1.linux"];

pub fn check(
    settings: &Table,
    version: Version,
    format: Format,
    around: &Surroundings,
) -> Vec<Finding> {
    let mut rules = Rules {
        settings,
        version,
        format,
        around,
        found: Vec::new(),
    };
    rules.version_key();
    rules.daemon();
    rules.plugins();
    rules.durations();
    rules.images();
    rules.cni();
    rules.default_runtime();
    let runtimes = rules.of_runtime(&["containerd", "runtimes"]);
    for name in rules.names_in(&runtimes) {
        rules.runtime(name);
    }
    rules.found
}

pub(super) struct Rules<'a> {
    pub settings: &'a Table,
    pub version: Version,
    format: Format,
    pub around: &'a Surroundings<'a>,
    found: Vec<Finding>,
}

impl<'a> Rules<'a> {
    /// The keys of a setting of the CRI's half for containers.
    fn of_runtime(&self, keys: &[&'a str]) -> Vec<&'a str> {
        let plugin = match self.format {
            Format::V2 => CRI_V2,
            Format::V3 => RUNTIME_V3,
        };
        [&["plugins", plugin], keys].concat()
    }

    /// The same for its half for images, by the setting's keys in each format.
    pub fn of_images(&self, v2: &[&'a str], v3: &[&'a str]) -> Vec<&'a str> {
        match self.format {
            Format::V2 => [&["plugins", CRI_V2], v2].concat(),
            Format::V3 => [&["plugins", IMAGES_V3], v3].concat(),
        }
    }

    pub fn text(&self, keys: &[&str]) -> Option<&'a str> {
        get(self.settings, keys)?.as_str()
    }

    /// An empty string leaves most settings at their default.
    pub fn filled(&self, keys: &[&str]) -> Option<&'a str> {
        self.text(keys).filter(|text| !text.is_empty())
    }

    pub fn switch(&self, keys: &[&str]) -> Option<bool> {
        get(self.settings, keys)?.as_bool()
    }

    pub fn list(&self, keys: &[&str]) -> Vec<&'a str> {
        let items = get(self.settings, keys).and_then(Value::as_array);
        items
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    pub fn names_in(&self, keys: &[&str]) -> Vec<&'a str> {
        let table = get(self.settings, keys).and_then(Value::as_table);
        table
            .into_iter()
            .flat_map(Table::keys)
            .map(String::as_str)
            .collect()
    }

    pub fn report(&mut self, keys: &[&str], is_certain: bool, problem: Problem) {
        self.found.push(Finding {
            keys: owned(keys),
            problem,
            is_certain,
        });
    }

    pub fn refuse(&mut self, keys: &[&str], why: &str, remedy: impl Into<String>) {
        let what = format!("containerd would refuse `{}`{why}", dotted(keys));
        self.report(keys, true, Problem::new(what, remedy));
    }

    /// Whether containerd's configuration may have more than the bootstrap's template and these settings.
    pub fn may_import(&self) -> bool {
        let around = self.around;
        let image_imports =
            !around.has_nodeadm() && (around.has_additions || around.has_custom_image);
        image_imports || !around.os.image().has_eks_settings || !self.list(&["imports"]).is_empty()
    }

    /// nodeadm picks its template by the plugins' names, and then lets `version` replace the template's.
    fn version_key(&mut self) {
        let Some(given) = get(self.settings, &["version"]).and_then(Value::as_integer) else {
            return;
        };
        let templates = match self.format {
            Format::V2 => 2,
            Format::V3 => 3,
        };
        if self.around.has_nodeadm() && given != templates {
            let what = format!(
                "with `version = {given}`, containerd would not read nodeadm's own settings, which are of version {templates} for this text"
            );
            self.report(
                &["version"],
                true,
                Problem::new(what, "leave `version` out"),
            );
        }
    }

    /// These are strings to containerd until it starts.
    fn durations(&mut self) {
        let pull = ["image_pull_progress_timeout"];
        let mut all = vec![
            vec!["plugins", CRI_V2, "stream_idle_timeout"],
            self.of_runtime(&["drain_exec_sync_io_timeout"]),
            self.of_images(&pull, &pull),
        ];
        all.retain(|keys| self.filled(keys).is_some());
        for name in self.names_in(&["timeouts"]) {
            all.push(vec!["timeouts", name]);
        }
        for keys in all {
            if get(self.settings, &keys).is_some_and(|value| !Kind::Duration.takes(value)) {
                self.found.push(Kind::Duration.refusal(&owned(&keys)));
            }
        }
    }

    fn images(&mut self) {
        let period = self.of_images(&["stats_collect_period"], &["stats_collect_period"]);
        if get(self.settings, &period)
            .and_then(Value::as_integer)
            .is_some_and(|seconds| seconds < 1)
        {
            self.refuse(&period, "", "give 1 second or more");
        }

        let path = ["registry", "config_path"];
        let path = self.of_images(&path, &path);
        let takes_lists = match self.version {
            Version::V1_7 => true,
            Version::V2_1 => self.pulls_locally(),
        };
        if !takes_lists && self.text(&path).is_some_and(|list| list.contains(':')) {
            let what = "containerd would take the list in `registry.config_path` for one path, and read no `hosts.toml`";
            let problem = Problem::new(what, "name one directory, or remove it");
            self.report(&path, !self.may_import(), problem);
        }
    }

    /// Whether a setting keeps containerd 2.1 from its transfer service.
    fn pulls_locally(&self) -> bool {
        let nested = |key| self.switch(&self.of_images(&["containerd", key], &[key]));
        let plain = |key| get(self.settings, &self.of_images(&[key], &[key]));
        let is_on = |key| plain(key).and_then(Value::as_bool) == Some(true);
        let downloads = plain("max_concurrent_downloads").and_then(Value::as_integer);
        nested("discard_unpacked_layers").unwrap_or(self.around.os.image().has_eks_settings)
            || nested("disable_snapshot_annotations") == Some(false)
            || is_on("use_local_image_pull")
            || is_on("image_pull_with_sync_fs")
            || downloads.is_some_and(|count| count != 3)
    }

    /// nodeadm's template of version 3 sets `bin_dir`.
    fn cni(&mut self) {
        let dirs = self.of_runtime(&["cni", "bin_dirs"]);
        let listed = self.list(&dirs);
        let has_single = match self.text(&self.of_runtime(&["cni", "bin_dir"])) {
            Some(dir) => !dir.is_empty(),
            None => self.around.has_nodeadm(),
        };
        let has_both = has_single && !listed.is_empty() && listed != [CNI_BIN_DIR];
        if has_both && self.format == Format::V3 {
            self.refuse(&dirs, " beside `bin_dir`", "add `bin_dir = \"\"`");
        }
    }

    fn default_runtime(&mut self) {
        if self.version == Version::V1_7 {
            for key in [&["systemd_cgroup"][..], &["containerd", "no_pivot"]] {
                let keys = self.of_runtime(key);
                if self.switch(&keys) == Some(true) {
                    self.refuse(&keys, " with runc", "set it in the runtime's `options`");
                }
            }
        }
        let keys = self.of_runtime(&["containerd", "default_runtime_name"]);
        let Some(name) = self.text(&keys) else {
            return;
        };
        let runtimes = self.of_runtime(&["containerd", "runtimes"]);
        if name == "runc" || self.names_in(&runtimes).contains(&name) {
            return;
        }
        let remedy = format!("define it under `[{}.{name}]`", dotted(&runtimes));
        let is_certain = !IMAGES_RUNTIMES.contains(&name) && !self.may_import();
        let what = if is_certain {
            format!(
                "the default runtime `{name}` is defined nowhere, so containerd's CRI would not load"
            )
        } else {
            format!(
                "containerd's CRI loads only if the image or an import defines the default runtime `{name}`"
            )
        };
        self.report(&keys, is_certain, Problem::new(what, remedy));
    }

    fn runtime(&mut self, name: &'a str) {
        let table = self.of_runtime(&["containerd", "runtimes", name]);
        let key = |key: &'a str| [&table[..], &[key]].concat();
        let is_the_images = IMAGES_RUNTIMES.contains(&name);
        let all_devices = key("privileged_without_host_devices_all_devices_allowed");
        if self.switch(&all_devices) == Some(true)
            && self.switch(&key("privileged_without_host_devices")) != Some(true)
        {
            let remedy = "add `privileged_without_host_devices = true`";
            self.refuse(&all_devices, " on its own", remedy);
        }
        if let Some(word) = self.filled(&key("io_type"))
            && !["fifo", "streaming"].contains(&word)
        {
            self.refuse(&key("io_type"), "", suggest(word, &["fifo", "streaming"]));
        }
        if self.version == Version::V1_7 {
            for old in ["runtime_engine", "runtime_root"] {
                if self.filled(&key(old)).is_some() {
                    self.refuse(&key(old), "", "set `BinaryName` or `Root` in its `options`");
                }
            }
        }
        if let Some(snapshotter) = self.filled(&key("snapshotter")) {
            self.snapshotter(
                &key("snapshotter"),
                snapshotter,
                "that runtime would start no pod",
            );
        }
        let is_runc = self
            .filled(&key("runtime_type"))
            .is_none_or(|kind| kind == RUNC);
        for name in ["sandboxer", "sandbox_mode"] {
            self.sandboxer(&key(name), is_runc);
        }
        match self.filled(&key("runtime_type")) {
            Some(RUNC) => self.runc_options(name, &key("options")),
            Some(kind) => self.other_runtime_type(kind, &key("runtime_type")),
            None if is_the_images => self.runc_options(name, &key("options")),
            None => {
                let what =
                    format!("containerd's runtime `{name}` has no type, and would start no pod");
                let remedy = format!("add its `runtime_type`, such as \"{RUNC}\"");
                self.report(&table, !self.may_import(), Problem::new(what, remedy));
            }
        }
    }

    /// containerd makes a shim's name of the type's last two words, unless the type is a path.
    fn other_runtime_type(&mut self, kind: &str, keys: &[&str]) {
        let is_retired = match self.version {
            Version::V1_7 => false,
            Version::V2_1 => RETIRED_RUNTIMES.contains(&kind),
        };
        if is_retired || !(kind.contains('.') || kind.starts_with('/')) {
            let what = format!(
                "containerd has no shim for the type `{kind}`, so that runtime would start no pod"
            );
            let remedy = format!("write its whole type, such as \"{RUNC}\"");
            self.report(keys, true, Problem::new(what, remedy));
        }
    }

    fn runc_options(&mut self, runtime: &str, table: &[&'a str]) {
        // An image that lacks NVIDIA's runtime gives it nothing, and it is then defined in whole.
        let own_type = self.of_runtime(&["containerd", "runtimes"]);
        let has_own_type = self
            .filled(&[&own_type[..], &[runtime, "runtime_type"]].concat())
            .is_some();
        let mut uses_systemd = runtime == "runc" || !has_own_type;
        for name in self.names_in(table) {
            let keys = [table, &[name]].concat();
            let Some(value) = get(self.settings, &keys) else {
                continue;
            };
            let mut known = RUNC_OPTIONS.iter();
            match known.find(|(option, _)| option.eq_ignore_ascii_case(name)) {
                Some((_, kind)) if !kind.takes(value) => {
                    self.found.push(kind.refusal(&owned(&keys)));
                    return;
                }
                Some(("SystemdCgroup", _)) => uses_systemd = value.as_bool() == Some(true),
                Some(_) => {}
                None => {
                    let what = format!("containerd would ignore `{}`", dotted(&keys));
                    let remedy = suggest(name, &RUNC_OPTIONS.map(|(option, _)| option));
                    self.report(&keys, true, Problem::new(what, remedy));
                }
            }
        }
        if uses_systemd || self.around.kubelet["cgroupDriver"] == "cgroupfs" {
            return;
        }
        let default = self.of_runtime(&["containerd", "default_runtime_name"]);
        let is_default = self.text(&default).unwrap_or("runc") == runtime;
        let is_certain = is_default
            && (runtime == "runc" || !(IMAGES_RUNTIMES.contains(&runtime) || self.may_import()))
            && self.around.os.image().has_eks_settings;
        let what = format!(
            "containerd's runtime `{runtime}` would manage cgroups itself, while the image's kubelet has systemd do that"
        );
        let remedy = format!("set `SystemdCgroup = true` under `[{}]`", dotted(table));
        self.report(table, is_certain, Problem::new(what, remedy));
    }
}

fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(ToString::to_string).collect()
}
