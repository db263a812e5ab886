//! What an update does to a running node that no later update undoes.

use std::{collections::BTreeSet, fmt};

use nodeprep_manifest::{Manifest, Script, Source, string_enum};
use serde::Serialize;

use super::entries;

string_enum! {
    /// What leaves something behind.
    Cause {
        Script = "script",
        Package = "package",
        PackageFile = "package-file",
        AbsentPackage = "absent-package",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Irreversible {
    pub kind: Cause,
    pub name: String,
}

impl Irreversible {
    /// What stays on a node that goes from one of the two to the other, and back. Both have the same base.
    pub fn between(one: &Manifest, other: &Manifest) -> BTreeSet<Self> {
        let mut found = BTreeSet::new();
        let mut add = |kind, name: &str| {
            let name = name.into();
            found.insert(Self { kind, name });
        };
        for (_, package) in entries::of_sets(&one.packages, &other.packages) {
            add(Cause::Package, &package);
        }
        for (_, package) in entries::of_sets(&one.packages_absent, &other.packages_absent) {
            add(Cause::AbsentPackage, &package);
        }
        for name in one.package_files.keys().chain(other.package_files.keys()) {
            if one.package_files.get(name) != other.package_files.get(name) {
                add(Cause::PackageFile, name);
            }
        }
        for (from, to) in [(one, other), (other, one)] {
            for script in &to.scripts {
                if script.live && runs_again(script, from, to) {
                    add(Cause::Script, &script.name);
                }
            }
        }
        found
    }

    /// The live scripts that run again if one of the manifest's secrets has a new value.
    pub fn of_new_secrets(manifest: &Manifest) -> impl Iterator<Item = Self> {
        let has_secret = |script: &&Script| {
            let mut files = manifest.files.iter();
            !script.secret_env.is_empty()
                || files.any(|(path, file)| {
                    matches!(file.source, Source::Secret(_)) && script.names_file(path)
                })
        };
        let live = manifest.scripts.iter().filter(|script| script.live);
        live.filter(has_secret).map(|script| Self {
            kind: Cause::Script,
            name: script.name.clone(),
        })
    }
}

/// Whether a node that goes from `from` to `to` may run this live script of `to`.
fn runs_again(script: &Script, from: &Manifest, to: &Manifest) -> bool {
    let mut paths = from.files.keys().chain(to.files.keys());
    !from.scripts.contains(script)
        || paths.any(|path| script.names_file(path) && from.files.get(path) != to.files.get(path))
}

impl fmt::Display for Irreversible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.kind {
            Cause::Script => write!(f, "the work of script {name}"),
            Cause::AbsentPackage => {
                write!(f, "the removal of package {name}, from a node that had it")
            }
            Cause::Package => write!(
                f,
                "of package {name}: its dependencies, the work of its own scripts, and an upgrade, unless the earlier version was pinned and its source still has it"
            ),
            Cause::PackageFile => write!(
                f,
                "of package file {name}: its dependencies, the work of its own scripts, and an upgrade, unless there was an earlier file and its source still has it"
            ),
        }
    }
}
