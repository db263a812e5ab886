//! Certificates to trust.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Digest, Problem,
    certs::{self, Certificate},
    image::Image,
    problem::Problems,
    rules,
    section::{Claim, Entry, Section, step_if_used},
};

/// PEM bundles by name.
#[derive(Clone, Copy)]
pub struct Certs<'a>(pub &'a BTreeMap<String, String>);

impl Certs<'_> {
    /// One file for each distinct certificate, by its name in the trust store. Debian's tool takes no bundles.
    pub fn anchors(&self) -> Result<BTreeMap<String, Certificate>, Problem> {
        let mut files = BTreeMap::new();
        let mut seen = BTreeSet::new();
        for (name, pem) in self.0 {
            for certificate in certs::read(pem.as_bytes()).map_err(|problem| problem.at(name))? {
                if seen.insert(certificate.fingerprint()) {
                    files.insert(
                        format!("nodeprep-{name}{}", suffix(certificate.fingerprint())),
                        certificate,
                    );
                }
            }
        }
        Ok(files)
    }
}

fn suffix(fingerprint: Digest) -> String {
    format!("-{}.crt", fingerprint.short())
}

/// An anchor is ours if it is named for its own content, which no other file is by chance.
pub fn is_our_anchor(name: &str, pem: &str) -> bool {
    name.starts_with("nodeprep-")
        && certs::fingerprints(pem).any(|fingerprint| name.ends_with(&suffix(fingerprint)))
}

impl Section for Certs<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        problems.each("certs", self.0.keys(), rules::entry_name);
        problems.each("certs", self.0.values(), |pem| certs::read(pem.as_bytes()));
    }

    fn claims(&self, image: &Image) -> Vec<Claim> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let store = &image.family.trust_store;
        let anchors = self
            .anchors()
            .unwrap_or_default()
            .into_keys()
            .map(|name| format!("{}/{name}", store.anchors));
        // A file in the place of a link would cut its readers off from the bundle.
        let bundles = store.bundle_links.iter().chain([&store.bundle]);
        anchors
            .chain(bundles.map(ToString::to_string))
            .map(|path| Claim::file("certs", path))
            .collect()
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("certs", !self.0.is_empty())
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(name, pem): (&String, &String)| {
            let describe =
                |one: &Certificate| format!("{}, until {}", one.subject, one.not_after.date());
            let lines = match certs::read(pem.as_bytes()) {
                Ok(found) => found.iter().map(describe).collect(),
                Err(problem) => vec![problem.what],
            };
            let lines = lines.iter().map(|line| format!("{name}: {line}"));
            Entry::with_lines("cert", name, pem, lines.collect())
        };
        self.0.iter().map(entry).collect()
    }
}
