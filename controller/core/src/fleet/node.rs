//! Turns a merged `[node]` into a manifest's steps, inlining the files that it names.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    MAX_MANIFEST_BYTES, Manifest, Problem, Script, Source,
    certs::{self, Certificate},
};
use time::OffsetDateTime;

use super::{
    Compute, breakage::Breakage, disks, end_of_life, field::Field, file_edits, hardening,
    keys::NodeKeys, kubelet, mirrors, node_files, owners, package_files, proxy, scripts,
    shell::Calls, system, tree::Setting,
};
use crate::{
    diagnostics::{Diagnostics, Place},
    expiry,
};

/// Remembers each certificate, file and script by its place, since many groups inherit the same ones.
pub struct NodeReader {
    now: OffsetDateTime,
    bundles: BTreeMap<Place, Option<String>>,
    files: node_files::Cache,
    /// A baseline's script has the `env` of whichever controls a group applies, so those places are in the key.
    scripts: BTreeMap<Vec<Place>, Option<(Script, Calls)>>,
    checks: hardening::Parsed,
    breakage: Breakage,
}

impl NodeReader {
    pub fn new(now: OffsetDateTime) -> Self {
        Self {
            now,
            bundles: BTreeMap::new(),
            files: BTreeMap::new(),
            scripts: BTreeMap::new(),
            checks: hardening::Parsed::new(),
            breakage: Breakage::default(),
        }
    }

    pub fn read(
        &mut self,
        node: Field<NodeKeys>,
        compute: &Compute,
        manifest: &mut Manifest,
        found: &mut Diagnostics,
    ) {
        let mut budget = Budget(Some(MAX_MANIFEST_BYTES));
        for (name, entry) in node.certs().entries() {
            let Some(source) = entry.file().given().or(entry.pem().given()) else {
                found.error(
                    entry.at(),
                    Problem::new(
                        format!("the certificate `{name}` has no content"),
                        "add `file` or `pem`",
                    ),
                );
                continue;
            };
            let bundle = self.bundles.entry(source.at).or_insert_with(|| {
                bundle(name, entry.file().text(), source, true, self.now, found)
            });
            if !budget.spend(bundle.as_ref().map_or(0, String::len), source.at, found) {
                return;
            }
            if let Some(pem) = bundle {
                manifest.certs.insert(name.clone(), pem.clone());
            }
        }
        for (registry, entry) in node.mirrors().entries() {
            let mut certificates = |file: Field<String>, pem: Field<String>, needs_ca| {
                let source = file.given().or(pem.given())?;
                let read = || bundle(registry, file.text(), source, needs_ca, self.now, found);
                self.bundles.entry(source.at).or_insert_with(read).clone()
            };
            let ca = certificates(entry.ca(), entry.ca_pem(), true);
            let client_cert = certificates(entry.client_cert(), entry.client_cert_pem(), false);
            if !budget.spend(
                ca.iter().chain(&client_cert).map(String::len).sum(),
                entry.at(),
                found,
            ) {
                return;
            }
            // containerd looks a registry up as the image's name spells it, and the usual spelling is lower case.
            let name = registry.to_lowercase();
            let has_agent = manifest.os.image().runs_agent();
            let mirror = mirrors::read(&name, entry, ca, client_cert, has_agent, found);
            if manifest.mirrors.insert(name.clone(), mirror).is_some() {
                found.error(
                    entry.at(),
                    Problem::new(
                        format!("`{name}` has two mirrors, spelt differently"),
                        "keep one of them",
                    ),
                );
            }
        }
        manifest.disks = disks::read(node, compute, found);
        for (path, entry) in node.files().entries() {
            if file_edits::is_edit(entry) {
                if let Some(edit) = file_edits::read(path, entry, found) {
                    manifest.file_edits.insert(path.clone(), edit);
                }
                continue;
            }
            let Some(file) = node_files::read(path, entry, &mut self.files, found) else {
                continue;
            };
            if let Source::Text(inlined) | Source::Base64(inlined) = &file.source
                && !budget.spend(inlined.len(), entry.at(), found)
            {
                return;
            }
            manifest.files.insert(path.clone(), file);
        }
        for entry in node.scripts().items() {
            let mut places = vec![entry.at()];
            places.extend(entry.env().entries().map(|(_, value)| value.at()));
            let read = self
                .scripts
                .entry(places)
                .or_insert_with(|| scripts::read(entry, found));
            let Some((script, calls)) = read else {
                continue;
            };
            if !budget.spend(script.run.len(), entry.at(), found) {
                return;
            }
            if let Some(problem) = calls.problem(&script.name, manifest.os, script.phase) {
                found.warn(entry.run().place().unwrap_or(entry.file().at()), problem);
            }
            found.check(entry.phase().at(), scripts::sees_files(script, manifest));
            manifest.scripts.push(script.clone());
        }
        if let Some(last) = node.scripts().items().last() {
            scripts::check_time(&manifest.scripts, last.timeout().at(), found);
        }
        if let Some(entry) = node.kubelet().if_given() {
            manifest.kubelet = kubelet::read(entry, manifest.os, found);
        }
        manifest.proxy = node
            .proxy()
            .if_given()
            .and_then(|entry| proxy::read(entry, found));
        manifest.on_failure = node.on_failure().value();
        manifest.package_files = package_files::read(node, compute, found);
        system::read(node, manifest, found);
        hardening::read(node, manifest, &mut self.checks, found);
        file_edits::check_patterns(node, manifest, found);
        self.breakage.check(node, manifest, found);
        end_of_life::check(node, manifest.os, found);
        owners::check(node, manifest, found);
    }
}

/// The bytes that one manifest may still inline. Once they run out, no further file is read for it.
struct Budget(Option<usize>);

impl Budget {
    /// Returns whether they fit.
    fn spend(&mut self, bytes: usize, at: Place, found: &mut Diagnostics) -> bool {
        self.0 = self.0.and_then(|left| left.checked_sub(bytes));
        if self.0.is_none() {
            let what = "with this, the manifest is over the limit of 16 MiB";
            found.error(
                at,
                Problem::new(
                    what,
                    "have the node fetch large files, with `url` and `sha256`",
                ),
            );
        }
        self.0.is_some()
    }
}

/// The certificates in `file`, or else in the text of `source`, as clean PEM.
fn bundle(
    name: &str,
    file: Option<&str>,
    source: &Setting,
    needs_ca: bool,
    now: OffsetDateTime,
    found: &mut Diagnostics,
) -> Option<String> {
    let read = match file {
        Some(file) => found
            .read(&found.path_from(source.at, file), MAX_MANIFEST_BYTES)
            .and_then(|bytes| certs::read(&bytes).map_err(|problem| problem.at(file))),
        // What is not a certificate may be a key.
        None => certs::read(source.as_text()?.as_bytes())
            .map_err(|problem| problem.at(format!("`{name}`")))
            .inspect_err(|_| found.conceal(source.at)),
    };
    let certificates = found.check(source.at, read)?;
    // A bundle of many may well hold one that has run out. One that holds no other is of no use to any node.
    let is_useless = certificates
        .iter()
        .all(|certificate| certificate.not_after < now);
    for certificate in &certificates {
        let about = format!("`{name}`: the certificate {}", certificate.subject);
        if let Some(expiry) = expiry::of_certificate(certificate, now) {
            let problem = Problem::new(
                format!("{about} {expiry}"),
                "replace it with the current one",
            );
            if is_useless {
                found.error(source.at, problem)
            } else {
                found.warn(source.at, problem)
            }
        }
        if needs_ca && !certificate.is_ca {
            found.warn(
                source.at,
                Problem::new(
                    format!("{about} is not a CA"),
                    "give the CA that issued it; Amazon Linux leaves any other out of its bundle",
                ),
            );
        }
    }
    Some(certificates.iter().map(Certificate::pem).collect())
}
