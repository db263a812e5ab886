//! Lists that a baseline must not lose by accident. A later layer says `add`, `remove` or `replace`.

use std::collections::BTreeSet;

use nodeprep_manifest::{Problem, kubelet::Taint};

use super::{
    field::HasShape,
    keys::GroupKeys,
    shape::Shape,
    tree::{Setting, Value},
};
use crate::diagnostics::Diagnostics;

/// The keys that lead to each such list under a table.
fn paths(table: &Shape) -> Vec<Vec<&'static str>> {
    let mut found = Vec::new();
    for key in table.keys() {
        if let Shape::Edited(_) = key.shape {
            found.push(vec![key.name]);
        }
        for rest in paths(&key.shape) {
            found.push([vec![key.name], rest].concat());
        }
    }
    found
}

/// `layer`, with each of its lists as it will be once it is laid over `tree`.
pub fn resolved(tree: &Setting, layer: &Setting, found: &mut Diagnostics) -> Setting {
    let mut layer = layer.clone();
    for path in paths(&GroupKeys::SHAPE) {
        let earlier = tree.get(&path.join(".")).map_or(&[][..], Setting::as_items);
        let Some(later) = path
            .iter()
            .try_fold(&mut layer, |table, key| table.raw_mut(key))
        else {
            continue;
        };
        match &later.value {
            Value::Table(_) => later.value = Value::List(edited(earlier, later, found)),
            Value::List(items) if items.iter().all(|item| item.as_text().is_some()) => {
                let kept = identities(items);
                let lost: Vec<String> = texts(earlier)
                    .filter(|text| !kept.contains(&identity(text)))
                    .map(|text| format!("`{text}`"))
                    .collect();
                if !lost.is_empty() {
                    let name = path[path.len() - 1];
                    let lost = lost.join(", ");
                    let remedy = format!(
                        "write `{name} = {{ add = [...] }}` to keep them, `{{ remove = [...] }}` to drop some, or `{{ replace = [...] }}` to drop all"
                    );
                    found.error(
                        later.at,
                        Problem::new(
                            format!("this list would drop an earlier layer's {lost}"),
                            remedy,
                        ),
                    );
                }
            }
            _ => {}
        }
    }
    layer
}

fn texts(items: &[Setting]) -> impl Iterator<Item = &str> {
    items.iter().filter_map(Setting::as_text)
}

/// What is equal for two spellings of one item.
fn identity(text: &str) -> String {
    match text.parse::<Taint>() {
        Ok(taint) => taint.to_string(),
        Err(_) => text.into(),
    }
}

fn identities(items: &[Setting]) -> BTreeSet<String> {
    texts(items).map(identity).collect()
}

/// What `remove` may call an item: the item, or its part before a value or an effect.
fn names(text: &str) -> Vec<String> {
    let separators: &[char] = if text.parse::<Taint>().is_ok() {
        &['=', ':']
    } else {
        &['=']
    };
    let mut names = vec![identity(text)];
    names.extend(
        text.match_indices(separators)
            .map(|(at, _)| text[..at].to_owned()),
    );
    names
}

/// Whether `name`, in a `remove`, means the item `text`.
pub fn removes(name: &Setting, text: &str) -> bool {
    let name = name.as_text().map(identity);
    name.is_some_and(|name| names(text).contains(&name))
}

fn edited(earlier: &[Setting], edit: &Setting, found: &mut Diagnostics) -> Vec<Setting> {
    let [add, remove, replace] = ["add", "remove", "replace"].map(|key| edit.get(key));
    if let Some(replace) = replace {
        if let Some(other) = add.or(remove) {
            found.error(
                other.at,
                Problem::new(
                    "`replace` is the whole list, so nothing goes beside it",
                    "keep one of them",
                ),
            );
        }
        return replace.as_items().to_vec();
    }
    let mut items = without(earlier, remove.map_or(&[], Setting::as_items), found);
    let present = identities(&items);
    for item in add.map_or(&[][..], Setting::as_items) {
        if item
            .as_text()
            .is_none_or(|text| !present.contains(&identity(text)))
        {
            items.push(item.clone());
        }
    }
    items
}

fn without(earlier: &[Setting], remove: &[Setting], found: &mut Diagnostics) -> Vec<Setting> {
    if remove.is_empty() {
        return earlier.to_vec();
    }
    let known: BTreeSet<String> = texts(earlier).flat_map(names).collect();
    for name in remove {
        if let Some(text) = name
            .as_text()
            .filter(|text| !known.contains(&identity(text)))
        {
            let remedy = match found.closest(text, texts(earlier)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "remove it from `remove`".into(),
            };
            let what = format!("no earlier layer has `{text}`, so nothing is removed");
            found.warn(name.at, Problem::new(what, remedy));
        }
    }
    let removed = identities(remove);
    let is_removed = |text: &str| names(text).iter().any(|name| removed.contains(name));
    earlier
        .iter()
        .filter(|item| !item.as_text().is_some_and(is_removed))
        .cloned()
        .collect()
}
