//! Asks systemd about units, in words that version 219 understands.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Command, Host};
use crate::Result;

/// What systemd says of a unit. A unit that does not exist is neither running nor enabled.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unit {
    active_state: String,
    pub enabled: bool,
    /// `enabled`, `disabled`, `static`, `masked` and so on; empty if there is no such unit.
    pub file_state: String,
    /// Whether systemd is about to start or stop it.
    pub has_job: bool,
    /// The id of its main process.
    pub process: String,
}

impl Unit {
    /// Up, or on its way up.
    pub fn running(&self) -> bool {
        self.active() || matches!(self.active_state.as_str(), "activating" | "reloading")
    }

    pub fn active(&self) -> bool {
        self.active_state == "active"
    }

    pub fn failed(&self) -> bool {
        self.active_state == "failed"
    }
}

pub fn systemctl<'a>(words: impl IntoIterator<Item = &'a str>) -> Command {
    Command::new(["systemctl"]).args(words)
}

/// Keeps our reloads and our mounts apart: systemd can lose track of a mount that appears during a reload.
pub(super) fn undisturbed() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn reload(step: &str) -> Result<()> {
    let _turn = undisturbed();
    systemctl(["daemon-reload"]).succeed(Some(step)).map(drop)
}

/// The state of each unit, in order, from one call.
pub fn units(host: &Host, names: &[&str]) -> Result<Vec<Unit>> {
    let mut found = vec![Unit::default(); names.len()];
    // Only the end of a long output is kept.
    for (names, found) in names.chunks(40).zip(found.chunks_mut(40)).filter(|_| host.has_systemd()) {
        let shown = systemctl(["show", "--property=ActiveState,UnitFileState,Job,MainPID"])
            .args(names.iter().copied())
            .succeed(None)?;
        for (unit, block) in found.iter_mut().zip(shown.output.split("\n\n")) {
            let value = |key| block.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            *unit = Unit {
                active_state: value("ActiveState=").into(),
                enabled: value("UnitFileState=").starts_with("enabled"),
                file_state: value("UnitFileState=").into(),
                process: value("MainPID=").into(),
                has_job: !matches!(value("Job="), "" | "0"),
            };
        }
    }
    Ok(found)
}

/// The state of one unit.
pub fn unit(host: &Host, name: &str) -> Result<Unit> {
    Ok(units(host, &[name])?.remove(0))
}
