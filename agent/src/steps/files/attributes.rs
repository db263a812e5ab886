//! The mode and the owner that a file is to have.

use nix::unistd::{getegid, geteuid};
use nodeprep_manifest::File;

use crate::{
    Result,
    platform::Host,
    sys::{Attributes, Root, accounts, backup},
};

/// `is_ours` says that the agent has written the file before, so that what it replaced is in the backups.
pub fn resolve(host: &Host, path: &str, file: &File, is_ours: bool) -> Result<Attributes> {
    let replaced = if file.keeps_mode() {
        replaced(&host.root, path, is_ours)
    } else {
        None
    };
    let mode = match replaced {
        // Whoever may read a program may run it.
        Some(Attributes { mode, .. }) if file.mode & 0o100 != 0 => mode | (mode & 0o444) >> 2,
        Some(Attributes { mode, .. }) => mode,
        None => file.mode,
    };
    let owner = match (&file.owner, replaced) {
        // A scratch root belongs to whoever made it.
        _ if !host.runs_programs() => None,
        (Some(owner), _) => Some(ids(&host.root, owner, path)?),
        (None, Some(replaced)) => replaced.owner,
        (None, None) => Some((geteuid().as_raw(), getegid().as_raw())),
    };
    Ok(Attributes { mode, owner })
}

/// Those of the file that stood at `path`, or that a link there led to.
fn replaced(root: &Root, path: &str, is_ours: bool) -> Option<Attributes> {
    let mut place = if is_ours {
        backup::path(path)
    } else {
        path.into()
    };
    if let Some(target) = root.read_link(&place) {
        place = std::path::Path::new(path)
            .parent()?
            .join(target)
            .to_str()?
            .into();
    }
    root.metadata(&place)
        .filter(|found| found.is_file())
        .as_ref()
        .map(Attributes::of)
}

/// The ids of `user` or `user:group`.
fn ids(root: &Root, owner: &str, path: &str) -> Result<(u32, u32)> {
    let remedy =
        "files come before packages, so give its number, or create it in an `early` script";
    let (user, group) = accounts::ids(root, owner, path, remedy)?;
    // A user that the node does not know, such as a container's, has the group of its number.
    let group = group.or_else(|| accounts::group_of(root, owner));
    Ok((user, group.unwrap_or(user)))
}
