//! Tells which cluster a folder's export is for, so that another's does not replace it.

use std::{fs, path::Path};

use nodeprep_manifest::text;
use serde::{Deserialize, Serialize};

use crate::fleet::Cluster;

pub const FILE: &str = ".nodeprep-cluster";

#[derive(Serialize, Deserialize)]
pub struct ClusterMark {
    pub name: String,
    pub region: Option<String>,
    pub account: Option<String>,
}

impl ClusterMark {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            name: cluster.name.clone(),
            region: cluster.region.clone(),
            account: cluster.account.clone(),
        }
    }

    /// `None` if the folder has none that can be read.
    pub fn read(folder: &Path) -> Option<Self> {
        let bytes = fs::read(folder.join(FILE)).ok()?;
        toml::from_str(&text::decode(&bytes).ok()?).ok()
    }

    pub fn text(&self) -> String {
        let fields = toml::to_string(self).expect("these are strings");
        format!("# `nodeprep export` writes no other cluster into this folder.\n{fields}")
    }

    /// What one of the two does not say may be the same.
    pub fn is_other_than(&self, own: &Self) -> bool {
        let differ = |one: &Option<String>, other: &Option<String>| {
            one.is_some() && other.is_some() && one != other
        };
        self.name != own.name
            || differ(&self.region, &own.region)
            || differ(&self.account, &own.account)
    }

    pub fn words(&self) -> String {
        let mut words = format!("`{}`", self.name.escape_debug());
        for place in [&self.region, &self.account].into_iter().flatten() {
            words += &format!(" in {}", place.escape_debug());
        }
        words
    }
}
