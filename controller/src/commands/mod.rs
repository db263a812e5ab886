//! One module for each command.

pub mod build;
#[cfg(feature = "aws")]
pub mod cloud;
pub mod export;
pub mod iam;
pub mod import;
pub mod init;
pub mod inspect;
pub mod rehearse;
pub mod validate;

use serde_json::Value;
use time::OffsetDateTime;

use crate::{
    Error, Result,
    cli::Common,
    fleet::{self, Diagnostics, Fleet, Options},
};

/// A command's result, for people and for programs.
pub struct Answer {
    pub text: String,
    pub json: Value,
    pub status: u8,
}

impl Answer {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, status: 0 }
    }
}

/// Reads the fleet file, and stops if it has a mistake. A command adds what it needs to the diagnostics.
fn load(common: &Common, with_trust: bool) -> Result<(Fleet, Diagnostics)> {
    let (fleet, found) = fleet::load(&common.file, Options { now: OffsetDateTime::now_utc(), with_trust })?;
    if found.errors() > 0 { Err(Error::Mistakes(found.into())) } else { Ok((fleet, found)) }
}

/// Stops if there is a mistake, and else prints the warnings.
fn settle(found: &Diagnostics) -> Result<()> {
    if found.errors() > 0 {
        return Err(Error::Mistakes(found.clone().into()));
    }
    anstream::eprint!("{}", found.render(true));
    Ok(())
}
