//! Refuses whatever would undo a baseline's entry, since `audit` would then show a control that the nodes do not have.

use nodeprep_manifest::{Problem, sections};

use super::controls;
use crate::{
    diagnostics::{Diagnostics, Place},
    fleet::{
        Group,
        field::Field,
        keys::{GroupKeys, NodeFileKeys, NodeKeys},
        lists, node_files,
        tree::{Setting, Value},
        values,
    },
    kubelet,
};

pub(super) fn refuse(at: Place, control: &str, found: &mut Diagnostics) {
    let what = format!("this overrides an entry of the control `{control}`");
    let remedy = format!(
        "remove it, or except the control with `node.exceptions.\"{control}\" = \"REASON\"`"
    );
    found.error(at, Problem::new(what, remedy));
}

/// Before `layer` is laid over `tree`: a baseline stays as the one file that has it wrote it.
pub fn check_redefinition(tree: &Setting, layer: &Setting, found: &mut Diagnostics) {
    let [earlier, later] = [tree, layer].map(|group| Field::<GroupKeys>::of(group).node());
    let mut around = [later.written(), later.baselines().written()].into_iter();
    let dropped = around.find_map(|table| table.filter(|it| it.is_dropped()));
    for (name, baseline) in earlier.baselines().entries() {
        let restated = later.baselines().given().and_then(|all| all.raw(name));
        if let Some(change) = dropped.or(restated)
            && change.at != baseline.at()
        {
            let what = format!("this changes the baseline `{name}`, which an earlier layer has");
            let remedy = format!(
                "except a control with `node.exceptions.\"{name}:NUMBER\" = \"REASON\"`, or all with `node.exceptions.\"{name}\"`; put your own entries under [node]"
            );
            found.error(change.at, Problem::new(what, remedy));
        }
    }
}

/// Holds a control's entries against those of the controls before it.
pub fn check_others(others: &Setting, entries: &Setting, control: &str, found: &mut Diagnostics) {
    for at in disagreements(entries, others) {
        let what = format!("the control `{control}` disagrees with another control here");
        let remedy = "give one of them an exception, with its reason";
        found.error(at, Problem::new(what, remedy));
    }
}

/// Holds the group's own `[node]`, and the layers that made it, against a control's entries.
pub fn check_own(
    own: &Setting,
    layers: &[&Setting],
    entries: &Setting,
    control: &str,
    found: &mut Diagnostics,
) {
    let mut places = disagreements(own, entries);
    let [own, entries] = [own, entries].map(Field::<NodeKeys>::of);
    places.extend(changed_entries(own, entries));
    places.extend(opposites(own, entries));
    for (path, wanted) in entries.files().entries() {
        if let Some(file) = own.files().given().and_then(|files| files.raw(path)) {
            places.extend(weakened_file(Field::of(file), wanted));
        }
    }
    for layer in layers {
        places.extend(removals(Field::<GroupKeys>::of(layer).node(), entries));
    }
    for at in places {
        refuse(at, control, found);
    }
}

/// Holds kubelet's settings against the controls, as they are once flags and `raw.node_config` have had their say.
pub fn check_kubelet(group: &Group, tree: Field<GroupKeys>, found: &mut Diagnostics) {
    let node = tree.node();
    if !node.baselines().is_given() {
        return;
    }
    let effective = kubelet::effective(&group.kubelet(), group.manifest.os);
    let raw = tree.raw().node_config().place();
    let at = raw.unwrap_or(node.kubelet().flags().at());
    for control in controls(node).iter().filter(|it| it.exception.is_none()) {
        let config = Field::<NodeKeys>::of(&control.entries).kubelet().config();
        let Some(serde_json::Value::Object(config)) = config.get() else {
            continue;
        };
        let own = serde_json::Value::Object(group.manifest.kubelet.config.clone());
        for (name, wanted) in sections::kubelet::leaves(&config) {
            let pointer = format!("/{}", name.replace('.', "/"));
            // Another value in `kubelet.config` itself has its own message.
            let is_kept = own.pointer(&pointer) == Some(wanted) || raw.is_some();
            if is_kept && effective.pointer(&pointer) != Some(wanted) {
                refuse(at, &control.name, found);
            }
        }
    }
}

/// Where `tree` has another value than `other`, or drops it. Lists and scripts add up, so they never disagree.
fn disagreements(tree: &Setting, other: &Setting) -> Vec<Place> {
    let mut places = differences(tree, other, Lists::AddUp);
    let [config, other_config] = [tree, other].map(|node| node.get("kubelet.config"));
    if let Some((config, other_config)) = config.zip(other_config) {
        places.extend(differences(config, other_config, Lists::AreValues));
    }
    places
}

#[derive(Clone, Copy)]
enum Lists {
    AddUp,
    AreValues,
}

fn differences(tree: &Setting, other: &Setting, lists: Lists) -> Vec<Place> {
    match (&tree.value, &other.value, lists) {
        (Value::Table(mine), Value::Table(theirs), _) => {
            let mut places = Vec::new();
            for (key, their_value) in theirs {
                if let Some(value) = mine.get(key) {
                    places.extend(differences(value, their_value, lists));
                }
            }
            places
        }
        (Value::Mistaken, _, _)
        | (_, Value::Mistaken, _)
        | (Value::List(_), Value::List(_), Lists::AddUp)
        | (Value::Sequence(_), Value::Sequence(_), _) => Vec::new(),
        _ if tree.json() == other.json() => Vec::new(),
        _ if tree.as_word().is_some() && tree.as_word() == other.as_word() => Vec::new(),
        _ => vec![tree.at],
    }
}

/// A check, a module or a script is one whole: any key of it may weaken it. Only `controls` may be added.
fn changed_entries(own: Field<NodeKeys>, entries: Field<NodeKeys>) -> Vec<Place> {
    let mut places = Vec::new();
    let tables = [
        (own.checks().given(), entries.checks().given()),
        (own.modules().given(), entries.modules().given()),
    ];
    for (own_table, table) in tables {
        for (name, wanted) in table.into_iter().flat_map(Setting::raw_entries) {
            let Some(entry) = own_table.and_then(|table| table.raw(name)) else {
                continue;
            };
            let is_added = |key: &String| key != "controls" && wanted.raw(key).is_none();
            let keys: Vec<&String> = entry.raw_entries().map(|(key, _)| key).collect();
            if keys.is_empty() || keys.into_iter().any(is_added) {
                places.push(entry.at);
            }
        }
    }
    for script in own.scripts().items() {
        let mut wanted = entries.scripts().items();
        if wanted.any(|it| it.name().text() == script.name().text()) {
            places.push(script.at());
        }
    }
    places
}

/// What asks for the contrary under another key.
fn opposites(own: Field<NodeKeys>, entries: Field<NodeKeys>) -> Vec<Place> {
    let mut places = Vec::new();
    let mut compare = |own: Field<Vec<String>>, wanted: Field<Vec<String>>, clash: Clash| {
        for (text, at) in own.texts() {
            if wanted.texts().any(|(other, _)| clash(text, other)) {
                places.push(at);
            }
        }
    };
    let is_package = sections::packages::is_named;
    compare(own.packages(), entries.packages_absent(), is_package);
    compare(own.packages_absent(), entries.packages(), |name, entry| {
        sections::packages::is_named(entry, name)
    });
    let is_unit = sections::services::is_same;
    compare(own.services(), entries.services_masked(), is_unit);
    compare(own.services_masked(), entries.services(), is_unit);
    compare(own.kernel_args(), entries.kernel_args(), |one, other| {
        one != other && sections::kernel_args::name(one) == sections::kernel_args::name(other)
    });
    places
}

type Clash = fn(&str, &str) -> bool;

/// The keys of a file that would defeat what a control asks of it, although the control does not have them.
fn weakened_file(own: Field<NodeFileKeys>, wanted: Field<NodeFileKeys>) -> Vec<Place> {
    let mut places = Vec::new();
    let added = [
        (own.absent().place(), wanted.absent().is_given()),
        (own.if_missing().place(), wanted.if_missing().is_given()),
        (own.keep_mode().place(), wanted.keep_mode().is_given()),
        (own.separator().place(), wanted.separator().is_given()),
    ];
    for (at, is_wanted) in added {
        if !is_wanted {
            places.extend(at);
        }
    }
    let owns_content = node_files::source_key(wanted).is_some()
        || wanted.settings().is_given()
        || wanted.absent().value();
    if let Some(key) = node_files::source_key(own)
        && owns_content
        && Some(key) != node_files::source_key(wanted)
    {
        places.push(own.at());
    }
    let bits = |mode: Field<String>| mode.text().and_then(values::mode_bits);
    if let Some((mode, most)) = bits(own.mode()).zip(bits(wanted.max_mode()))
        && mode & !most != 0
    {
        places.push(own.mode().at());
    }
    places
}

/// Where one layer's `remove` names an item of the control's lists.
fn removals(layer: Field<NodeKeys>, entries: Field<NodeKeys>) -> Vec<Place> {
    let all_lists = |node| -> [Field<Vec<String>>; 5] {
        let node: Field<NodeKeys> = node;
        [
            node.packages(),
            node.packages_absent(),
            node.services(),
            node.services_masked(),
            node.kernel_args(),
        ]
    };
    let mut places = Vec::new();
    for (edit, wanted) in all_lists(layer).into_iter().zip(all_lists(entries)) {
        let removed = edit.given().and_then(|edit| edit.get("remove"));
        for name in removed.into_iter().flat_map(Setting::as_items) {
            if wanted.texts().any(|(text, _)| lists::removes(name, text)) {
                places.push(name.at);
            }
        }
    }
    places
}
