//! Masks and stops units, and puts one back as it stood when its entry goes.

mod actions;
mod observe;

use std::collections::BTreeMap;

use actions::{Mask, ReadUnits, Resume, SpareNode, Unmask};
use nodeprep_manifest::{
    layout::{paths, units},
    section::Section,
    sections::services_masked::{self, STEP},
};
use observe::Target;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Result,
    engine::{
        Bake, Declaration, Plan, Resource, Spec, Step, UnderPods,
        actions::{Mark, Run},
    },
    platform::{Host, state},
};

/// How a unit stood before the agent first acted on it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Original {
    /// The entry for whose sake it is masked.
    entry: String,
    was_masked: bool,
    /// `None` if it was masked in an image.
    was_running: Option<bool>,
}

/// By unit.
type Ledger = BTreeMap<String, Original>;

pub struct Masked<'a> {
    pub spec: Spec<'a>,
    pub section: services_masked::ServicesMasked<'a>,
}

pub struct Facts {
    ledger: Ledger,
    targets: Vec<Target>,
}

impl Step for Masked<'_> {
    type Facts = Facts;

    /// A package may bring a unit, and its scripts may start it.
    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::Packages],
            provides: &[Resource::Masks],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named(STEP)
        }
        .owning(self.section.claims(self.spec.image()), &[])
    }

    fn observe(&self, host: &Host) -> Result<Facts> {
        let ledger: Ledger = state::read_ledger(host, paths::MASKS_LEDGER)?;
        let earlier = ledger.iter().map(|(unit, it)| (unit, &it.entry));
        Ok(Facts {
            targets: observe::targets(host, self.section.0, earlier.collect())?,
            ledger,
        })
    }

    fn decide(&self, facts: Facts) -> Result<Plan> {
        let Facts { ledger, targets } = facts;
        let mut plan = Plan::default();
        if !targets.is_empty() {
            plan.summary = format!("mask {}", self.section.0.join(", "));
        }
        // A unit enters the ledger before it is masked, and leaves it after it is back.
        let mut noted = ledger.clone();
        for target in &targets {
            let original = noted.entry(target.unit.clone()).or_insert(Original {
                entry: String::new(),
                was_masked: target.is_masked,
                was_running: (!self.spec.is_baking).then_some(target.runs),
            });
            original.entry = units::full_name(&target.entry);
        }
        if noted != ledger {
            plan.push(note(&noted));
        }
        self.mask(&mut plan, &targets);
        let is_dropped =
            |unit: &String, _: &mut Original| targets.iter().all(|it| it.unit != *unit);
        let dropped: Ledger = noted.extract_if(.., is_dropped).collect();
        if !dropped.is_empty() {
            self.put_back(&mut plan, dropped);
            plan.push(note(&noted));
        }
        Ok(plan)
    }
}

impl Masked<'_> {
    fn mask(&self, plan: &mut Plan, targets: &[Target]) {
        // The machine that builds an image keeps its services.
        let is_node = !self.spec.is_baking;
        let mut unmasked = Vec::new();
        let mut running = Vec::new();
        let mut loaded = Vec::new();
        for target in targets {
            let unit = &target.unit;
            let runs = is_node && target.runs;
            let is_loaded = target.is_loaded && (is_node || !target.is_masked);
            let observed = match (target.is_masked && !is_loaded, runs) {
                (true, false) => {
                    plan.in_place = true;
                    continue;
                }
                (true, true) => "is masked, but runs",
                (false, true) => "is not masked, and runs",
                (false, false) => "is not masked",
            };
            for entry in self.section.0 {
                if units::full_name(entry) == units::full_name(&target.entry)
                    && !plan.differences.contains_key(entry)
                {
                    plan.differs(entry, format!("{unit} {observed}"));
                }
            }
            if !target.is_masked {
                unmasked.push(unit.clone());
            }
            if runs {
                running.push(unit.clone());
            }
            if is_loaded {
                loaded.push(unit.clone());
            }
        }
        if !loaded.is_empty() || !running.is_empty() {
            plan.push(SpareNode {
                units: [&loaded[..], &running[..]].concat(),
                image: self.spec.image(),
            });
        }
        for unit in unmasked {
            plan.push(Mask(unit));
        }
        // Until the reload, systemd still knows how each wants to be stopped. A stop waits for no unit's start, so it
        // cannot wait for the agent. Source: systemd.unit(5), `Before=`.
        if !running.is_empty() {
            let stop = ["stop", "--job-mode=ignore-requirements"];
            let units = running.iter().map(String::as_str);
            plan.push(Run::systemctl(stop.into_iter().chain(units)));
        }
        if is_node && !loaded.is_empty() {
            plan.push(ReadUnits);
        }
    }

    fn put_back(&self, plan: &mut Plan, mut dropped: Ledger) {
        dropped.retain(|_, original| !original.was_masked);
        for unit in dropped.keys() {
            plan.push(Unmask(unit.clone()));
        }
        if self.spec.is_baking || dropped.is_empty() {
            return;
        }
        plan.push(ReadUnits);
        // A socket does not start once its service runs, and `.socket` sorts after `.service`.
        for (unit, original) in dropped.into_iter().rev() {
            if original.was_running != Some(false) {
                plan.push(Resume {
                    unit,
                    only_if_enabled: original.was_running.is_none(),
                });
            }
        }
    }
}

fn note(ledger: &Ledger) -> Mark {
    if ledger.is_empty() {
        Mark::Clear(paths::MASKS_LEDGER.into())
    } else {
        Mark::Note(paths::MASKS_LEDGER.into(), json!(ledger).to_string())
    }
}
