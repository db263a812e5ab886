//! Puts a service back as it was, once an update has dropped it.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    LiveSection,
    layout::{paths, units},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Result,
    engine::{
        Action, Context, Plan, Spec,
        actions::{Mark, Run, display},
    },
    platform::{Host, state},
    sys::systemd::{self, Unit, systemctl},
};

/// How a unit stood before the agent first acted on it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Original {
    was_enabled: bool,
    was_running: bool,
}

pub struct Originals {
    path: String,
    by_unit: BTreeMap<String, Original>,
    /// Those of them that the manifest lacks, as they are now.
    dropped: Vec<(String, Unit)>,
}

impl Originals {
    /// `None` unless updates can drop a service.
    pub fn observe(host: &Host, spec: Spec) -> Result<Option<Self>> {
        if !spec.manifest.is_live(LiveSection::Services) || spec.is_baking || !host.is_booted() {
            return Ok(None);
        }
        let folder = host.instance_state()?;
        let path = format!("{folder}/{}", paths::names::SERVICE_ORIGINALS);
        let by_unit: BTreeMap<String, Original> = state::read_ledger(host, &path)?;
        let mut names: Vec<String> = by_unit.keys().cloned().collect();
        for wanted in &spec.manifest.services {
            names.retain(|name| *name != units::full_name(wanted));
        }
        let found = systemd::units(host, &names)?;
        Ok(Some(Self {
            path,
            by_unit,
            dropped: names.into_iter().zip(found).collect(),
        }))
    }

    /// Withdraws the dropped units, and notes how each new one of the manifest's `found` stands.
    pub fn decide(&self, plan: &mut Plan, spec: Spec, found: &[Unit]) {
        let mut by_unit = self.by_unit.clone();
        for (name, unit) in &self.dropped {
            let Some(original) = by_unit.remove(name) else {
                continue;
            };
            // Pods need the image's own daemons, whoever started them.
            if spec.image().daemons.contains(&name.as_str()) {
                continue;
            }
            if !original.was_running && unit.running() {
                plan.push(Run::booted(spec.systemctl("stop").args([name])));
            }
            if !original.was_enabled {
                plan.push(Disable(name.clone()));
            }
        }
        for (name, unit) in spec.manifest.services.iter().zip(found) {
            // On a boot, one that is enabled may not have had its turn yet.
            let is_coming = unit.enabled() && !spec.is_serving;
            by_unit.entry(units::full_name(name)).or_insert(Original {
                was_enabled: unit.enabled(),
                was_running: unit.running() || unit.has_job || is_coming,
            });
        }
        if by_unit != self.by_unit {
            plan.push(Mark::Note(self.path.clone(), json!(by_unit).to_string()));
        }
    }
}

struct Disable(String);

display!(Disable, |Self(unit)| "disable {unit}");

impl Action for Disable {
    /// systemctl fails for a unit whose file has gone with the same update, so the unit's state decides.
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let result = host.succeed(&systemctl(["disable", &self.0]), Some(context.step));
        if systemd::unit(host, &self.0)?.enabled() {
            result?;
        }
        Ok(())
    }
}
