//! Restricts mounts, now and in `/etc/fstab`, and takes a restriction off when its entry goes.

mod actions;
mod directory;
mod fstab;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use actions::{Refuse, Release, Restrict, Unbind, WriteFstab};
use directory::Directory;
use fstab::Fstab;
use nodeprep_manifest::{
    MountOption,
    layout::paths,
    report::Code,
    section::Section,
    sections::mount_options::{self, FSTAB, STEP, item_name},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Failure, Result,
    engine::{Bake, Declaration, Plan, Resource, Spec, Step, UnderPods, actions::Mark},
    platform::{Host, state},
    sys::FileState,
};

/// How a directory stood with one option, before the agent first acted on that.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Original {
    path: String,
    option: MountOption,
    was_mount_point: bool,
    was_in_effect: bool,
    was_in_fstab: bool,
}

/// By item.
type Ledger = BTreeMap<String, Original>;

pub struct MountOptions<'a> {
    pub spec: Spec<'a>,
    pub section: mount_options::MountOptions<'a>,
}

pub struct Facts {
    ledger: Ledger,
    fstab: FileState,
    /// Each of the manifest's, those above first.
    directories: Vec<Directory>,
}

impl Step for MountOptions<'_> {
    /// `None` if the node has, and wants, no option of ours.
    type Facts = Option<Facts>;

    /// A package may bring the directory.
    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::Disks, Resource::Packages],
            provides: &[Resource::MountOptions],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named(STEP)
        }
        .owning(self.section.claims(self.spec.image()), &[])
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        let ledger: Ledger = state::read_ledger(host, paths::MOUNT_OPTIONS_LEDGER)?;
        if ledger.is_empty() && self.section.0.is_empty() {
            return Ok(None);
        }
        let mut directories = Vec::new();
        for path in self.section.0.keys() {
            directories.push(Directory::observe(host, self.spec, path)?);
        }
        Ok(Some(Facts {
            ledger,
            fstab: host.root.observe(FSTAB)?,
            directories,
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(facts) = facts else {
            return Ok(Plan::default());
        };
        let bytes = facts.fstab.content.as_deref().unwrap_or_default();
        let text = str::from_utf8(bytes).map_err(|_| {
            let message = format!("{FSTAB} is not UTF-8, so it is not edited; correct the image's");
            Failure::new(Code::WrongImage, message)
        })?;
        let mut edits = Edits {
            fstab: Fstab::parse(text),
            ledger: facts.ledger.clone(),
            mounts: Plan::default(),
        };
        let dropped = self.release(&mut edits);
        for directory in &facts.directories {
            self.restrict(&mut edits, directory, &Fstab::parse(text));
        }

        let mut plan = Plan::default();
        if !self.section.0.is_empty() {
            let paths: Vec<&str> = self.section.0.keys().map(String::as_str).collect();
            plan.summary = format!("restrict {}", paths.join(", "));
        }
        // An option enters the ledger before the node has it, and leaves it after.
        if edits.ledger != facts.ledger {
            plan.push(note(&edits.ledger));
        }
        if edits.fstab.text() != text {
            let mut paths = edits.ledger.values().map(|original| &original.path);
            if paths.any(|path| edits.fstab.automounts(path)) {
                plan.defer_reload();
            }
            plan.push(WriteFstab {
                text: edits.fstab.text(),
                mode: facts.fstab.mode.unwrap_or(0o644),
            });
        }
        plan.append(edits.mounts);
        if !dropped.is_empty() {
            edits.ledger.retain(|item, _| !dropped.contains(item));
            plan.push(note(&edits.ledger));
        }
        Ok(plan)
    }
}

/// What the decision has come to so far.
struct Edits {
    fstab: Fstab,
    ledger: Ledger,
    mounts: Plan,
}

impl MountOptions<'_> {
    /// Puts back what the manifest no longer asks for, the directories below first. Gives those items.
    fn release(&self, edits: &mut Edits) -> Vec<String> {
        let mut dropped = Vec::new();
        let paths: BTreeSet<&String> = edits.ledger.values().map(|it| &it.path).collect();
        for path in paths.into_iter().rev() {
            let wanted = self.section.0.get(path);
            let mut options = BTreeSet::new();
            let mut is_our_bind = false;
            for (item, original) in edits.ledger.iter().filter(|(_, it)| it.path == *path) {
                if wanted.is_some_and(|wanted| wanted.contains(&original.option)) {
                    continue;
                }
                dropped.push(item.clone());
                is_our_bind |= !original.was_mount_point;
                if !original.was_in_effect {
                    options.insert(original.option);
                }
                if !original.was_in_fstab {
                    edits.fstab.remove_option(path, original.option);
                }
            }
            if wanted.is_none() {
                edits.fstab.remove_own_line(path);
            }
            if self.spec.is_baking {
                continue;
            }
            if !options.is_empty() {
                let path = path.clone();
                edits.mounts.push(Release { path, options });
            }
            if wanted.is_none() && is_our_bind {
                edits.mounts.push(Unbind(path.clone()));
            }
        }
        dropped
    }

    fn restrict(&self, edits: &mut Edits, directory: &Directory, found: &Fstab) {
        let Edits {
            fstab,
            ledger,
            mounts,
        } = edits;
        let path = &directory.path;
        let options = &self.section.0[path];
        if let Some(failure) = directory.obstacle(self.spec, fstab) {
            // A node may have the directory by the time that it boots this far.
            if !self.spec.is_baking {
                for option in options {
                    mounts.differs(item_name(path, *option), &failure.message);
                }
                mounts.push(Refuse(failure));
            }
            return;
        }
        directory.add_line(self.spec, fstab);
        let place = directory.place.as_ref();
        if place.is_none() && self.spec.is_baking && !fstab.has_line(path) {
            return;
        }
        let is_mount_point = place.is_none_or(|place| place.is_mount_point);
        let was_mount_point = match ledger.values().find(|it| it.path == *path) {
            Some(earlier) => earlier.was_mount_point,
            None => is_mount_point,
        };
        let mut needs_mount = place.is_none();
        for &option in options {
            let item = item_name(path, option);
            let is_in_fstab = fstab.lists(path, option);
            let is_in_effect = place.map_or(is_in_fstab, |place| place.has(option.as_str()));
            ledger.entry(item.clone()).or_insert(Original {
                path: path.clone(),
                option,
                was_mount_point,
                was_in_effect: is_in_effect,
                was_in_fstab: is_in_fstab,
            });
            fstab.add_option(path, option);
            let is_mounted_so = is_mount_point && is_in_effect;
            needs_mount |= !is_mounted_so;
            match place {
                Some(place) if !is_mounted_so && !self.spec.is_baking => {
                    let observed = if is_mount_point {
                        format!("it is mounted with {}", place.mount.options)
                    } else {
                        "it is no mount point".into()
                    };
                    mounts.differs(item, observed);
                }
                _ if fstab.has_line(path) && !found.lists(path, option) => {
                    mounts.differs(item, format!("{FSTAB} lacks it"));
                }
                _ => mounts.in_place = true,
            }
        }
        // The machine that builds an image may still have to run programs in /tmp.
        if needs_mount && !self.spec.is_baking {
            mounts.push(Restrict {
                path: path.clone(),
                options: options.clone(),
            });
        }
    }
}

fn note(ledger: &Ledger) -> Mark {
    let path = paths::MOUNT_OPTIONS_LEDGER.into();
    if ledger.is_empty() {
        Mark::Clear(path)
    } else {
        Mark::Note(path, json!(ledger).to_string())
    }
}
