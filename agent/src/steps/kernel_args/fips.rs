//! Puts the operating system in FIPS mode with the distribution's own tool, which also sets the kernel's arguments for it.
//!
//! Source: awslabs/amazon-eks-ami, `templates/al2023/provisioners/enable-fips.sh`, and crypto-policies' `fips-mode-setup`.

use std::time::Duration;

use nodeprep_manifest::{Phase, image::BootLoader, report::Code, sections::fips_mode};

use super::{
    boot_loader::{Edit, Menu},
    reboots_in, waits_for_scripts,
};
use crate::{
    Failure, Result,
    engine::{
        Bake, Declaration, Order, Plan, Resource, Spec, Step,
        reboot::{Reboot, RebootFacts, RebootState},
    },
    platform::Host,
    sys::Command,
};

/// Only a kernel that has the mode has this file.
const KERNEL_FLAG: &str = "/proc/sys/crypto/fips_enabled";
/// The policy that was last applied, such as `FIPS` or `FIPS:OSPP`.
const POLICY: &str = "/etc/crypto-policies/state/current";
const TOOL: &str = "fips-mode-setup";
/// It builds an initramfs for each kernel, from a new volume that is slow to read.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Fips<'a> {
    pub spec: Spec<'a>,
    pub section: fips_mode::FipsMode,
}

pub struct Facts {
    /// `None` on a family whose libraries follow the kernel, and that has no such tool.
    setup: Option<Setup>,
    /// Whether the running kernel is in that mode, and its reboot. `None` where that kernel is not the node's.
    running: Option<(bool, RebootFacts)>,
}

struct Setup {
    policy: String,
    is_in_menu: bool,
    lacks_tool: bool,
}

impl Step for Fips<'_> {
    type Facts = Option<Facts>;

    /// A package brings the tool, so it cannot share the reboot of an early script.
    fn declare(&self) -> Declaration {
        let manifest = self.spec.manifest;
        Declaration {
            needs: if waits_for_scripts(manifest) {
                &[Resource::Packages, Resource::Scripts]
            } else {
                &[Resource::Packages]
            },
            provides: &[Resource::Fips],
            bake: Bake::Run,
            order: if reboots_in(manifest, Phase::Early) {
                Order::ByNeeds
            } else {
                Order::SharesReboot
            },
            ..Declaration::named(fips_mode::STEP)
        }
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        if !self.section.0 {
            return Ok(None);
        }
        let mut running = None;
        if !self.spec.is_baking && host.is_booted() {
            let flag = host.root.read_text(KERNEL_FLAG)?;
            let flag = flag.ok_or_else(|| refusal("this kernel has no FIPS mode"))?;
            let reboot = RebootFacts::observe(host, fips_mode::STEP)?;
            running = Some((flag.trim() == "1", reboot));
        }
        let setup = match host.family().map_err(|why| refusal(&why))?.boot_loader {
            BootLoader::UpdateGrub => None,
            BootLoader::Grubby => Some(Setup {
                policy: host.root.read_text(POLICY)?.unwrap_or_default(),
                is_in_menu: Menu::observe(host)?.lacking(&["fips=1".into()]).is_empty(),
                lacks_tool: host.runs_programs() && !host.has_program(TOOL),
            }),
        };
        Ok(Some(Facts { setup, running }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(Facts { setup, running }) = facts else {
            return Ok(Plan::default());
        };
        let mut plan = Plan::about("run in FIPS mode");
        let flaws = setup.as_ref().map(Setup::flaws).unwrap_or_default();
        let needs_setup = !flaws.is_empty();
        let reboot = running.as_ref().filter(|(is_on, _)| !is_on).map(|it| &it.1);
        if !needs_setup && reboot.is_none() {
            plan.in_place = setup.is_some() || running.is_some();
            return Ok(plan);
        }
        let observed = match reboot {
            Some(_) => "the kernel is not in FIPS mode".into(),
            None => flaws.join(", and "),
        };
        plan.differs("", &observed);
        let not_proven = |rest| Failure::new(Code::NotProven, format!("{observed}{rest}"));
        if self.spec.is_serving {
            plan.unmet = Some(not_proven("; replace the node"));
            return Ok(plan);
        }
        let Some(setup) = setup else {
            return Err(refusal(&format!(
                "{observed}, and this image has no {TOOL}"
            )));
        };
        if needs_setup {
            setup.run_tool(&mut plan)?;
        }
        let Some(reboot) = reboot else {
            return Ok(plan);
        };
        if reboot.state == RebootState::Done {
            return Err(not_proven(
                ", although the node has rebooted for that; see that `kernel_args` has no `fips=0`, or use a FIPS image",
            ));
        }
        if reboot.is_kubelet_active {
            return Err(not_proven(", and kubelet is running; replace the node"));
        }
        for mark in reboot.marks()? {
            plan.push(mark);
        }
        plan.push(Reboot("FIPS mode needs"));
        Ok(plan)
    }
}

impl Setup {
    /// The tool writes the initramfs, the policy and the menu, in that order. So a run that is cut off leaves one of these.
    fn flaws(&self) -> Vec<String> {
        let mut flaws = Vec::new();
        let policy = self.policy.trim();
        if policy.split(':').next() != Some("FIPS") {
            flaws.push(format!("the crypto policy is `{policy}`"));
        }
        if !self.is_in_menu {
            flaws.push("the next boot would lack fips=1".into());
        }
        flaws
    }

    fn run_tool(&self, plan: &mut Plan) -> Result<()> {
        if self.lacks_tool {
            let message = format!(
                "`{TOOL}` is not on this image; add `crypto-policies-scripts` to `packages`, or use a FIPS image"
            );
            return Err(Failure::new(Code::ToolMissing, message));
        }
        plan.push(Edit(Command {
            // Later versions otherwise wait 15 seconds for a person to object.
            env: vec![("FIPS_MODE_SETUP_SKIP_WARNING".into(), "1".into())],
            timeout: TIMEOUT,
            ..Command::new([TOOL, "--enable"])
        }));
        Ok(())
    }
}

fn refusal(why: &str) -> Failure {
    let message = format!("{why}; use a FIPS image, or leave `node.fips` out");
    Failure::new(Code::WrongImage, message)
}
