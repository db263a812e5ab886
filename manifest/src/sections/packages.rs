//! Packages to install.

use crate::{
    image::Image,
    problem::Problems,
    rules::{Verdict, expect, made_of},
    section::{Entry, Item, Section, step_if_used},
};

/// Packages, as their manager spells them.
#[derive(Clone, Copy)]
pub struct Packages<'a>(pub &'a [String]);

impl Section for Packages<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        problems.each("packages", self.0, name);
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("packages", !self.0.is_empty())
    }

    fn items(&self) -> Vec<Item> {
        let item = |name: &String| Item::new("packages", name, format!("{name} is installed"));
        self.0.iter().map(item).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        self.0
            .iter()
            .map(|name| Entry::named("package", name, name, name.clone()))
            .collect()
    }
}

/// The packages of the kernel, kubelet and containerd, in both families. A `#` stands for one digit, and a `*` at the
/// end for anything. Stored bases rest on this list, so it never changes.
pub const NEED_NEW_NODE: [&str; 14] = [
    "kernel",
    "kernel#.#",
    "kernel#.##",
    "kernel-core",
    "linux-image-*",
    "linux-aws",
    "linux-aws-#*",
    "linux-aws-lts-*",
    "linux-generic",
    "linux-virtual",
    "kubelet",
    "kubelet-eks",
    "containerd",
    "containerd.io",
];

/// Whether `entry` names one of [`NEED_NEW_NODE`], perhaps with a version or an architecture.
pub fn needs_new_node(entry: &str) -> bool {
    let mut rests = NEED_NEW_NODE
        .iter()
        .filter_map(|pattern| after_pattern(entry, pattern));
    rests.any(is_version_or_architecture)
}

/// Whether `entry` is the package `name`, perhaps with a version or an architecture.
pub fn is_named(entry: &str, name: &str) -> bool {
    entry
        .strip_prefix(name)
        .is_some_and(is_version_or_architecture)
}

/// What follows the start of `entry` that `pattern` matches.
fn after_pattern<'a>(entry: &'a str, pattern: &str) -> Option<&'a str> {
    let mut rest = entry;
    for wanted in pattern.chars() {
        rest = match wanted {
            '*' => "",
            '#' => rest.strip_prefix(|c: char| c.is_ascii_digit())?,
            _ => rest.strip_prefix(wanted)?,
        };
    }
    Some(rest)
}

/// Whether `rest` is nothing, or what dnf or apt take after a package's name.
fn is_version_or_architecture(rest: &str) -> bool {
    match rest.strip_prefix('-') {
        Some(version) => version.starts_with(|c: char| c.is_ascii_digit()),
        None => matches!(rest, "" | ".x86_64" | ".aarch64") || rest.starts_with(['=', ':']),
    }
}

/// A package's name, with an optional version in its manager's spelling.
pub fn name(name: &str) -> Verdict {
    // apt takes a name that ends in `-` as an order to remove. Source: apt-get(8), `install`.
    let holds = name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with('-')
        && made_of(name, "-_.+:=~^");
    expect(
        holds,
        name,
        "a package",
        "give one name in each entry; a version is `NAME-1.2` for dnf and `NAME=1.2` for apt",
    )
}
