//! The operating system's FIPS mode.

use crate::{
    image::Image,
    problem::Problems,
    section::{Entry, Section, step_if_used},
};

/// The name of its step.
pub const STEP: &str = "fips";

/// Whether the node must run in that mode.
#[derive(Clone, Copy)]
pub struct FipsMode(pub bool);

impl Section for FipsMode {
    fn check(&self, _: &Image, _: &mut Problems) {}

    fn step_names(&self) -> Vec<String> {
        step_if_used(STEP, self.0)
    }

    fn entries(&self) -> Vec<Entry> {
        if !self.0 {
            return Vec::new();
        }
        let row = (
            "fips",
            "the kernel and the libraries are in FIPS mode".into(),
        );
        vec![Entry::titled("FIPS mode", true, vec![row])]
    }
}
