//! Adds roots to Debian's trust store without `update-ca-certificates`, which starts several
//! programs for each of some 140 roots and so takes longer than all other steps together.
//!
//! The result is the tool's own: the same bundle, and the same links. Wherever that is in doubt,
//! the tool runs instead.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::certs::{self, Certificate};

use crate::{action::Action, host::Root};

pub(super) const ANCHORS: &str = "/usr/local/share/ca-certificates";
pub(super) const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The bundle, while it is being written.
pub(super) const DRAFT: &str = "/etc/ssl/certs/.ca-certificates.crt.nodeprep-draft";
const LINKS: &str = "/etc/ssl/certs";
/// Lists the distribution's roots that are trusted.
const CHOICE: &str = "/etc/ca-certificates.conf";
const SHIPPED: &str = "/usr/share/ca-certificates";
/// Programs that the tool tells of each change, such as Java's.
const HOOKS: &str = "/etc/ca-certificates/update.d";

/// The actions that follow the writing of the `new` anchors, or `None` if the tool has to run.
pub(super) fn additions(root: &Root, new: &BTreeMap<&String, &Certificate>) -> Option<Vec<Action>> {
    root.list(HOOKS).ok().filter(Vec::is_empty)?;
    let text = |path: String| {
        let text = String::from_utf8(root.read(&path).ok()??).ok()?;
        Some(if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" })
    };
    let choice = root.peek(CHOICE)?;
    let chosen = choice.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
    let shipped: String = chosen.map(|name| text(format!("{SHIPPED}/{name}"))).collect::<Option<_>>()?;
    let mut local = BTreeMap::new();
    for name in root.list(ANCHORS).ok()? {
        root.metadata(&format!("{ANCHORS}/{name}")).filter(|found| found.is_file() && !new.contains_key(&name))?;
        if name.ends_with(".crt") {
            local.insert(name.clone(), text(format!("{ANCHORS}/{name}"))?);
        }
    }
    // Someone has changed the sources since the tool last ran, or has added to the bundle by hand.
    let (before, found) = (local.values().fold(shipped.clone(), |all, pem| all + pem), root.peek(BUNDLE)?);
    let roots = |bundle| certs::fingerprints(bundle).collect::<BTreeSet<_>>();
    if before != found && roots(&before) != roots(&found) {
        return None;
    }

    let (mut actions, mut taken) = (Vec::new(), BTreeSet::new());
    for (name, certificate) in new {
        let (hash, pem_name) = (certificate.openssl_hash()?, format!("{}.pem", name.strip_suffix(".crt")?));
        let is_free = |path: &String| root.entry(path).is_none() && taken.insert(path.clone());
        let by_hash = (0..).map(|number| format!("{LINKS}/{hash}.{number}")).find(is_free)?;
        actions.push(Action::Link { path: format!("{LINKS}/{pem_name}"), target: format!("{ANCHORS}/{name}") });
        actions.push(Action::Link { path: by_hash, target: pem_name });
        local.insert((*name).clone(), certificate.pem());
    }
    let content = local.values().fold(shipped, |all, pem| all + pem).into();
    actions.push(Action::Write { path: BUNDLE.into(), content, mode: 0o644 });
    Some(actions)
}
