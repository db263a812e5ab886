//! Reads packages, services, modules, the kernel's settings and containerd's settings.

use nodeprep_manifest::{Manifest, Module, Problem, rules, sections};

use super::{diagnostics::Diagnostics, tree::Node};

/// kubelet's settings and the mirrors are in `manifest` already.
pub fn read(node: &Node, manifest: &mut Manifest, found: &mut Diagnostics) {
    manifest.packages = node.distinct("packages");
    manifest.services = node.distinct("services");
    for (name, entry) in node.entries("modules") {
        let module = Module { options: entry.word_map("options"), blocked: entry.flag("blocked") == Some(true) };
        if module.blocked && !module.options.is_empty() {
            found
                .error(entry.at, Problem::new(format!("`{name}` is blocked, and yet has options"), "keep one of them"));
        }
        if module.blocked && ["overlay", "br_netfilter", "nvme", "ena"].contains(&name.as_str()) {
            found.warn(entry.at, Problem::new(format!("an EKS node needs `{name}`"), "leave it out of the blocked"));
        }
        manifest.modules.insert(name.clone(), module);
    }
    manifest.kernel_args = node.strings("kernel_args");
    found.check(node.place_of("kernel_args"), sections::kernel_args::length(&manifest.kernel_args));
    manifest.hugepages =
        node.entries("hugepages").filter_map(|(size, it)| Some((size.clone(), it.as_number()?))).collect();
    manifest.sysctl = node.word_map("sysctl");
    let is_protected = manifest.kubelet.protects_kernel_defaults() != Some(false);
    for (name, entry) in node.entries("sysctl") {
        let Some(value) = manifest.sysctl.get(name) else { continue };
        let needed = sections::kubelet::KERNEL_DEFAULTS.iter().find(|(known, needed)| known == name && needed != value);
        if let Some((_, needed)) = needed.filter(|_| is_protected) {
            let what = format!("kubelet refuses to start unless {name} is {needed}");
            found.error(entry.at, Problem::new(what, "remove it; hardening guides exempt Kubernetes nodes"));
        }
        if name == "net.ipv4.ip_forward" && value == "0" {
            found.warn(entry.at, Problem::new("without forwarding, pods have no network", "remove it"));
        }
    }
    if let Some(text) = node.text("containerd.config").filter(|text| !text.trim().is_empty()) {
        let (at, verdict) = (node.place_of("containerd.config"), containerd(text, !manifest.mirrors.is_empty()));
        if verdict.as_ref().is_err_and(|problem| problem.what.contains("password")) {
            found.conceal(at);
        }
        found.check(at, verdict);
        manifest.containerd = Some(text.into());
    }
}

fn containerd(text: &str, has_mirrors: bool) -> rules::Verdict {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Problem::new(format!("line {line} of containerd's `config` is not TOML: {}", error.message()), "mend it")
    })?;
    let plugins = table.get("plugins").and_then(toml::Value::as_table).cloned().unwrap_or_default();
    if plugins.contains_key("io") {
        return Err(Problem::new("TOML splits a plugin's name at its dots", "put the name in quotes"));
    }
    let snapshotter = |plugin: &toml::Value| plugin.get("containerd").unwrap_or(plugin).get("snapshotter").cloned();
    if has_mirrors && plugins.values().filter_map(snapshotter).any(|name| name.as_str() == Some("soci")) {
        return Err(Problem::new(
            "SOCI fetches layers by itself, and would pass `[node.mirrors]` by",
            "keep one of them",
        ));
    }
    for registry in plugins.values().filter_map(|plugin| plugin.get("registry")?.as_table()) {
        let hosts = registry.get("configs").and_then(toml::Value::as_table);
        if hosts.is_some_and(|hosts| hosts.values().any(|host| host.get("auth").is_some())) {
            let what = "containerd's `config` carries a password, and anyone on the node can read user data";
            return Err(Problem::new(what, "use `credentials = { secret = \"ssm:/NAME\" }` in `[node.mirrors]`"));
        }
        if let Some(key) = ["mirrors", "config_path"].iter().find(|key| has_mirrors && registry.contains_key(**key)) {
            let what = format!("containerd's `config` sets `registry.{key}`, which would undo `[node.mirrors]`");
            return Err(Problem::new(what, "remove it"));
        }
    }
    Ok(())
}
