//! Installs the entries of `packages` from the image's sources.

use nodeprep_manifest::sections::packages;

use super::{
    dropped::{self, Claim},
    install::{Install, Installer},
};
use crate::{
    Result,
    engine::{Bake, Declaration, Plan, ProxyEnvironment, Resource, Spec, Step, UnderPods},
    platform::{self, Host},
};

pub struct Listed<'a> {
    pub spec: Spec<'a>,
    pub section: packages::Packages<'a>,
}

pub struct Facts {
    missing: Vec<String>,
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
        Ok(Some(Facts {
            missing: platform::packages::missing(host, wanted)?,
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
        let env = facts.proxy.variables(&mut plan)?;
        let mut command = facts.installer.command(env);
        if dropped::can_undo(self.spec) {
            plan.push(Claim(facts.missing.clone()));
            command = command.args(facts.installer.to_downgrade());
        }
        plan.push(Install::new(
            facts.installer,
            command.args(facts.missing),
            self.spec.is_serving,
        ));
        Ok(plan)
    }
}
