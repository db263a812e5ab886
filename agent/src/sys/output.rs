//! A program's output on its way to the log, in bounded memory.

use std::collections::VecDeque;

use super::redact::Filter;

/// How much is kept, tail first.
pub const KEPT_BYTES: usize = 8 << 10;
/// The same for output that is parsed. The longest is the list of a package's files.
pub const PARSED_BYTES: usize = 16 << 20;
/// How much is logged. journald would drop a flood anyway, and our own messages with it.
const LOGGED_BYTES: usize = 1 << 20;
const LOGGED_LINES: usize = 5000;
/// Longer lines are logged in pieces.
const LINE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Output<'a> {
    /// The step under which it is logged, until there has been too much.
    log_as: Option<&'a str>,
    /// Output that is not logged is parsed, so it stays as it is until it is quoted.
    filter: Option<Filter>,
    /// How many bytes are kept.
    limit: usize,
    kept: VecDeque<u8>,
    line: Vec<u8>,
    logged_lines: usize,
    logged_bytes: usize,
}

impl<'a> Output<'a> {
    pub fn new(log_as: Option<&'a str>, is_parsed: bool) -> Self {
        let is_parsed = is_parsed || log_as.is_none();
        Self {
            limit: if is_parsed { PARSED_BYTES } else { KEPT_BYTES },
            log_as,
            filter: log_as.map(|_| Filter::default()),
            ..Self::default()
        }
    }

    /// An empty `chunk` is the end.
    pub fn take(&mut self, chunk: &[u8]) {
        let clean = self
            .filter
            .as_mut()
            .map_or_else(|| chunk.to_vec(), |filter| filter.pass(chunk));
        let most = self.limit;
        self.kept.extend(&clean[clean.len().saturating_sub(most)..]);
        self.kept.drain(..self.kept.len().saturating_sub(most));
        for byte in clean {
            if self.log_as.is_none() {
                break;
            }
            if byte != b'\n' {
                self.line.push(byte);
            }
            if byte == b'\n' || self.line.len() == LINE_BYTES {
                self.log_line();
            }
        }
    }

    fn log_line(&mut self) {
        let Some(step) = self.log_as else { return };
        tracing::info!(step, "{step} | {}", String::from_utf8_lossy(&self.line));
        self.logged_lines += 1;
        self.logged_bytes += self.line.len();
        self.line.clear();
        if self.logged_lines >= LOGGED_LINES || self.logged_bytes >= LOGGED_BYTES {
            tracing::warn!(
                step,
                "{step}: further output is not logged; the report has its last lines"
            );
            self.log_as = None;
        }
    }

    /// What was kept.
    pub fn finish(mut self) -> String {
        self.take(&[]);
        if !self.line.is_empty() {
            self.log_line();
        }
        String::from_utf8_lossy(self.kept.make_contiguous()).into_owned()
    }
}
