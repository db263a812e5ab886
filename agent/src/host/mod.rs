//! The node, as the steps see it: its files, its programs and its services.

mod identity;
pub(crate) mod mounts;
pub(crate) mod process;
mod redact;
mod root;
pub(crate) mod secrets;
pub(crate) mod selinux;
pub(crate) mod systemd;
pub(crate) mod web;

use std::{os::unix::fs::MetadataExt, path::Path, sync::OnceLock};

use nodeprep_manifest::report::Code;
pub use process::Command;
pub(crate) use root::Attributes;
pub use root::Root;
pub use web::{Endpoints, Route};

use crate::{Failure, Result, paths};

/// A real node, or a directory that stands for one.
#[derive(Debug)]
pub struct Host {
    /// Its file system.
    pub root: Root,
    /// A scratch node has no services to ask, and runs nothing.
    pub(crate) web: Option<Endpoints>,
    instance_id: OnceLock<Result<String>>,
}

impl Host {
    /// This machine.
    pub fn live(web: Endpoints) -> Self {
        Self { root: Root::new("/".into()), web: Some(web), instance_id: OnceLock::new() }
    }

    /// A directory that is taken for a node's file system. Files are written; nothing is run.
    pub fn scratch(dir: &Path) -> Result<Self> {
        let refuse = |why: &str| Failure::new(Code::BadSettings, format!("the root {} {why}", dir.display()));
        let found = dir.metadata().ok().filter(|found| found.is_dir());
        let found = found.ok_or_else(|| refuse("is not a directory; create it first"))?;
        // A scratch run skips scripts and then opens the gate, which must never happen to a real node.
        if Path::new("/").metadata().is_ok_and(|real| (real.dev(), real.ino()) == (found.dev(), found.ino())) {
            return Err(refuse("is this machine's own; leave out `--root` to prepare it"));
        }
        Ok(Self { root: Root::new(dir.into()), web: None, instance_id: OnceLock::new() })
    }

    /// Whether commands are run.
    pub fn is_live(&self) -> bool {
        self.web.is_some()
    }

    /// Whether services can be started: not in a scratch root, nor in a chroot.
    pub(crate) fn has_systemd(&self) -> bool {
        self.is_live() && self.root.exists("/run/systemd/system")
    }

    /// Whether this is the boot's own run, and not one that a person started.
    pub(crate) fn is_unit(&self) -> bool {
        self.has_systemd() && std::env::var_os("NOTIFY_SOCKET").is_some()
    }

    /// The instance's id.
    pub(crate) fn instance_id(&self) -> Result<&str> {
        let found = self.instance_id.get_or_init(|| identity::instance_id(&self.root, self.web.as_ref()));
        found.as_deref().map_err(Failure::clone)
    }

    /// The instance's region, if anything knows it.
    pub(crate) fn region(&self) -> Option<String> {
        identity::region(&self.root, self.web.as_ref())
    }

    /// The region in which `route` looks for S3 and secrets.
    pub(crate) fn region_on(&self, route: &Route) -> Option<String> {
        route.region.clone().or_else(|| self.region())
    }

    /// Where to record what was done on this instance. An image made from it starts afresh.
    pub(crate) fn instance_state(&self) -> Result<String> {
        Ok(format!("{}/{}", paths::INSTANCES, self.instance_id()?))
    }

    /// `ID` and then each `ID_LIKE` of os-release.
    pub(crate) fn distribution(&self) -> Vec<String> {
        let text =
            self.root.peek("/etc/os-release").or_else(|| self.root.peek("/usr/lib/os-release")).unwrap_or_default();
        let value = |key: &str| text.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap_or_default();
        let words = [value("ID="), value("ID_LIKE=")].into_iter().flat_map(|value| value.split([' ', '"', '\'']));
        words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
    }
}
