//! The audit for a spreadsheet: one row for each node.

use super::{Audit, Facts, Row};
use crate::style::printable;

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

pub fn write(audit: &Audit) -> String {
    const IN_MEMORY: &str = "writing to memory cannot fail";
    // Quoted throughout, for a spreadsheet that would split at `;`.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(Vec::new());
    let headings = Row::HEADINGS
        .into_iter()
        .chain(["Source", "Not checked"])
        .chain(Facts::HEADINGS);
    writer.write_record(headings).expect(IN_MEMORY);
    let unchecked = text(&audit.unchecked.join("; "));
    for row in &audit.nodes {
        let mut cells = Vec::from(row.cells().map(|cell| text(&cell)));
        cells.push(SOURCE.into());
        cells.push(unchecked.clone());
        cells.extend(row.facts.cells().map(|cell| text(&cell)));
        writer.write_record(cells).expect(IN_MEMORY);
    }
    String::from_utf8(writer.into_inner().expect(IN_MEMORY)).expect("every cell is text")
}

/// A CSV file has no place for a footnote, and its rows get copied one by one.
const SOURCE: &str = "the node's own word, which root on it can forge";
