//! Which fleet file the nodes were held against.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

/// A path is from the top of the fleet file's repository, if the file is in that.
#[derive(Debug, Default, Serialize)]
pub struct FleetFile {
    pub path: String,
    /// `HEAD` of its repository.
    pub commit: Option<String>,
    /// The files that were read, and are not as their repository's `HEAD` has them.
    pub uncommitted: BTreeSet<String>,
    /// Those that are in no repository.
    pub unversioned: BTreeSet<String>,
    /// Those that are committed in a submodule or another repository, with that one's `HEAD`.
    pub elsewhere: BTreeMap<String, String>,
    /// Those of which git could not be asked, with the reason.
    pub unknown: BTreeMap<String, String>,
    /// The `NAME=VALUE` of each `--var`.
    pub vars: Vec<String>,
}

impl FleetFile {
    /// "nodeprep.toml, at commit 3f2a...".
    pub fn title(&self) -> String {
        match &self.commit {
            Some(commit) => format!("{}, at commit {commit}", self.path),
            None => format!("{}, at no known commit", self.path),
        }
    }

    /// A sentence for each way in which that commit is not the whole of what was read.
    pub fn reservations(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let lists = [
            ("With uncommitted changes", &self.uncommitted),
            ("In no repository", &self.unversioned),
        ];
        for (what, paths) in lists {
            if !paths.is_empty() {
                let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
                sentences.push(format!("{what}: {}.", paths.join(", ")));
            }
        }
        for (commit, paths) in by_value(&self.elsewhere) {
            sentences.push(format!(
                "From another repository, at commit {commit}: {paths}."
            ));
        }
        for (reason, paths) in by_value(&self.unknown) {
            sentences.push(format!("Not compared with a commit ({reason}): {paths}."));
        }
        if !self.vars.is_empty() {
            sentences.push(format!("With --var {}.", self.vars.join(" --var ")));
        }
        sentences
    }
}

/// The paths that have each value, as a list in words.
fn by_value(paths: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, String)> {
    let mut lists: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (path, value) in paths {
        lists.entry(value).or_default().push(path);
    }
    let lists = lists.into_iter();
    lists.map(|(value, paths)| (value, paths.join(", ")))
}
