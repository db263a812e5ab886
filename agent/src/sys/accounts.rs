//! The ids of users and groups. A static program cannot ask the name service, so the files are read.

use nodeprep_manifest::report::Code;

use super::root::Root;
use crate::{Failure, Result};

/// The columns of `/etc/passwd`. `/etc/group` has the first two in the same places.
const NAME_COLUMN: usize = 0;
const ID_COLUMN: usize = 2;
const GROUP_COLUMN: usize = 3;

/// The ids in `user` or `user:group`, who is to own `path`.
pub fn ids(root: &Root, owner: &str, path: &str, remedy: &str) -> Result<(u32, Option<u32>)> {
    let id = |file: &str, name: &str| {
        if let Ok(number) = name.parse() {
            return Ok(number);
        }
        number_in_entry(root, file, name, ID_COLUMN).ok_or_else(|| {
            let message = format!("{path} is to belong to `{name}`, which {file} lacks; {remedy}");
            Failure::new(Code::WrongImage, message)
        })
    };
    match owner.split_once(':') {
        Some((user, group)) => Ok((id("/etc/passwd", user)?, Some(id("/etc/group", group)?))),
        None => Ok((id("/etc/passwd", owner)?, None)),
    }
}

/// The user's own group, if the node knows the user.
pub fn group_of(root: &Root, user: &str) -> Option<u32> {
    number_in_entry(root, "/etc/passwd", user, GROUP_COLUMN)
}

/// The number in `column` of the entry that has `name` as its name, or as its id.
fn number_in_entry(root: &Root, file: &str, name: &str, column: usize) -> Option<u32> {
    let is_id = name.parse::<u32>().is_ok();
    let key_column = if is_id { ID_COLUMN } else { NAME_COLUMN };
    let table = root.peek(file)?;
    let entry = table
        .lines()
        .find(|line| line.split(':').nth(key_column) == Some(name))?;
    entry.split(':').nth(column)?.parse().ok()
}
