//! Refuses, by name, what Bottlerocket's settings cannot express.

use nodeprep_manifest::{Manifest, OnFailure, Problem, rules};

use super::{
    field::Field,
    keys::{FileKeys, NodeKeys},
    tree::Setting,
};
use crate::{
    diagnostics::{Diagnostics, Place},
    user_data::bottlerocket::{BINDS, kubelet_setting},
};

const RAW: &str =
    "use a setting or a bootstrap container in `raw.bottlerocket`, and drop this for the group with `false`";

pub fn check(manifest: &Manifest, node: Field<NodeKeys>, top: Field<FileKeys>, found: &mut Diagnostics) {
    if let Some(at) = top.signing().expires().place() {
        let what = "Bottlerocket runs no agent, so its nodes do not check this day";
        found.warn(at, Problem::new(what, "keep such groups in a fleet file without it"));
    }
    let disks = || node.disks().entries().filter_map(|(name, entry)| Some((entry, manifest.disks.get(name)?)));
    for (entry, _) in disks().filter(|(_, disk)| !disk.optional && disk.volume.is_none()) {
        let what = "Bottlerocket joins on its data volume where an instance has no instance store";
        let remedy = "list only instance types that have one, and say `required = false`";
        found.warn(entry.at(), Problem::new(what, remedy));
    }
    let mut refuse = |at: Option<Place>, what: &str, remedy: &str| {
        if let Some(at) = at {
            found.error(at, Problem::new(format!("Bottlerocket has no setting for {what}"), remedy));
        }
    };
    for (key, at, is_used) in [
        ("scripts", node.scripts().place(), !manifest.scripts.is_empty()),
        ("files", node.files().place(), !manifest.files.is_empty()),
        ("packages", node.packages().place(), !manifest.packages.is_empty()),
        ("kernel_args", node.kernel_args().place(), !manifest.kernel_args.is_empty()),
        ("hugepages", node.hugepages().place(), !manifest.hugepages.is_empty()),
        ("services", node.services().place(), !manifest.services.is_empty()),
        ("containerd", node.containerd().place(), manifest.containerd.is_some()),
        ("kubelet.flags", node.kubelet().flags().place(), !manifest.kubelet.flags.is_empty()),
        ("on_failure", node.on_failure().place(), manifest.on_failure != OnFailure::Hold),
        ("proxy.http", node.proxy().http().place(), true),
        ("proxy.credentials", node.proxy().credentials().place(), true),
    ] {
        refuse(at.filter(|_| is_used), &format!("`node.{key}`"), RAW);
    }
    let config = node.kubelet().config().given().into_iter().flat_map(Setting::raw_entries);
    for (key, entry) in config.filter(|(key, _)| kubelet_setting(key).is_none()) {
        let remedy = "look for it in `settings.kubernetes`, and use `raw.bottlerocket`";
        refuse(Some(entry.at), &format!("kubelet's `{key}`"), remedy);
    }
    for (name, entry) in node.modules().entries() {
        refuse(entry.options().place(), &format!("the `options` of `{name}`"), RAW);
    }
    for (registry, entry) in node.mirrors().entries() {
        let strict = entry.place().filter(|_| !entry.fallback().value());
        let what = format!("a mirror without `fallback`: it always tries `{registry}` itself last");
        refuse(strict, &what, "set `fallback = true`, and block the registry in the network");
        let files = [entry.ca(), entry.client_cert()].map(|key| (key.spelling, key.place()));
        let secrets = [entry.client_key(), entry.credentials()].map(|key| (key.spelling, key.place()));
        for (key, at) in files.into_iter().chain(secrets) {
            refuse(at, &format!("a mirror's `{key}`"), "put a CA in `[node.certs]`, and drop this with `false`");
        }
        let has_prefix = |url: &str| rules::web_url(url).is_ok_and(|url| !matches!(url.path(), "/" | "/v2" | "/v2/"));
        let prefixed = entry.endpoints().texts().find(|(url, _)| has_prefix(url));
        refuse(prefixed.map(|(_, at)| at), "a mirror with a path", "serve it at the host's root");
    }
    for (entry, disk) in disks() {
        refuse(entry.source().place().filter(|_| disk.volume.is_some()), "a disk on a volume", RAW);
        refuse(entry.mount().place(), "a disk's `mount`", "drop it with `mount = false`");
        for path in disk.bind.iter().filter(|path| !BINDS.contains(&path.as_str())) {
            refuse(entry.bind().place(), &format!("binding {path}"), &format!("bind only {}", BINDS.join(", ")));
        }
    }
}
