//! The look of terminal output. `anstream` strips the colours from a pipe.

use std::time::Duration;

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Text from a file, from AWS or from a node must not be able to redraw the terminal, or to reorder a line.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter {
        '\n' => letter.to_string(),
        '\t' | '\r' => " ".into(),
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => letter.escape_unicode().to_string(),
        _ if letter.is_control() => letter.escape_unicode().to_string(),
        _ => letter.to_string(),
    };
    text.chars().map(shown).collect()
}

/// The line that follows a verdict, for each thing that it does not cover.
pub fn not_checked(what: impl std::fmt::Display) -> String {
    format!("{WARN}Not checked:{WARN:#} {what}.\n")
}

/// A line that is worth knowing, but changes nothing.
pub fn note(what: impl std::fmt::Display) -> String {
    format!("{DIM}note:{DIM:#} {}\n", printable(&what.to_string()))
}

/// "1m 5s".
pub fn span(duration: Duration) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_secs(duration.as_secs()))
}

/// Seconds since 1970 as `2026-01-31T12:00:00Z`.
pub fn utc(seconds: i64) -> Option<String> {
    time::OffsetDateTime::from_unix_timestamp(seconds)
        .ok()?
        .format(&time::format_description::well_known::Rfc3339)
        .ok()
}
