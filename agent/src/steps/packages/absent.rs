//! Removes the entries of `packages_absent`, and nothing else.

use nodeprep_manifest::{
    image::PackageManager,
    report::Code,
    sections::packages_absent::{self, STEP},
};

use super::{
    dropped::{dependency_problems, remover},
    guard,
    install::{Install, Installer},
};
use crate::{
    Failure, Result,
    engine::{
        Action, Bake, Context, Declaration, Effect, Plan, Resource, Step, UnderPods,
        actions::display,
    },
    platform::{
        Host,
        packages::{self, Package},
    },
    sys::Command,
};

pub struct Absent<'a>(pub packages_absent::PackagesAbsent<'a>);

pub struct Facts {
    /// All that the database has. `None` where no program runs.
    installed: Option<Vec<Package>>,
    installer: Installer,
}

impl Step for Absent<'_> {
    type Facts = Option<Facts>;

    /// An installation may bring one of them along, and a dropped package may be all that needs one.
    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::DroppedPackages],
            provides: &[Resource::Packages],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named(STEP)
        }
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        if self.0.0.is_empty() {
            return Ok(None);
        }
        let mut installed = None;
        if host.runs_programs() {
            installed = Some(packages::all(host)?);
        }
        Ok(Some(Facts {
            installed,
            installer: Installer::of(host),
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(facts) = facts else {
            return Ok(Plan::default());
        };
        let entries = self.0.0;
        let mut plan = Plan::about(format!("do without {}", entries.join(", ")));
        let mut names = Vec::new();
        for entry in entries {
            let Some(installed) = &facts.installed else {
                names.push(entry.clone());
                continue;
            };
            let is_meant = |package: &&Package| package.name.eq_ignore_ascii_case(entry);
            match installed.iter().find(is_meant) {
                Some(Package { name, version, .. }) => {
                    plan.differs(entry, format!("{name} {version} is installed"));
                    names.push(name.clone());
                }
                None => {
                    require_bare_name(entry, installed, facts.installer.manager())?;
                    plan.in_place = true;
                }
            }
        }
        if !names.is_empty() {
            let command = remover(facts.installer.manager()).args(&names);
            plan.push(SpareOthers(names));
            plan.push(Install::of_local(facts.installer, command));
        }
        Ok(plan)
    }
}

/// dnf would take `telnet-0.17` for telnet. No package has such a name, so the entry would always pass.
fn require_bare_name(entry: &str, installed: &[Package], manager: PackageManager) -> Result<()> {
    let is_meant = |package: &&Package| {
        let version = package.version.rsplit(':').next().unwrap_or_default();
        let given = entry.strip_prefix(&format!("{}-", package.name));
        match manager {
            PackageManager::Dnf => given.is_some_and(|given| version.starts_with(given)),
            PackageManager::Apt => false,
        }
    };
    let Some(Package { name, .. }) = installed.iter().find(is_meant) else {
        return Ok(());
    };
    let message = format!(
        "{name} is installed, and `{entry}` in `packages_absent` is not its name alone; write `{name}`"
    );
    Err(Failure::new(Code::NotProven, message))
}

/// Fails, before anything is removed, if the node or another package needs one of these.
struct SpareOthers(Vec<String>);

display!(SpareOthers, |_| "see that nothing needs them");

impl Action for SpareOthers {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let names = self.0.join(", ");
        let lister = match packages::manager(host) {
            PackageManager::Dnf => ["rpm", "--query", "--list"].as_slice(),
            PackageManager::Apt => ["dpkg", "--listfiles"].as_slice(),
        };
        let lister = Command::new(lister.iter().copied()).args(&self.0);
        let files = host.succeed(&lister, None)?.output;
        let is_guarded = |path: &&str| guard::check([*path].into_iter()).is_err();
        if let Some(path) = files.lines().find(is_guarded) {
            let message = format!(
                "removing {names} would remove {path}, which a node needs; take its package out of `packages_absent`"
            );
            return Err(Failure::new(Code::StillNeeded, message));
        }
        let Some(tried) = dependency_problems(host, &self.0)? else {
            return Ok(());
        };
        let mut problems: Vec<&str> = tried.output.lines().map(str::trim).collect();
        problems.retain(|line| line.contains(" is needed by ") || line.contains("depends on "));
        let message = format!(
            "no package is removed, since {}; add what needs it to `packages_absent`, or take it out of there",
            problems
                .first()
                .unwrap_or(&"another needs one of them")
                .trim_end_matches('.')
        );
        Err(Failure::new(Code::StillNeeded, message).with_output(&tried.tail()))
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}
