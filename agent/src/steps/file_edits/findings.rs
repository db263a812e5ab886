//! Which items differ, and what no action can put right.
//!
//! Anyone who may list Nodes reads what was observed, so it never quotes a file beyond a small number or a yes or no.

use std::collections::BTreeMap;

use nodeprep_manifest::text::count;

use super::{editor::Standing, survey::Entry};
use crate::{Failure, engine::Plan};

/// The values that are named, beside numbers. None can be a secret.
const PLAIN_WORDS: [&str; 8] = ["yes", "no", "true", "false", "on", "off", "none", "auto"];
/// Enough for `PASS_MAX_DAYS 99999`.
const MAX_DIGITS: usize = 5;

#[derive(Default)]
pub struct Findings {
    /// By item. A pattern's has one for each file that differs.
    observed: BTreeMap<String, Vec<String>>,
    /// The first thing that no action can put right.
    pub failure: Option<Failure>,
}

impl Findings {
    pub fn differs(&mut self, item: String, observed: String) {
        self.observed.entry(item).or_default().push(observed);
    }

    /// The same for an entry's own item, of the file `key`.
    pub fn file_differs(&mut self, entry: &Entry, key: &str, observed: &str) {
        let observed = if entry.is_pattern() {
            format!("{key}: {observed}")
        } else {
            observed.into()
        };
        self.differs(entry.path.into(), observed);
    }

    /// None of the entry's items holds.
    pub fn entry_differs(&mut self, entry: &Entry, observed: &str) {
        if entry.edit.has_own_item() {
            self.differs(entry.path.into(), observed.into());
        }
        for setting in entry.edit.all_settings() {
            self.differs(setting.item_name(entry.path), observed.into());
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub fn has(&self, item: &str) -> bool {
        self.observed.contains_key(item)
    }

    pub fn note_in(&self, plan: &mut Plan) {
        for (item, all) in &self.observed {
            match &all[..] {
                [] => {}
                [only] => plan.differs(item, only),
                [first, rest @ ..] => {
                    let others = count(rest.len(), "other file");
                    plan.differs(item, format!("{first}; and {others}"));
                }
            }
        }
    }
}

/// What is observed of a setting that should be `expected`. `None` if it holds.
pub fn describe(standing: &Standing, expected: &str) -> Option<String> {
    let is_number = |value: &str| {
        let digits = value.strip_prefix('-').unwrap_or(value);
        (1..=MAX_DIGITS).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_digit())
    };
    let is_word = |value: &str| PLAIN_WORDS.iter().any(|it| it.eq_ignore_ascii_case(value));
    Some(match standing {
        Standing::Holds => return None,
        Standing::Unset => "not set".into(),
        Standing::OtherSeparator => "written with another separator".into(),
        Standing::Other(value) if is_word(value) || (is_number(value) && is_number(expected)) => {
            format!("set to {value}")
        }
        Standing::Other(_) => "set to another value".into(),
    })
}
