//! Each control's evidence: what it expects in each group, and how the nodes stand to that.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{section::Item, string_enum};
use serde::Serialize;

use super::{
    Difference, Expected, Row, Set,
    drift::{Gap, Outcome, masked},
};
use crate::fleet::{self, Claimant, Exception};

string_enum! {
    /// How a control stands, over all the nodes that have it.
    Status {
        /// It has a node, and each of its items holds on each.
        Proven = "proven",
        /// One of its items differs on some node.
        Drifted = "drifted",
        /// Nothing differs, but it has no node or is not proven on each.
        Unchecked = "unchecked",
        /// Each of its groups has an exception for it.
        Excepted = "excepted",
        /// Some have one, and it is proven in the others.
        PartlyExcepted = "partly-excepted",
    }
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Self::PartlyExcepted => "partly excepted",
            other => other.as_str(),
        }
    }
}

/// Numbers of nodes. Each node is in one of them.
#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub proven: usize,
    pub drifted: usize,
    pub unchecked: usize,
    pub excepted: usize,
}

/// One control, over the groups that name it.
#[derive(Debug, Serialize)]
pub struct Control {
    pub title: Option<String>,
    pub status: Status,
    pub steps: BTreeSet<String>,
    #[serde(flatten)]
    pub nodes: Tally,
    pub variants: Vec<Variant>,
}

/// A control in those groups that have it in the same way.
#[derive(Debug, Serialize)]
pub struct Variant {
    pub groups: Vec<String>,
    pub title: Option<String>,
    pub status: Status,
    pub exception: Option<Exception>,
    #[serde(flatten)]
    pub nodes: Tally,
    /// The unchecked nodes, counted by the reason.
    pub unchecked_because: BTreeMap<Gap, usize>,
    pub items: Vec<Evidence>,
}

/// One item that serves a control.
#[derive(Debug, Serialize)]
pub struct Evidence {
    #[serde(flatten)]
    pub item: Item,
    pub claimed_by: Claimant,
    pub difference: Option<Difference>,
}

/// One reason, and all that it is given for.
#[derive(Debug, Serialize)]
pub struct Excepted {
    #[serde(flatten)]
    pub exception: Exception,
    pub groups: Vec<String>,
    pub controls: Vec<String>,
}

impl Status {
    fn of<'a>(nodes: &Tally, exceptions: impl Iterator<Item = &'a Option<Exception>>) -> Self {
        let (excepted, applied): (Vec<_>, Vec<_>) = exceptions.partition(|it| it.is_some());
        if applied.is_empty() {
            Self::Excepted
        } else if nodes.drifted > 0 {
            Self::Drifted
        } else if nodes.unchecked > 0 || nodes.proven == 0 {
            Self::Unchecked
        } else if excepted.is_empty() {
            Self::Proven
        } else {
            Self::PartlyExcepted
        }
    }
}

impl Control {
    fn new(variants: Vec<Variant>) -> Self {
        let mut nodes = Tally::default();
        let mut steps = BTreeSet::new();
        for variant in &variants {
            nodes.proven += variant.nodes.proven;
            nodes.drifted += variant.nodes.drifted;
            nodes.unchecked += variant.nodes.unchecked;
            nodes.excepted += variant.nodes.excepted;
            steps.extend(variant.items.iter().map(|it| it.item.step.clone()));
        }
        let mut status = Status::of(&nodes, variants.iter().map(|it| &it.exception));
        let lacks_items = |it: &Variant| it.exception.is_none() && it.items.is_empty();
        if status != Status::Drifted && variants.iter().any(lacks_items) {
            status = Status::Unchecked;
        }
        Self {
            title: variants.iter().find_map(|it| it.title.clone()),
            status,
            steps,
            nodes,
            variants,
        }
    }

    /// Also true of an excepted control, if the fleet file's own entries serve it and one differs.
    pub fn has_difference(&self) -> bool {
        let mut items = self.variants.iter().flat_map(|variant| &variant.items);
        items.any(|item| item.difference.is_some())
    }
}

impl Variant {
    /// It also notes the control in each set that fails it.
    fn new(
        name: &str,
        control: &fleet::Control,
        groups: &[&str],
        sets: &mut [Set],
        rows: &[Row],
    ) -> Self {
        let mut nodes = Tally::default();
        let mut unchecked_because = BTreeMap::new();
        let mut failing: Vec<&Set> = Vec::new();
        for set in sets {
            if !set.group.as_deref().is_some_and(|it| groups.contains(&it)) {
                continue;
            }
            let row = set.first(rows);
            let worst = control.items.keys().map(|item| row.outcome(item)).min();
            match worst.unwrap_or(Outcome::Unchecked(Gap::NoItem)) {
                _ if control.exception.is_some() => nodes.excepted += set.nodes,
                Outcome::Holds => nodes.proven += set.nodes,
                Outcome::Differs => {
                    nodes.drifted += set.nodes;
                    set.drifted_controls.add(name.into());
                }
                Outcome::Unchecked(gap) => {
                    nodes.unchecked += set.nodes;
                    *unchecked_because.entry(gap).or_default() += set.nodes;
                }
            }
            if worst == Some(Outcome::Differs) {
                failing.push(set);
            }
        }
        let evidence = |(item, claimant): (&Item, &Claimant)| Evidence {
            item: masked(item.clone()),
            claimed_by: claimant.clone(),
            difference: Difference::of(&item.step, &item.name, &failing, rows),
        };
        Self {
            groups: groups.iter().map(|&group| group.into()).collect(),
            title: control.title.clone(),
            status: Status::of(&nodes, [&control.exception].into_iter()),
            exception: control.exception.clone(),
            nodes,
            unchecked_because,
            items: control.items.iter().map(evidence).collect(),
        }
    }
}

/// Every control that one of the groups names.
pub(super) fn of(
    expected: &BTreeMap<&str, Expected>,
    sets: &mut [Set],
    rows: &[Row],
) -> BTreeMap<String, Control> {
    let mut by_name: BTreeMap<&String, Vec<(&fleet::Control, Vec<&str>)>> = BTreeMap::new();
    for (group, expected) in expected {
        for (name, control) in &expected.group.controls {
            let ways = by_name.entry(name).or_default();
            match ways.iter_mut().find(|(other, _)| *other == control) {
                Some((_, groups)) => groups.push(group),
                None => ways.push((control, vec![group])),
            }
        }
    }
    let mut by_name: Vec<_> = by_name.into_iter().collect();
    by_name.sort_by_cached_key(|(name, _)| reading_order(name));
    let mut controls = BTreeMap::new();
    for (name, ways) in by_name {
        let variants = ways
            .iter()
            .map(|(control, groups)| Variant::new(name, control, groups, sets, rows));
        controls.insert(name.clone(), Control::new(variants.collect()));
    }
    controls
}

/// The controls as a benchmark lists them.
pub(super) fn in_order(controls: &BTreeMap<String, Control>) -> Vec<(&str, &Control)> {
    let mut all: Vec<_> = controls.iter().map(|(name, it)| (&**name, it)).collect();
    all.sort_by_cached_key(|(name, _)| reading_order(name));
    all
}

/// So that `1.9` comes before `1.10`: of two runs of digits, the shorter is the less.
fn reading_order(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name
        .as_bytes()
        .chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let digits = |run: &[u8]| run.iter().filter(|it| it.is_ascii_digit()).count();
    runs.map(|run| (digits(run), run)).collect()
}

/// Controls that share a reason and its groups are listed together, as those of a whole baseline do.
pub(super) fn exceptions(controls: &BTreeMap<String, Control>) -> Vec<Excepted> {
    let mut all: Vec<Excepted> = Vec::new();
    for (name, control) in in_order(controls) {
        let mut groups_of: BTreeMap<&Exception, Vec<String>> = BTreeMap::new();
        for variant in &control.variants {
            if let Some(exception) = &variant.exception {
                let groups = groups_of.entry(exception).or_default();
                groups.extend(variant.groups.iter().cloned());
                groups.sort();
            }
        }
        for (exception, groups) in groups_of {
            let is_same = |it: &&mut Excepted| it.exception == *exception && it.groups == groups;
            match all.iter_mut().find(is_same) {
                Some(same) => same.controls.push(name.into()),
                None => all.push(Excepted {
                    exception: exception.clone(),
                    groups,
                    controls: vec![name.into()],
                }),
            }
        }
    }
    all
}
