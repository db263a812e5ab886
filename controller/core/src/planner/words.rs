//! Says what changes in the user's own terms.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{Manifest, kubelet::Effect, section::Entry, text::count};
use serde_json::Value;

use crate::{launch, model::eks, release::Draft, user_data::Contents, world::version};

/// "1 node", "12 nodes".
pub(super) fn nodes(number: i32) -> String {
    count(number.try_into().unwrap_or(0), "node")
}

/// How so many nodes end.
pub(super) fn ending(number: i32, is_forced: bool) -> String {
    match is_forced {
        true => format!("{} will be terminated, whatever PodDisruptionBudgets say", nodes(number)),
        false => format!("{} will be drained within their PodDisruptionBudgets, and terminated", nodes(number)),
    }
}

pub(super) fn taint(taint: &eks::Taint) -> String {
    let mut effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute].into_iter();
    let effect =
        effects.find(|effect| launch::eks_effect(*effect) == taint.effect).map_or(&*taint.effect, |it| it.as_str());
    format!("{}{}{}:{effect}", taint.key, if taint.value.is_empty() { "" } else { "=" }, taint.value)
}

/// "cert corp added", for each named entry that differs.
pub(super) fn entries<T: PartialEq>(noun: &str, old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> Vec<String> {
    let change = |name: &String| match (old.get(name), new.get(name)) {
        (None, _) => Some(format!("{noun} {name} added")),
        (_, None) => Some(format!("{noun} {name} removed")),
        (old, new) => (old != new).then(|| format!("{noun} {name} changed")),
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

pub(super) fn taints(old: &Contents, new: &Contents) -> impl Iterator<Item = String> {
    let taints = |contents: &Contents| contents.settings.taints.iter().map(|taint| (taint.to_string(), ())).collect();
    entries("taint", &taints(old), &taints(new)).into_iter().map(|change| change + " at first registration")
}

/// "name: old -> new", for each field that differs. A tag is named once, although three resources get it.
pub(super) fn fields(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<String> {
    let change = |path: &String| {
        let tag =
            path.split_once("].Tags[").and_then(|(_, key)| key.strip_suffix("].Value")).map(|key| format!("tag {key}"));
        let [old, new] = [old, new].map(|fields| fields.get(path));
        let [before, after] = [old, new].map(|value| value.map_or("(none)", String::as_str));
        (old != new).then(|| format!("{}: {before} -> {after}", tag.as_ref().unwrap_or(path)))
    };
    old.keys().chain(new.keys()).filter_map(change).collect::<BTreeSet<_>>().into_iter().collect()
}

pub(super) fn manifest(old: &Manifest, new: &Manifest) -> Vec<String> {
    let (before, after) = (old.entries(), new.entries());
    let value = |entries: &[Entry], title: &str| entries.iter().find(|it| it.title == title).map(|it| it.value.clone());
    let mut found = Vec::new();
    for Entry { title, value: now, .. } in &after {
        match value(&before, title) {
            None => found.push(format!("{title} added")),
            Some(then) if then != *now => found.push(format!("{title} changed")),
            Some(_) => {}
        }
    }
    found.extend(
        before.iter().filter(|it| value(&after, &it.title).is_none()).map(|it| format!("{} removed", it.title)),
    );
    let is_reordered = old.scripts != new.scripts && !found.iter().any(|change| change.starts_with("script "));
    let ca = |manifest: &Manifest| manifest.bootstrap.as_ref().map(|cluster| cluster.certificate_authority.clone());
    let others = [
        (is_reordered, "the scripts' order changed"),
        (old.on_failure != new.on_failure, "`on_failure` changed"),
        (old.os != new.os, "the OS changed"),
        (old.expires != new.expires, "the expiry changed"),
        (old.region != new.region, "the region that scripts are told changed"),
        (ca(old).zip(ca(new)).is_some_and(|(old, new)| old != new), "the cluster's CA was rotated"),
    ];
    found.extend(others.iter().filter(|(differs, _)| *differs).map(|(_, what)| (*what).to_owned()));
    found
}

/// What differs beside the manifest: the keys, the agent that a `machine` runs, and the cluster.
pub(super) fn delivery(old: &Contents, new: &Contents, machine: Option<&str>) -> Vec<String> {
    let keys = |contents: &Contents| contents.keys.iter().map(|key| (key.id(), ())).collect();
    let mut found = entries("trusted key", &keys(old), &keys(new));
    match (&old.pull, &new.pull) {
        (Some(old), Some(new)) => {
            let [before, after] = [old, new].map(|pull| {
                pull.pins
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| machine.is_none_or(|machine| name == machine))
                    .collect()
            });
            found.extend(entries("agent for", &before, &after));
            found.extend((old.agents != new.agents).then(|| format!("the agent moves to {}", new.agents)));
        }
        (None, None) => {}
        (_, new) => found.push(format!("the agent is now {}", if new.is_some() { "pulled" } else { "baked" })),
    }
    if old.settings.digest == new.settings.digest {
        found.extend((old.fetch_ca != new.fetch_ca).then(|| "the certificates for the first fetch changed".into()));
        found.extend(
            (unsigned_settings(old) != unsigned_settings(new)).then(|| "the image's own settings changed".into()),
        );
    }
    let [old, new] = [old, new]
        .map(|contents| contents.node_config.as_ref().map_or(&Value::Null, |config| &config["spec"]["cluster"]));
    if old.is_object() && new.is_object() && old["certificateAuthority"] != new["certificateAuthority"] {
        found.push("the cluster's CA was rotated".into());
    } else if old != new {
        found.push("the cluster's address in the user data changed".into());
    }
    found
}

/// The NodeConfig or Bottlerocket's settings, where `raw` ends up, without what is compared on its own.
fn unsigned_settings(contents: &Contents) -> Value {
    let mut settings = contents.node_config.clone().or(contents.bottlerocket.clone()).unwrap_or_default();
    if let Some(flags) = settings.pointer_mut("/spec/kubelet/flags").and_then(Value::as_array_mut) {
        let is_ours = |flag: &str| flag.starts_with("--node-labels=") || flag.starts_with("--register-with-taints=");
        flags.retain(|flag| !flag.as_str().is_some_and(is_ours));
    }
    for (table, key) in [("/spec", "cluster"), ("/kubernetes", "node-labels"), ("/kubernetes", "node-taints")] {
        settings.pointer_mut(table).and_then(Value::as_object_mut).map(|table| table.remove(key));
    }
    settings
}

/// What a new template holds.
pub(super) fn first_version(draft: &Draft, data: &Value) -> Vec<String> {
    let new = &draft.manifest;
    let blank = Manifest {
        region: new.region.clone(),
        expires: new.expires.clone(),
        kubelet: new.kubelet.clone(),
        ..Manifest::new(&new.cluster, &new.group, new.os)
    };
    let fields = version::fields(data);
    let shown = [("image", "ImageId"), ("security groups", "SecurityGroupIds")]
        .into_iter()
        .filter_map(|(name, path)| Some(format!("{name} {}", fields.get(path)?)));
    [format!("manifest {} for {}", draft.digest.short(), new.os)]
        .into_iter()
        .chain(manifest(&blank, new))
        .chain(shown)
        .collect()
}
