//! Units that must not run, and that nothing may start.

use crate::{
    image::Image,
    problem::Problems,
    rules::{self, Verdict, expect},
    section::{Entry, Section, step_if_used},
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

/// A unit that may be masked.
pub fn name(name: &str) -> Verdict {
    rules::service(name)?;
    let stem = name
        .trim_end_matches(".service")
        .trim_end_matches(".socket");
    expect(
        !NEEDED.contains(&stem) && !stem.starts_with("nodeprep-"),
        name,
        "safe to mask: a node needs it",
        "leave it out",
    )
}
