//! Packages that are installed from a file of their own, such as a vendor's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{files, packages};
use crate::{
    Digest,
    image::Image,
    problem::Problems,
    section::{Entry, Section, step_if_used},
};

/// The name of its step.
pub const STEP: &str = "package-files";

/// Package files by name.
#[derive(Clone, Copy)]
pub struct PackageFiles<'a>(pub &'a BTreeMap<String, PackageFile>);

/// One rpm or deb for each architecture. A node whose architecture has none does not join.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackageFile {
    /// The file for Intel and AMD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub x86_64: Option<Download>,
    /// The file for Graviton.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aarch64: Option<Download>,
}

/// Where a package file is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    /// An `https`, `http` or `s3` URL.
    pub url: String,
    /// What it must hash to.
    pub sha256: Digest,
}

impl PackageFile {
    /// Each file, with its architecture as `uname -m` spells it.
    pub fn downloads(&self) -> impl Iterator<Item = (&'static str, &Download)> {
        let Self { x86_64, aarch64 } = self;
        [("x86_64", x86_64), ("aarch64", aarch64)]
            .into_iter()
            .filter_map(|(architecture, download)| Some((architecture, download.as_ref()?)))
    }

    /// The file for one architecture.
    pub fn download_for(&self, architecture: &str) -> Option<&Download> {
        let (_, download) = self.downloads().find(|(it, _)| *it == architecture)?;
        Some(download)
    }
}

impl Section for PackageFiles<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        for (name, file) in self.0 {
            problems.check("package_files", packages::name(name));
            problems.require(
                "package_files",
                file.downloads().next().is_some(),
                "it has no file for any architecture",
            );
            for (_, download) in file.downloads() {
                problems.check("package_files", files::download_url(&download.url));
            }
        }
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used(STEP, !self.0.is_empty())
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(name, file): (&String, &PackageFile)| {
            let mut lines = Vec::new();
            for (architecture, Download { url, sha256 }) in file.downloads() {
                let hash = sha256.short();
                lines.push(format!("{name} for {architecture}: {url}, hash {hash}"));
            }
            Entry::with_lines("package file", name, file, lines)
        };
        self.0.iter().map(entry).collect()
    }
}
