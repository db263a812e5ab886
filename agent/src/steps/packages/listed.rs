//! Installs the entries of `packages` from the image's sources.

use nodeprep_manifest::sections::packages;

use super::{
    dropped::possible_names,
    install::{Install, Installer},
    transaction::Conditions,
    unfinished,
};
use crate::{
    Result,
    engine::{
        Action, Bake, Context, Declaration, Plan, ProxyEnvironment, Resource, Spec, Step, Subject,
        UnderPods, actions::display,
    },
    platform::{self, Host},
    sys::Command,
};

pub struct Listed<'a> {
    pub spec: Spec<'a>,
    pub section: packages::Packages<'a>,
}

pub struct Facts {
    /// The entries that are still to be installed, each with what the node has for it.
    missing: Vec<(String, String)>,
    installer: Installer,
    proxy: ProxyEnvironment,
}

impl Step for Listed<'_> {
    type Facts = Option<Facts>;

    /// A file may name a package's source, and a package may start a container.
    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::TrustStore, Resource::Files, Resource::Daemons],
            provides: &[Resource::Packages, Resource::ListedPackages],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named("packages")
        }
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        let wanted = self.section.0;
        if wanted.is_empty() {
            return Ok(None);
        }
        let absent = platform::packages::missing(host, wanted)?;
        let mut missing = Vec::new();
        for entry in wanted {
            if absent.contains(entry) {
                missing.push((entry.clone(), found_instead(host, entry)?));
            } else if !unfinished::left_by(host, entry)?.is_empty() {
                missing.push((entry.clone(), unfinished::OBSERVED.into()));
            }
        }
        Ok(Some(Facts {
            missing,
            installer: Installer::of(host),
            proxy: ProxyEnvironment::observe(host, self.spec)?,
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(facts) = facts else {
            return Ok(Plan::default());
        };
        let wanted = self.section.0;
        let mut plan = Plan::about(format!("install {}", wanted.join(", ")));
        plan.in_place = facts.missing.len() < wanted.len();
        if facts.missing.is_empty() {
            return Ok(plan);
        }
        let mut entries = Vec::new();
        for (entry, observed) in facts.missing {
            plan.differs(&entry, observed);
            entries.push(entry);
        }
        let installer = facts.installer;
        let conditions = Conditions::new(self.spec, installer, facts.proxy.variables(&mut plan)?);
        let mut command = installer.command(conditions.env.clone());
        if conditions.can_undo {
            command = command.args(installer.to_downgrade());
        }
        let command = command.args(&entries);
        if installer.can_download_first() && (conditions.is_under_pods || conditions.can_undo) {
            plan.push(InstallExamined {
                conditions,
                command,
                entries,
            });
        } else {
            plan.push(Install::new(installer, command, conditions.is_under_pods));
        }
        Ok(plan)
    }
}

/// What the node has of an entry that it lacks: another version, as a rule, or nothing.
fn found_instead(host: &Host, entry: &str) -> Result<String> {
    let mut found = Vec::new();
    for name in possible_names(platform::packages::manager(host), entry) {
        found.extend(platform::packages::named(host, name)?);
    }
    Ok(platform::packages::describe(&found))
}

/// Installs them where it matters what they hold: under pods, or if an update may remove them.
struct InstallExamined {
    conditions: Conditions,
    command: Command,
    entries: Vec<String>,
}

display!(InstallExamined, |it| "run {}", it.command);

impl Action for InstallExamined {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let conditions = &self.conditions;
        let archives = conditions.download(context, &self.command)?;
        conditions.admit(context, &archives, &self.entries)?;
        let install = conditions.install_downloads(&self.command);
        conditions.commit(context, &install, &archives, &self.entries)
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Run(&self.command)
    }
}
