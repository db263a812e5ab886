//! Changes one file that stays the image's. Each action finds its file again, and leaves alone one that has been swapped.

use std::{
    io,
    path::{Path, PathBuf},
};

use nodeprep_manifest::layout::paths;

use super::{
    attributes::Attributes,
    extended_attributes,
    ledger::{self, Removed},
    location::{self, Found, LastLink, Location},
    survey::{self, changed_meanwhile},
};
use crate::{
    Failure, Result,
    engine::{Action, Context, Subject, actions::display},
    platform::config_test::{self, Candidate},
    sys::{self, Access},
};

/// One change to the file at `path`.
pub struct Change {
    pub path: PathBuf,
    /// Its key in the ledger.
    pub key: String,
    pub work: Work,
}

pub enum Work {
    Create {
        content: Vec<u8>,
        attributes: Attributes,
    },
    Rewrite {
        found: Found,
        old: Vec<u8>,
        new: Vec<u8>,
        attributes: Attributes,
        /// The names of the settings that it gives a value. There are none if it only puts some back.
        names: Vec<String>,
    },
    SetAttributes {
        found: Found,
        attributes: Attributes,
    },
    /// Copies a file that is about to be removed.
    Keep(Found),
    Remove,
    Restore(Removed),
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = &self.key;
        match &self.work {
            Work::Create { attributes, .. } => write!(f, "create {path} ({:04o})", attributes.mode),
            Work::Rewrite { names, .. } if names.is_empty() => {
                write!(f, "put the earlier settings of {path} back")
            }
            Work::Rewrite { names, .. } => write!(f, "set {} in {path}", names.join(", ")),
            Work::SetAttributes { found, attributes } => {
                write!(f, "give {path} the mode {:04o}", attributes.mode)?;
                if attributes.owner != found.attributes.owner {
                    let (user, group) = attributes.owner;
                    write!(f, " and the owner {user}:{group}")?;
                }
                Ok(())
            }
            Work::Keep(_) => write!(f, "keep the original {path}"),
            Work::Remove => write!(f, "remove {path}"),
            Work::Restore(_) => write!(f, "put the original {path} back"),
        }
    }
}

impl Change {
    fn locate(&self, root: &Path) -> Result<Location> {
        survey::locate(root, &self.path, LastLink::Keep)
    }
}

impl Action for Change {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let root = &context.host.root;
        let location = self.locate(context.host.root_dir())?;
        let done = match &self.work {
            Work::Create {
                content,
                attributes,
            } => location.replace(&mut content.as_slice(), *attributes, None),
            Work::Rewrite {
                found,
                old,
                new,
                attributes,
                ..
            } => rewrite(location, found, old, new, *attributes),
            // A log may have been rotated away. The step looks again afterwards.
            Work::SetAttributes { found, attributes } => match location.open(found) {
                Ok(Some(file)) => location::set_attributes(&file, *attributes),
                other => other.map(drop),
            },
            Work::Keep(found) => return keep(root, &location, found, &self.key),
            Work::Remove => location.remove(),
            Work::Restore(Removed::Nothing) => Ok(()),
            Work::Restore(Removed::Link(target)) => location.link(&ledger::path_of(target)),
            Work::Restore(Removed::File(attributes)) => {
                let kept = root.open(&ledger::kept_path(&self.key))?;
                location.replace(&mut &kept, *attributes, Some(&kept))
            }
        };
        done.map_err(Failure::io("change", &self.key))
    }

    fn access(&self) -> Access {
        Access::Files
    }

    /// What is written gets the policy's SELinux label. A file that is rewritten or comes back keeps its own.
    fn subject(&self) -> Subject<'_> {
        match (&self.work, self.path.to_str()) {
            (Work::Create { .. } | Work::Restore(Removed::Link(_)), Some(path)) => {
                Subject::Write(path, None)
            }
            (Work::Remove, Some(path)) => Subject::Remove(path),
            _ => Subject::Other,
        }
    }
}

fn rewrite(
    location: Location,
    found: &Found,
    old: &[u8],
    mut new: &[u8],
    attributes: Attributes,
) -> io::Result<()> {
    let original = location.open(found)?.ok_or_else(changed_meanwhile)?;
    if survey::read(&location, found)? != old {
        return Err(changed_meanwhile());
    }
    location.replace(&mut new, attributes, Some(&original))
}

fn keep(root: &sys::Root, location: &Location, found: &Found, key: &str) -> Result<()> {
    let opened = location.open(found);
    let opened = opened.and_then(|file| file.ok_or_else(changed_meanwhile));
    let mut original = opened.map_err(Failure::io("read", key))?;
    let kept = ledger::kept_path(key);
    let private = sys::Attributes {
        mode: 0o600,
        owner: None,
    };
    root.make_private_dir(paths::REMOVED_FILES)?;
    root.place(&kept, private, |file| {
        let copied = io::copy(&mut original, file);
        let copied = copied.and_then(|_| extended_attributes::copy(&original, file));
        copied.map_err(Failure::io("write", &kept))
    })
}

/// Has sshd and visudo read the files that are about to be written. It is part of that change, and no check of the node.
pub struct Test(pub Vec<Candidate>);

display!(
    Test,
    |Self(candidates)| "{}",
    config_test::describe(candidates.iter().map(|it| it.path.as_str()))
);

impl Action for Test {
    fn perform(&self, context: &mut Context) -> Result<()> {
        config_test::test_candidates(context.host, context.step, &self.0)
    }
}

/// Stands for an entry whose file a scratch root lacks. A node has the image's files, so this is only ever listed.
pub struct EditOnNode(pub String);

display!(EditOnNode, |Self(path)| "edit the image's {path}");

impl Action for EditOnNode {
    fn perform(&self, _: &mut Context) -> Result<()> {
        Err(Failure::io("edit", &self.0)(io::ErrorKind::NotFound))
    }
}
