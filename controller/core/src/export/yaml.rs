//! YAML with comments, which versions 1.1 and 1.2 read alike.
//!
//! Kubernetes and eksctl read 1.1, where `on`, `1_000` and `12:30` are not text. So only what is
//! plainly a word goes without quotes.

use nodeprep_manifest::rules::made_of;
use serde_json::Value;

use super::findings::comment;

/// Keys that a reader looks for first, and long ones that go last. The rest are in alphabetical order.
const FIRST: [&str; 10] =
    ["apiVersion", "group", "kind", "metadata", "name", "deviceName", "key", "operator", "value", "values"];
const LAST: [&str; 3] = ["userData", "preBootstrapCommands", "overrideBootstrapCommand"];
const NOT_TEXT: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// Comments, each for the key whose dotted path ends as given.
pub type Notes<'a> = &'a [(&'a str, &'a str)];

/// `document` is a table or a list that is not empty.
pub fn write(document: &Value, notes: Notes) -> String {
    let mut text = String::new();
    block(document, "", 0, notes, &mut text);
    text
}

/// A file of several documents under one comment.
pub fn stream(opening: &[String], documents: &[Value], notes: Notes) -> String {
    documents.iter().fold(comment("#", opening), |text, document| text + "---\n" + &write(document, notes))
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| !fields.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

fn block(value: &Value, path: &str, depth: usize, notes: Notes, text: &mut String) {
    let indent = "  ".repeat(depth);
    let mut fields: Vec<_> = value.as_object().into_iter().flatten().collect();
    fields.sort_by_key(|&(key, _)| {
        let among = |keys: &[&str]| keys.iter().position(|known| known == key);
        (among(&LAST), among(&FIRST).unwrap_or(FIRST.len()), key)
    });
    for (key, field) in fields {
        let path = format!("{path}.{key}");
        for (_, note) in notes.iter().filter(|(end, _)| path.ends_with(&format!(".{end}"))) {
            *text += &comment(&format!("{indent}#"), &[note]);
        }
        *text += &format!("{indent}{}:", word(key));
        if is_block(field) {
            text.push('\n');
            block(field, &path, depth + 1, notes, text);
        } else {
            *text += &format!(" {}", scalar(field, &indent));
        }
    }
    for item in value.as_array().into_iter().flatten() {
        let mut inner = String::new();
        match is_block(item) {
            true => block(item, path, depth + 1, notes, &mut inner),
            false => inner = scalar(item, &indent),
        }
        *text += &format!("{indent}- {}", inner.trim_start_matches(' '));
    }
}

fn scalar(value: &Value, indent: &str) -> String {
    let keeps_lines = |text: &str| {
        let is_plain = text.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic());
        is_plain
            && !text.starts_with([' ', '\n'])
            && text.strip_suffix('\n').is_some_and(|body| !body.ends_with([' ', '\n']))
    };
    match value.as_str() {
        Some(text) if keeps_lines(text) => {
            let line = |line: &str| if line.is_empty() { "\n".into() } else { format!("{indent}  {line}\n") };
            format!("|\n{}", text.lines().map(line).collect::<String>())
        }
        Some(text) => word(text) + "\n",
        None => format!("{value}\n"),
    }
}

fn word(text: &str) -> String {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/');
    if starts_well
        && made_of(text, "-_./:@")
        && !text.ends_with(':')
        && !NOT_TEXT.contains(&text.to_lowercase().as_str())
    {
        return text.into();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        // YAML takes some of these for line breaks, and refuses the others.
        c if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
            format!("\\u{:04X}", u32::from(c))
        }
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
