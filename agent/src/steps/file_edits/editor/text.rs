//! A file's bytes as text, one character for each byte, so that a file in any encoding comes back as it was.

/// UTF-8's, as [`decode`] gives it.
pub const BYTE_ORDER_MARK: &str = "\u{ef}\u{bb}\u{bf}";

pub fn decode(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// `text` must have come from [`decode`].
pub fn encode(text: &str) -> Vec<u8> {
    text.chars().map(|byte| byte as u8).collect()
}

/// That of its first line.
pub fn line_end(text: &str) -> &'static str {
    match text.split_once('\n') {
        Some((first, _)) if first.ends_with('\r') => "\r\n",
        _ => "\n",
    }
}

/// Its last line, if that has no line end.
pub fn unended_line(text: &str) -> Option<&str> {
    let last = text.rsplit('\n').next()?;
    (!last.is_empty() && last != BYTE_ORDER_MARK).then_some(last)
}
