//! Keys, values and comments as a person would write them in TOML.

use nodeprep_manifest::rules::made_of;
use serde_json::Value;

const COMMENT_WIDTH: usize = 108;

/// One part of a dotted key.
pub fn key(name: &str) -> String {
    if !name.is_empty() && made_of(name, "-_") { name.into() } else { quoted(name, false) }
}

/// A value on one line. TOML has no null, so a null is left out of its table or list.
pub fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text, false),
        Value::Array(items) => {
            format!("[{}]", items.iter().filter(|item| !item.is_null()).map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, field)| !field.is_null());
            let pairs: Vec<String> = set.map(|(name, field)| format!("{} = {}", key(name), inline(field))).collect();
            if pairs.is_empty() { "{}".into() } else { format!("{{ {} }}", pairs.join(", ")) }
        }
        other => other.to_string(),
    }
}

/// A value, in which text keeps its lines.
pub fn value(value: &Value) -> String {
    let is_literal = |text: &str| !text.contains("'''") && !text.ends_with('\'') && !text.contains(needs_escape);
    match value.as_str().filter(|text| text.contains('\n')) {
        Some(text) if is_literal(text) => format!("'''\n{text}'''"),
        Some(text) => format!("\"\"\"\n{}\"\"", &quoted(text, true)[1..]),
        None => inline(value),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
}

fn quoted(text: &str, keeps_lines: bool) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' if !keeps_lines => "\\n".into(),
        c if needs_escape(c) => format!("\\u{:04X}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// `text` as comment lines, whatever it holds.
pub fn comment(text: &str) -> String {
    let mut lines = vec![String::from("#")];
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()) {
        match lines.last_mut().filter(|line| line.len() == 1 || line.len() + word.len() < COMMENT_WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("# {word}")),
        }
    }
    lines.join("\n") + "\n"
}
