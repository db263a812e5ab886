//! Reads a `[node.files]` entry that has no source, so that the file stays the image's.

use std::collections::BTreeSet;

use nodeprep_manifest::{
    FileEdit, Manifest, Problem,
    sections::file_edits::{self, is_pattern, matches},
};

use super::{
    field::{Field, Read},
    keys::{NodeFileKeys, NodeKeys},
    node_files,
    tree::Value,
    values,
};
use crate::diagnostics::Diagnostics;

/// Whether the entry asks for something of the file that is there.
pub fn is_edit(entry: Field<NodeFileKeys>) -> bool {
    let attributes = [entry.mode(), entry.max_mode(), entry.owner()];
    node_files::source_key(entry).is_none()
        && (attributes.into_iter().any(Field::is_given)
            || entry.settings().is_given()
            || entry.if_missing().is_given()
            || entry.absent().value())
}

/// The key by which a message names such an entry.
pub fn first_key(entry: Field<NodeFileKeys>) -> &'static str {
    if entry.settings().is_given() {
        "files.settings"
    } else if entry.absent().value() {
        "files.absent"
    } else {
        "files.mode"
    }
}

/// An edit with only the entry's `settings`.
pub fn read_settings(entry: Field<NodeFileKeys>) -> FileEdit {
    let mut edit = FileEdit::default();
    for (name, setting) in entry.settings().entries() {
        let Some(given) = setting.given() else {
            continue;
        };
        if let Value::Table(_) = given.value {
            let section = Read::read(given).unwrap_or_default();
            edit.sections.insert(name.clone(), section);
        } else if let Some(value) = given.as_word() {
            edit.settings.insert(name.clone(), value);
        }
    }
    edit.sections.retain(|_, section| !section.is_empty());
    edit
}

/// `None` if the entry is mistaken.
pub fn read(path: &str, entry: Field<NodeFileKeys>, found: &mut Diagnostics) -> Option<FileEdit> {
    let edit = FileEdit {
        mode: entry.mode().text().and_then(values::mode_bits),
        max_mode: entry.max_mode().text().and_then(values::mode_bits),
        owner: entry.owner().get(),
        separator: entry.separator().get(),
        restart: entry.restart().distinct(),
        if_missing: entry.if_missing().value(),
        absent: entry.absent().value(),
        ..read_settings(entry)
    };
    let for_a_source = [
        (entry.sha256().spelling, entry.sha256().place()),
        (entry.keep_mode().spelling, entry.keep_mode().place()),
        (entry.verbatim().spelling, entry.verbatim().place()),
    ];
    for (key, at) in for_a_source {
        if let Some(at) = at {
            let what = format!("the file {path} has `{key}`, but no content");
            let remedy = "give one of `content`, `file`, `base64`, `url` and `secret`";
            found.error(at, Problem::new(what, remedy));
        }
    }
    let mut spellings = BTreeSet::new();
    for setting in edit.all_settings() {
        if !spellings.insert(setting.item_name(path).to_lowercase()) {
            let what = format!(
                "the file {path} has `{}` twice, spelt differently",
                setting.name
            );
            let remedy = "keep one of them; to replace a baseline's, give its control an exception";
            found.error(entry.settings().at(), Problem::new(what, remedy));
        }
    }
    found.check(entry.at(), file_edits::is_coherent(path, &edit))?;
    Some(edit)
}

/// Refuses a pattern that would take away a mode which another entry gives, since each would undo the other.
pub fn check_patterns(node: Field<NodeKeys>, manifest: &Manifest, found: &mut Diagnostics) {
    let edits = manifest.file_edits.iter();
    for (pattern, edit) in edits.filter(|(path, _)| is_pattern(path)) {
        for (path, entry) in node.files().entries() {
            let limit = manifest.file_edits.get(path).and_then(|edit| edit.max_mode);
            if let Some((mode, most)) = edit.mode.zip(limit)
                && mode & !most != 0
                && matches(pattern, path)
            {
                let what =
                    format!("`{pattern}` gives {path} a mode beyond its `max_mode` of {most:04o}");
                let at = node.files().entries().find(|(it, _)| *it == pattern);
                let at = at.map_or(entry.at(), |(_, entry)| entry.at());
                found.error(
                    at,
                    Problem::new(what, "narrow the pattern, or give it a `max_mode`"),
                );
            }
            let mode = match manifest.files.get(path) {
                Some(file) => Some(file.mode),
                None => manifest.file_edits.get(path).and_then(|edit| edit.mode),
            };
            let Some(mode) = mode.filter(|_| path != pattern && matches(pattern, path)) else {
                continue;
            };
            let is_beyond = edit.max_mode.is_some_and(|most| mode & !most != 0);
            if is_beyond || edit.mode.is_some_and(|other| other != mode) {
                let what = format!("{path} gets the mode {mode:04o}, which `{pattern}` takes away");
                let remedy = "give it a `mode` that the pattern allows";
                found.error(entry.at(), Problem::new(what, remedy));
            }
        }
    }
}
