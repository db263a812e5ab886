//! Takes single settings out of a value that is itself a text in TOML, such as containerd's configuration.

use toml_edit::{DocumentMut, Item, TableLike};

use super::table::Key;
use crate::diagnostics::Mistake;

/// A text is loaded again for each setting that goes. No user data holds a longer one.
const MOST_BYTES: usize = 32 << 10;

pub struct Pruned {
    /// Absent if no setting is left.
    pub text: Option<String>,
    /// Each setting that went, and why.
    pub removed: Vec<(Key, String)>,
}

/// `text` without the settings that `mistakes` are about. `None` if they name none that it has.
pub fn without<'a>(text: &str, mistakes: impl Iterator<Item = &'a Mistake>) -> Option<Pruned> {
    if text.len() > MOST_BYTES {
        return None;
    }
    let mut document: DocumentMut = text.parse().ok()?;
    let mut removed: Vec<(Key, String)> = Vec::new();
    for mistake in mistakes {
        let keys = &mistake.inner_keys;
        if removed
            .iter()
            .any(|(gone, _)| keys.starts_with(gone.parts()))
        {
            continue;
        }
        if let Some(depth) = remove(document.as_table_mut(), keys) {
            removed.push((Key::from(&keys[..depth]), mistake.what.clone()));
        }
    }
    if removed.is_empty() {
        return None;
    }
    Some(Pruned {
        text: sets_anything(document.as_item()).then(|| document.to_string()),
        removed,
    })
}

/// Removes what `keys` lead to, or the table that lacks the rest of them. Returns how many led there.
fn remove(table: &mut dyn TableLike, keys: &[String]) -> Option<usize> {
    let (first, rest) = keys.split_first()?;
    if let Some(inner) = table.get_mut(first)?.as_table_like_mut()
        && let Some(depth) = remove(inner, rest)
    {
        return Some(depth + 1);
    }
    table.remove(first);
    Some(1)
}

fn sets_anything(item: &Item) -> bool {
    match item.as_table_like() {
        Some(table) => table.iter().any(|(_, inner)| sets_anything(inner)),
        None => true,
    }
}
