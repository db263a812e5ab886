//! The mode and the owner that a file is to have, and how it gets its own back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const SET_ID: u32 = 0o6000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
}

/// What one entry asks of them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rule {
    pub mode: Option<u32>,
    pub max_mode: Option<u32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl Rule {
    pub fn apply(self, to: Attributes) -> Attributes {
        let (user, group) = to.owner;
        Attributes {
            mode: self.mode.unwrap_or(to.mode) & self.max_mode.unwrap_or(u32::MAX),
            owner: (self.user.unwrap_or(user), self.group.unwrap_or(group)),
        }
    }

    /// What `found` has against it, in words.
    pub fn differences(self, found: Attributes) -> Vec<String> {
        let wanted = self.apply(found);
        let mut words = Vec::new();
        if wanted.mode != found.mode {
            words.push(format!("mode {:04o}", found.mode));
        }
        if wanted.owner != found.owner {
            words.push(format!("owner {}:{}", found.owner.0, found.owner.1));
        }
        words
    }
}

pub fn apply(rules: &[Rule], to: Attributes) -> Attributes {
    rules.iter().fold(to, |so_far, rule| rule.apply(so_far))
}

/// What kind of thing the attributes belong to, as far as its set-id bits go.
#[derive(Clone, Copy, PartialEq)]
pub enum Bearer {
    Directory,
    /// A file that only root can replace.
    GuardedFile,
    OtherFile,
}

/// A file's attributes from when the manifest first asked for any.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    before: Attributes,
    /// Every mode that the entries have made of that one. Any other is someone else's, and is not put back.
    modes: BTreeSet<u32>,
    /// The same for its owner.
    owners: BTreeSet<(u32, u32)>,
}

impl Undo {
    pub fn of(before: Attributes) -> Self {
        Self {
            before,
            modes: BTreeSet::new(),
            owners: BTreeSet::new(),
        }
    }

    /// What a file that was `found` is to have, which it notes as ours. With no rules, that is what it had before.
    pub fn wanted(&mut self, rules: &[Rule], found: Attributes, bearer: Bearer) -> Attributes {
        // As with chown, a program that changes hands loses its set-id bits, unless an entry gives them.
        let given = rules.iter().filter_map(|rule| rule.mode);
        let kept = given.fold(!SET_ID, |bits, mode| bits | mode);
        let from = |start: Attributes| {
            let mut result = apply(rules, start);
            if result.owner != start.owner && bearer != Bearer::Directory {
                result.mode &= kept;
            }
            result
        };
        let from_before = from(self.before);
        let mut wanted = from(found);
        self.modes.insert(from_before.mode);
        self.owners.insert(from_before.owner);

        if self.owners.contains(&found.owner) || self.owners.contains(&wanted.owner) {
            wanted.owner = from_before.owner;
        }
        if self.modes.contains(&found.mode) || self.modes.contains(&wanted.mode) {
            wanted.mode = from_before.mode;
        }
        if !self.may_regain_set_id(found, bearer) {
            let has_now = if wanted.owner == found.owner {
                found.mode
            } else {
                0
            };
            wanted.mode &= kept | has_now;
        }
        wanted
    }

    /// Not if another user has had the chance to change the program meanwhile.
    fn may_regain_set_id(&self, found: Attributes, bearer: Bearer) -> bool {
        let mut owners = self.owners.iter().chain([&found.owner]);
        match bearer {
            Bearer::Directory => true,
            Bearer::GuardedFile => owners.all(|(user, _)| *user == self.before.owner.0),
            Bearer::OtherFile => false,
        }
    }
}
