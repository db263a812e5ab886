//! One table of an imported fleet file: its entries, and the comments between them.

use std::fmt;

use nodeprep_manifest::{Manifest, Os, Phase, When};
use serde_json::{Value, json};

use super::shell::COMPUTED;
use crate::{json::merge, redact::redacted};

/// A dotted key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Key(Vec<String>);

/// For the fleet file's own keys, in which every dot is a separator.
impl From<&str> for Key {
    fn from(dotted: &str) -> Self {
        Self(dotted.split('.').map(String::from).collect())
    }
}

impl From<&[String]> for Key {
    fn from(parts: &[String]) -> Self {
        Self(parts.into())
    }
}

impl Key {
    /// The entry `name` of the table at `path`. The name is the user's, and may hold dots.
    pub fn of(path: impl Into<Self>, name: &str) -> Self {
        let mut key = path.into();
        key.0.push(name.into());
        key
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn is_inside(&self, table: &Self) -> bool {
        self != table && self.0.starts_with(&table.0)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |part: &String| toml_edit::Key::new(part).to_string();
        f.write_str(&self.0.iter().map(quoted).collect::<Vec<_>>().join("."))
    }
}

#[derive(Default)]
pub struct Table {
    /// Empty for the top of the file, and for a script.
    pub header: Key,
    pub lines: Vec<Line>,
    /// Its `[[node.scripts]]`.
    pub scripts: Vec<Table>,
    /// The manifest that it was imported from, and so should give again.
    pub original: Option<Manifest>,
}

#[derive(Clone, PartialEq)]
pub enum Line {
    Comment(String),
    /// A comment on something that is not carried over.
    LeftOut(String),
    Entry(Entry),
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub key: Key,
    pub value: Value,
}

impl Table {
    pub fn named(header: &str) -> Self {
        Self {
            header: header.into(),
            ..Self::default()
        }
    }

    pub fn group(name: &str) -> Self {
        let mut table = Self::default();
        table.rename(name);
        table
    }

    pub fn rename(&mut self, group: &str) {
        self.header = Key::of("groups", group);
    }

    pub fn is_group(&self, name: &str) -> bool {
        self.header == Key::of("groups", name)
    }

    /// The group's name in the manifest that it was imported from.
    pub fn signed_name(&self) -> Option<String> {
        Some(self.original.as_ref()?.group.clone())
    }

    /// The OS of the manifest that it was imported from.
    pub fn signed_os(&self) -> Option<Os> {
        Some(self.original.as_ref()?.os)
    }

    /// A script's name.
    pub fn name(&self) -> &str {
        let name = self.get("name").and_then(Value::as_str);
        name.expect("a script is made with a name")
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.scripts.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.lines.iter().filter_map(|line| match line {
            Line::Entry(entry) => Some(entry),
            Line::Comment(_) | Line::LeftOut(_) => None,
        })
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<&Value> {
        let key = key.into();
        let entry = self.entries().find(|entry| entry.key == key)?;
        Some(&entry.value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The names of the entries of the table at `path`.
    pub fn names_in(&self, path: &str) -> Vec<String> {
        let path = Key::from(path);
        let inside = self.entries().filter(|entry| entry.key.is_inside(&path));
        inside
            .map(|entry| entry.key.0[path.0.len()].clone())
            .collect()
    }

    fn get_mut(&mut self, key: &Key) -> Option<&mut Value> {
        self.lines.iter_mut().find_map(|line| match line {
            Line::Entry(entry) if entry.key == *key => Some(&mut entry.value),
            _ => None,
        })
    }

    /// Sets a key, unless the value is null. A table is merged into an earlier one.
    pub fn set(&mut self, key: impl Into<Key>, value: impl Into<Value>) {
        let key = key.into();
        let value = value.into();
        if value.is_null() {
            return;
        }
        if let Some(earlier) = self.get_mut(&key) {
            merge(earlier, &value);
            return;
        }
        let overlaps = |entry: &Entry| entry.key.is_inside(&key) || key.is_inside(&entry.key);
        if self.entries().any(overlaps) {
            self.leave_out(format!("`{key}`: an earlier key sets the same table"));
        } else {
            self.lines.push(Line::Entry(Entry { key, value }));
        }
    }

    /// Sets the entry `name` of the table at `path`.
    pub fn set_in(&mut self, path: &str, name: &str, value: impl Into<Value>) {
        self.set(Key::of(path, name), value);
    }

    /// Sets a list, unless it is empty.
    pub fn set_list<T: Clone + Into<Value>>(&mut self, key: &str, items: &[T]) {
        if !items.is_empty() {
            self.set(key, items);
        }
    }

    /// Replaces the table at `path`, with a line for each of its fields.
    pub fn set_fields(&mut self, path: impl Into<Key>, fields: Value) {
        let path = path.into();
        self.lines
            .retain(|line| !matches!(line, Line::Entry(entry) if entry.key.is_inside(&path)));
        let fields = fields.as_object().into_iter().flatten();
        let given: Vec<_> = fields.filter(|(_, value)| !value.is_null()).collect();
        if given.is_empty() {
            self.set(path.clone(), json!({}));
        }
        for (name, value) in given {
            self.set(Key::of(path.clone(), name), value.clone());
        }
    }

    pub fn remove(&mut self, key: impl Into<Key>) {
        let key = key.into();
        self.lines
            .retain(|line| !matches!(line, Line::Entry(entry) if entry.key == key));
    }

    /// Adds to a list what it does not have yet.
    pub fn push(&mut self, key: impl Into<Key>, item: impl Into<Value>) {
        let key = key.into();
        let item = item.into();
        match self.get_mut(&key).and_then(Value::as_array_mut) {
            Some(items) if items.contains(&item) => {}
            Some(items) => items.push(item),
            None => self.set(key, vec![item]),
        }
    }

    /// Keeps those strings of a list that `keep` accepts.
    pub fn retain(&mut self, key: &str, keep: impl Fn(&str) -> bool) {
        let Some(items) = self.get_mut(&key.into()).and_then(Value::as_array_mut) else {
            return;
        };
        items.retain(|item| item.as_str().is_none_or(&keep));
        if items.is_empty() {
            self.remove(key);
        }
    }

    pub fn comment(&mut self, text: impl AsRef<str>) {
        self.lines.push(Line::Comment(presentable(text.as_ref())));
    }

    /// Something that the user has yet to do.
    pub fn todo(&mut self, text: &str) {
        self.comment(format!("To do: {text}"));
    }

    pub fn leave_out(&mut self, what: impl AsRef<str>) {
        self.lines.push(Line::LeftOut(presentable(what.as_ref())));
    }

    /// A new script, whose name is `stem` or that with a number.
    pub fn add_script(&mut self, stem: &str, when: When, phase: Phase) -> &mut Self {
        let mut name = stem.to_owned();
        let mut number = self.scripts.len();
        while self.scripts.iter().any(|script| script.name() == name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        let mut script = Self::default();
        script.set("name", name);
        script.set("when", when.as_str());
        if phase != Phase::Main {
            script.set("phase", phase.as_str());
        }
        self.scripts.push(script);
        self.scripts.last_mut().expect("one was just added")
    }
}

fn presentable(text: &str) -> String {
    redacted(&text.replace(COMPUTED, "..."))
}
