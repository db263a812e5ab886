//! A verdict on every node of a cluster, from its own last check, and their counts by control.

pub mod csv;
mod facts;
mod finding;
pub mod html;

use std::collections::{BTreeMap, BTreeSet};

pub use facts::{Age, Counts, Facts};
use finding::Finding;
use nodeprep_manifest::{Digest, proof::State, string_enum, text::count};
use serde::Serialize;

use crate::{fleet::Group, inventory::Host, model::kubernetes::Node, style::utc};

/// Every form of the report says this.
pub const CAVEAT: &str = "Each node reports on itself, so root on a node can make it say anything. This report finds mistakes and drift; it is no evidence against an intruder.";

const MODULES_STEP: &str = "modules";

string_enum! {
    /// What is known of one node.
    Verdict {
        /// Its last check is recent, of the fleet file's manifest, and found no difference.
        Proven = "proven",
        /// That check found a difference.
        Drifted = "drifted",
        /// It has no recent check of every step, or has not joined.
        Stale = "stale",
        /// It runs something else than the fleet file asks for, or from a signer that the file does not trust.
        OtherManifest = "other-manifest",
        /// No agent has prepared it.
        WithoutNodeprep = "without-nodeprep",
    }
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::OtherManifest => "on another manifest",
            Self::WithoutNodeprep => "without nodeprep",
            other => other.as_str(),
        }
    }
}

/// What the fleet file asks of one group.
pub struct Expected<'a> {
    pub group: &'a Group,
    /// The digests that count as the file's, each with the serial of the store's update if it is `live`.
    pub manifests: Vec<(Digest, Option<u64>)>,
    /// The ids of the keys that the file trusts, if they can be known.
    pub signers: Option<&'a [String]>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    /// Empty for an instance that has not joined.
    pub node: String,
    pub instance: Option<String>,
    pub group: Option<String>,
    pub verdict: Verdict,
    /// Why it is not proven.
    pub detail: String,
    pub manifest: Option<String>,
    pub signer: Option<String>,
    pub image: Option<String>,
    pub agent: Option<String>,
    pub checked: Option<String>,
    pub steps: BTreeMap<String, State>,
    #[serde(flatten)]
    pub facts: Facts,
}

/// One control, over the nodes of the groups that name it.
#[derive(Debug, Default, Serialize)]
pub struct Control {
    pub steps: BTreeSet<String>,
    pub proven: usize,
    pub drifted: usize,
    /// The step has no check, or the node has no recent one of this manifest.
    pub unchecked: usize,
}

#[derive(Debug, Serialize)]
pub struct Audit {
    pub cluster: String,
    pub made: String,
    pub summary: BTreeMap<&'static str, usize>,
    pub controls: BTreeMap<String, Control>,
    #[serde(flatten)]
    pub counts: Counts,
    pub nodes: Vec<Row>,
    pub unchecked: Vec<String>,
    pub caveat: &'static str,
}

impl Row {
    pub const HEADINGS: [&'static str; 10] = [
        "Node",
        "Instance",
        "Group",
        "Verdict",
        "Manifest",
        "Signer",
        "Image",
        "Last check",
        "Detail",
        "Unchecked steps",
    ];

    /// One text for each of [`Self::HEADINGS`].
    pub fn cells(&self) -> [String; 10] {
        let or_blank = |text: &Option<String>| text.clone().unwrap_or_default();
        let unchecked: Vec<&str> = self.unchecked_steps().collect();
        [
            self.node.clone(),
            or_blank(&self.instance),
            or_blank(&self.group),
            self.verdict.label().into(),
            or_blank(&self.manifest),
            or_blank(&self.signer),
            or_blank(&self.image),
            or_blank(&self.checked),
            self.detail.clone(),
            unchecked.join(", "),
        ]
    }

    /// [`Self::HEADINGS`], and then those of its facts.
    pub fn all_headings() -> Vec<&'static str> {
        [&Self::HEADINGS[..], &Facts::HEADINGS].concat()
    }

    /// One text for each of [`Self::all_headings`].
    pub fn all_cells(&self) -> Vec<String> {
        [&self.cells()[..], &self.facts.cells()].concat()
    }

    fn new(host: &Host, group: Option<&str>, expected: Option<&Expected>, now: i64) -> Self {
        let node = host.node.as_ref();
        let record = node.and_then(Node::record);
        let Finding { verdict, detail } = finding::of(host, record.as_ref(), expected, now);
        let mut row = Self {
            node: node.map(|node| node.name.clone()).unwrap_or_default(),
            instance: host.instance_id().map(Into::into),
            group: group.map(Into::into),
            verdict,
            detail,
            manifest: host.manifest().map(Into::into),
            signer: None,
            image: host.instance.as_ref().map(|it| it.image.clone()),
            agent: None,
            checked: None,
            steps: BTreeMap::new(),
            facts: Facts::new(record.as_ref(), expected, verdict),
        };
        if let Some(record) = record {
            row.manifest = record.manifest.map(|digest| digest.short());
            row.signer = record.signer;
            row.agent = Some(record.agent);
            row.checked = utc(record.checked);
            row.steps = record.steps;
            // So that no control counts it as proven either.
            if row.facts.is_exposed() {
                row.steps.insert(MODULES_STEP.into(), State::Drifted);
            }
        }
        row
    }

    fn unchecked_steps(&self) -> impl Iterator<Item = &str> {
        let steps = self.steps.iter();
        steps
            .filter(|(_, state)| **state == State::Unchecked)
            .map(|(name, _)| name.as_str())
    }

    /// A step's state, if the node has a recent check of the file's manifest.
    fn state_of(&self, step: &str) -> Option<State> {
        match self.verdict {
            Verdict::Proven | Verdict::Drifted => self.steps.get(step).copied(),
            Verdict::Stale | Verdict::OtherManifest | Verdict::WithoutNodeprep => None,
        }
    }
}

impl Control {
    pub const HEADINGS: [&'static str; 5] = ["Control", "Steps", "Proven", "Drifted", "Unchecked"];

    pub fn cells(&self, name: &str) -> [String; 5] {
        let steps: Vec<&str> = self.steps.iter().map(String::as_str).collect();
        [
            name.into(),
            steps.join(", "),
            self.proven.to_string(),
            self.drifted.to_string(),
            self.unchecked.to_string(),
        ]
    }

    /// Counts one node, by the states of the steps that serve this control on it.
    fn count(&mut self, states: &[Option<State>]) {
        if states.contains(&Some(State::Drifted)) {
            self.drifted += 1;
        } else if !states.is_empty() && states.iter().all(|state| *state == Some(State::Proven)) {
            self.proven += 1;
        } else {
            self.unchecked += 1;
        }
    }
}

impl Audit {
    /// `hosts` are the running machines, each with its group's name.
    pub fn new<'a>(
        cluster: &str,
        hosts: impl Iterator<Item = (&'a Host, Option<&'a str>)>,
        expected: &BTreeMap<&str, Expected>,
        now: i64,
    ) -> Self {
        let mut controls: BTreeMap<String, Control> = BTreeMap::new();
        for (name, served) in expected.values().flat_map(|it| &it.group.controls) {
            let control = controls.entry(name.clone()).or_default();
            control
                .steps
                .extend(served.items.keys().map(|item| item.step.clone()));
        }
        let mut nodes = Vec::new();
        let mut counts = Counts::default();
        for (host, group) in hosts {
            let expected = group.and_then(|name| expected.get(name));
            let row = Row::new(host, group, expected, now);
            for (name, served) in expected.into_iter().flat_map(|it| &it.group.controls) {
                let states: Vec<_> = served
                    .items
                    .keys()
                    .map(|item| row.state_of(&item.step))
                    .collect();
                controls.entry(name.clone()).or_default().count(&states);
            }
            counts.add(&row.facts);
            nodes.push(row);
        }
        // Those that need attention come first.
        nodes.sort_by_cached_key(|row| {
            (
                !row.facts.is_exposed(),
                row.verdict == Verdict::Proven,
                row.group.clone(),
                row.node.clone(),
            )
        });

        let mut summary = BTreeMap::new();
        for &verdict in Verdict::ALL {
            let rows = nodes.iter().filter(|row| row.verdict == verdict);
            summary.insert(verdict.as_str(), rows.count());
        }
        let mut unchecked = Vec::new();
        let steps: BTreeSet<&str> = nodes.iter().flat_map(Row::unchecked_steps).collect();
        if !steps.is_empty() {
            let steps: Vec<&str> = steps.into_iter().collect();
            unchecked.push(format!("{}, for lack of a check", steps.join(", ")));
        }
        let unknown = nodes.iter().filter(|row| row.facts.age == Age::Unknown);
        let unknown = unknown.count();
        if unknown > 0 {
            unchecked.push(format!(
                "the kernel, packages and blocked modules of {}, for lack of a report from agent 0.2.0 or later",
                count(unknown, "node")
            ));
        }
        Self {
            cluster: cluster.into(),
            made: utc(now).expect("the clock gives a valid time"),
            summary,
            controls,
            counts,
            nodes,
            unchecked,
            caveat: CAVEAT,
        }
    }

    /// A cluster without nodes has none that is proven.
    pub fn passes(&self) -> bool {
        !self.nodes.is_empty() && self.nodes.iter().all(|row| row.verdict == Verdict::Proven)
    }

    /// "3 of 4 nodes are proven; 1 drifted."
    pub fn headline(&self) -> String {
        let proven = self.summary[Verdict::Proven.as_str()];
        let mut text = format!("{proven} of {} proven", count(self.nodes.len(), "node"));
        for &verdict in Verdict::ALL {
            let nodes = self.summary[verdict.as_str()];
            if verdict != Verdict::Proven && nodes > 0 {
                text += &format!("; {nodes} {}", verdict.label());
            }
        }
        let exposed = self.nodes.iter().filter(|row| row.facts.is_exposed());
        let exposed = exposed.count();
        if exposed > 0 {
            text += &format!(". Still exposed: {}", count(exposed, "node"));
        }
        text + "."
    }
}
