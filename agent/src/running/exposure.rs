//! What `audit` needs in order to say whether a node is still exposed: its modules and its packages' versions.

use std::collections::BTreeMap;

use nodeprep_manifest::{Manifest, layout::paths};

use crate::{
    Result,
    platform::{
        Host,
        packages::{self, Package},
        state::{self, InstalledFiles},
    },
    sys::{
        modules::{Presence, presence},
        pending::Pending,
    },
};

/// The blocked modules that the kernel still has.
pub fn exposed_modules(host: &Host, manifest: &Manifest) -> Vec<String> {
    let mut exposed = Vec::new();
    for (name, module) in &manifest.modules {
        if module.blocked && presence(&host.root, name) != Presence::Absent {
            exposed.push(name.clone());
        }
    }
    exposed
}

/// Whether a module that an update could not unload has lost its last user.
pub fn has_freed_module(host: &Host) -> Result<bool> {
    let owed = Pending::units(&host.root, Pending::ModuleInUse)?;
    let is_free = |name: &String| !matches!(presence(&host.root, name), Presence::InUse(_));
    Ok(owed.iter().any(is_free))
}

/// A package that cannot be looked at is left out, and its step says why.
pub fn package_versions(host: &Host, manifest: &Manifest) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    let mut add = |key: &String, found: Result<Vec<Package>>| match found {
        Ok(found) => {
            let whole = found.iter().filter(|package| package.is_whole);
            let all: Vec<&str> = whole.map(|package| &*package.version).collect();
            if !all.is_empty() {
                versions.insert(key.clone(), all.join(", "));
            }
        }
        Err(failure) => tracing::warn!("cannot tell the version of {key}: {failure}"),
    };
    for entry in &manifest.packages {
        add(entry, packages::find(host, entry));
    }
    for key in manifest.package_files.keys() {
        add(key, of_package_file(host, key));
    }
    versions
}

fn of_package_file(host: &Host, key: &str) -> Result<Vec<Package>> {
    let ledger: InstalledFiles = state::read_ledger(host, paths::PACKAGE_FILES_LEDGER)?;
    packages::named(host, ledger.get(key).map_or(key, |file| &file.name))
}
