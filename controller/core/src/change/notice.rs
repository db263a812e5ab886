//! What a change to a live group does, or leaves undone, that its entries do not show.

use std::{collections::BTreeSet, fmt};

use nodeprep_manifest::{LiveSection, Manifest};
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    /// Only nodes with the new base take updates to these.
    GainsSections(BTreeSet<LiveSection>),
    /// The new base pins these.
    LosesSections(BTreeSet<LiveSection>),
    /// Running nodes get the file, and do not run the script that names it.
    ScriptDoesNotRun { script: String, file: String },
}

impl Notice {
    /// How the live sections of two manifests differ, if both are live.
    pub fn of_sections(old: &Manifest, new: &Manifest) -> Vec<Self> {
        let mut notices = Vec::new();
        if old.live.is_none() || new.live.is_none() {
            return notices;
        }
        let gained = &new.live_sections - &old.live_sections;
        if !gained.is_empty() {
            notices.push(Self::GainsSections(gained));
        }
        let lost = &old.live_sections - &new.live_sections;
        if !lost.is_empty() {
            notices.push(Self::LosesSections(lost));
        }
        notices
    }

    /// For a running node that is updated from `old` to `new`.
    pub fn of_update(old: &Manifest, new: &Manifest) -> Vec<Self> {
        let mut notices = Vec::new();
        for (path, file) in &new.files {
            if old.files.get(path) == Some(file) {
                continue;
            }
            for script in &new.scripts {
                let runs_again = script.live && new.is_live(LiveSection::Scripts);
                if !runs_again && script.names_file(path) {
                    notices.push(Self::ScriptDoesNotRun {
                        script: script.name.clone(),
                        file: path.clone(),
                    });
                }
            }
        }
        notices
    }
}

/// As the fleet file spells them.
fn keys(sections: &BTreeSet<LiveSection>) -> String {
    let key = |section: &LiveSection| match section {
        LiveSection::Modules => "`modules`",
        LiveSection::Packages => "`packages`",
        LiveSection::PackageFiles => "`package_files`",
        LiveSection::Services => "`services`",
        LiveSection::Images => "`images`",
        LiveSection::Watch => "`watch`",
        LiveSection::Scripts => "live `scripts`",
        LiveSection::PackagesAbsent => "`packages_absent`",
        LiveSection::ServicesMasked => "`services_masked`",
        LiveSection::MountOptions => "`mount_options`",
        LiveSection::FileEdits => "`files` without content",
        LiveSection::Checks => "`checks`",
    };
    sections.iter().map(key).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GainsSections(sections) => write!(
                f,
                "it needs one more roll before its running nodes can take changes to {}",
                keys(sections)
            ),
            Self::LosesSections(sections) => write!(
                f,
                "after its next roll, its running nodes no longer take changes to {}",
                keys(sections)
            ),
            Self::ScriptDoesNotRun { script, file } => write!(
                f,
                "running nodes get the new {file}, but do not run script {script}, which names it; give the script `live = true` and a `check`, or install a package with `package_files`"
            ),
        }
    }
}

impl Serialize for Notice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
