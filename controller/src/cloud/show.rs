//! A plan, for people and for pipelines.

use serde_json::{Value, json};

use super::{
    plan::{Plan, Verb},
    world::World,
};
use crate::style::{ACCENT, BAD, BOLD, DIM, GOOD, WARN};

const COUNTED: [Verb; 4] = [Verb::Create, Verb::Change, Verb::Replace, Verb::Delete];

fn count(plan: &Plan, verb: Verb) -> usize {
    plan.changes.iter().filter(|change| change.action == verb).count()
}

pub fn text(world: &World, plan: &Plan) -> String {
    let mut text = format!("{BOLD}{}{BOLD:#} in {}, Kubernetes {}\n", world.name, world.region, world.cluster.version);
    let of_changes = plan.changes.iter().map(|change| &change.group);
    let groups: std::collections::BTreeSet<&Option<String>> =
        of_changes.chain(plan.notes.iter().map(|note| &note.group)).collect();
    // Text from AWS must not be able to redraw the terminal.
    let plain = |line: &str| line.replace(char::is_control, " ");
    for group in groups {
        text += &format!(
            "\n{BOLD}{}{BOLD:#}\n",
            group.as_ref().map_or("cluster".into(), |name| format!("group {}", plain(name)))
        );
        for change in plan.changes.iter().filter(|change| change.group == *group) {
            let (style, sign) = match change.action {
                Verb::Create => (GOOD, "+"),
                Verb::Change => (WARN, "~"),
                Verb::Replace => (BAD, "+/-"),
                Verb::Delete => (BAD, "-"),
                Verb::Wait => (ACCENT, "..."),
                Verb::Prove => (ACCENT, "?"),
            };
            let drift =
                if change.drift { format!("  {WARN}(drift: changed outside nodeprep){WARN:#}") } else { String::new() };
            text += &format!(
                "  {style}{sign} {}{style:#} {} {}{drift}\n",
                change.action,
                change.resource,
                plain(&change.name)
            );
            text.extend(change.details.iter().map(|detail| format!("      {}\n", plain(detail))));
        }
        text.extend(
            plan.notes
                .iter()
                .filter(|note| note.group == *group)
                .map(|note| format!("  {DIM}note:{DIM:#} {}\n", plain(&note.message))),
        );
    }
    if plan.changes.is_empty() {
        return text + &format!("\n{GOOD}No changes.{GOOD:#}\n");
    }
    let mut counts = Vec::from(COUNTED.map(|verb| format!("{} to {verb}", count(plan, verb))));
    counts.extend(Some(count(plan, Verb::Prove)).filter(|&all| all > 0).map(|all| format!("{all} to prove first")));
    text + &format!("\n{BOLD}Plan:{BOLD:#} {}.\n", counts.join(", "))
}

pub fn json(world: &World, plan: &Plan) -> Value {
    let summary: serde_json::Map<String, Value> =
        COUNTED.iter().map(|&verb| (verb.to_string(), count(plan, verb).into())).collect();
    json!({ "cluster": world.name, "region": world.region, "changes": plan.changes, "notes": plan.notes, "summary": summary })
}
