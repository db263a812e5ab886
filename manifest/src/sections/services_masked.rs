//! Units that must not run, and that nothing may start.

use crate::{
    image::Image,
    layout::units,
    problem::Problems,
    rules::{self, Verdict, expect},
    section::{Claim, Entry, Section, step_if_used},
};

/// The name of its step.
pub const STEP: &str = "services-masked";

/// A node does not boot, join or run pods without these.
const NEEDED: [&str; 9] = [
    "containerd",
    "cloud-config",
    "cloud-init",
    "cloud-init-local",
    "dbus",
    "dbus-broker",
    "systemd-journald",
    "systemd-networkd",
    "systemd-udevd",
];

/// Units, by name.
#[derive(Clone, Copy)]
pub struct ServicesMasked<'a>(pub &'a [String]);

impl Section for ServicesMasked<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        problems.each("services_masked", self.0, name);
    }

    fn claims(&self, _: &Image) -> Vec<Claim> {
        let claim = |name: &String| Claim::file("services_masked", mask_path(name));
        self.0.iter().map(claim).collect()
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used(STEP, !self.0.is_empty())
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |name: &String| {
            let description = format!("{name} is masked, and does not run");
            Entry::named("masked service", name, name, description)
        };
        self.0.iter().map(entry).collect()
    }
}

/// Where the link is that masks a unit.
pub fn mask_path(unit: &str) -> String {
    format!("{}/{}", units::DIR, units::full_name(unit))
}

/// Whether every node needs this unit.
pub fn is_needed(unit: &str) -> bool {
    let stem = unit
        .trim_end_matches(".service")
        .trim_end_matches(".socket");
    NEEDED.contains(&stem)
        || stem.starts_with("nodeprep")
        || [units::KUBELET, units::SNAP_KUBELET].contains(&unit)
}

/// A unit that may be masked.
pub fn name(name: &str) -> Verdict {
    rules::service(name)?;
    expect(
        !units::full_name(name).contains("@."),
        name,
        "one unit: it is a template",
        "name its instances, or the socket that starts them",
    )?;
    expect(
        !is_needed(name),
        name,
        "safe to mask: a node needs it",
        "leave it out",
    )
}
