//! Masks and unmasks units by their links, which also works where no systemd runs.

use nodeprep_manifest::{
    image::Image,
    layout::units,
    report::Code,
    sections::services_masked::{self, mask_path},
};

use super::observe::{NOTHING, is_masked};
use crate::{
    Failure, Result,
    engine::{Action, Context, Effect, actions::display},
    sys::{
        Access,
        systemd::{self, systemctl},
    },
};

/// The ties by which a unit does not start, or stops, with another. Source: systemd.unit(5).
const NEEDS: [&str; 3] = ["Requires", "Requisite", "BindsTo"];

/// Where a unit's own file or link waits while the mask has its place. systemd passes over a name that is no unit's.
fn kept_path(unit: &str) -> String {
    format!("{}.nodeprep-masked", mask_path(unit))
}

/// Fails if the boot, the bootstrap, kubelet or containerd needs one of `units`, directly or through others.
pub struct SpareNode {
    pub units: Vec<String>,
    pub image: &'static Image,
}

display!(SpareNode, |_| "see that the node needs none of them");

impl Action for SpareNode {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let refusal = |what: String| {
            let message = format!("{what}; take it out of `services_masked`");
            Failure::new(Code::StillNeeded, message)
        };
        // An entry may be an alias of a unit that no entry may name.
        for unit in &self.units {
            if services_masked::is_needed(unit) {
                return Err(refusal(format!("a node needs {unit}, under any name")));
            }
        }
        let first = [units::CONTAINERD, self.image.kubelet_unit, "default.target"];
        let first = first.iter().chain(self.image.bootstrap_units);
        let mut needed: Vec<String> = first.map(ToString::to_string).collect();
        let mut asked = 0;
        while asked < needed.len() {
            let names = needed[asked..].to_vec();
            asked = needed.len();
            let answers = systemd::show(context.host, &NEEDS.join(","), &names)?;
            for (name, shown) in names.iter().zip(answers) {
                for unit in NEEDS.iter().flat_map(|tie| shown.units(tie)) {
                    if self.units.contains(&unit) {
                        return Err(refusal(format!(
                            "a node needs {name}, which does not run without {unit}"
                        )));
                    }
                    if !needed.contains(&unit) {
                        needed.push(unit);
                    }
                }
            }
        }
        Ok(())
    }

    fn access(&self) -> Access {
        Access::Booted
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}

pub struct Mask(pub String);

display!(Mask, |Self(unit)| "mask {unit}");

impl Action for Mask {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let root = &context.host.root;
        let path = mask_path(&self.0);
        if root.entry(&path).is_some() && !is_masked(root, &self.0) {
            root.rename(&path, &kept_path(&self.0))?;
        }
        root.link(&path, NOTHING)
    }

    fn access(&self) -> Access {
        Access::Files
    }
}

/// A file that someone has since put in the mask's place is left.
pub struct Unmask(pub String);

display!(Unmask, |Self(unit)| "unmask {unit}");

impl Action for Unmask {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let root = &context.host.root;
        let path = mask_path(&self.0);
        let kept = kept_path(&self.0);
        if is_masked(root, &self.0) {
            root.remove(&path)?;
        }
        if root.entry(&kept).is_some() && root.entry(&path).is_none() {
            root.rename(&kept, &path)?;
        }
        Ok(())
    }

    fn access(&self) -> Access {
        Access::Files
    }
}

/// A reload that leaves the note of a pending one, which a step beside this one may be making.
pub struct ReadUnits;

display!(ReadUnits, |_| "run systemctl daemon-reload");

impl Action for ReadUnits {
    fn perform(&self, context: &mut Context) -> Result<()> {
        systemd::reload(context.host, context.step)
    }

    fn access(&self) -> Access {
        Access::Booted
    }
}

/// Starts a unit that is no longer masked, unless its package has gone meanwhile.
pub struct Resume {
    pub unit: String,
    pub only_if_enabled: bool,
}

display!(Resume, |it| "start {} as before", it.unit);

impl Action for Resume {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let found = systemd::unit(host, &self.unit)?;
        if !found.exists || (self.only_if_enabled && !found.enabled()) {
            return Ok(());
        }
        // It may be ordered after the agent.
        let start = systemctl(["start", "--no-block", &self.unit]);
        // The manifest does not ask that it runs, and some units refuse to be started by hand.
        if let Err(failure) = host.succeed(&start, Some(context.step)) {
            tracing::warn!(step = context.step, "{failure}");
        }
        Ok(())
    }

    fn access(&self) -> Access {
        Access::Booted
    }
}
