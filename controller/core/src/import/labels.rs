//! Where a group and its user data both have a label, the group's counts.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    fields::text_of,
    table::{Key, Table},
};

/// The labels that the table has so far.
pub fn of(table: &Table) -> BTreeMap<String, Value> {
    let with_value = |name: String| {
        let value = table.get(Key::of("labels", &name))?.clone();
        Some((name, value))
    };
    table
        .names_in("labels")
        .into_iter()
        .filter_map(with_value)
        .collect()
}

/// Sets the group's `own` labels over those of its user data, and names each value that gives way.
pub fn set_own(table: &mut Table, own: BTreeMap<String, Value>) {
    for (name, value) in own {
        let other = table
            .get(Key::of("labels", &name))
            .filter(|it| **it != value);
        if let Some(other) = other.and_then(text_of) {
            table.leave_out(format!(
                "the label `{name}={other}`, which the group's own label contradicts. Check that no pod selects by it"
            ));
        }
        table.set_in("labels", &name, value);
    }
}
