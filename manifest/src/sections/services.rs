//! Units to enable and start.

use crate::{
    image::Image,
    problem::Problems,
    rules,
    section::{Entry, Item, Section, step_if_used},
};

/// Units, by name.
#[derive(Clone, Copy)]
pub struct Services<'a>(pub &'a [String]);

/// Whether two names are those of one unit.
pub fn is_same(one: &str, other: &str) -> bool {
    one.trim_end_matches(".service") == other.trim_end_matches(".service")
}

impl Section for Services<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        problems.each("services", self.0, rules::service);
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("services", !self.0.is_empty())
    }

    fn items(&self) -> Vec<Item> {
        let item =
            |name: &String| Item::new("services", name, format!("{name} is enabled, and runs"));
        self.0.iter().map(item).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        self.0
            .iter()
            .map(|name| Entry::named("service", name, name, name.clone()))
            .collect()
    }
}
