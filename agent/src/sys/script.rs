//! Puts a script's text where its interpreter can read it.

use nodeprep_manifest::layout::paths;

use super::{command::Command, machine::Machine};
use crate::Result;

/// Where the file `name` of a script is, for this boot.
pub fn working_file(name: &str) -> String {
    format!("{}/{name}", paths::SCRIPTS)
}

/// Keeps `text` in the working file `name`, and gives the command that runs it.
pub fn prepare(machine: &Machine, name: &str, text: &str) -> Result<Command> {
    let path = working_file(name);
    // A person's `check` takes no lock, and may run beside the regular one.
    if machine.root.read(&path)?.as_deref() != Some(text.as_bytes()) {
        machine.root.write(&path, text.as_bytes(), 0o700)?;
    }
    Ok(Command::interpreter(text).args([path]))
}
