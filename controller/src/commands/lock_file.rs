//! Writes the hashes of the pinned agent down beside the fleet file.

use nodeprep_core::{
    fleet::Fleet,
    release::{BuildInputs, pin},
    style::{WARN, printable},
};

use crate::output;

/// Does nothing if the lock file has them already. A checkout that cannot be written is no reason to fail.
pub fn record(fleet: &Fleet, inputs: &BuildInputs) {
    let Some(version) = &fleet.agent_version else {
        return;
    };
    if inputs.agents.is_empty() || fleet.lock.pins(version).is_some() {
        return;
    }
    match fleet.lock.add(version, &pin::pins_of(&inputs.agents)) {
        Ok(()) => output::say(format_args!(
            "wrote the hashes of agent {version} to {}; commit it with the fleet file\n",
            fleet.lock.path.display()
        )),
        Err(error) => output::say(format_args!(
            "{WARN}warning{WARN:#}: the hashes of agent {version} are not kept for offline use: {}\n",
            printable(&error.to_string())
        )),
    }
}
