//! Which items of a manifest serve which control. That is in no manifest, so a change to it touches no node.

use std::{collections::BTreeMap, fmt};

use nodeprep_manifest::{
    Manifest,
    section::Item,
    sections::{
        checks, file_edits, fips_mode, kubelet, mount_options, package_files, packages_absent,
        services_masked,
    },
};
use serde::{Serialize, Serializer};

use super::{
    baselines, field::Field, file_edits::read_settings, keys::NodeKeys, profiles, tree::Setting,
};
use crate::diagnostics::{Diagnostics, Place};

/// A group's controls, by name.
pub type Controls = BTreeMap<String, Control>;

/// One control, as one group has it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Control {
    /// A baseline's control has one.
    pub title: Option<String>,
    /// Why its baseline's entries are not applied. The fleet file's own entries may still serve it.
    pub exception: Option<Exception>,
    /// What serves it, and who says so. With none, nothing proves it.
    pub items: BTreeMap<Item, Claimant>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Exception {
    pub reason: String,
    pub by: Claimant,
}

/// Who has written a mapping or an exception.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claimant {
    /// The built-in profile of this name.
    Profile(String),
    /// The fleet file, or a file that it includes.
    FleetFile,
}

impl Claimant {
    fn of(place: Place, found: &Diagnostics) -> Self {
        let file = found.file_of(place).to_string_lossy();
        match file.strip_prefix(profiles::PREFIX) {
            Some(name) => Self::Profile(name.into()),
            None => Self::FleetFile,
        }
    }
}

impl fmt::Display for Claimant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Profile(name) => write!(f, "{}{name}", profiles::PREFIX),
            Self::FleetFile => write!(f, "the fleet file"),
        }
    }
}

impl Serialize for Claimant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// `node` has the baselines' entries in it, and `manifest` was read from it.
pub fn read(node: Field<NodeKeys>, manifest: &Manifest, found: &Diagnostics) -> Controls {
    let mut all = Controls::new();
    let exception = |reason: Field<String>| Exception {
        reason: reason.get().unwrap_or_default(),
        by: Claimant::of(reason.at(), found),
    };
    let of_baselines = baselines::controls(node);
    let mut of_entries = entries(node);
    of_entries.retain(|entry| entry.controls.is_given());
    // One that is named for a list with no item is still listed, and is never proven.
    for (_, names) in node
        .controls()
        .given()
        .into_iter()
        .flat_map(Setting::raw_entries)
    {
        for name in names.as_items().iter().filter_map(Setting::as_text) {
            all.entry(name.into()).or_default();
        }
    }
    if of_baselines.is_empty() && of_entries.is_empty() && !node.exceptions().is_given() {
        return all;
    }
    let items = Items::of(manifest);
    for control in of_baselines {
        let served = all.entry(control.name.clone()).or_default();
        served.title = control.title.map(Into::into);
        served.exception = control.exception.map(exception);
        if served.exception.is_none() {
            let claimant = Claimant::of(control.at(), found);
            for entry in entries(Field::of(&control.entries)) {
                served.add(items.of_entry(&entry), &claimant);
            }
        }
    }
    for entry in &of_entries {
        for (name, at) in entry.controls.texts() {
            let served = all.entry(name.into()).or_default();
            served.add(items.of_entry(entry), &Claimant::of(at, found));
        }
    }
    for (name, reason) in node.exceptions().entries() {
        let is_baseline = node.baselines().entries().any(|(it, _)| it == name);
        if !is_baseline {
            let control = all.entry(name.clone()).or_default();
            control.exception = Some(exception(reason));
        }
    }
    all
}

impl Control {
    fn add(&mut self, items: Vec<&Item>, claimant: &Claimant) {
        for item in items {
            let claim = self.items.entry(item.clone());
            claim.or_insert_with(|| claimant.clone());
        }
    }
}

/// A manifest's items, by step and name.
struct Items(BTreeMap<String, BTreeMap<String, Item>>);

impl Items {
    fn of(manifest: &Manifest) -> Self {
        let mut steps: BTreeMap<String, BTreeMap<String, Item>> = BTreeMap::new();
        for item in manifest.items() {
            let step = steps.entry(item.step.clone()).or_default();
            step.insert(item.name.clone(), item);
        }
        Self(steps)
    }

    fn of_entry(&self, entry: &Entry) -> Vec<&Item> {
        let Some(step) = self.0.get(&entry.step) else {
            return Vec::new();
        };
        match &entry.item {
            Some(name) => step.get(name).into_iter().collect(),
            None => step.values().collect(),
        }
    }
}

/// What one entry of a `[node]` may have become in the manifest.
struct Entry<'a> {
    step: String,
    /// With none, it is all of the step.
    item: Option<String>,
    /// The key that names its controls.
    controls: Field<'a, Vec<String>>,
}

fn entries(node: Field<'_, NodeKeys>) -> Vec<Entry<'_>> {
    let mut all = Vec::new();
    let mut add = |step: &str, item: Option<&str>, controls| {
        all.push(Entry {
            step: step.into(),
            item: item.map(Into::into),
            controls,
        });
    };
    for (name, entry) in node.certs().entries() {
        add("certs", Some(name), entry.controls());
    }
    for (name, entry) in node.mirrors().entries() {
        add("mirrors", Some(&name.to_lowercase()), entry.controls());
    }
    for (path, entry) in node.files().entries() {
        let edit = read_settings(entry);
        let settings = edit.all_settings();
        for setting in &settings {
            let item = setting.item_name(path);
            add(file_edits::STEP, Some(&item), entry.controls());
        }
        let attributes = [entry.mode(), entry.max_mode(), entry.owner()];
        if settings.is_empty() || attributes.into_iter().any(Field::is_given) {
            add("files", Some(path), entry.controls());
            add(file_edits::STEP, Some(path), entry.controls());
        }
    }
    for (name, entry) in node.package_files().entries() {
        add(package_files::STEP, Some(name), entry.controls());
    }
    for (name, entry) in node.modules().entries() {
        add("modules", Some(name), entry.controls());
    }
    for (name, entry) in node.checks().entries() {
        add(checks::STEP, Some(name), entry.controls());
        add(checks::OPTIONAL_STEP, Some(name), entry.controls());
    }
    for (name, entry) in node.disks().entries() {
        if entry.source().value().starts_with("volume:") {
            add(&format!("disk:{name}"), None, entry.controls());
        } else {
            add("disks", None, entry.controls());
        }
    }
    for entry in node.scripts().items() {
        let name = entry.name().text().unwrap_or_default();
        add(&format!("script:{name}"), None, entry.controls());
    }
    let settings = node.kubelet();
    if let Some(serde_json::Value::Object(config)) = settings.config().get() {
        for (name, _) in kubelet::leaves(&config) {
            add("kubelet", Some(&name), settings.controls());
        }
    }
    if settings.max_pods().is_given() {
        add("kubelet", Some(kubelet::MAX_PODS_ITEM), settings.controls());
    }
    if node.proxy().is_given() {
        add("proxy", None, node.proxy().controls());
    }
    if node.containerd().is_given() {
        add("containerd", None, node.containerd().controls());
    }

    let of_lists = node.controls();
    let lists = [
        ("kubelet", settings.flags(), settings.controls()),
        ("kernel_args", node.kernel_args(), of_lists.kernel_args()),
        ("packages", node.packages(), of_lists.packages()),
        ("services", node.services(), of_lists.services()),
        (
            packages_absent::STEP,
            node.packages_absent(),
            of_lists.packages_absent(),
        ),
        (
            services_masked::STEP,
            node.services_masked(),
            of_lists.services_masked(),
        ),
    ];
    for (step, list, controls) in lists {
        for (name, _) in list.texts() {
            add(step, Some(name), controls);
        }
    }
    for (name, _) in node.sysctl().entries() {
        add("sysctl", Some(name), of_lists.sysctl());
    }
    for (size, _) in node.hugepages().entries() {
        add("hugepages", Some(size), of_lists.hugepages());
    }
    for (path, options) in node.mount_options().entries() {
        for option in options.get().unwrap_or_default() {
            let item = mount_options::item_name(path, option);
            add(mount_options::STEP, Some(&item), of_lists.mount_options());
        }
    }
    if node.fips().value() {
        add(fips_mode::STEP, None, of_lists.fips());
    }
    all
}
