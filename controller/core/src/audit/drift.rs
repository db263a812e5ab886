//! Which items of its manifest differ on one node, and which hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use nodeprep_manifest::{
    Manifest,
    proof::{Record, State},
    section::Item,
    string_enum,
};
use serde::{Serialize, Serializer};

use crate::redact::redacted;

/// The name of the item that stands for all of its step.
pub const WHOLE_STEP: &str = "";
pub(super) const MODULES_STEP: &str = "modules";

/// What a node has found of an item that differs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Observed {
    /// The node's words.
    Words(String),
    /// A blocked module that it still has.
    Exposed,
    /// Its record had no room for them.
    NotReported,
    /// They could give a secret away.
    Withheld,
    /// It names no item of the step.
    OnlyTheStep,
}

impl fmt::Display for Observed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Words(words) => words,
            Self::Exposed => "still loaded, or built in",
            Self::NotReported => "(it differs; the node has not said how)",
            Self::Withheld => "(it differs; not shown, since it uses a secret)",
            Self::OnlyTheStep => "(the step differs; the node has not said where)",
        })
    }
}

impl Serialize for Observed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

string_enum! {
    /// Why a control is neither proven nor drifted on a node.
    Gap {
        NoItem = "no-item",
        NoRecord = "no-record",
        NoCheck = "no-check",
        UnknownItem = "unknown-item",
    }
}

impl Gap {
    pub fn label(self) -> &'static str {
        match self {
            Self::NoItem => "no item serves it",
            Self::NoRecord => "no recent check of the file's manifest",
            Self::NoCheck => "its step has no check",
            Self::UnknownItem => "its step differs in something that the manifest does not name",
        }
    }
}

/// How one item stands on one node. The least is the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Differs,
    Unchecked(Gap),
    Holds,
}

/// A manifest holds no secret, but a report travels further, and the query of a URL may be a signature.
pub(super) fn masked(item: Item) -> Item {
    Item {
        expected: redacted(&item.expected),
        ..item
    }
}

/// The items of one group's manifest.
pub(super) struct Items<'a> {
    manifest: &'a Manifest,
    /// By step, and then by name.
    expected: BTreeMap<String, BTreeMap<String, String>>,
    steps_with_secrets: BTreeSet<String>,
}

impl<'a> Items<'a> {
    pub fn of(manifest: &'a Manifest) -> Self {
        let mut expected: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
        for item in manifest.items().into_iter().map(masked) {
            let of_step = expected.entry(item.step).or_default();
            of_step.insert(item.name, item.expected);
        }
        let mut steps_with_secrets = BTreeSet::new();
        for section in manifest.sections().all() {
            if !section.secrets().is_empty() {
                steps_with_secrets.extend(section.step_names());
            }
        }
        for script in &manifest.scripts {
            if script.secret_env.is_empty() {
                steps_with_secrets.remove(&script.step_name());
            }
        }
        Self {
            manifest,
            expected,
            steps_with_secrets,
        }
    }

    pub fn expected(&self, step: &str, name: &str) -> Option<&String> {
        self.expected.get(step)?.get(name)
    }

    /// In a step that has a secret, each item may touch it unless it is known not to.
    fn may_use_secret(&self, step: &str, name: &str) -> bool {
        if !self.steps_with_secrets.contains(step) {
            return false;
        }
        let Manifest { files, mirrors, .. } = self.manifest;
        match step {
            "files" => files.get(name).is_none_or(|file| file.secret().is_some()),
            "mirrors" => mirrors.get(name).is_none_or(|it| it.secrets().count() > 0),
            _ => true,
        }
    }

    fn observed(&self, step: &str, name: &str, words: &str) -> Observed {
        if words.trim().is_empty() {
            Observed::NotReported
        } else if self.may_use_secret(step, name) {
            Observed::Withheld
        } else {
            Observed::Words(redacted(words))
        }
    }
}

/// What a recent check of the file's manifest has found.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Drift {
    /// By step, and then by item. Each step that has drifted is here.
    differs: BTreeMap<String, BTreeMap<String, Observed>>,
    /// Those that are proven, or have drifted.
    #[serde(skip)]
    checked_steps: BTreeSet<String>,
    /// The steps for which the node names an item that the manifest lacks. It could mean any of the manifest's.
    #[serde(skip)]
    unclear_steps: BTreeSet<String>,
}

impl Drift {
    pub(super) fn new(record: &Record, items: &Items) -> Self {
        let mut drift = Self::default();
        for step in record.steps_in(State::Proven) {
            drift.checked_steps.insert(step.into());
        }
        for step in record.steps_in(State::Drifted) {
            drift.checked_steps.insert(step.into());
            let differs = drift.differs.entry(step.into()).or_default();
            for (name, words) in record.differs.get(step).into_iter().flatten() {
                differs.insert(name.clone(), items.observed(step, name, words));
            }
            if differs.is_empty() {
                differs.insert(WHOLE_STEP.into(), Observed::OnlyTheStep);
            }
        }
        for module in &record.exposed {
            let differs = drift.differs.entry(MODULES_STEP.into()).or_default();
            differs.entry(module.clone()).or_insert(Observed::Exposed);
        }
        for (step, differs) in &drift.differs {
            let is_unknown = |name: &String| items.expected(step, name).is_none();
            if differs.keys().any(is_unknown) {
                drift.unclear_steps.insert(step.clone());
            }
        }
        drift
    }

    /// The step and the name of each item that differs, and what was found of it.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str, &Observed)> {
        self.differs.iter().flat_map(|(step, items)| {
            let items = items.iter();
            items.map(move |(name, observed)| (step.as_str(), name.as_str(), observed))
        })
    }

    /// What was found of an item, if it differs.
    pub(super) fn observed(&self, step: &str, name: &str) -> Option<&Observed> {
        let differs = self.differs.get(step)?;
        if name == WHOLE_STEP {
            return differs.values().next();
        }
        differs.get(name).or(differs.get(WHOLE_STEP))
    }

    pub(super) fn outcome(&self, Item { step, name, .. }: &Item) -> Outcome {
        if self.observed(step, name).is_some() {
            Outcome::Differs
        } else if self.unclear_steps.contains(step) {
            Outcome::Unchecked(Gap::UnknownItem)
        } else if self.checked_steps.contains(step) {
            Outcome::Holds
        } else {
            Outcome::Unchecked(Gap::NoCheck)
        }
    }
}
