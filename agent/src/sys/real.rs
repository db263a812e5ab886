//! This machine.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    process::Stdio,
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};
use nodeprep_manifest::Filesystem;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Split},
    process::{Child, ChildStdout},
    runtime::{Builder, Runtime},
};

use super::{
    command::{Command, Finished},
    fetch_error::FetchError,
    http::Request,
    http_client, nvme, process, process_tree,
    system::{Access, Lines, Space, System},
};
use crate::{Failure, Result};

/// This machine. Steps run on threads of their own, and share its one runtime for programs and requests.
pub struct Real {
    runtime: Runtime,
}

impl Real {
    /// Starts no thread.
    pub fn new() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self {
            runtime: runtime.map_err(Failure::io("start", "the agent's runtime"))?,
        })
    }
}

impl System for Real {
    fn root_dir(&self) -> &Path {
        Path::new("/")
    }

    fn access(&self) -> Access {
        if Path::new("/run/systemd/system").exists() {
            Access::Booted
        } else {
            Access::Programs
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn has_program(&self, name: &str) -> bool {
        process::locate(name).is_some()
    }

    fn run(&self, command: &Command, log_as: Option<&str>) -> io::Result<Finished> {
        self.runtime.block_on(process::run(command, log_as))
    }

    fn follow(&self, command: &Command) -> io::Result<Box<dyn Lines + '_>> {
        let _inside = self.runtime.enter();
        let mut child = process::prepare(command)?
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let lines =
            BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).split(b'\n');
        Ok(Box::new(Followed {
            runtime: &self.runtime,
            lines,
            _child: child,
        }))
    }

    fn end_orphan(&self) {
        process_tree::end_orphan();
    }

    fn notify_ready(&self) -> io::Result<()> {
        sd_notify::notify(&[sd_notify::NotifyState::Ready])
    }

    #[cfg(target_os = "linux")]
    fn mount(&self, source: &str, target: &Path, filesystem: Option<Filesystem>) -> io::Result<()> {
        use nix::mount::{MsFlags, mount};
        let flags = if filesystem.is_some() {
            MsFlags::MS_NOATIME
        } else {
            MsFlags::MS_BIND
        };
        Ok(mount(
            Some(source),
            target,
            filesystem.map(Filesystem::as_str),
            flags,
            None::<&str>,
        )?)
    }

    #[cfg(target_os = "linux")]
    fn unmount(&self, target: &Path) -> io::Result<()> {
        Ok(nix::mount::umount(target)?)
    }

    #[cfg(target_os = "linux")]
    fn flush(&self, path: &Path) -> io::Result<()> {
        Ok(nix::unistd::syncfs(File::open(path)?)?)
    }

    // The controller links this crate for `try`, on any Unix.
    #[cfg(not(target_os = "linux"))]
    fn mount(&self, _: &str, _: &Path, _: Option<Filesystem>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    #[cfg(not(target_os = "linux"))]
    fn unmount(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    #[cfg(not(target_os = "linux"))]
    fn flush(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let found = nix::sys::statvfs::statvfs(path)?;
        let bytes = |blocks| {
            u64::try_from(u128::from(blocks) * u128::from(found.fragment_size()))
                .unwrap_or(u64::MAX)
        };
        let total = bytes(found.blocks());
        // A file system with no size, such as an unlimited tmpfs, reports none free either.
        let free = if total == 0 {
            u64::MAX
        } else {
            bytes(found.blocks_available())
        };
        Ok(Space { free, total })
    }

    fn read_exclusively(&self, device: &str) -> io::Result<()> {
        File::options()
            .read(true)
            .custom_flags(nix::libc::O_EXCL)
            .open(device)?
            .read_exact(&mut [0; 4096])
    }

    fn identify_nvme(&self, device: &str) -> Option<Vec<u8>> {
        nvme::identify(device)
    }

    fn http(&self, request: &Request, sink: &mut dyn Write) -> Result<(), FetchError> {
        let prepared = http_client::prepare(request)?;
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                objection = http_client::until_objection(request) => Err(objection),
                result = http_client::send(prepared, request.limit, sink) => result,
            }
        })
    }

    fn now(&self) -> Duration {
        clock_gettime(ClockId::CLOCK_MONOTONIC)
            .expect("every Unix has this clock")
            .into()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

struct Followed<'a> {
    runtime: &'a Runtime,
    lines: Split<BufReader<ChildStdout>>,
    _child: Child,
}

impl Lines for Followed<'_> {
    fn next(&mut self, wait: Duration) -> io::Result<Option<String>> {
        let Ok(line) = self
            .runtime
            .block_on(async { tokio::time::timeout(wait, self.lines.next_segment()).await })
        else {
            return Ok(None);
        };
        Ok(Some(
            String::from_utf8_lossy(&line?.ok_or(io::ErrorKind::UnexpectedEof)?).into_owned(),
        ))
    }
}
