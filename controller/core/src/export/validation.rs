//! What `validate` can say of a group's export, with no key and no folder.

use std::collections::BTreeMap;

use super::{Findings, Format, Job};
use crate::{
    diagnostics::Diagnostics,
    fleet::{Fleet, Group},
    release::{BuildInputs, Draft},
};

/// Adds the mistakes at which the export for the group's `managed_by` would stop. What a flag of `export` gets past
/// is a warning. `inputs` are examples.
pub fn validate(fleet: &Fleet, group: &Group, inputs: &BuildInputs, found: &mut Diagnostics) {
    let Some(format) = Format::of(group.managed_by) else {
        return;
    };
    let mut releases = BTreeMap::new();
    if let Some(adapt) = format.adapt {
        fleet.require_delivery(&[group], found);
        let draft = Draft::new(inputs, &adapt(fleet, group, false));
        let release = draft.and_then(|draft| draft.wrap(draft.unsigned()));
        let Some(release) = found.check(group.at, release) else {
            return;
        };
        releases.insert(group.name.clone(), release);
    }
    let groups = [group];
    let job = Job::on_paper(fleet, &groups, releases);
    (format.write)(&job, &mut Findings::beforehand(format, found));
}
