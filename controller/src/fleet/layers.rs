//! Reads a fleet file and its includes, and merges them into one tree for each group.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use nodeprep_manifest::{Problem, text};

use super::{
    check,
    diagnostics::{Diagnostics, closest},
    node_files, scripts,
    tree::{Node, Value},
};
use crate::files;

const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_GROUPS: usize = 1000;
const MAX_INCLUDE_DEPTH: usize = 32;

/// The files' trees: each include before the file that names it.
pub struct Layers {
    files: Vec<Node>,
    /// Whether every file was read and parsed, so that what is absent is really missing.
    pub complete: bool,
    seen: BTreeSet<PathBuf>,
}

impl Layers {
    /// Fails only if the first file cannot be read.
    pub fn read(path: &Path, found: &mut Diagnostics) -> Result<Self, Problem> {
        let mut layers = Self { files: Vec::new(), complete: true, seen: BTreeSet::new() };
        layers.add(path, &[], found)?;
        Ok(layers)
    }

    fn add(&mut self, path: &Path, includers: &[PathBuf], found: &mut Diagnostics) -> Result<(), Problem> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if includers.contains(&identity) {
            return Err(Problem::new(
                format!("{} includes itself, in a cycle", path.display()),
                "remove one of the includes",
            ));
        }
        if includers.len() > MAX_INCLUDE_DEPTH {
            return Err(Problem::new(
                format!("includes are nested over {MAX_INCLUDE_DEPTH} deep"),
                "list them in one file",
            ));
        }
        if !self.seen.insert(identity.clone()) {
            return Ok(());
        }
        let source = text::decode(&files::read(path, MAX_FILE_BYTES)?).map_err(|problem| problem.at(path.display()))?;
        let file = found.add_source(path, &source);
        let Some(tree) = check::parse(file, &source, found) else {
            self.complete = false;
            return Ok(());
        };
        let includers = [includers, &[identity]].concat();
        for (item, name) in tree.items("include").iter().filter_map(|item| Some((item, item.as_text()?))) {
            let added = self.add(&found.path_from(item.at, name), &includers, found);
            self.complete &= found.check(item.at, added).is_some();
        }
        self.files.push(tree);
        Ok(())
    }

    /// The first file's own tree.
    pub fn main(&self) -> Option<&Node> {
        self.files.last()
    }

    /// `cluster`, `signing` and `delivery`.
    pub fn top(&self) -> Node {
        let mut top = Node::table(Default::default(), []);
        for file in &self.files {
            let shared = ["cluster", "signing", "delivery"]
                .into_iter()
                .filter_map(|key| Some((key.to_owned(), file.raw(key)?.clone())));
            top.merge(&Node::table(file.at, shared));
        }
        top
    }

    /// Each group, on top of every file's `[node]` and `[defaults]`. The trees are made one at a time.
    pub fn groups<'a>(&'a self, found: &mut Diagnostics) -> Groups<'a> {
        let mut common = Node::table(Default::default(), []);
        let mut own: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
        for file in &self.files {
            lay(
                &mut common,
                &Node::table(file.at, file.raw("node").map(|node| ("node".to_owned(), node.clone()))),
                found,
            );
            if let Some(defaults) = file.raw("defaults").filter(|defaults| matches!(defaults.value, Value::Table(_))) {
                lay(&mut common, defaults, found);
            }
            if file.raw("groups").is_some_and(Node::is_dropped) {
                own.clear();
            }
            for (name, group) in file.raw("groups").into_iter().flat_map(Node::raw_entries) {
                if !group.is_dropped() {
                    own.entry(name).or_default().push(group);
                } else if own.remove(name.as_str()).is_none() {
                    found.warn(group.at, nothing_to_drop(name, own.keys().copied()));
                }
            }
        }
        if own.is_empty() {
            own.insert("default", Vec::new());
        }
        if let Some(extra) = own.values().nth(MAX_GROUPS) {
            let what = format!("there are {} groups, over the limit of {MAX_GROUPS} groups", own.len());
            found.error(extra[0].at, Problem::new(what, "split the fleet file"));
            own.clear();
        }
        Groups { common, own }
    }
}

/// The groups, not yet merged.
pub struct Groups<'a> {
    common: Node,
    own: BTreeMap<&'a str, Vec<&'a Node>>,
}

impl Groups<'_> {
    pub fn names(&self) -> Vec<&str> {
        self.own.keys().copied().collect()
    }

    pub fn is_implied(&self, name: &str) -> bool {
        self.own[name].is_empty()
    }

    pub fn merged(&self, name: &str, found: &mut Diagnostics) -> Node {
        let mut tree = self.common.clone();
        for layer in &self.own[name] {
            lay(&mut tree, layer, found);
        }
        tree
    }
}

/// Merges, warning of a `false` that drops nothing: it is a misspelt name, or was meant as a value.
fn lay(tree: &mut Node, layer: &Node, found: &mut Diagnostics) {
    for path in ["labels", "node.certs", "node.mirrors", "node.disks", "node.files", "node.modules", "node.sysctl"] {
        let earlier = || tree.get(path).into_iter().flat_map(Node::raw_entries).map(|(name, _)| name.as_str());
        for (name, entry) in layer.get(path).into_iter().flat_map(Node::raw_entries) {
            if entry.is_dropped() && !earlier().any(|earlier| earlier == name) {
                found.warn(entry.at, nothing_to_drop(name, earlier()));
            }
        }
    }
    let earlier = || tree.items("node.scripts").iter().filter_map(|script| script.text("name"));
    for script in layer.items("node.scripts").iter().filter(|script| scripts::is_dropped(script)) {
        if let Some(name) = script.text("name").filter(|name| !earlier().any(|earlier| earlier == *name)) {
            found.warn(script.place_of("name"), nothing_to_drop(name, earlier()));
        }
    }
    node_files::forget_other_sources(tree, layer);
    tree.merge(layer);
}

fn nothing_to_drop<'a>(name: &str, earlier: impl Iterator<Item = &'a str>) -> Problem {
    let remedy = closest(name, earlier)
        .map_or("remove it; for the word itself, write \"false\" in quotes".into(), |meant| {
            format!("did you mean `{meant}`?")
        });
    Problem::new(format!("`false` drops an earlier `{name}`, but there is none"), remedy)
}
