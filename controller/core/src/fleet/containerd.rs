//! Checks containerd's `config` against the image that it is merged into.

use nodeprep_manifest::{
    Manifest, Os, Problem,
    sections::containerd::{CRI_V2, IMAGES_V3, RUNTIME_V3, is_drop_in},
};
use toml::{Table, Value};

use super::{Group, field::Field, keys::GroupKeys};
use crate::{
    containerd::{self, Finding, Surroundings},
    diagnostics::{Diagnostics, Place, closest},
    kubelet,
};

/// Checks the group's settings, wherever they stand, against the containerd of its image.
pub fn check_group(
    group: &Group,
    tree: Field<GroupKeys>,
    kubernetes: Option<u32>,
    found: &mut Diagnostics,
) {
    let manifest = &group.manifest;
    if !manifest.os.image().runs_agent() {
        return;
    }
    let raw = tree.raw().node_config().given();
    let in_raw = raw.and_then(|raw| raw.get("spec").unwrap_or(raw).get("containerd.config"));
    let mut imports = Vec::new();
    if let Some(config) = tree.node().containerd().config().given().or(in_raw)
        && let Some(text) = config.as_text()
        && let Ok(settings) = text.parse::<Table>()
        && !found.has_error_at(config.at)
    {
        let around = Surroundings {
            os: manifest.os,
            has_custom_image: group.ami.is_some(),
            release: group.compute.release.as_deref(),
            kubernetes,
            has_additions: !manifest.scripts.is_empty()
                || !manifest.packages.is_empty()
                || !manifest.package_files.is_empty()
                || manifest.files.keys().any(|path| is_drop_in(path)),
            has_fast_image_pull: group
                .raw_node_config
                .as_ref()
                .is_some_and(|spec| spec["featureGates"]["FastImagePull"] == true),
            kubelet: &kubelet::effective(&group.kubelet(), manifest.os),
        };
        for finding in containerd::check(text, &settings, &around) {
            if finding.is_certain {
                found.error_inside(config.at, finding.keys, finding.problem);
            } else {
                found.warn(config.at, finding.problem);
            }
        }
        if let Some(Value::Array(listed)) = settings.get("imports") {
            imports.extend(listed.iter().filter_map(Value::as_str).map(String::from));
        }
    }
    check_drop_ins(group, tree, imports, found);
}

/// Warns of a file that containerd would not import. `imports` are those of the group's settings.
fn check_drop_ins(
    group: &Group,
    tree: Field<GroupKeys>,
    mut imports: Vec<String>,
    found: &mut Diagnostics,
) {
    let image = group.manifest.os.image();
    // What other images import is known only on the node.
    if !image.has_eks_settings {
        return;
    }
    // Source: awslabs/amazon-eks-ami, `templates/al2/runtime/containerd-config.toml`. nodeadm's templates import nothing.
    if imports.is_empty() && image.containerd_template.is_some() {
        imports.push("/etc/containerd/config.d/*.toml".into());
    }
    for (path, entry) in tree.node().files().entries() {
        let is_imported = imports.iter().any(|pattern| names_file(pattern, path));
        if is_drop_in(path) && !is_imported && !found.has_error_at(entry.at()) {
            let what = format!("containerd on {} does not import {path}", image.title);
            let remedy =
                "move its settings into `[node.containerd]`, or name it in `imports` there";
            found.warn(entry.at(), Problem::new(what, remedy));
        }
    }
}

/// Whether an import may name the file at `path`. It is relative to `config.toml`, and may have `*`s.
fn names_file(import: &str, path: &str) -> bool {
    let path = if import.starts_with('/') {
        path
    } else {
        path.trim_start_matches("/etc/containerd/")
    };
    let import = import.trim_start_matches("./");
    match (import.split_once('*'), import.rsplit_once('*')) {
        (Some((start, _)), Some((_, end))) => path.starts_with(start) && path.ends_with(end),
        _ => import == path,
    }
}

/// Reports the first of the mistakes that hold whatever containerd's version is. `text` stands at `at`.
pub fn check(text: &str, at: Place, manifest: &Manifest, found: &mut Diagnostics) {
    if let Err(finding) = settings(text, manifest) {
        found.error_inside(at, finding.keys, finding.problem);
    }
}

fn mistake(
    keys: &[&str],
    what: impl Into<String>,
    remedy: impl Into<String>,
) -> Result<(), Finding> {
    Err(Finding::mistake(keys, Problem::new(what, remedy)))
}

fn settings(text: &str, manifest: &Manifest) -> Result<(), Finding> {
    let table: Table = match text.parse() {
        Ok(table) => table,
        Err(error) => {
            let line = error
                .span()
                .map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            let what = format!(
                "line {line} of containerd's `config` is not TOML: {}",
                error.message()
            );
            return mistake(&[], what, "fix it");
        }
    };
    let plugins = table
        .get("plugins")
        .and_then(Value::as_table)
        .cloned()
        .unwrap_or_default();
    for (name, plugin) in &plugins {
        let snapshotter = plugin
            .get("containerd")
            .unwrap_or(plugin)
            .get("snapshotter");
        if snapshotter.and_then(Value::as_str) == Some("soci") && !manifest.mirrors.is_empty() {
            let what = "SOCI fetches layers by itself, and would pass `[node.mirrors]` by";
            return mistake(&[], what, "keep one of them");
        }
        if let Some(settings) = plugin.get("registry").and_then(Value::as_table) {
            registry(name, settings, manifest)?;
        }
    }
    names(
        &plugins,
        table.get("version").and_then(Value::as_integer),
        manifest.os,
    )
}

fn names(plugins: &Table, version: Option<i64>, os: Os) -> Result<(), Finding> {
    if plugins.contains_key("io") {
        return mistake(
            &["plugins", "io"],
            "TOML splits a plugin's name at its dots",
            "put the name in quotes",
        );
    }
    let known = [CRI_V2, IMAGES_V3, RUNTIME_V3];
    for name in plugins
        .keys()
        .filter(|name| !known.contains(&name.as_str()))
    {
        let near =
            closest(name, known).filter(|meant| strsim::damerau_levenshtein(name, meant) <= 2);
        if let Some(meant) = near.or((name == "cri").then_some(CRI_V2)) {
            return mistake(
                &["plugins", name],
                format!("containerd has no plugin `{name}`"),
                format!("did you mean `{meant}`?"),
            );
        }
    }
    let is_version_3 = plugins.contains_key(IMAGES_V3) || plugins.contains_key(RUNTIME_V3);
    if os.image().containerd_major == Some(1) && (is_version_3 || version > Some(2)) {
        let what = "this is for containerd 2, and Amazon Linux 2 has containerd 1.7";
        return mistake(
            &[],
            what,
            format!("put the settings under `plugins.\"{CRI_V2}\"`, with `version = 2`"),
        );
    }
    let has_moved =
        |key: &&String| ["containerd", "registry", "cni", "sandbox_image"].contains(&key.as_str());
    let moved = plugins
        .get(CRI_V2)
        .and_then(Value::as_table)
        .and_then(|old| old.keys().find(has_moved));
    if let Some(key) = moved.filter(|_| is_version_3 || version > Some(2)) {
        let what =
            format!("in a configuration of version 3, containerd ignores `{key}` under `{CRI_V2}`");
        return mistake(
            &["plugins", CRI_V2, key],
            what,
            format!("move it under `{IMAGES_V3}` or `{RUNTIME_V3}`"),
        );
    }
    if os.image().containerd_major == Some(2)
        && is_version_3
        && version.is_some_and(|version| version < 3)
    {
        return mistake(
            &["version"],
            "these plugins' names are of version 3",
            "set `version = 3`, or leave it out",
        );
    }
    Ok(())
}

/// `registry` is that table of the plugin named `plugin`.
fn registry(plugin: &str, registry: &Table, manifest: &Manifest) -> Result<(), Finding> {
    let refuse = |keys: &[&str], what: String, remedy: &str| {
        mistake(
            &[&["plugins", plugin, "registry"], keys].concat(),
            what,
            remedy,
        )
    };
    let host_with = |key: &str| {
        let hosts = registry.get("configs")?.as_table()?;
        let (name, _) = hosts.iter().find(|(_, host)| host.get(key).is_some())?;
        Some(name.as_str())
    };
    let refuse_password = |keys: &[&str]| {
        refuse(
            keys,
            "containerd's `config` carries a password, and anyone on the node can read user data"
                .into(),
            "use `credentials = { secret = \"ssm:/NAME\" }` in `[node.mirrors]`",
        )
    };
    let auths = registry.get("auths").and_then(Value::as_table);
    if auths.is_some_and(|auths| !auths.is_empty()) {
        return refuse_password(&["auths"]);
    }
    if let Some(host) = host_with("auth") {
        return refuse_password(&["configs", host, "auth"]);
    }
    let mut keys = ["mirrors", "config_path"].into_iter();
    if !manifest.mirrors.is_empty()
        && let Some(key) = keys.find(|key| registry.contains_key(*key))
    {
        let what = format!(
            "containerd's `config` sets `registry.{key}`, which would undo `[node.mirrors]`"
        );
        return refuse(&[key], what, "remove it");
    }
    let path = registry.get("config_path").and_then(Value::as_str);
    let has_path = path.map_or(manifest.os.image().has_eks_settings, |path| {
        !path.is_empty()
    });
    if !has_path {
        return Ok(());
    }
    let refuse_old = |keys: &[&str], shown: &str| {
        refuse(
            keys,
            format!(
                "containerd refuses `registry.{shown}` beside `config_path`, which EKS's images set"
            ),
            "use `[node.mirrors.\"REGISTRY\"]`, with its `endpoints` and `ca`",
        )
    };
    if registry.contains_key("mirrors") {
        return refuse_old(&["mirrors"], "mirrors");
    }
    match host_with("tls") {
        Some(host) => refuse_old(&["configs", host, "tls"], "configs.HOST.tls"),
        None => Ok(()),
    }
}
