//! Finds the agent's binaries that are at hand.

use std::{collections::BTreeMap, path::Path};

use elf::{ElfBytes, abi, endian::AnyEndian};
use nodeprep_manifest::{Digest, Problem};

use super::AgentVersion;
use crate::files;

/// As `uname -m` spells them.
pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
/// A node refuses a larger download.
const MAX_BYTES: usize = 64 << 20;

/// Where the agent's `main.rs` puts its version.
const VERSION_SECTION: &str = ".nodeprep.version";

/// One of the agent's binaries.
#[derive(Debug, Clone)]
pub struct Agent {
    /// Its SHA-256.
    pub digest: Digest,
    /// Its release. Those before 0.2.0 do not state it.
    pub version: Option<String>,
    /// Its bytes. Those of a pinned agent may be only in the store.
    pub content: Option<Vec<u8>>,
}

impl Agent {
    /// `None` if what it states is no version.
    pub fn release(&self) -> Option<AgentVersion> {
        match &self.version {
            Some(stated) => stated.parse().ok(),
            None => Some(AgentVersion::FIRST),
        }
    }
}

fn remedy() -> String {
    format!(
        "copy the agents of a release there, or set `delivery.agent_dir`. After `cargo install` on Linux, run it again \
         as `RUSTFLAGS='-C target-feature=+crt-static' cargo install --force --locked --profile agent \
         --target {}-unknown-linux-gnu --git URL nodeprep-agent`",
        std::env::consts::ARCH
    )
}

fn load(path: &Path) -> Result<Agent, Problem> {
    let content = files::read(path, MAX_BYTES)?;
    if content.is_empty() {
        return Err(Problem::new(
            format!("{} is empty", path.display()),
            "build or download that agent again",
        ));
    }
    Ok(Agent {
        digest: Digest::of(&content),
        version: stated_version(&content),
        content: Some(content),
    })
}

fn stated_version(program: &[u8]) -> Option<String> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(program).ok()?;
    let section = file.section_header_by_name(VERSION_SECTION).ok()??;
    let (bytes, _) = file.section_data(&section).ok()?;
    Some(String::from_utf8_lossy(bytes).into())
}

/// The architecture of a Linux program that needs no library of the node's.
fn static_architecture(program: &[u8]) -> Option<&'static str> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(program).ok()?;
    let is_static = file
        .segments()?
        .iter()
        .all(|segment| segment.p_type != abi::PT_INTERP);
    let index = [abi::EM_X86_64, abi::EM_AARCH64]
        .iter()
        .position(|machine| *machine == file.ehdr.e_machine)?;
    is_static.then_some(ARCHITECTURES[index])
}

/// The binaries in `dir`, or else beside nodeprep, by architecture.
///
/// A release names each by its architecture. Without those, the one that `cargo install` leaves is taken.
pub fn read(dir: Option<&Path>) -> Result<BTreeMap<String, Agent>, Problem> {
    let beside = std::env::current_exe()
        .and_then(std::fs::canonicalize)
        .unwrap_or_default()
        .with_file_name("");
    let dir = dir.unwrap_or(&beside);
    let named = ARCHITECTURES.map(|name| (name, dir.join(format!("nodeprep-agent-{name}"))));
    let present = named.iter().filter(|(_, path)| path.exists());
    let agents = present.map(|(name, path)| Ok((name.to_string(), load(path)?)));
    let agents = agents.collect::<Result<BTreeMap<_, _>, Problem>>()?;
    if !agents.is_empty() {
        return Ok(agents);
    }
    let installed = dir.join("nodeprep-agent");
    if !installed.exists() {
        let what = format!(
            "{} has neither nodeprep-agent-x86_64 nor nodeprep-agent-aarch64 for nodes to pull",
            dir.display()
        );
        return Err(Problem::new(what, remedy()));
    }
    let agent = load(&installed)?;
    let what = format!(
        "{} is not a static Linux program, so nodes could not run it",
        installed.display()
    );
    let name = agent.content.as_deref().and_then(static_architecture);
    let name = name.ok_or_else(|| Problem::new(what, remedy()))?;
    Ok([(name.into(), agent)].into())
}
