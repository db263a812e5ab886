//! Packages that a node must not have.

use super::packages;
use crate::{
    image::Image,
    problem::Problems,
    rules::{Verdict, expect, made_of},
    section::{Entry, Section, step_if_used},
};

/// The name of its step.
pub const STEP: &str = "packages-absent";

/// Packages, by name alone.
#[derive(Clone, Copy)]
pub struct PackagesAbsent<'a>(pub &'a [String]);

impl Section for PackagesAbsent<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        problems.each("packages_absent", self.0, name);
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used(STEP, !self.0.is_empty())
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |name: &String| {
            let description = format!("{name} is not installed");
            Entry::named("absent package", name, name, description)
        };
        self.0.iter().map(entry).collect()
    }
}

/// A package that may be removed.
pub fn name(name: &str) -> Verdict {
    let holds = name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with('-')
        && made_of(name, "-_.+")
        && !matches!(
            name.rsplit_once('.'),
            Some((_, "x86_64" | "aarch64" | "noarch" | "i686"))
        );
    expect(
        holds,
        name,
        "a package's name",
        "give one name in each entry, with no version or architecture",
    )?;
    // The agent finds a package in any letter case.
    let lower = name.to_ascii_lowercase();
    let is_needed =
        packages::needs_new_node(&lower) || ["runc", "nodeprep-agent"].contains(&&*lower);
    expect(
        !is_needed,
        name,
        "safe to remove: a node needs it",
        "leave it out",
    )
}
