//! Remembers the rpms of an installation that failed or was cut off.
//!
//! rpm lists a package as installed although its script has failed, so a second attempt would find nothing to do.
//! dpkg keeps such a state by itself.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::layout::paths;
use serde_json::json;

use crate::{
    Result,
    engine::{Action, Context, actions::Mark},
    platform::{Host, packages, state},
};

/// By what asked for them, which is an entry of `packages` or the path of a package file. Each is `NAME-VERSION`.
type Ledger = BTreeMap<String, BTreeSet<String>>;

/// What a record says of such an entry.
pub const OBSERVED: &str = "its installation has not ended well";

fn read(host: &Host) -> Result<Ledger> {
    state::read_ledger(host, paths::UNFINISHED_PACKAGES)
}

/// The packages that an earlier attempt at `request` has left installed.
pub fn left_by(host: &Host, request: &str) -> Result<Vec<String>> {
    let mut left = Vec::new();
    for package in read(host)?.remove(request).into_iter().flatten() {
        if !packages::find(host, &package)?.is_empty() {
            left.push(package);
        }
    }
    Ok(left)
}

/// Notes the packages that are about to be installed for `request`.
pub fn begin(context: &mut Context, request: &str, coming: Vec<String>) -> Result<()> {
    let mut ledger = read(context.host)?;
    ledger.entry(request.into()).or_default().extend(coming);
    write(context, &ledger)
}

/// Forgets them, once all have been installed well.
pub fn end(context: &mut Context, requests: &[String]) -> Result<()> {
    let mut ledger = read(context.host)?;
    ledger.retain(|request, _| !requests.contains(request));
    write(context, &ledger)
}

fn write(context: &mut Context, ledger: &Ledger) -> Result<()> {
    let path = paths::UNFINISHED_PACKAGES.into();
    if ledger.is_empty() {
        Mark::Clear(path).perform(context)
    } else {
        Mark::Note(path, json!(ledger).to_string()).perform(context)
    }
}
