//! Checked values that remember where they were written, and how layers of them merge.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    str::FromStr,
};

use super::diagnostics::Place;

/// A value and its place.
#[derive(Debug, Clone)]
pub struct Node {
    pub value: Value,
    /// The value; for a table, its key.
    pub at: Place,
}

#[derive(Debug, Clone)]
pub enum Value {
    Text(Rc<str>),
    Integer(i64),
    Float(f64),
    Flag(bool),
    List(Vec<Node>),
    /// Tables with a `name`.
    Sequence(Vec<Node>),
    Table(BTreeMap<String, Node>),
    /// `false`: whatever an earlier layer set is gone.
    Dropped,
    /// A mistake that has been reported. It counts as given, so that no second message follows from it.
    Mistaken,
}

impl Node {
    pub fn table(at: Place, entries: impl IntoIterator<Item = (String, Node)>) -> Self {
        Self { value: Value::Table(entries.into_iter().collect()), at }
    }

    /// Lays `later` over this.
    pub fn merge(&mut self, later: &Self) {
        match (&mut self.value, &later.value) {
            (Value::Table(mine), Value::Table(theirs)) => {
                for (key, node) in theirs {
                    mine.entry(key.clone()).and_modify(|earlier| earlier.merge(node)).or_insert_with(|| node.clone());
                }
                self.at = later.at;
            }
            (Value::Sequence(mine), Value::Sequence(theirs)) => {
                for node in theirs {
                    match mine
                        .iter_mut()
                        .find(|earlier| node.text("name").is_some() && earlier.text("name") == node.text("name"))
                    {
                        Some(earlier) => *earlier = node.clone(),
                        None => mine.push(node.clone()),
                    }
                }
            }
            _ => *self = later.clone(),
        }
    }

    /// The entry, even if it was dropped.
    pub fn raw(&self, key: &str) -> Option<&Self> {
        if let Value::Table(entries) = &self.value { entries.get(key) } else { None }
    }

    /// The entry at a dotted path, unless it is absent or dropped. A mistake on the way is returned in its place.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, |node, key| match node.value {
            Value::Mistaken => Some(node),
            _ => node.raw(key).filter(|found| !found.is_dropped()),
        })
    }

    pub fn raw_mut(&mut self, key: &str) -> Option<&mut Self> {
        if let Value::Table(entries) = &mut self.value { entries.get_mut(key) } else { None }
    }

    pub fn is_dropped(&self) -> bool {
        matches!(self.value, Value::Dropped)
    }

    /// Every entry of this table, dropped ones too.
    pub fn raw_entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        if let Value::Table(entries) = &self.value { Some(entries) } else { None }.into_iter().flatten()
    }

    /// The entries of the table at `path`, by name.
    pub fn entries(&self, path: &str) -> impl Iterator<Item = (&String, &Self)> {
        self.get(path).into_iter().flat_map(Self::raw_entries).filter(|(_, node)| !node.is_dropped())
    }

    /// The items of the list at `path`.
    pub fn items(&self, path: &str) -> &[Self] {
        match self.get(path).map(|node| &node.value) {
            Some(Value::List(items) | Value::Sequence(items)) => items,
            _ => &[],
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.get(path)?.as_text()
    }

    pub fn string(&self, path: &str) -> Option<String> {
        self.text(path).map(str::to_owned)
    }

    /// The strings of the list at `path`.
    pub fn strings(&self, path: &str) -> Vec<String> {
        self.items(path).iter().filter_map(Self::as_text).map(str::to_owned).collect()
    }

    /// The strings of the table at `path`.
    pub fn string_map(&self, path: &str) -> BTreeMap<String, String> {
        self.entries(path).filter_map(|(key, node)| Some((key.clone(), node.as_text()?.to_owned()))).collect()
    }

    /// The same, with whole numbers as their digits.
    pub fn word_map(&self, path: &str) -> BTreeMap<String, String> {
        let word = |node: &Self| match &node.value {
            Value::Integer(number) => Some(number.to_string()),
            _ => node.as_text().map(str::to_owned),
        };
        self.entries(path).filter_map(|(key, node)| Some((key.clone(), word(node)?))).collect()
    }

    /// The strings of the list at `path`, each once.
    pub fn distinct(&self, path: &str) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.strings(path).into_iter().filter(|item| seen.insert(item.clone())).collect()
    }

    pub fn parsed<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    pub fn number<T: TryFrom<i64>>(&self, path: &str) -> Option<T> {
        self.get(path)?.as_number()
    }

    pub fn as_number<T: TryFrom<i64>>(&self) -> Option<T> {
        if let Value::Integer(number) = self.value { number.try_into().ok() } else { None }
    }

    pub fn flag(&self, path: &str) -> Option<bool> {
        if let Value::Flag(flag) = self.get(path)?.value { Some(flag) } else { None }
    }

    /// The place of the value at `path`, or else of this one.
    pub fn place_of(&self, path: &str) -> Place {
        self.get(path).map_or(self.at, |node| node.at)
    }

    pub fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) => (**text).into(),
            Value::Integer(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Flag(flag) => (*flag).into(),
            Value::List(items) | Value::Sequence(items) => items.iter().map(Self::json).collect(),
            Value::Table(entries) => {
                serde_json::Value::Object(entries.iter().map(|(key, node)| (key.clone(), node.json())).collect())
            }
            Value::Dropped | Value::Mistaken => serde_json::Value::Null,
        }
    }
}
