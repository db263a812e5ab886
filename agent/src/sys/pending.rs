//! Reloads and restarts that are still to be done, and what an update has done to the kernel's modules.
//!
//! A step notes one before the change that calls for it, under `/run`. So a run that is cut off leaves it to the next.

use nodeprep_manifest::layout::paths;

use super::root::Root;
use crate::Result;

/// Something that a later step or run must act on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pending {
    /// Unit files changed.
    Reload,
    /// A daemon of the image holds old roots or settings, if it runs. Packages and scripts may need it.
    DaemonRestart(String),
    /// A daemon was stopped or held back for its disk.
    DaemonStart(String),
    /// A file of one of the user's services changed.
    ServiceRestart(String),
    /// kubelet has yet to see the node's new capacity.
    KubeletRestart,
    /// A reboot cut an update off. The boot has undone all that it can without containerd.
    WayBack,
    /// An update loaded this module. It is unloaded when its entry goes.
    ModuleLoaded(String),
    /// An update unloaded this module. It is loaded when its entry goes.
    ModuleUnloaded(String),
    /// An update could not unload this module. That is done once it is free.
    ModuleInUse(String),
}

impl Pending {
    /// The file that stands for it.
    pub fn path(&self) -> String {
        match self {
            Self::Reload => format!("{}/reload", paths::PENDING),
            Self::DaemonRestart(unit) => format!("{}/daemon/{unit}", paths::PENDING),
            Self::DaemonStart(unit) => format!("{}/start/{unit}", paths::PENDING),
            Self::ServiceRestart(unit) => format!("{}/restart/{unit}", paths::PENDING),
            Self::WayBack => format!("{}/way-back", paths::PENDING),
            Self::ModuleLoaded(name) => format!("{}/loaded/{name}", paths::PENDING),
            Self::ModuleUnloaded(name) => format!("{}/unloaded/{name}", paths::PENDING),
            Self::ModuleInUse(name) => format!("{}/in-use/{name}", paths::PENDING),
            Self::KubeletRestart => format!("{}/kubelet", paths::PENDING),
        }
    }

    /// A restart of each of the image's `daemons`.
    pub fn restart_all(daemons: &[&str]) -> Vec<Self> {
        daemons
            .iter()
            .map(|unit| Self::DaemonRestart((*unit).into()))
            .collect()
    }

    pub fn is_noted(&self, root: &Root) -> bool {
        root.exists(&self.path())
    }

    /// The units or modules for which one of this `kind` is noted.
    pub fn units(root: &Root, kind: fn(String) -> Self) -> Result<Vec<String>> {
        root.list(&kind(String::new()).path())
    }
}
