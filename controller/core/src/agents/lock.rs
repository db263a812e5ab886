//! The lock file beside a fleet file: the hashes of each agent that it has pinned.
//!
//! It is reviewed and committed with the fleet file, and so is trusted like that.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use nodeprep_manifest::{Problem, published::Pins, text};
use serde::{Deserialize, Serialize};

use super::{ARCHITECTURES, AgentVersion};
use crate::{Result, files};

pub const MAX_BYTES: usize = 1 << 20;

const HEADING: &str = "\
# The binaries of each `delivery.agent_version`. Written by nodeprep; commit it with the fleet file.
# Nodes run them as root, so review a change here like one to a script.

";

#[derive(Debug, Clone, Default)]
pub struct Lock {
    pub path: PathBuf,
    content: Content,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    /// By version.
    #[serde(default)]
    agents: BTreeMap<String, Pins>,
}

impl Lock {
    /// An empty one, for the fleet file at `fleet_file`.
    pub fn beside(fleet_file: &Path) -> Self {
        Self {
            path: fleet_file.with_extension("lock"),
            content: Content::default(),
        }
    }

    /// Takes in what its `file` holds.
    pub fn read(&mut self, file: &[u8]) -> Result<(), Problem> {
        self.content = parse(file).map_err(|why| {
            Problem::new(
                format!("{} is damaged: {why}", self.path.display()),
                "restore it from version control; or delete it, and `nodeprep publish` writes it from the store's record",
            )
        })?;
        Ok(())
    }

    pub fn pins(&self, version: &AgentVersion) -> Option<&Pins> {
        self.content.agents.get(&version.to_string())
    }

    /// Writes the file with one more version. Earlier ones stay, so that going back to one needs no store.
    pub fn add(&self, version: &AgentVersion, pins: &Pins) -> Result<()> {
        let mut content = self.content.clone();
        content.agents.insert(version.to_string(), pins.clone());
        let tables = toml::to_string(&content).expect("it has only tables of strings");
        files::replace(&self.path, format!("{HEADING}{tables}"))
    }
}

fn parse(file: &[u8]) -> Result<Content, String> {
    let text = text::decode(file).map_err(|problem| problem.what)?;
    let content: Content = toml::from_str(&text).map_err(|error| error.message().to_owned())?;
    for (version, pins) in &content.agents {
        if pins.is_empty() {
            return Err(format!("{version} has no hash"));
        }
        if let Some(unknown) = pins.keys().find(|it| !ARCHITECTURES.contains(&it.as_str())) {
            return Err(format!(
                "`{unknown}` is none of {}",
                ARCHITECTURES.join(" and ")
            ));
        }
    }
    Ok(content)
}
