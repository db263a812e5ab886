//! Edits files that stay the image's: their modes, their owners and some of their settings, or removes them.
//! When an entry goes, its file gets back what it had.

mod actions;
mod attributes;
mod decision;
mod editor;
mod extended_attributes;
mod findings;
mod ledger;
mod location;
mod overrides;
mod survey;

use std::collections::BTreeSet;

use actions::{EditOnNode, Test, Work};
use decision::Decision;
use ledger::{Ledger, Record, Removed};
use nodeprep_manifest::{
    layout::{paths, units},
    report::Code,
    section::Section,
    sections::file_edits::{self, IfMissing, STEP},
    text::count,
};
use overrides::Override;
use survey::{Entry, Survey, Target};

use crate::{
    Failure, Result,
    engine::{
        Bake, Declaration, Plan, Resource, Spec, Step, UnderPods,
        actions::{Mark, Remove},
    },
    platform::{Host, config_test::Program},
    sys::pending::Pending,
};

pub struct FileEdits<'a> {
    pub spec: Spec<'a>,
    pub section: file_edits::FileEdits<'a>,
}

pub struct Facts<'a> {
    ledger: Ledger,
    survey: Survey<'a>,
    overrides: Vec<Override>,
    /// The keys of the files that `files` writes whole.
    written_whole: BTreeSet<String>,
    /// The programs that would test a file with settings, and that the node lacks.
    absent_programs: BTreeSet<Program>,
    /// Whether this is a scratch root, which need not have the image's files.
    is_scratch: bool,
}

impl<'a> Step for FileEdits<'a> {
    type Facts = Facts<'a>;

    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::Files, Resource::Packages],
            provides: &[Resource::FileEdits],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named(STEP)
        }
        .owning(
            self.section.claims(self.spec.image()),
            &[paths::FILE_EDITS_LEDGER, paths::REMOVED_FILES],
        )
    }

    fn observe(&self, host: &Host) -> Result<Facts<'a>> {
        let ledger = ledger::read(&host.root)?;
        let survey = Survey::take(host, self.section, &ledger)?;
        let mut written_whole = BTreeSet::new();
        if !survey.targets.is_empty() {
            for path in self.spec.manifest.files.keys() {
                written_whole.insert(ledger::key(&host.root.canonical(path)?));
            }
        }
        let targets = survey.targets.values();
        let edited = targets.filter(|it| it.found.is_some() && !it.settings().is_empty());
        let mut absent_programs: BTreeSet<_> =
            edited.flat_map(|it| Program::of(&it.named)).collect();
        absent_programs.retain(|program| host.runs_programs() && !program.is_on(host));
        Ok(Facts {
            overrides: overrides::find(host, &survey)?,
            is_scratch: !host.runs_programs(),
            ledger,
            survey,
            written_whole,
            absent_programs,
        })
    }

    fn decide(&self, facts: Facts<'a>) -> Result<Plan> {
        let mut plan = Plan::about(self.summary(&facts));
        if restore_removed(&mut plan, &facts) {
            // The other entries may be about the very files that come back.
            plan.partial = true;
            return Ok(plan);
        }
        let mut decision = decide_each_file(&facts);
        for entry in std::mem::take(&mut decision.lacking) {
            if facts.is_scratch {
                plan.push(EditOnNode(entry.path.into()));
            } else {
                decision.findings.entry_differs(&entry, "missing");
                decision.findings.fail(missing(&entry));
            }
        }
        for found in facts.overrides {
            if !decision.findings.has(&found.item) {
                decision.findings.differs(found.item, found.observed);
                decision.findings.fail(found.failure);
            }
        }
        decision.findings.note_in(&mut plan);
        let failure = decision.findings.failure.take();
        plan.in_place = !self.section.0.is_empty();
        // Whether a setting is in effect shows only once it is written. Under pods, the check after the repair sees
        // to that. In a scratch root, a further round would list what is skipped twice.
        let acts = !decision.changes.is_empty() || decision.after != facts.ledger;
        plan.partial = acts && !self.spec.is_serving && !facts.is_scratch;
        self.push_actions(&mut plan, decision, &facts.ledger);
        if let Some(failure) = failure {
            plan.cannot_meet(failure, self.spec.is_serving);
        }
        Ok(plan)
    }
}

impl FileEdits<'_> {
    fn summary(&self, facts: &Facts) -> String {
        let paths: Vec<&String> = self.section.0.keys().collect();
        let mut summary = match paths[..] {
            [] => String::new(),
            [only] => only.clone(),
            _ => count(paths.len(), "file"),
        };
        for program in &facts.absent_programs {
            summary += &program.absence();
        }
        summary
    }

    fn push_actions(&self, plan: &mut Plan, mut decision: Decision, ledger: &Ledger) {
        let candidates = &mut decision.candidates;
        candidates.retain(|candidate| Program::of(&candidate.path).is_some());
        if !candidates.is_empty() {
            plan.push(Test(decision.candidates));
        }
        let changes_units = |change: &actions::Change| {
            needs_reload(&change.key) && !matches!(change.work, Work::SetAttributes { .. })
        };
        if decision.changes.iter().any(changes_units) {
            plan.defer_reload();
        }
        for unit in decision.restarts {
            if self.spec.is_serving && units::full_name(&unit) == units::CONTAINERD {
                plan.summary += "; containerd is not restarted under pods";
            } else if !self.spec.is_baking {
                plan.push(Mark::Set(Pending::ServiceRestart(unit).path()));
            }
        }
        for copy in decision.copies {
            plan.push(copy);
        }
        if decision.changes.is_empty() {
            decision.during.clone_from(ledger);
        }
        if decision.during != *ledger {
            plan.push(ledger::Write(decision.during.clone()));
        }
        for change in decision.changes {
            plan.push(change);
        }
        if decision.after != decision.during {
            plan.push(ledger::Write(decision.after));
        }
    }
}

fn decide_each_file<'a>(facts: &Facts<'a>) -> Decision<'a> {
    let mut decision = Decision::default();
    for (entry, failure) in &facts.survey.blocked {
        decision
            .findings
            .entry_differs(entry, "cannot be looked at");
        decision.findings.fail(failure.clone());
    }
    let unmatched = facts.survey.unmatched.iter();
    let needs_match = |entry: &&Entry| entry.edit.if_missing != IfMissing::Skip;
    decision.lacking.extend(unmatched.filter(needs_match));
    for (key, target) in &facts.survey.targets {
        let record = facts.ledger.get(key).cloned().unwrap_or_default();
        if facts.written_whole.contains(key) {
            // The record is of the file that `files` has set aside, and waits until that comes back.
            decision.add(key, target, Record::default());
            decision.during.remove(key);
            decision.after.remove(key);
            decision.leave(key, record);
        } else if target.entries.is_empty() && !facts.survey.blocked.is_empty() {
            // It may be the file of an entry that could not be followed this time.
            decision.leave(key, record);
        } else {
            decision.add(key, target, record);
        }
    }
    decision
}

/// Brings back the files that are no longer to be `absent`. Says whether there are any.
fn restore_removed(plan: &mut Plan, facts: &Facts) -> bool {
    let is_absent = |target: &Target| target.entries.iter().any(|entry| entry.edit.absent);
    let mut ledger = facts.ledger.clone();
    let mut copies = Vec::new();
    for (key, target) in &facts.survey.targets {
        if is_absent(target) || facts.written_whole.contains(key) {
            continue;
        }
        let Some(removed) = ledger.get_mut(key).and_then(|record| record.removed.take()) else {
            continue;
        };
        // What someone has put there since is theirs now.
        if target.found.is_none() && removed != Removed::Nothing {
            if needs_reload(key) {
                plan.defer_reload();
            }
            if matches!(removed, Removed::File(_)) {
                copies.push(ledger::kept_path(key));
            }
            plan.push(decision::change(key, target, Work::Restore(removed)));
        }
    }
    if ledger == facts.ledger {
        return false;
    }
    ledger.retain(|_, record| *record != Record::default());
    plan.push(ledger::Write(ledger));
    for copy in copies {
        plan.push(Remove(copy));
    }
    true
}

/// Whether systemd itself reads the file: a unit, a generator or `system.conf`. A daemon such as journald reads its own.
fn needs_reload(path: &str) -> bool {
    path.contains("/systemd/system")
}

fn missing(entry: &Entry) -> Failure {
    let path = entry.path;
    let message = if entry.is_pattern() {
        format!("no file matches {path}; correct it, or give it `if_missing = \"skip\"`")
    } else {
        format!(
            "this node has no {path}; add the package that brings it, or give it `if_missing = \"skip\"` or `\"create\"`"
        )
    };
    Failure::new(Code::Io, message)
}
