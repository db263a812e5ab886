//! SELinux labels. A file made in place has its directory's label, which the policy may not want for it.

use std::{collections::BTreeSet, path::Path};

use super::{Command, Host};
use crate::{Result, paths};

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

/// Lists the paths that `step` has yet to label, so that a run that is cut off leaves them to the next.
fn owed(step: &str) -> String {
    format!("{}/relabel/{step}", paths::STATE)
}

/// Notes the files that `step` is about to write, and the directories that they lack.
pub fn expect<'a>(host: &Host, step: &str, files: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut paths = BTreeSet::new();
    for file in files.filter(|_| is_on(host)) {
        let above = Path::new(file).ancestors().skip(1).filter_map(Path::to_str);
        paths.extend(above.take_while(|dir| !host.root.exists(dir)).chain([file]));
    }
    if paths.is_empty() {
        Ok(())
    } else {
        host.root.write(&owed(step), Vec::from_iter(paths).join("\n").as_bytes(), 0o600)
    }
}

/// Labels what was noted.
pub fn settle(host: &Host, step: &str) -> Result<()> {
    let Some(list) = host.root.peek(&owed(step)) else { return Ok(()) };
    relabel(host, &[], &Vec::from_iter(list.lines()))?;
    host.root.remove(&owed(step))
}

pub fn is_on(host: &Host) -> bool {
    host.is_live() && host.root.exists("/sys/fs/selinux/enforce")
}
