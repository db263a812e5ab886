//! Removes a package that the agent has installed, once the manifest no longer has it, and puts back what it wrote over.
//!
//! A package that the image had is never removed, nor one that another needs, nor a dependency.

use std::collections::BTreeSet;

use nodeprep_manifest::{LiveSection, image::PackageManager, layout::paths};
use serde_json::json;

use super::{
    install::{Install, Installer, dry_run},
    overwritten::{self, PutBack},
};
use crate::{
    Result,
    engine::{
        Action, Context, Declaration, Importance, Plan, Resource, Spec, Step, UnderPods,
        actions::Mark,
    },
    platform::{
        Host, packages,
        state::{self, InstalledFiles},
    },
    sys::{Command, Finished},
};

/// The names that were not installed before the agent was asked for them.
type Ledger = BTreeSet<String>;

/// Whether a later manifest may take a package away from this very node.
pub fn can_undo(spec: Spec) -> bool {
    spec.manifest.is_live(LiveSection::Packages) && !spec.is_baking
}

fn ledger_path(host: &Host) -> Result<String> {
    let folder = host.instance_state()?;
    Ok(format!("{folder}/{}", paths::names::OWN_PACKAGES))
}

/// The names that `entry` may stand for. Only the sources know whether `a-1` is a name, or `a` with a version.
pub fn possible_names(manager: PackageManager, entry: &str) -> Vec<&str> {
    match manager {
        PackageManager::Apt => entry.split(['=', ':']).take(1).collect(),
        PackageManager::Dnf => {
            let entry = entry
                .trim_end_matches(".x86_64")
                .trim_end_matches(".aarch64")
                .trim_end_matches(".noarch");
            let mut names = vec![entry];
            for (at, _) in entry.match_indices('-') {
                if entry[at + 1..].starts_with(|c: char| c.is_ascii_digit()) {
                    names.push(&entry[..at]);
                }
            }
            names
        }
    }
}

/// Notes the package as the agent's if it is new to the node, and says whether it is the agent's.
///
/// It comes before the installation, which may be cut off.
pub fn claim(context: &mut Context, name: &str) -> Result<bool> {
    let host = context.host;
    let path = ledger_path(host)?;
    let mut ledger: Ledger = state::read_ledger(host, &path)?;
    if packages::named(host, name)?.is_empty() && ledger.insert(name.into()) {
        Mark::Note(path, json!(ledger).to_string()).perform(context)?;
    }
    Ok(ledger.contains(name))
}

pub struct Dropped<'a>(pub Spec<'a>);

pub struct Facts {
    path: String,
    ledger: Ledger,
    /// Those of the ledger that are installed.
    installed: Ledger,
    /// Those of them that the manifest lacks, and that can go.
    removable: Vec<String>,
    /// Those that the manifest lacks, and that another package needs.
    needed: Vec<String>,
    put_back: Vec<PutBack>,
    installer: Installer,
}

impl Step for Dropped<'_> {
    type Facts = Option<Facts>;

    fn declare(&self) -> Declaration {
        // A package that will not go is drift, and fails the update that drops it. It must not block later fixes, or a boot.
        let importance = if can_undo(self.0) {
            Importance::Optional
        } else {
            Importance::Required
        };
        Declaration {
            importance,
            needs: &[Resource::PackageFiles],
            provides: &[Resource::Packages, Resource::DroppedPackages],
            under_pods: UnderPods::Repair,
            ..Declaration::named("dropped-packages")
        }
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        if !can_undo(self.0) || !host.runs_programs() {
            return Ok(None);
        }
        let path = ledger_path(host)?;
        let ledger: Ledger = state::read_ledger(host, &path)?;
        if ledger.is_empty() {
            return Ok(None);
        }
        let mut installed = Ledger::new();
        for name in &ledger {
            if !packages::named(host, name)?.is_empty() {
                installed.insert(name.clone());
            }
        }
        let mut removable = self.unwanted(host, &installed)?;
        let mut needed = Vec::new();
        if !removable.is_empty() && !can_remove(host, &removable)? {
            for name in std::mem::take(&mut removable) {
                if can_remove(host, std::slice::from_ref(&name))? {
                    removable.push(name);
                } else {
                    needed.push(name);
                }
            }
        }
        Ok(Some(Facts {
            path,
            ledger,
            installed,
            removable,
            needed,
            put_back: overwritten::due(host)?,
            installer: Installer::of(host),
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let mut plan = Plan::default();
        let Some(facts) = facts else {
            return Ok(plan);
        };
        if !facts.needed.is_empty() {
            let names = facts.needed.join(", ");
            plan.summary = format!("keep {names}, which another package needs");
            plan.in_place = true;
        }
        for file in facts.put_back {
            plan.push(file);
        }
        if !facts.removable.is_empty() {
            plan.summary = format!("remove {}", facts.removable.join(", "));
            let command = remover(facts.installer.manager()).args(facts.removable);
            plan.push(Install::of_local(facts.installer, command));
            // What they wrote over is then put back, and the ledger forgets them.
            plan.partial = true;
        } else if facts.installed != facts.ledger {
            plan.push(Mark::Note(facts.path, json!(facts.installed).to_string()));
        }
        Ok(plan)
    }
}

impl Dropped<'_> {
    /// Those of `names` that nothing in the manifest stands for, or will once it is installed.
    fn unwanted(&self, host: &Host, names: &Ledger) -> Result<Vec<String>> {
        let manifest = self.0.manifest;
        let mut unwanted = names.clone();
        for entry in &manifest.packages {
            for name in possible_names(packages::manager(host), entry) {
                unwanted.remove(name);
            }
        }
        let files: InstalledFiles = state::read_ledger(host, paths::PACKAGE_FILES_LEDGER)?;
        for file in manifest.package_files.keys().filter_map(|it| files.get(it)) {
            unwanted.remove(&file.name);
        }
        for entry in &manifest.packages {
            if unwanted.is_empty() {
                break;
            }
            for provider in packages::find(host, entry)? {
                unwanted.remove(&provider.name);
            }
        }
        Ok(unwanted.into_iter().collect())
    }
}

/// Neither takes another package with it. dpkg's option is for one whose installation was cut off.
pub fn remover(manager: PackageManager) -> Command {
    match manager {
        PackageManager::Dnf => Command::new(["rpm", "--erase", "--allmatches"]),
        PackageManager::Apt => Command::new(["dpkg", "--remove", "--force-remove-reinstreq"]),
    }
}

/// Only a dependency is a reason to keep them. Any other failure shows when they are removed.
fn can_remove(host: &Host, names: &[String]) -> Result<bool> {
    Ok(dependency_problems(host, names)?.is_none())
}

/// What the manager says, if another package needs one of `names`.
pub fn dependency_problems(host: &Host, names: &[String]) -> Result<Option<Finished>> {
    let manager = packages::manager(host);
    let (option, refusal) = match manager {
        PackageManager::Dnf => ("--test", "Failed dependencies"),
        PackageManager::Apt => ("--dry-run", "dependency problems"),
    };
    let tried = dry_run(host, &remover(manager).args(names), option)?;
    Ok(tried.output.contains(refusal).then_some(tried))
}
