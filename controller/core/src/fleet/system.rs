//! Reads packages, services, modules, the kernel's settings and containerd's settings.

use nodeprep_manifest::{Manifest, Module, Problem, rules, sections};

use super::{field::Field, keys::NodeKeys};
use crate::diagnostics::Diagnostics;

/// kubelet's settings and the mirrors are in `manifest` already.
pub fn read(node: Field<NodeKeys>, manifest: &mut Manifest, found: &mut Diagnostics) {
    manifest.packages = node.packages().distinct();
    manifest.services = node.services().distinct();
    for (name, entry) in node.modules().entries() {
        let module = Module { options: entry.options().get().unwrap_or_default(), blocked: entry.blocked().value() };
        if module.blocked && !module.options.is_empty() {
            found.error(
                entry.at(),
                Problem::new(format!("`{name}` is blocked, and yet has options"), "keep one of them"),
            );
        }
        if module.blocked && ["overlay", "br_netfilter", "nvme", "ena"].contains(&name.as_str()) {
            found.warn(entry.at(), Problem::new(format!("an EKS node needs `{name}`"), "leave it out of the blocked"));
        }
        manifest.modules.insert(name.clone(), module);
    }
    manifest.kernel_args = node.kernel_args().get().unwrap_or_default();
    found.check(node.kernel_args().at(), sections::kernel_args::length(&manifest.kernel_args));
    manifest.hugepages = node.hugepages().get().unwrap_or_default();
    manifest.sysctl = node.sysctl().get().unwrap_or_default();
    let is_protected = manifest.kubelet.protects_kernel_defaults() != Some(false);
    for (name, entry) in node.sysctl().entries() {
        let Some(value) = manifest.sysctl.get(name) else { continue };
        let needed = sections::kubelet::KERNEL_DEFAULTS.iter().find(|(known, needed)| known == name && needed != value);
        if let Some((_, needed)) = needed.filter(|_| is_protected) {
            let what = format!("kubelet refuses to start unless {name} is {needed}");
            found.error(entry.at(), Problem::new(what, "remove it; hardening guides exempt Kubernetes nodes"));
        }
        if name == "net.ipv4.ip_forward" && value == "0" {
            found.warn(entry.at(), Problem::new("without forwarding, pods have no network", "remove it"));
        }
    }
    let config = node.containerd().config();
    // It may hold a registry's password, also where it cannot be parsed to find out.
    config.place().into_iter().for_each(|at| found.conceal(at));
    if let Some(text) = config.text().filter(|text| !text.trim().is_empty()) {
        found.check(config.at(), containerd(text, !manifest.mirrors.is_empty()));
        manifest.containerd = Some(text.into());
    }
}

fn containerd(text: &str, has_mirrors: bool) -> rules::Verdict {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Problem::new(format!("line {line} of containerd's `config` is not TOML: {}", error.message()), "fix it")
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
