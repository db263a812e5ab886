//! Keeps the files that a package of the agent's writes over, since removing the package would delete them.
//!
//! rpm and dpkg protect only each other's packages, and an image also has files that belong to none.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{Digest, layout::paths};
use serde_json::json;

use crate::{
    Result,
    engine::{
        Action, Context, Subject,
        actions::{Mark, display},
    },
    platform::{Host, packages, state},
};

/// The name of the package that has written over each path.
type Ledger = BTreeMap<String, String>;

/// It holds the ledger, and each copy under the digest of its path.
fn folder(host: &Host) -> Result<String> {
    let instance = host.instance_state()?;
    Ok(format!("{instance}/{}", paths::names::OVERWRITTEN_FILES))
}

fn ledger_path(host: &Host) -> Result<String> {
    Ok(format!("{}/ledger.json", folder(host)?))
}

fn copy_path(host: &Host, path: &str) -> Result<String> {
    Ok(format!("{}/{}", folder(host)?, Digest::of(path).hex()))
}

/// Copies those of `coming` that are on the node, and are not the files of an installed version of `package`.
pub fn keep(context: &mut Context, package: &str, coming: &[String]) -> Result<()> {
    let host = context.host;
    let mut ledger: Ledger = state::read_ledger(host, &ledger_path(host)?)?;
    let known = ledger.len();
    let its_own = packages::installed_paths(host, package)?;
    for path in coming {
        let found = host.root.entry(path);
        // A link to a directory, as /bin is, stays where it is.
        let is_directory = host.root.metadata(path).is_some_and(|it| it.is_dir());
        let is_file = found.is_some_and(|it| it.is_file() || it.is_symlink()) && !is_directory;
        if is_file && !its_own.contains(path) && !ledger.contains_key(path) {
            host.root.make_private_dir(&folder(host)?)?;
            host.root.copy(path, &copy_path(host, path)?)?;
            ledger.insert(path.clone(), package.into());
        }
    }
    if ledger.len() == known {
        return Ok(());
    }
    Mark::Note(ledger_path(host)?, json!(ledger).to_string()).perform(context)
}

/// The kept files whose package has gone, or no longer has them.
pub fn due(host: &Host) -> Result<Vec<PutBack>> {
    let ledger: Ledger = state::read_ledger(host, &ledger_path(host)?)?;
    let mut due = Vec::new();
    for package in ledger.values().collect::<BTreeSet<_>>() {
        let its_own = packages::installed_paths(host, package)?;
        for (path, owner) in &ledger {
            if owner == package && !its_own.contains(path) {
                due.push(PutBack(path.clone()));
            }
        }
    }
    Ok(due)
}

pub struct PutBack(String);

display!(
    PutBack,
    |Self(path)| "put back {path}, which a package wrote over"
);

impl Action for PutBack {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let copy = copy_path(host, &self.0)?;
        host.root.copy(&copy, &self.0)?;
        let mut ledger: Ledger = state::read_ledger(host, &ledger_path(host)?)?;
        ledger.remove(&self.0);
        Mark::Note(ledger_path(host)?, json!(ledger).to_string()).perform(context)?;
        host.root.remove(&copy)
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Write(&self.0, None)
    }
}
