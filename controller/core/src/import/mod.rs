//! Turns another tool's description of nodes into a fleet file.
//!
//! A format fills a [`Sheet`] with whatever it finds. The sheet is then read as any fleet file is,
//! and what that refuses becomes a comment, so no format repeats a rule of the fleet file.

mod bootstrap;
mod cloud_config;
mod eksctl;
mod fields;
mod mime;
mod nebari;
mod script;
mod sheet;
mod shell;
mod toml_text;
mod user_data;

use nodeprep_manifest::Problem;
use sheet::Sheet;
use time::OffsetDateTime;

use crate::{
    Error, Result,
    diagnostics::Diagnostics,
    fleet::{
        Options, {self},
    },
    release::{Draft, Supply},
};

/// The most that is read, and the most that a fleet file may be.
pub const MAX_BYTES: usize = 4 << 20;

/// Something that can be imported.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    /// Its name on the command line.
    pub name: &'static str,
    /// Its line in the help.
    pub about: &'static str,
    read: fn(&[u8], &mut Sheet) -> Result<(), Problem>,
}

/// Every format.
pub const FORMATS: [Format; 3] = [nebari::FORMAT, eksctl::FORMAT, user_data::FORMAT];

/// A fleet file that validates.
pub struct Imported {
    /// Its text.
    pub text: String,
    /// What its comments say was not carried over.
    pub left_out: Vec<String>,
}

impl Format {
    /// The inner error is a fault of the input.
    pub fn import(&self, input: &[u8]) -> Result<Result<Imported, Problem>> {
        let mut sheet = Sheet::new(self.name);
        if let Err(problem) = (self.read)(input, &mut sheet) {
            return Ok(Err(problem));
        }
        let folder = tempfile::tempdir().map_err(Error::writing(&std::env::temp_dir()))?;
        let path = folder.path().join("nodeprep.toml");
        loop {
            let text = sheet.render();
            if text.len() > MAX_BYTES {
                return Ok(Err(Problem::new(
                    "its fleet file would be over the limit of 4 MiB",
                    "import less at a time",
                )));
            }
            std::fs::write(&path, &text).map_err(Error::writing(&path))?;
            let (fleet, found) =
                match fleet::load(&path, Options { now: OffsetDateTime::now_utc(), with_trust: false, vars: &[] }) {
                    Ok((fleet, found)) => (Some(fleet), found),
                    Err(Error::Mistakes(found)) => (None, *found),
                    Err(error) => return Err(error),
                };
            let mistakes = mistakes(&found);
            if let Some(fleet) = fleet.filter(|_| mistakes.is_empty()) {
                let (supply, _) = Supply::example(&fleet).map_err(Error::Failed)?;
                match fleet.groups.iter().find_map(|group| Draft::new(&supply, group).err()) {
                    None => return Ok(Ok(Imported { text, left_out: sheet.left_out() })),
                    Some(problem) if fleet.store.is_some() => return Ok(Err(problem)),
                    Some(_) => sheet.need_store(),
                }
            } else if !sheet.strike(&mistakes) {
                let what = mistakes.into_iter().map(|(_, what)| what).collect::<Vec<_>>().join("; ");
                return Ok(Err(Problem::new(format!("no valid fleet file follows from it: {what}"), "fix the input")));
            }
        }
    }
}

/// Each mistake's line and message.
fn mistakes(found: &Diagnostics) -> Vec<(usize, String)> {
    let mistake = |error: &serde_json::Value| {
        Some((error["line"].as_u64()?.try_into().ok()?, error["message"].as_str()?.to_owned()))
    };
    found.json()["errors"].as_array().into_iter().flatten().filter_map(mistake).collect()
}
