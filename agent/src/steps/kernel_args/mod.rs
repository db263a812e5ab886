//! Boots the kernel with the manifest's arguments. Only `/proc/cmdline` proves that it has them.

mod boot_loader;
mod fips;

use boot_loader::Menu;
pub use fips::Fips;
use nodeprep_manifest::{
    Digest, Manifest, Phase,
    layout::paths,
    report::Code,
    section::Section,
    sections::kernel_args::{self, GRUB_FILE, missing},
};

use crate::{
    Failure, Result,
    engine::{
        Bake, Declaration, Order, Plan, Resource, Spec, Step,
        reboot::{Reboot, RebootFacts, RebootState},
    },
    platform::Host,
};

fn reboots_in(manifest: &Manifest, phase: Phase) -> bool {
    let mut scripts = manifest.scripts.iter();
    scripts.any(|script| script.reboot && script.phase == phase)
}

/// If a main script reboots anyway, the arguments and FIPS mode wait for that.
fn waits_for_scripts(manifest: &Manifest) -> bool {
    (!manifest.kernel_args.is_empty() || manifest.fips_mode) && reboots_in(manifest, Phase::Main)
}

pub struct KernelArgs<'a> {
    pub spec: Spec<'a>,
    pub section: kernel_args::KernelArgs<'a>,
}

pub struct Facts {
    menu: Menu,
    /// The running kernel's arguments, and its reboot. `None` where that kernel is not the node's.
    running: Option<(String, RebootFacts)>,
}

impl Step for KernelArgs<'_> {
    /// `None` if the node has, and wants, no arguments of ours.
    type Facts = Option<Facts>;

    /// A package may bring a new kernel. FIPS mode edits the same menu, and waits for any scripts that this must wait for.
    fn declare(&self) -> Declaration {
        let waits_for_scripts = waits_for_scripts(self.spec.manifest);
        Declaration {
            needs: &[Resource::Packages, Resource::Fips],
            provides: if waits_for_scripts {
                &[Resource::KernelArgs]
            } else {
                &[Resource::KernelArgs, Resource::Kernel]
            },
            bake: Bake::Run,
            order: Order::SharesReboot,
            ..Declaration::named("kernel_args")
        }
        .owning(
            self.section.claims(self.spec.image()),
            &[paths::ADDED_KERNEL_ARGS],
        )
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        let wanted = self.section.0;
        if wanted.is_empty()
            && !host.root.exists(paths::ADDED_KERNEL_ARGS)
            && !host.root.exists(GRUB_FILE)
        {
            return Ok(None);
        }
        let mut running = None;
        // A scratch root stands for a node that has booted without them.
        if !self.spec.is_baking && (host.is_booted() || !host.runs_programs()) {
            let reason = format!("kernel_args-{}", Digest::of(wanted.join(" ")).hex());
            running = Some((
                host.root.read_text("/proc/cmdline")?.unwrap_or_default(),
                RebootFacts::observe(host, &reason)?,
            ));
        }
        Ok(Some(Facts {
            menu: Menu::observe(host)?,
            running,
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let wanted = self.section.0;
        let mut plan = Plan::default();
        let Some(Facts { menu, running }) = facts else {
            return Ok(plan);
        };
        if !wanted.is_empty() {
            plan.summary = format!("boot with {}", wanted.join(" "));
        }
        menu.update(&mut plan, wanted);
        for argument in menu.lacking(wanted) {
            plan.differs(argument, "the next boot would lack it");
        }
        let Some((line, reboot)) = running else {
            return Ok(plan);
        };
        let lacking = missing(&line, wanted).join(" ");
        if lacking.is_empty() {
            return Ok(plan);
        }
        for argument in missing(&line, wanted) {
            plan.differs(argument, "the running kernel lacks it");
        }
        if reboot.state == RebootState::Done {
            let remedy = "the image does not boot from the GRUB entry that was changed, or overrides it; bake them into the image";
            let message = format!(
                "the node has rebooted for {lacking}, and the kernel still lacks that: {remedy}"
            );
            return Err(Failure::new(
                Code::NotProven,
                format!("{message}\n/proc/cmdline: {}", line.trim()),
            ));
        }
        if reboot.is_kubelet_active {
            let message = format!(
                "the kernel lacks {lacking}, and kubelet is running; drain and reboot the node, or replace it"
            );
            let failure = Failure::new(Code::NotProven, message);
            if !self.spec.is_serving {
                return Err(failure);
            }
            plan.unmet = Some(failure);
            return Ok(plan);
        }
        for mark in reboot.marks()? {
            plan.push(mark);
        }
        plan.push(Reboot("the kernel's arguments need"));
        Ok(plan)
    }
}
