//! Users and groups by name. A static program cannot ask the name service, so the files are read.

use nodeprep_manifest::report::Code;

use crate::{Failure, Result, host::Root};

/// The ids of `user` or `user:group`, for the file at `path`. The group is by default the user's own.
pub(super) fn ids(root: &Root, owner: &str, path: &str) -> Result<(u32, u32)> {
    let field = |file: &str, name: &str, index: usize| {
        let table = root.peek(file)?;
        table.lines().find(|line| line.split(':').next() == Some(name))?.split(':').nth(index)?.parse().ok()
    };
    let id = |file: &str, name: &str| {
        name.parse().ok().or_else(|| field(file, name, 2)).ok_or_else(|| {
            let remedy = "files come before packages, so give its number, or create it in an `early` script";
            Failure::new(Code::WrongImage, format!("{path} is to belong to `{name}`, which {file} lacks; {remedy}"))
        })
    };
    match owner.split_once(':') {
        Some((user, group)) => Ok((id("/etc/passwd", user)?, id("/etc/group", group)?)),
        None => Ok((id("/etc/passwd", owner)?, field("/etc/passwd", owner, 3).unwrap_or(0))),
    }
}
