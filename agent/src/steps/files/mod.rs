//! Puts the manifest's files in place, and takes back those that it no longer has.

mod owner;
mod placement;

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{Digest, File, Source, report::Code, text};
use placement::Content;
pub use placement::Placement;

use super::{Context, restart::Debt, services};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Attributes, Root},
};

/// The digest of each file that the agent has written, by path.
const LEDGER: &str = "/var/lib/nodeprep/files.json";
/// What stood at those paths before.
const ORIGINALS: &str = "/var/lib/nodeprep/originals";

/// Present from before packages are installed until the files have been looked at again.
pub(super) const RECHECK: &str = "/run/nodeprep/owed/files";

type Ledger = BTreeMap<String, Digest>;

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (root, files) = (&context.host.root, &context.manifest().files);
    let saved = root.read(LEDGER)?.map(|json| serde_json::from_slice::<Ledger>(&json).ok());
    let is_damaged = saved == Some(None);
    // Of a damaged ledger, only the files whose originals are kept are known to be ours.
    let replaced = files.keys().filter(|path| root.entry(&original(path)).is_some());
    let salvaged = || replaced.filter_map(|path| Some((path.clone(), digest_of(root, path)?))).collect();
    let before: Ledger = saved.map(|ledger| ledger.unwrap_or_else(salvaged)).unwrap_or_default();
    let wanted: Vec<_> = files.iter().filter(|(_, file)| !(context.is_baking && file.secret().is_some())).collect();
    let mut plan = Plan::about(match wanted[..] {
        [] => String::new(),
        [(path, _)] => path.clone(),
        _ => text::count(wanted.len(), "file"),
    });

    let (mut ledger, mut writes, mut restarts) = (before.clone(), Vec::new(), BTreeSet::new());
    for (path, file) in wanted {
        let Some((digest, placement)) = placement(context, &mut plan, path, file)? else { continue };
        let found = root.entry(path);
        if found.as_ref().is_some_and(|found| !found.is_file() && !found.is_symlink()) {
            let message = format!("{path} is a directory or a device, and is left alone; give the path of a file");
            return Err(Failure::new(Code::Io, message));
        }
        let fits = |found: &std::fs::Metadata| {
            let (found, wanted) = (Attributes::of(found), placement.attributes);
            found.mode == wanted.mode && wanted.owner.is_none_or(|owner| found.owner == Some(owner))
        };
        if found.as_ref().is_some_and(fits) && holds(root, path, digest) {
            plan.in_place = true;
            continue;
        }
        if found.is_some() && !before.contains_key(path) {
            plan.push(Action::Keep(path.clone()));
        }
        ledger.insert(path.clone(), digest);
        restarts.extend(&file.restart);
        writes.push(Action::Place(placement.into()));
    }
    let mut withdrawals = Vec::new();
    for (path, digest) in before.iter().filter(|(path, _)| !files.contains_key(*path)) {
        // What someone has changed since is theirs now.
        match (root.entry(&original(path)).is_some(), holds(root, path, *digest)) {
            (true, is_ours) if is_ours || root.entry(path).is_none() => withdrawals.push(Action::Restore(path.clone())),
            (true, _) if same(root, path, &original(path)) => withdrawals.push(Action::Remove(original(path))),
            (false, true) => withdrawals.push(Action::Remove(path.clone())),
            _ => {}
        }
    }

    let is_unit = |action: &Action| match action {
        Action::Remove(path) => path.contains("/systemd/"),
        other => other.written().is_some_and(|path| path.contains("/systemd/")),
    };
    plan.actions.extend(writes.iter().chain(&withdrawals).any(is_unit).then_some(Action::Later(Debt::Reload)));
    plan.actions.extend(restarts.into_iter().filter(|_| !context.is_baking).map(|unit| services::restart_later(unit)));
    // A file enters the ledger before it is written, and leaves after it is gone.
    plan.actions.extend((is_damaged || ledger != before).then(|| record(&ledger)));
    plan.actions.extend(writes.into_iter().chain(withdrawals));
    if ledger.keys().any(|path| !files.contains_key(path)) {
        ledger.retain(|path, _| files.contains_key(path));
        plan.push(record(&ledger));
    }
    Ok(plan)
}

/// A package may have overwritten a file, which has to come first since it may name the package's source.
pub(super) fn after_packages(context: Context) -> Result<Plan> {
    if !context.host.root.exists(RECHECK) {
        return Ok(Plan::default());
    }
    let mut actions = plan(context)?.actions;
    actions.push(Action::Unmark(RECHECK.into()));
    Ok(Plan { actions, ..Plan::default() })
}

/// The file as it is to be, with its digest. `None` while its secret has not been fetched.
fn placement(context: Context, plan: &mut Plan, path: &str, file: &File) -> Result<Option<(Digest, Placement)>> {
    let bytes = |bytes: Vec<u8>| (Digest::of(&bytes), Content::Bytes(bytes));
    let (digest, content) = match &file.source {
        Source::Text(text) => bytes(text.clone().into()),
        Source::Base64(encoded) => bytes(text::from_base64(encoded).unwrap_or_default()),
        Source::Download { url, sha256 } => {
            (*sha256, Content::Download { url: url.clone(), sha256: *sha256, route: context.route.clone() })
        }
        Source::Secret(secret) => match context.secret(plan, secret)? {
            Some(value) => bytes(value),
            None => return Ok(None),
        },
    };
    // A scratch root belongs to whoever made it.
    let owner = || owner::ids(&context.host.root, file.owner.as_deref().unwrap_or("0:0"), path);
    let owner = context.host.is_live().then(owner).transpose()?;
    Ok(Some((digest, Placement { path: path.into(), content, attributes: Attributes { mode: file.mode, owner } })))
}

/// The digest of the plain file at `path`, if that is one.
fn digest_of(root: &Root, path: &str) -> Option<Digest> {
    root.entry(path).filter(|found| found.is_file())?;
    Digest::of_stream(root.open(path).ok()?).ok()
}

fn holds(root: &Root, path: &str, digest: Digest) -> bool {
    digest_of(root, path) == Some(digest)
}

/// Whether one is a copy of the other, as a file or as a link.
fn same(root: &Root, one: &str, other: &str) -> bool {
    let look = |path| (root.entry(path).as_ref().map(Attributes::of), root.read_link(path), digest_of(root, path));
    look(one) == look(other)
}

fn record(ledger: &Ledger) -> Action {
    Action::Write { path: LEDGER.into(), content: serde_json::json!(ledger).to_string().into(), mode: 0o600 }
}

fn original(path: &str) -> String {
    format!("{ORIGINALS}{path}")
}

/// The action that keeps the file at `path`, unless an earlier one is kept.
pub(super) fn keeping(root: &Root, path: &str) -> Option<Action> {
    (root.entry(path).is_some() && root.entry(&original(path)).is_none()).then(|| Action::Keep(path.into()))
}

/// The folder is private, as the original's may have been. An earlier copy gets a number.
pub(crate) fn keep(root: &Root, path: &str) -> Result<()> {
    root.make_private_dir(ORIGINALS)?;
    let copy = original(path);
    if same(root, path, &copy) {
        return Ok(());
    }
    let mut numbered = (1..).map(|number| format!("{copy}.~{number}~"));
    let free = numbered.find(|name| root.entry(name).is_none() || same(root, name, &copy));
    if let Some(free) = free.filter(|_| root.entry(&copy).is_some()) {
        root.copy(&copy, &free)?;
    }
    root.copy(path, &copy)
}

pub(crate) fn restore(root: &Root, path: &str) -> Result<()> {
    root.copy(&original(path), path)?;
    root.remove(&original(path))
}
