//! The version of an agent.

use std::{fmt, str::FromStr};

use nodeprep_manifest::Problem;
use semver::{BuildMetadata, Version};

use crate::model::kubernetes::Node;

/// A release, such as `0.2.0`. A label, as in `0.2.0+fips`, names another build of that release.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentVersion(Version);

impl AgentVersion {
    /// The only release whose binaries state no version.
    pub const FIRST: Self = Self::new(0, 1, 0);

    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(Version::new(major, minor, patch))
    }

    /// That of the agent which was released with this nodeprep.
    pub fn own() -> Self {
        let own = env!("CARGO_PKG_VERSION");
        own.parse().expect("Cargo has checked it")
    }

    /// By the node's own record, if it has one.
    pub fn on(node: &Node) -> Option<Self> {
        node.record()?.agent.parse().ok()
    }

    /// The same without a label.
    #[must_use]
    pub fn release(&self) -> Self {
        Self(Version {
            build: BuildMetadata::EMPTY,
            ..self.0.clone()
        })
    }

    /// What its binaries state.
    pub fn stated(&self) -> Option<String> {
        let release = self.release();
        (release != Self::FIRST).then(|| release.to_string())
    }
}

impl FromStr for AgentVersion {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match Version::parse(text.trim()).map(Self) {
            Ok(version) if version >= Self::FIRST => Ok(version),
            Ok(_) | Err(_) => Err(Problem::new(
                format!("`{text}` is not a version of the agent"),
                format!(
                    "write a whole one, from \"{}\" on, like \"{}\"",
                    Self::FIRST,
                    env!("CARGO_PKG_VERSION")
                ),
            )),
        }
    }
}

impl fmt::Display for AgentVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
