//! Turns another tool's description of nodes into a fleet file.
//!
//! A format fills a [`Document`] with whatever it finds. That is then loaded as any fleet file is,
//! and what the loader refuses becomes a comment, so no format repeats a rule of the fleet file.

mod bootstrap;
mod bottlerocket;
mod branches;
mod cloud_config;
mod document;
mod eks_labels;
mod eksctl;
mod encoding;
mod fields;
mod generated;
mod inner_toml;
mod karpenter;
mod karpenter_labels;
mod labels;
mod manifest;
mod media_type;
mod mime;
mod nebari;
mod node_group;
mod pool_taints;
mod render;
mod script;
mod shell;
mod table;
mod unread;
mod user_data;
mod volumes;

use std::path::Path;

use bootstrap::JoinSettings;
use document::Document;
use eks_labels::EksLabels;
pub use node_group::Live;
pub(crate) use node_group::is_set_by_maker;
use nodeprep_manifest::{Os, Problem};
use table::Table;
use time::OffsetDateTime;

use crate::{
    Error, Result,
    change::difference,
    diagnostics::Mistake,
    fleet::{self, Fleet, Options},
    origin::{IN_MEMORY, Origin},
    release::{BuildInputs, Draft},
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
    read: fn(&Input, &mut Document) -> Result<(), Problem>,
}

/// Every format.
pub const FORMATS: [Format; 4] = [
    nebari::FORMAT,
    eksctl::FORMAT,
    karpenter::FORMAT,
    user_data::FORMAT,
];

/// A file to import, and where a manifest may be that nodeprep's own user data in it refers to.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// The folder that it is in.
    pub folder: Option<&'a Path>,
    /// What the store has for it.
    pub stored: Option<&'a [u8]>,
}

/// A fleet file that validates.
pub struct Imported {
    /// Its text.
    pub text: String,
    /// What its comments say was not carried over.
    pub left_out: Vec<String>,
    /// What it gives.
    pub fleet: Fleet,
}

impl Format {
    /// The inner error is a fault of the input.
    pub fn import(&self, input: &Input) -> Result<Result<Imported, Problem>> {
        import(self.name, OffsetDateTime::now_utc(), |file| {
            (self.read)(input, file)
        })
    }
}

/// The same for a managed group that is running.
pub fn node_group(live: &Live) -> Result<Result<Imported, Problem>> {
    import("nodegroup", OffsetDateTime::now_utc(), |file| {
        node_group::read(live, file)
    })
}

/// What [`node_group`] makes of a group's user data alone, on any day.
pub(crate) fn user_data_of_group(bytes: &[u8], os: Os) -> Option<Imported> {
    let read = |file: &mut Document| {
        let mut table = Table::group("default");
        user_data::carry(
            &Input::default(),
            bytes,
            file,
            &mut table,
            &mut JoinSettings::default(),
        )?;
        EksLabels::take(&mut table).describe(&mut table);
        table.set("os", os.as_str());
        file.name_cluster(None);
        file.groups.push(table);
        Ok(())
    };
    import("nodegroup", OffsetDateTime::UNIX_EPOCH, read)
        .ok()?
        .ok()
}

fn import(
    name: &str,
    now: OffsetDateTime,
    read: impl FnOnce(&mut Document) -> Result<(), Problem>,
) -> Result<Result<Imported, Problem>> {
    let mut file = Document::new(name);
    if let Err(problem) = read(&mut file) {
        return Ok(Err(problem));
    }
    for group in &mut file.groups {
        manifest::ask_for_volumes(group);
    }
    file.ask_for_region();
    file.ask_for_delivery();
    // Each pass removes something, adds the store or compares the manifests, and the last two happen once.
    loop {
        let text = file.render();
        if text.len() > MAX_BYTES {
            return Ok(Err(Problem::new(
                "its fleet file would be over the limit of 4 MiB",
                "import less at a time",
            )));
        }
        let fleet = match load(&text, now)? {
            Ok(fleet) => fleet,
            Err(mistakes) if file.remove_invalid(&text, &mistakes) => continue,
            Err(mistakes) => return Ok(Err(no_valid_file(&mistakes))),
        };
        let (inputs, _) = BuildInputs::example(&fleet).map_err(Error::Failed)?;
        let drafts = fleet.groups.iter().map(|group| Draft::new(&inputs, group));
        let drafts = match drafts.collect::<Result<Vec<_>, _>>() {
            Ok(drafts) => drafts,
            Err(problem) if fleet.store.is_some() => return Ok(Err(problem)),
            Err(_) => {
                file.need_store();
                continue;
            }
        };
        if !comment_on_differences(&mut file, &drafts) {
            return Ok(Ok(Imported {
                text,
                left_out: file.left_out(),
                fleet,
            }));
        }
    }
}

/// Loads a fleet file from memory.
fn load(text: &str, now: OffsetDateTime) -> Result<Result<Fleet, Vec<Mistake>>> {
    let options = Options {
        now,
        with_trust: false,
        vars: &[],
    };
    match fleet::load_from(Origin::Text(text.into()), Path::new(IN_MEMORY), options) {
        Ok((fleet, found)) if found.errors() == 0 => Ok(Ok(fleet)),
        Ok((_, found)) => Ok(Err(found.mistakes())),
        Err(Error::Mistakes(found)) => Ok(Err(found.mistakes())),
        Err(error) => Err(error),
    }
}

fn no_valid_file(mistakes: &[Mistake]) -> Problem {
    let messages: Vec<&str> = mistakes.iter().map(|it| it.what.as_str()).collect();
    Problem::new(
        format!(
            "no valid fleet file follows from it: {}",
            messages.join("; ")
        ),
        "fix the input",
    )
}

/// Where a group comes from a manifest and does not give that one again, says so. Returns whether it has.
fn comment_on_differences(file: &mut Document, drafts: &[Draft]) -> bool {
    let mut has_commented = false;
    for table in &mut file.groups {
        let Some(original) = table.original.take() else {
            continue;
        };
        let mut manifests = drafts.iter().map(|draft| &draft.manifest);
        let Some(imported) = manifests.find(|manifest| table.is_group(&manifest.group)) else {
            continue;
        };
        if *imported == original {
            continue;
        }
        let differences = difference::manifest(&original, imported);
        let titles: Vec<_> = differences.iter().map(|it| it.title()).collect();
        let how = if titles.is_empty() {
            "its group or its bootstrap".into()
        } else {
            titles.join(", ")
        };
        table.leave_out(format!("the same manifest. This one differs: {how}"));
        has_commented = true;
    }
    has_commented
}
