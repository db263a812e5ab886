//! Commands that look at a node, and change nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::scripts;
use crate::{
    image::Image,
    problem::Problems,
    rules,
    section::{Entry, Item, Section, if_optional, is_default},
    text::count,
};

/// The step of the checks that keep a node out.
pub const STEP: &str = "checks";
/// The step of the others.
pub const OPTIONAL_STEP: &str = "optional-checks";

/// Checks by name.
#[derive(Clone, Copy)]
pub struct Checks<'a>(pub &'a BTreeMap<String, Check>);

/// A script that passes by ending with status 0.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// Its text.
    pub run: String,
    /// How long it may take.
    pub timeout_seconds: u32,
    /// Whether the node may join when it fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Whether the first line of its output goes on the Node when it fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub show_output: bool,
}

impl Check {
    /// The step that runs it.
    pub fn step_name(&self) -> &'static str {
        if self.optional { OPTIONAL_STEP } else { STEP }
    }
}

impl Section for Checks<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        for (name, check) in self.0 {
            problems.check("checks", rules::entry_name(name));
            problems.check("checks", scripts::text(&check.run));
            problems.require(
                "checks",
                scripts::TIMEOUT_SECONDS.contains(&check.timeout_seconds),
                "the timeout is out of range",
            );
        }
    }

    fn step_names(&self) -> Vec<String> {
        let steps: BTreeSet<&str> = self.0.values().map(Check::step_name).collect();
        steps.into_iter().map(Into::into).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(name, check): (&String, &Check)| {
            let lines = count(check.run.lines().count(), "line");
            let description = format!("{name}: {lines}{}", if_optional(check.optional));
            Entry::named("check", name, check, description)
        };
        self.0.iter().map(entry).collect()
    }

    fn items(&self) -> Vec<Item> {
        let item = |(name, check): (&String, &Check)| {
            Item::new(check.step_name(), name, format!("the check {name} passes"))
        };
        self.0.iter().map(item).collect()
    }
}
