//! Puts certificates into the system's trust store.

mod debian;

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    Digest,
    certs::{self, Certificate},
    report::Code,
};

use super::{Context, restart::Debt};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Command, Host, Root},
};

/// Present from before the anchors change until the bundle has been rebuilt from them.
const PENDING: &str = "/var/lib/nodeprep/certs.pending";

/// One family's trust store.
struct Store {
    family: &'static [&'static str],
    anchors: &'static str,
    tool: &'static [&'static str],
    /// Added to it after a removal, which would otherwise leave dangling links.
    after_removal: &'static [&'static str],
    bundle: &'static str,
    /// Whether the tool leaves out of the bundle what cannot vouch for a TLS server.
    filters: bool,
}

const STORES: [Store; 2] = [
    Store {
        family: &["amzn", "fedora", "rhel", "centos"],
        anchors: "/etc/pki/ca-trust/source/anchors",
        tool: &["update-ca-trust", "extract"],
        after_removal: &[],
        bundle: "/etc/pki/tls/certs/ca-bundle.crt",
        filters: true,
    },
    Store {
        family: &["debian", "ubuntu"],
        anchors: debian::ANCHORS,
        tool: &["update-ca-certificates"],
        after_removal: &["--fresh"],
        bundle: debian::BUNDLE,
        filters: false,
    },
];

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, root) = (context.host, &context.host.root);
    let wanted = anchor_files(&context.manifest().certs)?;
    let store = match store(host) {
        Ok(store) => store,
        Err(_) if wanted.is_empty() => return Ok(Plan::default()),
        Err(failure) => return Err(failure),
    };
    let mut plan = Plan::about(summary(&wanted));
    let (mut changes, mut new) = (Vec::new(), BTreeMap::new());
    for (name, certificate) in &wanted {
        if let Some(write) = plan.need_file(root, &format!("{}/{name}", store.anchors), certificate.pem(), 0o644)? {
            changes.push(write);
            new.insert(name, certificate);
        }
    }
    for name in root.list(store.anchors)? {
        let path = format!("{}/{name}", store.anchors);
        if !wanted.contains_key(&name) && is_ours(root, &path, &name) {
            changes.push(Action::Remove(path));
        }
    }
    if !changes.is_empty() || root.exists(PENDING) || !bundle_has(root, store, wanted.values()) {
        let may_have_removed = root.exists(PENDING) || changes.iter().any(|change| matches!(change, Action::Remove(_)));
        let options = store.after_removal.iter().filter(|_| may_have_removed);
        let only_adds = host.is_live() && store.bundle == debian::BUNDLE && !may_have_removed && !new.is_empty();
        let shortcut = only_adds.then(|| debian::additions(root, &new)).flatten();
        let tool = Action::Run(Command::new(store.tool.iter().chain(options).copied()));
        plan.push(Action::Mark(PENDING.into()));
        // A run that was cut off may have left this, and Go trusts every file in that directory.
        plan.actions.extend(root.exists(debian::DRAFT).then(|| Action::Remove(debian::DRAFT.into())));
        plan.actions.extend(changes.into_iter().chain(shortcut.unwrap_or(vec![tool])));
        plan.push(Action::Later(Debt::NewRoots));
        plan.push(Action::Unmark(PENDING.into()));
    }
    Ok(plan)
}

/// The file that holds all the system's roots.
pub(super) fn bundle(host: &Host) -> Option<&'static str> {
    store(host).ok().map(|store| store.bundle)
}

fn store(host: &Host) -> Result<&'static Store> {
    let names = host.distribution();
    let known = names.iter().find_map(|name| STORES.iter().find(|store| store.family.contains(&name.as_str())));
    known.ok_or_else(|| {
        let found = names.first().map_or("names no distribution".into(), |name| format!("says `{name}`"));
        Failure::new(
            Code::WrongImage,
            format!("/etc/os-release {found}; certificates need an image of the RPM or Debian family"),
        )
    })
}

/// One file for each distinct certificate, since Debian's tool takes no bundles.
fn anchor_files(bundles: &BTreeMap<String, String>) -> Result<BTreeMap<String, Certificate>> {
    let (mut files, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for (name, pem) in bundles {
        for certificate in certs::read(pem.as_bytes()).map_err(Failure::rule(Code::ManifestInvalid, name))? {
            if seen.insert(certificate.fingerprint()) {
                files.insert(format!("nodeprep-{name}{}", suffix(certificate.fingerprint())), certificate);
            }
        }
    }
    Ok(files)
}

fn suffix(fingerprint: Digest) -> String {
    format!("-{}.crt", fingerprint.short())
}

/// A file is ours if it is named for its own content, which no other file is by chance.
fn is_ours(root: &Root, path: &str, name: &str) -> bool {
    name.starts_with("nodeprep-")
        && root
            .peek(path)
            .is_some_and(|pem| certs::fingerprints(&pem).any(|fingerprint| name.ends_with(&suffix(fingerprint))))
}

fn bundle_has<'a>(root: &Root, store: &Store, wanted: impl Iterator<Item = &'a Certificate>) -> bool {
    let expected = wanted.filter(|certificate| !store.filters || (certificate.is_ca && certificate.for_servers));
    let mut missing: BTreeSet<Digest> = expected.map(Certificate::fingerprint).collect();
    if !missing.is_empty() {
        for fingerprint in certs::fingerprints(&root.peek(store.bundle).unwrap_or_default()) {
            missing.remove(&fingerprint);
        }
    }
    missing.is_empty()
}

fn summary(wanted: &BTreeMap<String, Certificate>) -> String {
    let subjects: Vec<&str> = wanted.values().map(|certificate| certificate.subject.as_str()).collect();
    match subjects.len() {
        0 => String::new(),
        1..=3 => format!("trust {}", subjects.join(" and ")),
        count => format!("trust {count} certificates"),
    }
}
