//! The rules for single values.
//!
//! The controller applies them where a value is written, and the agent again to a whole manifest.
//! Values that pass are safe to put in a path, a unit file or a command line as they are.

mod kubernetes;
mod network;
mod node;
mod system;

pub use kubernetes::*;
pub use network::*;
pub use node::*;
pub use system::*;

use crate::Problem;

/// The result of a rule.
pub type Verdict = Result<(), Problem>;

/// Passes if `holds`; else the problem is that `text` is not `what`.
pub fn expect(holds: bool, text: &str, what: &str, remedy: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Problem::new(format!("`{}` is not {what}", text.escape_debug()), remedy)) }
}

/// Whether `text` has only ASCII letters, digits and characters of `extra`.
pub fn made_of(text: &str, extra: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

/// Whether `text` is at most `longest` such characters, with a letter or digit at each end.
fn is_word(text: &str, extra: &str, longest: usize) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest && text.starts_with(plain) && text.ends_with(plain) && made_of(text, extra)
}
