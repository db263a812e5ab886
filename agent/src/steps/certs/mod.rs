//! Puts certificates into the system's trust store.

mod debian;

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    Digest,
    certs::{Certificate, fingerprints},
    image::TrustStore,
    layout::paths,
    report::Code,
    section::Section,
    sections::certs::{self, is_our_anchor},
};

use crate::{
    Failure, Result,
    engine::{
        Bake, Declaration, Plan, Resource, Spec, Step, UnderPods,
        actions::{Mark, Remove, Run},
    },
    platform::Host,
    platform::stages::Stage,
    sys::{Command, FileState, pending::Pending},
};

pub struct Certs<'a> {
    pub spec: Spec<'a>,
    pub section: certs::Certs<'a>,
}

pub struct Facts {
    store: &'static TrustStore,
    /// Each wanted certificate, and the file that is to hold it.
    anchors: Vec<(FileState, Certificate)>,
    /// Anchors of ours that are no longer wanted.
    dropped: Vec<String>,
    in_bundle: BTreeSet<Digest>,
    was_cut_off: bool,
    has_draft: bool,
    /// Present where roots can be added without the tool.
    debian: Option<debian::Store>,
}

impl Step for Certs<'_> {
    /// `None` on an image of no known family, where no certificate is wanted.
    type Facts = Option<Facts>;

    fn declare(&self) -> Declaration {
        Declaration {
            provides: &[Resource::TrustStore],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            stage: Stage::Network,
            ..Declaration::named("certs")
        }
        .owning(self.section.claims(self.spec.image()), &[debian::LINKS])
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        let root = &host.root;
        let wanted = self
            .section
            .anchors()
            .map_err(Failure::rule(Code::ManifestInvalid, "certs"))?;
        let store = match host.family() {
            Ok(family) => &family.trust_store,
            Err(_) if wanted.is_empty() => return Ok(None),
            Err(why) => {
                let message =
                    format!("{why}; certificates need an image of the RPM or Debian family");
                return Err(Failure::new(Code::WrongImage, message));
            }
        };
        let path = |name: &String| format!("{}/{name}", store.anchors);
        let is_dropped = |name: &&String| {
            !wanted.contains_key(*name)
                && root
                    .peek(&path(name))
                    .is_some_and(|pem| is_our_anchor(name, &pem))
        };
        let dropped = root
            .list(store.anchors)?
            .iter()
            .filter(is_dropped)
            .map(path)
            .collect();
        let mut bundle = String::new();
        if !wanted.is_empty()
            && let Some(text) = root.peek(store.bundle)
        {
            bundle = text;
        }
        let mut anchors = Vec::new();
        for (name, certificate) in wanted {
            anchors.push((root.observe(path(&name))?, certificate));
        }
        let has_new = anchors.iter().any(|(file, _)| !file.exists());
        Ok(Some(Facts {
            store,
            anchors,
            dropped,
            in_bundle: fingerprints(&bundle).collect(),
            was_cut_off: root.exists(paths::CERTS_PENDING),
            has_draft: root.exists(debian::DRAFT),
            debian: if has_new && host.runs_programs() {
                debian::Store::observe(root, store, &bundle)
            } else {
                None
            },
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(facts) = facts else {
            return Ok(Plan::default());
        };
        let store = facts.store;
        let mut changes = Plan::default();
        let mut new = BTreeMap::new();
        let mut is_in_bundle = true;
        for (file, certificate) in &facts.anchors {
            let belongs = !store.filters || (certificate.is_ca && certificate.for_servers);
            if belongs && !facts.in_bundle.contains(&certificate.fingerprint()) {
                is_in_bundle = false;
                self.note(&mut changes, certificate, "not in the system's bundle");
            }
            if changes.file(file, Some(&certificate.pem())) {
                new.insert(file.path.as_str(), certificate);
                self.note(&mut changes, certificate, "its file is missing or changed");
            }
        }
        let mut plan = Plan {
            in_place: changes.in_place,
            ..Plan::about(summary(&facts.anchors))
        };
        let may_have_removed = facts.was_cut_off || !facts.dropped.is_empty();
        if new.is_empty() && !may_have_removed && is_in_bundle {
            return Ok(plan);
        }

        plan.push(Mark::Set(paths::CERTS_PENDING.into()));
        // A run that was cut off may have left this, and Go trusts every file in that directory.
        // Source: golang/go, `loadSystemRoots` in `src/crypto/x509/root_unix.go`.
        if facts.has_draft {
            plan.push(Remove(debian::DRAFT.into()));
        }
        plan.append(changes);
        for path in facts.dropped {
            plan.push(Remove(path));
        }
        // Only the tool takes roots out.
        let additions = match facts.debian {
            Some(debian) if !may_have_removed => debian.add(&new),
            _ => None,
        };
        match additions {
            Some(additions) => plan.append(additions),
            None => {
                let options = if may_have_removed {
                    store.after_removal
                } else {
                    &[]
                };
                plan.push(Run::tool(Command::new(
                    store.tool.iter().chain(options).copied(),
                )));
            }
        }
        // Go programs read the system's roots once.
        // Source: golang/go, `systemRootsPool` in `src/crypto/x509/root.go`.
        let daemons = Pending::restart_all(self.spec.image().daemons);
        plan.defer(
            daemons,
            "restart containerd and other daemons that hold the old roots",
        );
        plan.push(Mark::Clear(paths::CERTS_PENDING.into()));
        Ok(plan)
    }
}

impl Certs<'_> {
    /// Several entries may hold the same certificate.
    fn note(&self, plan: &mut Plan, certificate: &Certificate, observed: &str) {
        for (name, pem) in self.section.0 {
            if fingerprints(pem).any(|held| held == certificate.fingerprint()) {
                plan.differs(name, observed);
            }
        }
    }
}

fn summary(anchors: &[(FileState, Certificate)]) -> String {
    let subjects: Vec<&str> = anchors
        .iter()
        .map(|(_, certificate)| certificate.subject.as_str())
        .collect();
    match subjects.len() {
        0 => String::new(),
        1..=3 => format!("trust {}", subjects.join(" and ")),
        count => format!("trust {count} certificates"),
    }
}
