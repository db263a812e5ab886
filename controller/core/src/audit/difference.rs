//! One item over many nodes: where it differs, and what was observed there.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::{
    Expected, Few, Row, Set,
    drift::{Items, Observed, WHOLE_STEP},
};

/// A hash or a time can be another on each node. Each node's own row has its value.
const VALUES_NAMED: usize = 4;
const NODES_NAMED: usize = 3;
const SETS_NAMED: usize = 12;

#[derive(Debug, Serialize)]
pub struct Difference {
    /// On how many nodes it differs.
    pub nodes: usize,
    /// The numbers of their sets.
    pub sets: Few<usize>,
    /// The commonest first.
    pub observed: Few<Observation>,
}

/// One value, and the nodes that have it.
#[derive(Debug, Serialize)]
pub struct Observation {
    pub value: Observed,
    pub nodes: Few<String>,
}

impl Difference {
    /// There is none if the item differs in none of `sets`.
    pub(super) fn of(step: &str, name: &str, sets: &[&Set], rows: &[Row]) -> Option<Self> {
        let mut numbers = Few::new(SETS_NAMED);
        let mut by_value: BTreeMap<&Observed, Few<&str>> = BTreeMap::new();
        for set in sets {
            if observed(set.first(rows), step, name).is_none() {
                continue;
            }
            numbers.add(set.number);
            for row in set.members(rows) {
                if let Some(value) = observed(row, step, name) {
                    let nodes = by_value.entry(value).or_insert(Few::new(NODES_NAMED));
                    nodes.add(row.name());
                }
            }
        }
        if by_value.is_empty() {
            return None;
        }
        let mut values: Vec<_> = by_value.into_iter().collect();
        values.sort_by_key(|(_, nodes)| Reverse(nodes.count));
        let observation = |(value, nodes): &(&Observed, Few<&str>)| Observation {
            value: (*value).clone(),
            nodes: nodes.map(|name| (*name).into()),
        };
        Some(Self {
            nodes: values.iter().map(|(_, nodes)| nodes.count).sum(),
            sets: numbers,
            observed: Few::of(VALUES_NAMED, values.iter().map(observation)),
        })
    }
}

fn observed<'a>(row: &'a Row, step: &str, name: &str) -> Option<&'a Observed> {
    row.differs.as_ref()?.observed(step, name)
}

/// An item that differs, in groups where it serves no control.
#[derive(Debug, Serialize)]
pub struct OtherDifference {
    pub groups: BTreeSet<String>,
    pub step: String,
    pub name: String,
    /// Absent if the manifest has no such item.
    pub expected: Option<String>,
    pub difference: Difference,
}

/// The most widespread first.
pub(super) fn others(
    expected: &BTreeMap<&str, Expected>,
    items: &BTreeMap<&str, Items>,
    sets: &[Set],
    rows: &[Row],
) -> Vec<OtherDifference> {
    let served: BTreeMap<&str, _> = expected
        .iter()
        .map(|(group, expected)| (*group, served_items(expected)))
        .collect();
    let mut by_item: BTreeMap<_, Vec<&Set>> = BTreeMap::new();
    for set in sets {
        // Only a node of one of these groups has differences.
        let Some(group) = set.group.as_deref() else {
            continue;
        };
        for (step, name, _) in set.first(rows).differences() {
            if !served[group].contains(&(step, name)) {
                let item = (step, name, items[group].expected(step, name));
                by_item.entry(item).or_default().push(set);
            }
        }
    }
    let mut all = Vec::new();
    for ((step, name, expected), sets) in by_item {
        if let Some(difference) = Difference::of(step, name, &sets, rows) {
            all.push(OtherDifference {
                groups: sets.iter().filter_map(|set| set.group.clone()).collect(),
                step: step.into(),
                name: name.into(),
                expected: expected.cloned(),
                difference,
            });
        }
    }
    all.sort_by_key(|other| Reverse(other.difference.nodes));
    all
}

/// The steps and names of the differences that a group's controls show.
fn served_items<'a>(expected: &Expected<'a>) -> BTreeSet<(&'a str, &'a str)> {
    let controls = expected.group.controls.values();
    let mut served = BTreeSet::new();
    for item in controls.flat_map(|control| control.items.keys()) {
        served.insert((item.step.as_str(), item.name.as_str()));
        served.insert((item.step.as_str(), WHOLE_STEP));
    }
    served
}
