//! What a node says that it runs: its kernel, its packages and any blocked module. And their counts over all nodes.

use std::collections::BTreeMap;

use nodeprep_manifest::{proof::Record, string_enum};
use serde::Serialize;

use super::{Expected, Verdict};

const UNKNOWN: &str = "unknown";
/// The node has looked for the package, and has no version to give.
const NOT_FOUND: &str = "not found";

string_enum! {
    /// How much a node's facts say of the present.
    Age {
        Recent = "recent",
        /// They are from a check that no longer counts.
        Stale = "stale",
        /// It has no record, or its agent is too old to give them.
        Unknown = "unknown",
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Facts {
    #[serde(rename = "facts")]
    pub age: Age,
    pub kernel: String,
    /// Each that the node names, or that the file has for its group.
    pub packages: BTreeMap<String, String>,
    /// The blocked modules that it still has. Absent if that is not known.
    pub exposed: Option<Vec<String>>,
}

impl Facts {
    pub const HEADINGS: [&'static str; 3] = ["Kernel", "Packages", "Still exposed"];

    pub(super) fn new(
        record: Option<&Record>,
        expected: Option<&Expected>,
        verdict: Verdict,
    ) -> Self {
        let mut facts = Self {
            age: Age::Unknown,
            kernel: UNKNOWN.into(),
            packages: BTreeMap::new(),
            exposed: None,
        };
        let mut has_looked_for_packages = false;
        if let Some(record) = record.filter(|record| gives_facts(record)) {
            facts.age = match verdict {
                Verdict::Stale => Age::Stale,
                Verdict::Proven
                | Verdict::Drifted
                | Verdict::OtherManifest
                | Verdict::WithoutNodeprep => Age::Recent,
            };
            facts.kernel = or_unknown(record.kernel.as_deref().unwrap_or(""));
            for (name, version) in &record.packages {
                facts.packages.insert(name.clone(), or_unknown(version));
            }
            // A node looks only for what its own manifest names.
            let mut manifests = expected.into_iter().flat_map(|it| &it.manifests);
            has_looked_for_packages = manifests.any(|(digest, _)| record.manifest == Some(*digest));
            if has_looked_for_packages || !record.exposed.is_empty() {
                facts.exposed = Some(record.exposed.clone());
            }
        }
        if let Some(Expected { group, .. }) = expected {
            let manifest = &group.manifest;
            let without = if has_looked_for_packages {
                NOT_FOUND
            } else {
                UNKNOWN
            };
            for name in manifest
                .packages
                .iter()
                .chain(manifest.package_files.keys())
            {
                facts.packages.entry(name.clone()).or_insert(without.into());
            }
        }
        facts
    }

    pub fn is_exposed(&self) -> bool {
        self.exposed.as_ref().is_some_and(|it| !it.is_empty())
    }

    /// One text for each of [`Self::HEADINGS`].
    pub fn cells(&self) -> [String; 3] {
        let package = |(name, version)| format!("{name} {version}");
        let packages: Vec<String> = self.packages.iter().map(package).collect();
        let packages = match self.age {
            Age::Unknown if packages.is_empty() => UNKNOWN.into(),
            Age::Recent | Age::Stale if packages.is_empty() => "none named".into(),
            Age::Recent | Age::Stale | Age::Unknown => packages.join(", "),
        };
        let exposed = match &self.exposed {
            None => UNKNOWN.into(),
            Some(modules) if modules.is_empty() => "no".into(),
            Some(modules) => modules.join(", "),
        };
        [self.kernel.clone(), packages, exposed].map(|cell| match self.age {
            Age::Stale => format!("{cell} (stale)"),
            Age::Recent | Age::Unknown => cell,
        })
    }
}

fn gives_facts(record: &Record) -> bool {
    record.kernel.is_some() || !record.packages.is_empty() || !record.exposed.is_empty()
}

fn or_unknown(text: &str) -> String {
    if text.trim().is_empty() {
        UNKNOWN.into()
    } else {
        text.into()
    }
}

/// How many nodes have one value.
#[derive(Debug, Default, Serialize)]
pub struct Count {
    pub nodes: usize,
    /// Of those, how many by a stale record.
    pub stale: usize,
}

impl Count {
    fn add(&mut self, age: Age) {
        self.nodes += 1;
        if age == Age::Stale {
            self.stale += 1;
        }
    }

    fn cells(&self, what: &str, value: &str) -> [String; 4] {
        [
            what.into(),
            value.into(),
            self.nodes.to_string(),
            self.stale.to_string(),
        ]
    }
}

/// The facts of all nodes, counted.
#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// By release.
    pub kernels: BTreeMap<String, Count>,
    /// By name, and then by version.
    pub packages: BTreeMap<String, BTreeMap<String, Count>>,
    /// By module.
    pub exposed: BTreeMap<String, Count>,
}

/// One line of the counts.
pub struct Line {
    /// One text for each of [`Counts::HEADINGS`].
    pub cells: [String; 4],
    pub standing: Standing,
}

/// Whether a line needs attention. Which versions are safe is not for nodeprep to say.
pub enum Standing {
    Known,
    Unsure,
    Exposed,
}

impl Counts {
    pub const HEADINGS: [&'static str; 4] = ["What", "Found", "Nodes", "Of those stale"];

    pub(super) fn add(&mut self, facts: &Facts) {
        let of_kernel = self.kernels.entry(facts.kernel.clone()).or_default();
        of_kernel.add(facts.age);
        for (name, version) in &facts.packages {
            let versions = self.packages.entry(name.clone()).or_default();
            versions.entry(version.clone()).or_default().add(facts.age);
        }
        for module in facts.exposed.iter().flatten() {
            let of_module = self.exposed.entry(module.clone()).or_default();
            of_module.add(facts.age);
        }
    }

    pub fn lines(&self) -> Vec<Line> {
        let line = |what: &str, version: &str, count: &Count| Line {
            cells: count.cells(what, version),
            standing: if count.stale > 0 || [UNKNOWN, NOT_FOUND].contains(&version) {
                Standing::Unsure
            } else {
                Standing::Known
            },
        };
        let mut lines = Vec::new();
        for (module, count) in &self.exposed {
            lines.push(Line {
                cells: count.cells(&format!("module {module}"), "still exposed"),
                standing: Standing::Exposed,
            });
        }
        for (release, count) in &self.kernels {
            lines.push(line("kernel", release, count));
        }
        for (name, versions) in &self.packages {
            for (version, count) in versions {
                lines.push(line(&format!("package {name}"), version, count));
            }
        }
        lines
    }
}
