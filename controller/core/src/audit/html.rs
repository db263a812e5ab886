//! The audit as one page that needs no other file, and runs no script.

use html_escape::encode_safe;

use super::{Audit, Control, Counts, Row, Verdict, facts::Standing};
use crate::style::printable;

fn text(raw: &str) -> String {
    encode_safe(&printable(raw)).into_owned()
}

/// `rows` are from [`row`].
fn table(id: &str, headings: &[&str], rows: &str) -> String {
    let mut head = String::new();
    for heading in headings {
        head += &format!("<th scope=\"col\">{heading}</th>");
    }
    format!(
        "<table id=\"{id}\">\n<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}</tbody>\n</table>\n"
    )
}

fn row(class: &str, cells: &[String]) -> String {
    let mut html = format!("<tr class=\"{class}\">");
    for cell in cells {
        html += &format!("<td>{}</td>", text(cell));
    }
    html + "</tr>\n"
}

fn tiles(audit: &Audit) -> String {
    let mut html = String::new();
    for &verdict in Verdict::ALL {
        let nodes = audit.summary[verdict.as_str()];
        let class = if nodes == 0 { "none" } else { verdict.as_str() };
        html += &format!(
            "<li class=\"{class}\"><b>{nodes}</b>{}</li>",
            verdict.label()
        );
    }
    html
}

fn counts(audit: &Audit) -> String {
    let mut rows = String::new();
    for line in audit.counts.lines() {
        let class = match line.standing {
            Standing::Known => "known",
            Standing::Unsure => "stale",
            Standing::Exposed => "drifted",
        };
        rows += &row(class, &line.cells);
    }
    table("counts", &Counts::HEADINGS, &rows)
}

fn controls(audit: &Audit) -> String {
    if audit.controls.is_empty() {
        return String::new();
    }
    let mut rows = String::new();
    for (name, control) in &audit.controls {
        let class = if control.drifted > 0 {
            "drifted"
        } else if control.unchecked > 0 || control.proven == 0 {
            "stale"
        } else {
            "proven"
        };
        rows += &row(class, &control.cells(name));
    }
    let table = table("controls", &Control::HEADINGS, &rows);
    format!(
        "<h2>Controls</h2>\n<p>Numbers of nodes, in the groups that name the control.</p>\n{table}"
    )
}

pub fn write(audit: &Audit) -> String {
    let mut unchecked = String::new();
    for what in &audit.unchecked {
        unchecked += &format!("<p><b>Not checked:</b> {}.</p>\n", text(what));
    }
    let mut nodes = String::new();
    for node in &audit.nodes {
        nodes += &row(node.verdict.as_str(), &node.all_cells());
    }
    format!(
        include_str!("page.html.in"),
        style = include_str!("page.css"),
        cluster = text(&audit.cluster),
        made = audit.made,
        headline = audit.headline(),
        tiles = tiles(audit),
        caveat = audit.caveat,
        unchecked = unchecked,
        counts = counts(audit),
        controls = controls(audit),
        nodes = table("nodes", &Row::all_headings(), &nodes),
    )
}
