//! Decides what becomes of each file, and what the ledger holds before and after that.

use std::collections::BTreeSet;

use nix::unistd::{getegid, geteuid};
use nodeprep_manifest::{
    report::Code,
    sections::{
        file_edits::{Dialect, IfMissing},
        files::USUAL_MODE,
    },
};

use super::{
    actions::{Change, Work},
    attributes::{self, Attributes, Bearer, Rule},
    editor::{Editor, Standing},
    findings::{self, Findings},
    ledger::{self, Ledger, Record, Removed},
    location::{Found, Kind},
    survey::{Entry, Target},
};
use crate::{Failure, platform::config_test::Candidate};

/// The mode that visudo asks for.
const SUDOERS_MODE: u32 = 0o440;

/// All that the step has decided so far.
#[derive(Default)]
pub struct Decision<'a> {
    pub findings: Findings,
    /// The entries that need a file, and have none.
    pub lacking: Vec<Entry<'a>>,
    /// The copies of files that are to be removed. They come before the ledger that names them.
    pub copies: Vec<Change>,
    pub changes: Vec<Change>,
    /// The new content of each file whose settings change.
    pub candidates: Vec<Candidate>,
    pub restarts: BTreeSet<String>,
    /// The ledger while the changes are under way. It knows both the earlier entries and the new ones.
    pub during: Ledger,
    /// The ledger once they are done.
    pub after: Ledger,
}

impl<'a> Decision<'a> {
    /// Leaves a file as it is, with its record.
    pub fn leave(&mut self, key: &str, record: Record) {
        self.note(key, record.clone(), record);
    }

    fn note(&mut self, key: &str, during: Record, after: Record) {
        for (ledger, record) in [(&mut self.during, during), (&mut self.after, after)] {
            if record != Record::default() {
                ledger.insert(key.into(), record);
            }
        }
    }

    pub fn add(&mut self, key: &str, target: &Target<'a>, record: Record) {
        let is_absent = target.entries.iter().any(|entry| entry.edit.absent);
        let creates = |entry: &Entry| entry.edit.if_missing == IfMissing::Create;
        match &target.found {
            _ if is_absent => self.remove(key, target, record),
            Some(found) => self.edit(key, target, found, record),
            None if target.entries.iter().any(creates) => self.create(key, target, record),
            None if target.entries.is_empty() => {}
            None => {
                self.note_missing(target);
                self.leave(key, record);
            }
        }
    }

    fn note_missing(&mut self, target: &Target<'a>) {
        let needs_file = |entry: &&Entry| {
            !entry.edit.absent && !entry.is_pattern() && entry.edit.if_missing != IfMissing::Skip
        };
        self.lacking
            .extend(target.entries.iter().filter(needs_file));
    }

    fn remove(&mut self, key: &str, target: &Target<'a>, mut record: Record) {
        let Some(found) = &target.found else {
            self.note_missing(target);
            record.removed.get_or_insert(Removed::Nothing);
            return self.leave(key, record);
        };
        self.compare_attributes(key, target, found);
        for entry in target.entries.iter().filter(|entry| entry.edit.absent) {
            self.findings.entry_differs(entry, "present");
        }
        let removed = match &found.kind {
            Kind::File => Removed::File(found.attributes),
            Kind::Link(to) => Removed::Link(ledger::key(to)),
            Kind::Directory | Kind::Special => {
                let why = "is a directory or a device, which `absent` leaves alone; name a file";
                return self.refuse(key, record, why);
            }
        };
        if record.removed.is_none() {
            if found.kind == Kind::File {
                self.copies
                    .push(change(key, target, Work::Keep(found.clone())));
            }
            record.removed = Some(removed);
        }
        self.changes.push(change(key, target, Work::Remove));
        self.leave(key, record);
    }

    fn refuse(&mut self, key: &str, record: Record, why: &str) {
        self.findings
            .fail(Failure::new(Code::Io, format!("{key} {why}")));
        self.leave(key, record);
    }

    fn create(&mut self, key: &str, target: &Target<'a>, mut record: Record) {
        for entry in &target.entries {
            if !entry.is_pattern() && entry.edit.if_missing != IfMissing::Skip {
                self.findings.entry_differs(entry, "missing");
            }
        }
        let mode = match target.dialect() {
            Dialect::Sudoers => SUDOERS_MODE,
            Dialect::Plain | Dialect::Sshd | Dialect::SshClient | Dialect::Systemd => USUAL_MODE,
        };
        let owner = (geteuid().as_raw(), getegid().as_raw());
        let usual = Attributes { mode, owner };
        let rules = rules(target);
        let attributes = attributes::apply(&rules, usual);
        // The next look expects this in the record, as after any other edit.
        record.attributes = (!rules.is_empty()).then(|| {
            let mut undo = attributes::Undo::of(usual);
            undo.wanted(&rules, usual, Bearer::GuardedFile);
            undo
        });
        record.is_created = true;
        let (content, after) = self.edit_settings(target, &mut record);
        self.note_new_content(target, &record, &content);
        let work = Work::Create {
            content,
            attributes,
        };
        self.changes.push(change(key, target, work));
        self.note(key, record, after);
    }

    fn edit(&mut self, key: &str, target: &Target<'a>, found: &Found, record: Record) {
        let bearer = match found.kind {
            Kind::File if found.is_guarded => Bearer::GuardedFile,
            Kind::File => Bearer::OtherFile,
            Kind::Directory if target.settings().is_empty() => Bearer::Directory,
            // What was edited has gone, and its record goes too.
            _ if target.entries.is_empty() => return,
            Kind::Directory | Kind::Link(_) | Kind::Special => {
                for entry in &target.entries {
                    self.findings.entry_differs(entry, "not a regular file");
                }
                return self.refuse(key, record, "is not a regular file; give the path of one");
            }
        };
        self.compare_attributes(key, target, found);
        let names = self.compare_settings(target);

        let mut during = record.clone();
        let rules = rules(target);
        if !rules.is_empty() && during.attributes.is_none() {
            during.attributes = Some(attributes::Undo::of(found.attributes));
        }
        let attributes = match &mut during.attributes {
            Some(undo) => undo.wanted(&rules, found.attributes, bearer),
            None => found.attributes,
        };
        if rules
            .iter()
            .any(|rule| rule.apply(attributes) != attributes)
        {
            let why =
                "cannot have all the modes and owners that its entries ask for; make them agree";
            return self.refuse(key, record, why);
        }
        let (content, mut after) = self.edit_settings(target, &mut during);
        if rules.is_empty() {
            after.attributes = None;
        }
        let is_named = target.entries.iter().any(|entry| !entry.is_pattern());
        after.is_created &= is_named;

        let found = found.clone();
        let work = if record.is_created
            && !is_named
            && content.is_empty()
            && found.kind == Kind::File
        {
            self.restarts.extend(record.restart);
            after = Record::default();
            Work::Remove
        } else if content == target.content && attributes == found.attributes {
            return self.note(key, during, after);
        } else if found.may_be_planted && target.entries.is_empty() {
            return;
        } else if found.may_be_planted {
            let why = "is a hard link in a directory that others than root can change, so it is left alone; remove the link";
            return self.refuse(key, record, why);
        } else if content == target.content {
            Work::SetAttributes { found, attributes }
        } else {
            self.note_new_content(target, &during, &content);
            Work::Rewrite {
                found,
                old: target.content.clone(),
                new: content,
                attributes,
                names,
            }
        };
        self.changes.push(change(key, target, work));
        self.note(key, during, after);
    }

    /// Gives the file's new content, and its record for when it has that. `during` gets all that undoes it.
    fn edit_settings(&mut self, target: &Target, during: &mut Record) -> (Vec<u8>, Record) {
        let wanted = target.settings();
        let mut editor = Editor::new(&target.content, target.dialect());
        editor.edit(&wanted, &mut during.settings);
        if let Some(unmet) = wanted
            .iter()
            .find(|it| editor.standing(it) != Standing::Holds)
        {
            let item = unmet.setting.item_name(&target.named);
            let message = format!(
                "{item} would not be read back with its value; see that no other entry sets it through a link, and that the value and the file's last line are complete"
            );
            self.findings.fail(Failure::new(Code::NotProven, message));
            return (target.content.clone(), during.clone());
        }
        let entries = target.entries.iter();
        let restart: BTreeSet<String> = entries.flat_map(|it| it.edit.restart.clone()).collect();
        during.restart.extend(restart.clone());
        if !wanted.is_empty() {
            during.named = Some(target.named.clone());
        }
        let mut after = Record {
            restart,
            named: during.named.clone().filter(|_| !wanted.is_empty()),
            ..during.clone()
        };
        after.settings.keep_only(&wanted, target.dialect());
        (editor.content(), after)
    }

    /// What only goes back to the image's own is not tested, so that nothing stands in a rollback's way.
    fn note_new_content(&mut self, target: &Target, record: &Record, content: &[u8]) {
        self.restarts.extend(record.restart.clone());
        if !target.settings().is_empty() {
            self.candidates.push(Candidate {
                path: target.named.clone(),
                content: Some(content.into()),
            });
        }
    }

    fn compare_attributes(&mut self, key: &str, target: &Target, found: &Found) {
        for entry in &target.entries {
            let words = entry.rule.differences(found.attributes);
            if !words.is_empty() {
                self.findings.file_differs(entry, key, &words.join(", "));
            }
        }
    }

    /// Gives the names of those that differ.
    fn compare_settings(&mut self, target: &Target) -> Vec<String> {
        let editor = Editor::new(&target.content, target.dialect());
        let mut names = Vec::new();
        for entry in &target.entries {
            for wanted in entry.settings() {
                let setting = wanted.setting;
                if let Some(observed) = findings::describe(&editor.standing(&wanted), setting.value)
                {
                    self.findings
                        .differs(setting.item_name(entry.path), observed);
                    names.push(setting.name.into());
                }
            }
        }
        names
    }
}

fn rules(target: &Target) -> Vec<Rule> {
    let rules = target.entries.iter().map(|entry| entry.rule);
    rules.filter(|rule| *rule != Rule::default()).collect()
}

pub fn change(key: &str, target: &Target, work: Work) -> Change {
    Change {
        path: target.path.clone(),
        key: key.into(),
        work,
    }
}
