//! Finds the files that the entries and the ledger stand for, and reads them.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use nodeprep_manifest::{
    FileEdit,
    report::Code,
    sections::file_edits::{self, Dialect, FileEdits, IfMissing},
};

use super::{
    attributes::Rule,
    editor::Wanted,
    ledger::{self, Ledger},
    location::{Blocked, Found, Kind, LastLink, Location},
};
use crate::{Failure, Result, platform::Host, sys::accounts};

/// Far above any configuration file. A user may own the file, and the agent holds it in memory.
const MAX_BYTES: u64 = 4 << 20;

/// One of the manifest's entries.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// A path or a pattern.
    pub path: &'a str,
    pub edit: &'a FileEdit,
    pub rule: Rule,
}

impl<'a> Entry<'a> {
    pub fn is_pattern(&self) -> bool {
        file_edits::is_pattern(self.path)
    }

    pub fn settings(&self) -> Vec<Wanted<'a>> {
        let separator = self.edit.separator.as_deref();
        let settings = self.edit.all_settings().into_iter();
        settings
            .map(|setting| Wanted { setting, separator })
            .collect()
    }
}

/// One path, with every entry that leads to it. There is none if only the ledger has it.
pub struct Target<'a> {
    pub path: PathBuf,
    pub found: Option<Found>,
    /// Empty unless it has settings, or had.
    pub content: Vec<u8>,
    /// The path that tells which program reads it.
    pub named: String,
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Target<'a> {
    pub fn settings(&self) -> Vec<Wanted<'a>> {
        self.entries.iter().flat_map(Entry::settings).collect()
    }

    pub fn dialect(&self) -> Dialect {
        Dialect::of(&self.named)
    }
}

#[derive(Default)]
pub struct Survey<'a> {
    /// By their keys in the ledger.
    pub targets: BTreeMap<String, Target<'a>>,
    /// The patterns that match nothing.
    pub unmatched: Vec<Entry<'a>>,
    /// The entries whose files could not be looked at, and why.
    pub blocked: Vec<(Entry<'a>, Failure)>,
}

impl<'a> Survey<'a> {
    pub fn take(host: &Host, section: FileEdits<'a>, ledger: &Ledger) -> Result<Self> {
        let mut survey = Self::default();
        for (path, edit) in section.0 {
            let rule = Rule {
                mode: edit.mode,
                max_mode: edit.max_mode,
                ..Rule::default()
            };
            let entry = Entry { path, edit, rule };
            if let Err(failure) = survey.add_entry(host, section, entry, ledger) {
                survey.blocked.push((entry, failure));
            }
        }
        for key in ledger.keys() {
            if survey.targets.contains_key(key) {
                continue;
            }
            match Location::of(host.root_dir(), &ledger::path_of(key), LastLink::Keep) {
                Ok(location) => survey.add(key.clone(), &location, None, ledger)?,
                // The file that was edited is no longer there.
                Err(Blocked::UsersLink(_)) => {}
                Err(Blocked::Io(error)) => return Err(Failure::io("read", key)(error)),
            }
        }
        Ok(survey)
    }

    fn add_entry(
        &mut self,
        host: &Host,
        section: FileEdits,
        mut entry: Entry<'a>,
        ledger: &Ledger,
    ) -> Result<()> {
        let root = host.root_dir();
        let paths = if entry.is_pattern() {
            let mut paths = matches(root, &entry).map_err(Failure::io("list", entry.path))?;
            paths.extend(to_be_created(host, section, entry.path));
            paths
        } else {
            vec![entry.path.into()]
        };
        if paths.is_empty() {
            self.unmatched.push(entry);
        }
        let last_link = if entry.edit.absent || entry.is_pattern() {
            LastLink::Keep
        } else {
            LastLink::Follow
        };
        // A file that is skipped may be that of a package which also brings its owner.
        let is_skipped = entry.edit.if_missing == IfMissing::Skip
            && (paths.is_empty() || (!entry.is_pattern() && !host.root.exists(entry.path)));
        // A scratch root belongs to whoever made it.
        if let Some(owner) = &entry.edit.owner
            && host.runs_programs()
            && !is_skipped
        {
            let remedy = "give its number, or add the package that creates it";
            let (user, group) = accounts::ids(&host.root, owner, entry.path, remedy)?;
            entry.rule.user = Some(user);
            entry.rule.group = group;
        }
        for path in paths {
            let location = locate(root, &path, last_link)?;
            self.add(ledger::key(&location.path), &location, Some(entry), ledger)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        key: String,
        location: &Location,
        entry: Option<Entry<'a>>,
        ledger: &Ledger,
    ) -> Result<()> {
        let record = ledger.get(&key);
        let found = location.look().map_err(Failure::io("read", &key))?;
        let named = match entry.filter(|entry| !entry.settings().is_empty()) {
            Some(entry) => Some(entry.path),
            None => record.and_then(|record| record.named.as_deref()),
        };
        let mut content = None;
        if let Some(found) = &found
            && found.kind == Kind::File
            && (named.is_some() || record.is_some_and(|record| record.is_created))
        {
            content = Some(read(location, found).map_err(Failure::io("read", &key))?);
        }
        let target = self.targets.entry(key.clone()).or_insert(Target {
            path: location.path.clone(),
            found,
            content: Vec::new(),
            named: key,
            entries: Vec::new(),
        });
        target.entries.extend(entry);
        if let Some(content) = content {
            target.content = content;
        }
        if let Some(named) = named.filter(|named| Dialect::of(named) != Dialect::Plain) {
            target.named = named.into();
        }
        Ok(())
    }
}

/// As [`Location::of`], with a failure that has the remedy.
pub fn locate(root: &Path, path: &Path, last_link: LastLink) -> Result<Location> {
    let name = ledger::key(path);
    Location::of(root, path, last_link).map_err(|blocked| match blocked {
        Blocked::Io(error) => Failure::io("reach", &name)(error),
        Blocked::UsersLink(link) => {
            let link = ledger::key(&link);
            let message = format!(
                "{link} is a link in a directory that others than root can change, so it is not followed; remove it, or name the file that it leads to"
            );
            Failure::new(Code::Io, message)
        }
    })
}

/// The content of the file that was `found`.
pub fn read(location: &Location, found: &Found) -> io::Result<Vec<u8>> {
    let file = location.open(found)?.ok_or_else(changed_meanwhile)?;
    let mut content = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut content)?;
    if content.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("`settings` takes a file of up to 4 MiB"));
    }
    Ok(content)
}

pub fn changed_meanwhile() -> io::Error {
    io::Error::other("something else is changing it at the same time")
}

/// The files and directories that a pattern stands for. It passes over links, as `find` does, but for the image's own
/// on the way.
fn matches(root: &Path, entry: &Entry) -> io::Result<Vec<PathBuf>> {
    let reach = |path: &Path, last_link| match Location::of(root, path, last_link) {
        Ok(location) => Ok(location.look()?.map(|found| (location.path, found.kind))),
        Err(Blocked::UsersLink(_)) => Ok(None),
        Err(Blocked::Io(error)) => Err(error),
    };
    let mut paths = vec![PathBuf::from("/")];
    for part in entry.path.split('/').skip(1) {
        let mut below = Vec::new();
        for path in paths {
            if !file_edits::is_pattern(part) {
                below.push(path.join(part));
            } else if let Some((directory, Kind::Directory)) = reach(&path, LastLink::Follow)? {
                below.extend(list(root, &directory, part)?);
            }
        }
        paths = below;
    }
    // A mode that its owner could not enter a directory with is meant for files.
    let mut modes = [entry.edit.mode, entry.edit.max_mode].into_iter().flatten();
    let takes_directories = modes.all(|mode| mode & 0o100 != 0);
    let mut matched = Vec::new();
    for path in paths {
        match reach(&path, LastLink::Keep)? {
            Some((path, Kind::File)) => matched.push(path),
            Some((path, Kind::Directory)) if takes_directories => matched.push(path),
            _ => {}
        }
    }
    Ok(matched)
}

/// The files that a pattern will stand for, once other entries have created them.
fn to_be_created(host: &Host, section: FileEdits, pattern: &str) -> Vec<PathBuf> {
    let is_due = |(path, edit): &(&String, &FileEdit)| {
        edit.if_missing == IfMissing::Create
            && file_edits::matches(pattern, path)
            && host.root.entry(path).is_none()
    };
    section
        .0
        .iter()
        .filter(is_due)
        .map(|(path, _)| path.into())
        .collect()
}

/// The paths in `directory` whose names match.
fn list(root: &Path, directory: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let inside = directory.strip_prefix("/").unwrap_or(directory);
    let entries = match fs::read_dir(root.join(inside)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        if file_edits::matches(pattern, &name.to_string_lossy()) {
            paths.push(directory.join(name));
        }
    }
    Ok(paths)
}
