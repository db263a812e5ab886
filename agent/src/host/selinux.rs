//! SELinux labels. A file made in place has its directory's label, which the policy may not want for it.

use super::{Command, Host};
use crate::Result;

/// Keeps a command line well inside the kernel's limit.
const PATHS_AT_ONCE: usize = 100;

/// Gives each path the label that the policy names, where SELinux is on and the image has the tool.
pub fn relabel(host: &Host, options: &[&str], paths: &[&str]) -> Result<()> {
    // `-i` passes over what a later action removed.
    let tool = Command::new(["restorecon", "-i"]).args(options.iter().copied());
    if paths.is_empty() || !is_on(host) || tool.locate().is_err() {
        return Ok(());
    }
    paths.chunks(PATHS_AT_ONCE).try_for_each(|paths| tool.clone().args(paths.iter().copied()).succeed(None).map(drop))
}

pub fn is_on(host: &Host) -> bool {
    host.is_live() && host.root.exists("/sys/fs/selinux/enforce")
}
