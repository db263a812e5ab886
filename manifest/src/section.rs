//! What each section of a manifest can say about itself.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;

use crate::{Problem, Secret, image::Image, problem::Problems};

/// One part of a manifest, such as its mirrors.
pub trait Section {
    /// Holds it against its rules.
    fn check(&self, image: &Image, problems: &mut Problems);

    /// The paths on a node that its step writes or removes, beside those in nodeprep's own directories.
    fn claims(&self, _image: &Image) -> Vec<Claim> {
        Vec::new()
    }

    /// The names of the steps that prove it. There are none if it asks for nothing.
    fn step_names(&self) -> Vec<String>;

    /// Its parts, for a listing or a diff.
    fn entries(&self) -> Vec<Entry>;

    /// Its parts that can drift one by one. By default those are its entries, if one step proves them all.
    fn items(&self) -> Vec<Item> {
        let [step] = &self.step_names()[..] else {
            return Vec::new();
        };
        let entries = self.entries();
        let item = |entry: &Entry| Item::new(step, &entry.name, entry.description());
        entries.iter().map(item).collect()
    }

    /// Its keys under `node` that take memory away from pods without kubelet's settings showing it. Karpenter cannot count that.
    fn keys_that_reserve_memory(&self) -> Vec<String> {
        Vec::new()
    }

    /// The secrets that it refers to.
    fn secrets(&self) -> Vec<Secret> {
        Vec::new()
    }
}

/// One thing that a manifest asks for.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// What names it in any version of the manifest, such as `cert corp`.
    pub title: String,
    /// What names it within its section, such as `corp`. It is empty if the entry is the whole section.
    pub name: String,
    /// All that it holds.
    pub value: serde_json::Value,
    /// The same for people: lines of a noun and a description.
    pub rows: Vec<(&'static str, String)>,
}

impl Entry {
    /// One with its own title.
    pub fn titled(title: &str, value: impl Serialize, rows: Vec<(&'static str, String)>) -> Self {
        Self {
            title: title.into(),
            name: String::new(),
            value: serde_json::json!(value),
            rows,
        }
    }

    /// The `noun` called `name`, with one line about it.
    pub fn named(
        noun: &'static str,
        name: &str,
        value: impl Serialize,
        description: String,
    ) -> Self {
        Self::with_lines(noun, name, value, vec![description])
    }

    /// The same with several lines.
    pub fn with_lines(
        noun: &'static str,
        name: &str,
        value: impl Serialize,
        lines: Vec<String>,
    ) -> Self {
        let rows = lines.into_iter().map(|line| (noun, line)).collect();
        Self {
            name: name.into(),
            ..Self::titled(&format!("{noun} {name}"), value, rows)
        }
    }

    /// Its rows, on one line.
    pub fn description(&self) -> String {
        let lines: Vec<&str> = self.rows.iter().map(|(_, line)| line.as_str()).collect();
        lines.join("; ")
    }
}

/// The least that can differ by itself: one file, one parameter, one setting. A node reports drift by these names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Item {
    /// The step that proves it.
    pub step: String,
    /// What names it within that step. It is empty if the item is the whole step.
    pub name: String,
    /// What must be true, for people. It never holds a secret.
    pub expected: String,
}

impl Item {
    /// One of `step`.
    pub fn new(step: impl Into<String>, name: impl Into<String>, expected: String) -> Self {
        Self {
            step: step.into(),
            name: name.into(),
            expected,
        }
    }
}

/// A path that one section owns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// The section's key in a fleet file.
    pub section: &'static str,
    /// The section's entry that asks for it, unless the whole section does.
    pub entry: Option<String>,
    /// The path.
    pub path: String,
    /// Whether it is a directory, in which others may own files.
    pub is_directory: bool,
}

impl Claim {
    /// A file.
    pub fn file(section: &'static str, path: impl Into<String>) -> Self {
        Self {
            section,
            entry: None,
            path: path.into(),
            is_directory: false,
        }
    }

    /// The same claim, made by the entry `name`.
    #[must_use]
    pub fn by(self, name: &str) -> Self {
        Self {
            entry: Some(name.into()),
            ..self
        }
    }

    fn owner(&self) -> String {
        match &self.entry {
            Some(name) => format!("`{}.\"{}\"`", self.section, name.escape_debug()),
            None => format!("`{}`", self.section),
        }
    }
}

/// Two claims that cannot both hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overlap {
    /// The claim on a file.
    pub file: Claim,
    /// The claim on the same path, or on one that needs it to be a directory.
    pub other: Claim,
}

impl Overlap {
    /// Every overlap among `claims`.
    pub fn all(claims: &[Claim]) -> Vec<Self> {
        let mut files: BTreeMap<&Path, &Claim> = BTreeMap::new();
        for claim in claims.iter().filter(|claim| !claim.is_directory) {
            files.entry(Path::new(&claim.path)).or_insert(claim);
        }
        let mut found = Vec::new();
        for other in claims {
            let mut above = Path::new(&other.path)
                .ancestors()
                .filter_map(|path| files.get(path));
            if let Some(&file) = above.find(|file| **file != other) {
                found.push(Self {
                    file: file.clone(),
                    other: other.clone(),
                });
            }
        }
        found
    }

    /// What is wrong, and its remedy.
    pub fn problem(&self) -> Problem {
        let path = self.file.path.escape_debug();
        let one = self.file.owner();
        let other = self.other.owner();
        let what = if self.file.path == self.other.path && !self.other.is_directory {
            format!("{one} and {other} both own {path}, and each would undo the other")
        } else {
            format!("{one} makes {path} a file, and {other} needs it as a directory")
        };
        Problem::new(what, "leave it to one of them, or choose another path")
    }
}

/// For [`Section::step_names`] of a section that has one step.
pub(crate) fn step_if_used(name: &str, is_used: bool) -> Vec<String> {
    if is_used {
        vec![name.to_owned()]
    } else {
        Vec::new()
    }
}

/// For `skip_serializing_if`: a payload leaves out what is unused.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For a description.
pub(crate) fn if_optional(optional: bool) -> &'static str {
    if optional { ", not required" } else { "" }
}
