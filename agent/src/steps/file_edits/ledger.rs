//! What each edited file was like before. A record is written before its file changes, and goes after that is undone.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use nodeprep_manifest::{Digest, layout::paths};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::{
    attributes::{self, Attributes},
    editor,
};
use crate::{
    Result,
    engine::{Action, Context, Effect, actions::display},
    sys::{Access, Root},
};

/// By the [`key`] of a path that has no link in it, so that two names of one file share a record.
pub type Ledger = BTreeMap<String, Record>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<attributes::Undo>,
    #[serde(skip_serializing_if = "editor::Undo::is_empty")]
    pub settings: editor::Undo,
    /// The path by which an entry gave it settings. That tells their syntax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named: Option<String>,
    /// The units that read those settings.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restart: BTreeSet<String>,
    /// Whether the agent made the file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_created: bool,
    /// What was there when the manifest first had it `absent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<Removed>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Removed {
    Nothing,
    /// Its content is at [`kept_path`].
    File(Attributes),
    /// With the [`key`] of its target.
    Link(String),
}

/// A path as printable text. A user can give a file any bytes as its name.
pub fn key(path: &Path) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

pub fn path_of(key: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(key).collect()).into()
}

/// Where the content of a removed file is kept.
pub fn kept_path(key: &str) -> String {
    format!("{}/{}", paths::REMOVED_FILES, Digest::of(key))
}

/// A damaged ledger counts as an empty one. The files then stay as they are when their entries go.
pub fn read(root: &Root) -> Result<Ledger> {
    let Some(json) = root.read(paths::FILE_EDITS_LEDGER)? else {
        return Ok(Ledger::new());
    };
    Ok(serde_json::from_slice(&json).unwrap_or_else(|error| {
        let path = paths::FILE_EDITS_LEDGER;
        let line = error.line();
        tracing::warn!("{path} is damaged in line {line}, so earlier edits cannot be undone");
        Ledger::new()
    }))
}

/// Replaces the ledger. That is no change to the node: a new file under a pattern needs a record, even if it is right.
pub struct Write(pub Ledger);

display!(Write, |_| "write {}", paths::FILE_EDITS_LEDGER);

impl Action for Write {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let json = serde_json::to_vec(&self.0).expect("its keys are text");
        // An earlier value may be a secret.
        context
            .host
            .root
            .write(paths::FILE_EDITS_LEDGER, &json, 0o600)
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}
