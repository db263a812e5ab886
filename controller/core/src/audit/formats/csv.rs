//! The audit for a spreadsheet: one table of nodes, and one of controls.

use super::words;
use crate::{
    audit::{Audit, Control, Evidence, Row, Variant},
    style::printable,
};

/// A CSV file has no place for a footnote, and its rows get copied one by one.
const SOURCE: &str = "the node's own word, which root on it can forge";

/// One row for each node.
pub fn nodes(audit: &Audit) -> String {
    const HEADINGS: [&str; 19] = [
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
        "Source",
        "Not checked",
        "Kernel",
        "Packages",
        "Still exposed",
        "Set",
        "Differences",
        "Drifted controls",
        "Fleet file",
    ];
    table(HEADINGS, audit.nodes.iter().map(|row| of_node(audit, row)))
}

fn of_node(audit: &Audit, row: &Row) -> [String; 19] {
    let or_blank = |text: &Option<String>| text.clone().unwrap_or_default();
    let unchecked_steps: Vec<&str> = row.unchecked_steps().collect();
    let [kernel, packages, exposed] = row.facts.cells();
    let mut differences = Vec::new();
    for (step, name, observed) in row.differences() {
        differences.push(format!("{}: {observed}", words::item(step, name)));
    }
    [
        row.node.clone(),
        or_blank(&row.instance),
        or_blank(&row.group),
        row.verdict.label().into(),
        or_blank(&row.manifest),
        or_blank(&row.signer),
        or_blank(&row.image),
        or_blank(&row.checked),
        row.detail.clone(),
        unchecked_steps.join(", "),
        SOURCE.into(),
        audit.unchecked.join("; "),
        kernel,
        packages,
        exposed,
        row.set.to_string(),
        differences.join("; "),
        audit.sets[row.set - 1].drifted_controls.to_string(),
        fleet_file(audit),
    ]
}

/// One row for each control, or one for each of its variants if it differs by group.
pub fn controls(audit: &Audit) -> String {
    const HEADINGS: [&str; 17] = [
        "Control",
        "Title",
        "Groups",
        "Status",
        "Proven",
        "Drifted",
        "Unchecked",
        "Excepted",
        "Why unchecked",
        "Claimed by",
        "Expected",
        "Observed",
        "Exception",
        "Excepted by",
        "Source",
        "Not checked",
        "Fleet file",
    ];
    let mut rows = Vec::new();
    for (name, Control { variants, .. }) in audit.controls_in_order() {
        rows.extend(variants.iter().map(|it| of_variant(audit, name, it)));
    }
    table(HEADINGS, rows.into_iter())
}

fn of_variant(audit: &Audit, name: &str, variant: &Variant) -> [String; 17] {
    let items = variant.items.iter();
    let expected: Vec<String> = items.map(|it| words::expected(variant, it)).collect();
    let observed: Vec<String> = variant.items.iter().filter_map(observed).collect();
    let exception = variant.exception.as_ref();
    [
        name.into(),
        variant.title.clone().unwrap_or_default(),
        variant.groups.join(", "),
        variant.status.label().into(),
        variant.nodes.proven.to_string(),
        variant.nodes.drifted.to_string(),
        variant.nodes.unchecked.to_string(),
        variant.nodes.excepted.to_string(),
        words::gaps(variant).join("; "),
        words::claimants(variant).join(", "),
        expected.join("; "),
        observed.join(". "),
        exception.map_or(String::new(), |it| it.reason.clone()),
        exception.map_or(String::new(), |it| it.by.to_string()),
        format!("{SOURCE}; no certification"),
        audit.unchecked.join("; "),
        fleet_file(audit),
    ]
}

fn observed(
    Evidence {
        item, difference, ..
    }: &Evidence,
) -> Option<String> {
    let difference = difference.as_ref()?;
    let mut values = Vec::new();
    for observation in &difference.observed.first {
        let value = words::value(observation);
        values.push(format!("{value} ({})", words::witnesses(observation)));
    }
    values.extend(words::other_values(difference));
    Some(format!(
        "{} {}: {}",
        words::item(&item.step, &item.name),
        words::extent(difference),
        values.join("; ")
    ))
}

fn fleet_file(audit: &Audit) -> String {
    let mut sentences = vec![audit.fleet_file.title() + "."];
    sentences.extend(audit.fleet_file.reservations());
    sentences.join(" ")
}

fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    const IN_MEMORY: &str = "writing to memory cannot fail";
    // Quoted throughout, for a spreadsheet that would split at `;`.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(Vec::new());
    writer.write_record(headings).expect(IN_MEMORY);
    for row in rows {
        let cells = row.map(|cell| text(&cell));
        writer.write_record(cells).expect(IN_MEMORY);
    }
    String::from_utf8(writer.into_inner().expect(IN_MEMORY)).expect("every cell is text")
}

/// A spreadsheet runs a cell that starts with one of these, also after spaces. An apostrophe keeps it text.
fn text(cell: &str) -> String {
    let cell = printable(cell).replace('\n', " ");
    if cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        format!("'{cell}")
    } else {
        cell
    }
}
