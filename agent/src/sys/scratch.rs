//! A directory that is taken for a node's file system. Files are written; nothing is run, mounted or fetched.

use std::{
    io::{self, ErrorKind::Unsupported, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nodeprep_manifest::{Filesystem, report::Code};

use super::{
    command::{Command, Finished},
    fetch_error::FetchError,
    http::Request,
    system::{Access, Lines, Space, System},
};
use crate::{Failure, Result};

/// The system of `--root DIR`, and of `nodeprep try`.
pub struct Scratch {
    dir: PathBuf,
    start: Instant,
}

impl Scratch {
    /// `dir` must exist, and must not be this machine's own root.
    pub fn new(dir: &Path) -> Result<Self> {
        let refuse = |why: &str| {
            Failure::new(
                Code::BadSettings,
                format!("the root {} {why}", dir.display()),
            )
        };
        let found = dir.metadata().ok().filter(|found| found.is_dir());
        let found = found.ok_or_else(|| refuse("is not a directory; create it first"))?;
        // A scratch run skips scripts and then opens the gate, which must never happen to a real node.
        if Path::new("/")
            .metadata()
            .is_ok_and(|real| (real.dev(), real.ino()) == (found.dev(), found.ino()))
        {
            return Err(refuse(
                "is this machine's own; leave out `--root` to prepare it",
            ));
        }
        Ok(Self {
            dir: dir.into(),
            start: Instant::now(),
        })
    }
}

impl System for Scratch {
    fn root_dir(&self) -> &Path {
        &self.dir
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn has_program(&self, _: &str) -> bool {
        false
    }

    fn run(&self, _: &Command, _: Option<&str>) -> io::Result<Finished> {
        Err(Unsupported.into())
    }

    fn follow(&self, _: &Command) -> io::Result<Box<dyn Lines + '_>> {
        Err(Unsupported.into())
    }

    fn end_orphan(&self) {}

    fn notify_ready(&self) -> io::Result<()> {
        Ok(())
    }

    fn mount(&self, _: &str, _: &Path, _: Option<Filesystem>) -> io::Result<()> {
        Err(Unsupported.into())
    }

    fn unmount(&self, _: &Path) -> io::Result<()> {
        Err(Unsupported.into())
    }

    fn flush(&self, _: &Path) -> io::Result<()> {
        Err(Unsupported.into())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Err(Unsupported.into())
    }

    fn read_exclusively(&self, _: &str) -> io::Result<()> {
        Err(Unsupported.into())
    }

    fn identify_nvme(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn http(&self, _: &Request, _: &mut dyn Write) -> Result<(), FetchError> {
        Err(FetchError::fatal("`--root` calls no service"))
    }

    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}
