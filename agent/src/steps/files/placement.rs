//! Writes one of the manifest's files. A download streams to the disk, and appears only if its hash is right.

use std::{
    fmt,
    fs::File,
    io::{Seek, Write},
    sync::Arc,
    time::Duration,
};

use nodeprep_manifest::{Digest, report::Code};

use crate::{
    Failure, Result,
    host::{
        Attributes, Host, Route, secrets,
        web::{Miss, Way, patiently},
    },
};

/// Enough for several GiB at the slowest instance's rate, and about half of EKS's 15 minutes.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(480);

/// A file that is to be written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    /// Where.
    pub path: String,
    pub(super) content: Content,
    pub(super) attributes: Attributes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Content {
    Bytes(Vec<u8>),
    Download { url: String, sha256: Digest, route: Arc<Route> },
}

impl Placement {
    /// Whether writing it needs no network.
    pub fn is_at_hand(&self) -> bool {
        matches!(self.content, Content::Bytes(_))
    }

    pub(crate) fn perform(&self, host: &Host) -> Result<()> {
        host.root.place(&self.path, self.attributes, |file| match &self.content {
            Content::Bytes(bytes) => file.write_all(bytes).map_err(Failure::io("write", &self.path)),
            Content::Download { url, sha256, route } => {
                download(host, route, url, file)?;
                let found =
                    file.rewind().and_then(|()| Digest::of_stream(file)).map_err(Failure::io("read", &self.path))?;
                if found == *sha256 {
                    return Ok(());
                }
                let remedy = "if the new content is right, update `sha256`";
                Err(Failure::new(Code::WrongHash, format!("{url} has the hash {found}, not {sha256}; {remedy}")))
            }
        })
    }
}

fn download(host: &Host, route: &Route, url: &str, file: &mut File) -> Result<()> {
    let way = Way { proxy: secrets::signed_in(host, route)?, roots: &route.roots, region: &|| host.region_on(route) };
    let attempt = || {
        let web = host.web.as_ref().ok_or(Miss::lasting("`--root` calls no service"))?;
        file.set_len(0).and_then(|()| file.rewind()).map_err(Miss::unwritten)?;
        web.download(&way, url, (DOWNLOAD_TIMEOUT, u64::MAX), file)
    };
    patiently(url, attempt).map_err(|miss| miss.failure(url))
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Bytes(_) => write!(f, "write {} ({:04o})", self.path, self.attributes.mode),
            Content::Download { url, .. } => write!(f, "fetch {url} to {} ({:04o})", self.path, self.attributes.mode),
        }
    }
}
