//! Changes some settings in a file's content, and changes them back. It does no I/O.
//!
//! Some programs keep the first value of a name, and some the last. So every line that sets a name gets the value.

mod syntax;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeSet;

use nodeprep_manifest::sections::file_edits::{Dialect, Setting};
use serde::{Deserialize, Serialize};
use syntax::{Assignment, Document, plain_form};

/// A setting that a file is to have.
#[derive(Debug, Clone, Copy)]
pub struct Wanted<'a> {
    pub setting: Setting<'a>,
    /// The entry's own separator, if it gives one.
    pub separator: Option<&'a str>,
}

/// How a file stands on a wanted setting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Holds,
    Unset,
    /// A line gives it this other value.
    Other(String),
    /// A line has the value, but not the entry's separator.
    OtherSeparator,
}

/// A file's content, in the syntax of the program that reads it.
pub struct Editor {
    text: String,
    dialect: Dialect,
}

/// What it takes to put a file's settings back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    settings: Vec<Original>,
    /// The sections that the file lacked.
    added_sections: BTreeSet<String>,
    /// The file's last line, if that had no line end.
    unended_line: Option<String>,
}

/// One setting, as it was when the manifest first had it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Original {
    section: Option<String>,
    name: String,
    /// The text of each assignment that the file had.
    before: Vec<String>,
    /// Every value that the agent has given it. Any other is someone else's, and stays.
    ours: BTreeSet<String>,
}

impl Original {
    fn is_of(&self, wanted: &Wanted, dialect: Dialect) -> bool {
        self.section.as_deref() == wanted.setting.section
            && dialect.is_same_name(&self.name, wanted.setting.name)
    }
}

impl Undo {
    /// Forgets the settings that are not wanted, once the file has them back.
    pub fn keep_only(&mut self, wanted: &[Wanted], dialect: Dialect) {
        let is_wanted = |it: &Original| wanted.iter().any(|wanted| it.is_of(wanted, dialect));
        self.settings.retain(is_wanted);
        if self.settings.is_empty() {
            *self = Self::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }
}

impl Wanted<'_> {
    fn value(&self) -> String {
        text::decode(self.setting.value.trim_matches([' ', '\t']).as_bytes())
    }

    /// Spaces and tabs are alike to every program that takes either.
    fn takes(&self, separator: &str) -> bool {
        let is_space = |separator: &str| [" ", "\t"].contains(&separator);
        let found = plain_form(separator);
        self.separator
            .is_none_or(|given| given == found || (is_space(given) && is_space(found)))
    }

    fn standing_of(&self, assignment: &Assignment) -> Standing {
        let value = self.value();
        let has_separator = if value.is_empty() {
            assignment.needs_sign != assignment.separator.is_empty()
        } else {
            self.takes(assignment.separator)
                || (assignment.needs_sign && assignment.separator.contains('='))
        };
        match assignment.value {
            None => Standing::Other("off".into()),
            Some(found) if found != value => Standing::Other(found.into()),
            Some(_) if has_separator => Standing::Holds,
            Some(_) => Standing::OtherSeparator,
        }
    }

    fn statement(&self, name: &str, separator: &str, needs_sign: bool) -> String {
        match self.value().as_str() {
            "" if needs_sign => format!("{name}="),
            "" => name.into(),
            value => format!("{name}{separator}{value}"),
        }
    }
}

impl Editor {
    pub fn new(content: &[u8], dialect: Dialect) -> Self {
        Self {
            text: text::decode(content),
            dialect,
        }
    }

    pub fn content(&self) -> Vec<u8> {
        text::encode(&self.text)
    }

    fn document(&self) -> Document<'_> {
        Document::parse(&self.text, self.dialect)
    }

    pub fn standing(&self, wanted: &Wanted) -> Standing {
        let Setting { section, name, .. } = wanted.setting;
        let assignments = self.document().assignments(section, name);
        if assignments.is_empty() {
            return Standing::Unset;
        }
        let mut standings = assignments.iter().map(|it| wanted.standing_of(it));
        let other = standings.find(|standing| *standing != Standing::Holds);
        other.unwrap_or(Standing::Holds)
    }

    /// Gives the file the wanted settings, and puts back the others that `undo` has. It only adds to `undo`.
    pub fn edit(&mut self, wanted: &[Wanted], undo: &mut Undo) {
        if undo.is_empty() && !wanted.is_empty() {
            undo.unended_line = text::unended_line(&self.text).map(Into::into);
        }
        for original in &undo.settings {
            if !wanted.iter().any(|it| original.is_of(it, self.dialect)) {
                self.put_back(original);
            }
        }
        for section in &undo.added_sections {
            let is_wanted = wanted.iter().any(|it| it.setting.section == Some(section));
            if let Some(header) = self.document().idle_header(section).filter(|_| !is_wanted) {
                self.text.replace_range(header, "");
            }
        }
        for wanted in wanted {
            self.note_original(wanted, undo);
            self.set(wanted, undo);
        }
        if let Some(line) = &undo.unended_line
            && wanted.is_empty()
        {
            self.take_line_end_from(line);
        }
    }

    fn take_line_end_from(&mut self, last_line: &str) {
        for end in ["\r\n", "\n"] {
            if self.text.ends_with(&format!("{last_line}{end}")) {
                self.text.truncate(self.text.len() - end.len());
                return;
            }
        }
    }

    fn note_original(&self, wanted: &Wanted, undo: &mut Undo) {
        let mut known = undo.settings.iter_mut();
        if let Some(original) = known.find(|it| it.is_of(wanted, self.dialect)) {
            original.ours.insert(wanted.value());
            return;
        }
        let Setting { section, name, .. } = wanted.setting;
        let assignments = self.document().assignments(section, name).into_iter();
        undo.settings.push(Original {
            section: section.map(Into::into),
            name: name.into(),
            before: assignments.map(|it| self.text[it.span].into()).collect(),
            ours: [wanted.value()].into(),
        });
    }

    fn set(&mut self, wanted: &Wanted, undo: &mut Undo) {
        let Setting { section, name, .. } = wanted.setting;
        let document = self.document();
        let usual = wanted.separator.unwrap_or(document.usual_separator());
        let assignments = document.assignments(section, name);
        if assignments.is_empty() {
            let statement = wanted.statement(name, usual, document.needs_sign());
            return self.add(section, &statement, undo);
        }
        let mut text = self.text.clone();
        // From the end, so that the earlier spans stay right.
        for found in assignments.into_iter().rev() {
            if wanted.standing_of(&found) == Standing::Holds {
                continue;
            }
            let has_value = found.value.is_some_and(|value| !value.is_empty());
            let separator = if found.needs_sign {
                "="
            } else if has_value && wanted.takes(found.separator) {
                found.separator
            } else {
                usual
            };
            let statement = wanted.statement(found.name, separator, found.needs_sign);
            text.replace_range(found.span, &statement);
        }
        self.text = text;
    }

    fn add(&mut self, section: Option<&str>, statement: &str, undo: &mut Undo) {
        let end = text::line_end(&self.text);
        let mut added = match self.dialect {
            Dialect::Sudoers => format!("Defaults {statement}{end}"),
            Dialect::Plain | Dialect::Sshd | Dialect::SshClient | Dialect::Systemd => {
                format!("{statement}{end}")
            }
        };
        let place = self.document().place_for(section);
        if let (None, Some(section)) = (place, section) {
            added = format!("[{section}]{end}{added}");
            undo.added_sections.insert(section.into());
        }
        let place = place.unwrap_or(self.text.len());
        if text::unended_line(&self.text[..place]).is_some() {
            added.insert_str(0, end);
        }
        self.text.insert_str(place, &added);
    }

    fn put_back(&mut self, original: &Original) {
        let section = original.section.as_deref();
        let assignments = self.document().assignments(section, &original.name);
        let mut text = self.text.clone();
        for (index, found) in assignments.into_iter().enumerate().rev() {
            if !found.value.is_some_and(|it| original.ours.contains(it)) {
                continue;
            }
            let before = original.before.get(index).or(original.before.last());
            match (before, found.own_line) {
                (Some(before), _) => text.replace_range(found.span, before),
                (None, Some(line)) => text.replace_range(line, ""),
                (None, None) => {}
            }
        }
        self.text = text;
    }
}
