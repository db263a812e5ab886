//! The one trait through which the agent reaches the operating system.

use std::{
    io::{self, Write},
    path::Path,
    time::Duration,
};

use nodeprep_manifest::Filesystem;

use super::{
    command::{Command, Finished},
    fetch_error::FetchError,
    http::Request,
};

/// How much of a node is there to act on. Each level has those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Its files alone, as under `--root`.
    Files,
    /// Its programs and the network, as in a chroot.
    Programs,
    /// Its kernel and its services: it has booted.
    Booted,
}

/// The size of a file system, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    /// What is free for others than root, as kubelet counts it.
    pub free: u64,
    /// All of it.
    pub total: u64,
}

/// What the agent asks of an operating system.
pub trait System: Send + Sync {
    /// The directory that is `/` to the node.
    fn root_dir(&self) -> &Path;
    /// How much can be done here.
    fn access(&self) -> Access;
    /// One of the agent's own environment variables.
    fn variable(&self, name: &str) -> Option<String>;

    /// Whether a program of this name, or at this path, can be run.
    fn has_program(&self, name: &str) -> bool;
    /// Runs a program to its end, or to its time limit. Its output is logged under the step `log_as`, if any.
    fn run(&self, command: &Command, log_as: Option<&str>) -> io::Result<Finished>;
    /// Starts a program whose output is read as it comes. It ends when the reader is dropped.
    fn follow(&self, command: &Command) -> io::Result<Box<dyn Lines + '_>>;
    /// Ends the script that a killed agent left running, so that it does not run beside its next attempt.
    fn end_orphan(&self);
    /// Tells systemd that the agent's unit has started, which lets the units behind it run.
    fn notify_ready(&self) -> io::Result<()>;

    /// Mounts a device with `noatime`, or binds a directory if `filesystem` is `None`.
    fn mount(&self, source: &str, target: &Path, filesystem: Option<Filesystem>) -> io::Result<()>;
    /// Unmounts what is at `target`.
    fn unmount(&self, target: &Path) -> io::Result<()>;
    /// Writes out everything that is pending on the file system of `path`.
    fn flush(&self, path: &Path) -> io::Result<()>;
    /// The size of the file system of `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
    /// Reads the start of a block device, and fails with `ResourceBusy` if anything else holds it.
    fn read_exclusively(&self, device: &str) -> io::Result<()>;
    /// An NVMe controller's answer to Identify.
    fn identify_nvme(&self, device: &str) -> Option<Vec<u8>>;

    /// Makes one attempt at a request, and copies the answer's body into `sink`.
    fn http(&self, request: &Request, sink: &mut dyn Write) -> Result<(), FetchError>;

    /// The time since the kernel started, by the clock that the journal uses.
    fn now(&self) -> Duration;
    /// Lets time pass.
    fn sleep(&self, duration: Duration);
}

/// The output of a program that keeps running.
pub trait Lines {
    /// Its next line, or `None` if there is none within `wait`. It is an error that the program has ended.
    fn next(&mut self, wait: Duration) -> io::Result<Option<String>>;
}
