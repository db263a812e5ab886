//! Files that stay the image's: their mode, their owner, some of their settings, or that they are gone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::files;
use crate::{
    Problem,
    image::Image,
    problem::Problems,
    rules::{self, Verdict, expect, made_of},
    section::{Claim, Entry, Item, Section, is_default, step_if_used},
};

/// The name of its step.
pub const STEP: &str = "file-edits";

/// Edits by path. A `*` in a path stands for any part of one name.
#[derive(Clone, Copy)]
pub struct FileEdits<'a>(pub &'a BTreeMap<String, FileEdit>);

/// What must be true of a file or a directory whose content is not the manifest's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileEdit {
    /// Its permission bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    /// The only permission bits that it may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_mode: Option<u32>,
    /// `user` or `user:group`, as names or ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Values by name, outside any section. An empty one is for a name that stands alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// The same under each `[section]`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sections: BTreeMap<String, BTreeMap<String, String>>,
    /// What stands between a name and its value, if the node is not to tell from the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
    /// Units that are restarted, if they run, when a setting changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restart: Vec<String>,
    /// What it means that there is no such file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_missing: IfMissing,
    /// Whether there must be no such file. Nothing else is then set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub absent: bool,
}

crate::string_enum! {
    /// What an edit does when its path has no file, or its pattern no match.
    #[derive(Default)]
    IfMissing {
        /// The step fails.
        #[default]
        Fail = "fail",
        /// The edit holds.
        Skip = "skip",
        /// It starts from an empty file.
        Create = "create",
    }
}

/// The syntax of a file's settings, which its path tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// A name, a separator and a value on each line, with or without `[sections]`.
    Plain,
    /// sshd's: names in any case, `Include`, and `Match` blocks.
    Sshd,
    /// The same for `ssh`, which also has `Host` blocks.
    SshClient,
    /// Its settings are the parameters of `Defaults` lines.
    Sudoers,
    /// Every setting is under a section, and has `=`.
    Systemd,
}

impl Dialect {
    /// That of the file at `path`.
    pub fn of(path: &str) -> Self {
        const BY_START: [(&str, Dialect); 5] = [
            ("/etc/ssh/sshd_config", Dialect::Sshd),
            ("/etc/ssh/ssh_config", Dialect::SshClient),
            ("/etc/sudoers", Dialect::Sudoers),
            ("/etc/systemd/", Dialect::Systemd),
            ("/usr/lib/systemd/", Dialect::Systemd),
        ];
        let found = BY_START.iter().find(|(start, _)| path.starts_with(start));
        found.map_or(Self::Plain, |(_, dialect)| *dialect)
    }

    /// Whether its program takes the two for one setting.
    pub fn is_same_name(self, one: &str, other: &str) -> bool {
        match self {
            Self::Sshd | Self::SshClient => one.eq_ignore_ascii_case(other),
            Self::Plain | Self::Sudoers | Self::Systemd => one == other,
        }
    }

    /// Why its program would not read `setting`, and the remedy.
    fn objection(self, setting: Setting) -> Option<(&'static str, &'static str)> {
        let is_one_of = |words: &[&str]| words.iter().any(|it| self.is_same_name(it, setting.name));
        match (self, setting.section) {
            _ if setting.name.ends_with(':') => Some((
                "has a setting whose name ends in a colon",
                "leave the colon to `separator`",
            )),
            (Self::Sshd | Self::SshClient | Self::Sudoers, Some(_)) => Some((
                "cannot have `[sections]`",
                "give its settings directly, or a drop-in with `content`",
            )),
            (Self::Sshd | Self::SshClient, None) if is_one_of(&["Match", "Host", "Include"]) => {
                Some((
                    "has `Match`, `Host` or `Include` as a setting",
                    "put those in a drop-in with `content`",
                ))
            }
            (Self::Sudoers, None) if is_one_of(&["Defaults"]) => Some((
                "has `Defaults` as a setting",
                "name the parameter, like `use_pty = \"\"`",
            )),
            (Self::Systemd, None) => Some((
                "has a setting outside any section, which systemd ignores",
                "write it like `settings.Journal.Storage = \"persistent\"`",
            )),
            _ => None,
        }
    }
}

/// One of a file's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Setting<'a> {
    /// The `[section]` that it stands under.
    pub section: Option<&'a str>,
    /// Its name.
    pub name: &'a str,
    /// Its value.
    pub value: &'a str,
}

impl Setting<'_> {
    /// What names it among the step's items. The file's own item, for all but its settings, is named by the path alone.
    pub fn item_name(&self, path: &str) -> String {
        match self.section {
            Some(section) => format!("{path} [{section}] {}", self.name),
            None => format!("{path} {}", self.name),
        }
    }
}

impl FileEdit {
    /// Those outside any section first.
    pub fn all_settings(&self) -> Vec<Setting<'_>> {
        let sections = self.sections.iter();
        let tables = sections.map(|(section, table)| (Some(section.as_str()), table));
        let mut all = Vec::new();
        for (section, table) in [(None, &self.settings)].into_iter().chain(tables) {
            for (name, value) in table {
                all.push(Setting {
                    section,
                    name,
                    value,
                });
            }
        }
        all
    }

    /// What it asks of the file itself, in words. There are none if it has only settings.
    fn own_words(&self) -> Vec<String> {
        let mut words = Vec::new();
        if self.absent {
            words.push("absent".into());
        }
        if let Some(mode) = self.mode {
            words.push(format!("mode {mode:04o}"));
        }
        if let Some(mode) = self.max_mode {
            words.push(format!("mode {mode:04o} or stricter"));
        }
        if let Some(owner) = &self.owner {
            words.push(format!("owner {owner}"));
        }
        if words.is_empty() && self.all_settings().is_empty() {
            words.push("present".into());
        }
        words
    }

    /// Whether it has an item for the file itself.
    pub fn has_own_item(&self) -> bool {
        !self.own_words().is_empty()
    }

    fn items(&self, path: &str) -> Vec<Item> {
        let scope = match self.if_missing {
            IfMissing::Skip => ", if it exists",
            IfMissing::Fail | IfMissing::Create => "",
        };
        let mut items = Vec::new();
        if self.has_own_item() {
            let expected = format!("{path}: {}{scope}", self.own_words().join(", "));
            items.push(Item::new(STEP, path, expected));
        }
        for setting in self.all_settings() {
            let name = setting.item_name(path);
            let expected = match setting.value {
                "" => format!("{name} is set{scope}"),
                value => format!("{name} = {value}{scope}"),
            };
            items.push(Item::new(STEP, name, expected));
        }
        items
    }
}

impl Section for FileEdits<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        for (place, edit) in self.0 {
            problems.check("file_edits", files::path(place));
            problems.check("file_edits", is_coherent(place, edit));
            let modes = [edit.mode, edit.max_mode].into_iter().flatten();
            problems.require("file_edits", modes.max() <= Some(0o7777), "not a mode");
            problems.each("file_edits", &edit.owner, files::owner);
            problems.each("file_edits", &edit.restart, rules::service);
            problems.each("file_edits", &edit.separator, separator);
            problems.each("file_edits", edit.sections.keys(), setting_name);
            for setting in edit.all_settings() {
                problems.check("file_edits", setting_name(setting.name));
                problems.check("file_edits", setting_value(setting.value));
            }
        }
    }

    /// A mode may be that of a directory, so only what is written or removed is claimed.
    fn claims(&self, _: &Image) -> Vec<Claim> {
        let is_written = |edit: &FileEdit| edit.absent || !edit.all_settings().is_empty();
        let written = self.0.iter().filter(|(_, edit)| is_written(edit));
        written
            .map(|(path, _)| Claim::file("files", path).by(path))
            .collect()
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used(STEP, !self.0.is_empty())
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(path, edit): (&String, &FileEdit)| {
            let lines = edit.items(path).into_iter().map(|item| item.expected);
            Entry::with_lines("file edit", path, edit, lines.collect())
        };
        self.0.iter().map(entry).collect()
    }

    fn items(&self) -> Vec<Item> {
        let edits = self.0.iter();
        edits.flat_map(|(path, edit)| edit.items(path)).collect()
    }
}

/// Whether `path` stands for several.
pub fn is_pattern(path: &str) -> bool {
    path.contains('*')
}

/// Whether `pattern` stands for `path`. Either may be a single name. A `*` takes in a leading dot too, and no `/`.
pub fn matches(pattern: &str, path: &str) -> bool {
    let patterns: Vec<&str> = pattern.split('/').collect();
    let names: Vec<&str> = path.split('/').collect();
    let mut pairs = patterns.iter().zip(&names);
    patterns.len() == names.len() && pairs.all(|(pattern, name)| matches_name(pattern, name))
}

/// A name has one `*` at most.
fn matches_name(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name
            .strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    }
}

/// Fails if the parts of an edit rule each other out.
pub fn is_coherent(path: &str, edit: &FileEdit) -> Verdict {
    let has_settings = !edit.all_settings().is_empty();
    let mut settings = edit.all_settings().into_iter();
    let only_absent = FileEdit {
        absent: true,
        ..FileEdit::default()
    };
    let (what, remedy) = if edit.absent && *edit != only_absent {
        ("is `absent`, and yet has other keys", "keep one of them")
    } else if let Some((mode, most)) = edit.mode.zip(edit.max_mode)
        && mode & !most != 0
    {
        ("has a `mode` beyond its `max_mode`", "keep one of them")
    } else if path.split('/').any(|name| name.matches('*').count() > 1) {
        ("has a name with two `*`", "write one in each name")
    } else if is_pattern(path) && (has_settings || edit.absent) {
        (
            "is a pattern, which takes only a mode and an owner",
            "name each file",
        )
    } else if is_pattern(path) && edit.if_missing == IfMissing::Create {
        ("is a pattern, so it cannot be created", "name each file")
    } else if !has_settings && (edit.separator.is_some() || !edit.restart.is_empty()) {
        (
            "has no `settings`, so `separator` and `restart` mean nothing",
            "remove them",
        )
    } else if let Some(objection) = settings.find_map(|it| Dialect::of(path).objection(it)) {
        objection
    } else {
        return Ok(());
    };
    let path = path.escape_debug();
    Err(Problem::new(format!("the file {path} {what}"), remedy))
}

/// The name of a setting, or of a section.
pub fn setting_name(name: &str) -> Verdict {
    expect(
        (1..=128).contains(&name.len()) && made_of(name, "-_.:/@"),
        name,
        "the name of a setting",
        "write it as the file does, with letters, digits and `-_.:/@`",
    )
}

/// A setting's value. A backslash at its end would join the next line to it.
pub fn setting_value(value: &str) -> Verdict {
    let is_one_line = !value.contains(|c: char| c.is_control() && c != '\t');
    expect(
        value.len() <= 4096 && is_one_line && !value.ends_with('\\'),
        value,
        "a setting's value",
        "write it on one line of up to 4,096 bytes, with no backslash at its end",
    )
}

/// What stands between a name and its value.
pub fn separator(text: &str) -> Verdict {
    expect(
        [" ", "\t", "=", " = ", ": "].contains(&text),
        text,
        "a separator",
        "write \" \", \"\\t\", \"=\", \" = \" or \": \"",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_that_its_program_would_not_read_is_refused() {
        let plain = |name: &str| json!({ "settings": { name: "1" } });
        let in_section = json!({ "sections": { "Main": { "a": "1" } } });
        for (path, edit, is_refused) in [
            ("/etc/ssh/sshd_config", plain("MaxSessions"), false),
            ("/etc/ssh/sshd_config.d/a.conf", plain("match"), true),
            ("/etc/ssh/ssh_config", in_section.clone(), true),
            ("/etc/sudoers.d/a", plain("passwd_tries"), false),
            ("/etc/sudoers", plain("Defaults"), true),
            ("/etc/systemd/journald.conf", in_section, false),
            ("/etc/systemd/journald.conf", plain("Storage"), true),
            ("/etc/nsswitch.conf", plain("hosts:"), true),
            ("/etc/other.conf", plain("Match"), false),
        ] {
            let verdict = is_coherent(path, &serde_json::from_value(edit).unwrap());
            assert_eq!(verdict.is_err(), is_refused, "{path}: {verdict:?}");
        }
    }
}
