//! Refuses, by name, what Bottlerocket's settings cannot express.

use nodeprep_manifest::{Manifest, OnFailure, Problem, rules};

use super::{diagnostics::Diagnostics, tree::Node};
use crate::user_data::bottlerocket::{BINDS, kubelet_setting};

const RAW: &str =
    "use a setting or a bootstrap container in `raw.bottlerocket`, and drop this for the group with `false`";

pub fn check(manifest: &Manifest, tree: &Node, top: &Node, found: &mut Diagnostics) {
    if let Some(expires) = top.get("signing.expires") {
        let what = "Bottlerocket runs no agent, so its nodes do not check this day";
        found.warn(expires.at, Problem::new(what, "keep such groups in a fleet file without it"));
    }
    let Some(node) = tree.get("node") else { return };
    for (name, entry) in node.entries("disks") {
        if manifest.disks.get(name).is_some_and(|disk| !disk.optional && disk.volume.is_none()) {
            let what = "Bottlerocket joins on its data volume where an instance has no instance store";
            found.warn(
                entry.at,
                Problem::new(what, "list only instance types that have one, and say `required = false`"),
            );
        }
    }
    let mut refuse = |entry: Option<&Node>, what: &str, remedy: &str| {
        if let Some(entry) = entry {
            found.error(entry.at, Problem::new(format!("Bottlerocket has no setting for {what}"), remedy));
        }
    };
    for (key, is_used) in [
        ("scripts", !manifest.scripts.is_empty()),
        ("files", !manifest.files.is_empty()),
        ("packages", !manifest.packages.is_empty()),
        ("kernel_args", !manifest.kernel_args.is_empty()),
        ("hugepages", !manifest.hugepages.is_empty()),
        ("services", !manifest.services.is_empty()),
        ("containerd", manifest.containerd.is_some()),
        ("kubelet.flags", !manifest.kubelet.flags.is_empty()),
        ("on_failure", manifest.on_failure != OnFailure::Hold),
        ("proxy.http", true),
        ("proxy.credentials", true),
    ] {
        refuse(node.get(key).filter(|_| is_used), &format!("`node.{key}`"), RAW);
    }
    for (key, entry) in node.entries("kubelet.config").filter(|(key, _)| kubelet_setting(key).is_none()) {
        refuse(
            Some(entry),
            &format!("kubelet's `{key}`"),
            "look for it in `settings.kubernetes`, and use `raw.bottlerocket`",
        );
    }
    for (name, entry) in node.entries("modules") {
        refuse(entry.get("options"), &format!("the `options` of `{name}`"), RAW);
    }
    for (registry, entry) in node.entries("mirrors") {
        let strict = Some(entry).filter(|_| entry.flag("fallback") != Some(true));
        let what = format!("a mirror without `fallback`: it always tries `{registry}` itself last");
        refuse(strict, &what, "set `fallback = true`, and block the registry in the network");
        for key in ["ca", "client_cert", "client_key", "credentials"] {
            refuse(
                entry.get(key),
                &format!("a mirror's `{key}`"),
                "put a CA in `[node.certs]`, and drop this with `false`",
            );
        }
        let has_prefix = |item: &&Node| {
            item.as_text()
                .is_some_and(|url| rules::web_url(url).is_ok_and(|url| !matches!(url.path(), "/" | "/v2" | "/v2/")))
        };
        refuse(entry.items("endpoints").iter().find(has_prefix), "a mirror with a path", "serve it at the host's root");
    }
    for (entry, disk) in node.entries("disks").filter_map(|(name, entry)| Some((entry, manifest.disks.get(name)?))) {
        refuse(entry.get("source").filter(|_| disk.volume.is_some()), "a disk on a volume", RAW);
        refuse(entry.get("mount"), "a disk's `mount`", "drop it with `mount = false`");
        for path in disk.bind.iter().filter(|path| !BINDS.contains(&path.as_str())) {
            refuse(entry.get("bind"), &format!("binding {path}"), &format!("bind only {}", BINDS.join(", ")));
        }
    }
}
