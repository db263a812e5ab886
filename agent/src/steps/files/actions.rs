//! Writes one of the manifest's files, or puts its original back. A download streams to the disk, and appears only if its hash is right.

use std::{fmt, io::Write};

use nodeprep_manifest::Digest;

use crate::{
    Failure, Result,
    engine::{Action, Context, Subject, actions::display},
    platform::download,
    sys::{Access, Attributes, backup},
};

#[derive(Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    Download { url: String, sha256: Digest },
}

impl Content {
    pub fn digest(&self) -> Digest {
        match self {
            Self::Bytes(bytes) => Digest::of(bytes),
            Self::Download { sha256, .. } => *sha256,
        }
    }
}

pub struct Place {
    pub path: String,
    pub content: Content,
    pub attributes: Attributes,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Bytes(_) => write!(f, "write {} ({:04o})", self.path, self.attributes.mode),
            Content::Download { url, .. } => write!(
                f,
                "fetch {url} to {} ({:04o})",
                self.path, self.attributes.mode
            ),
        }
    }
}

impl Action for Place {
    fn perform(&self, context: &mut Context) -> Result<()> {
        context
            .host
            .root
            .place(&self.path, self.attributes, |file| match &self.content {
                Content::Bytes(bytes) => file
                    .write_all(bytes)
                    .map_err(Failure::io("write", &self.path)),
                Content::Download { url, sha256 } => {
                    download::into_file(context.host, context.route, url, *sha256, &self.path, file)
                }
            })
    }

    fn access(&self) -> Access {
        if matches!(self.content, Content::Bytes(_)) {
            Access::Files
        } else {
            Access::Programs
        }
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Write(&self.path, None)
    }
}

pub struct Restore(pub String);

display!(Restore, |Self(path)| "put the original {path} back");

impl Action for Restore {
    fn perform(&self, context: &mut Context) -> Result<()> {
        backup::restore(&context.host.root, &self.0)
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Write(&self.0, None)
    }
}
