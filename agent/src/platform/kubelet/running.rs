//! What the kubelet that runs was started with: its command line, and the files that this names.
//!
//! kubelet's `/configz` would say the same, but a node's own identity may not read it.

use std::{
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use nodeprep_manifest::{image::Image, json, layout::paths, report::Code};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Flag, read_config};
use crate::{
    Failure, Result,
    platform::Host,
    sys::{Root, systemd},
};

/// A kubelet that runs.
pub struct Running {
    pub flags: Vec<Flag>,
    /// The same, and then those that the bootstrap's file has gained since.
    pub next_flags: Vec<Flag>,
    /// Its configuration files, merged, as they were when it started.
    pub config: Value,
    /// The same as they are now, for its next start.
    pub next_config: Value,
    started: Duration,
}

/// A note of the files' content, so that it is still known once they have changed.
#[derive(Serialize, Deserialize)]
struct Seen {
    started: Duration,
    config: Value,
}

impl Running {
    /// Fails if kubelet does not run, or if what it has read can no longer be told.
    pub fn observe(host: &Host, image: &Image) -> Result<Self> {
        let root = &host.root;
        let unit = systemd::unit(host, image.kubelet_unit)?;
        let line = command_line(root, &unit.process).filter(|_| unit.active());
        let (Some(line), Some(started)) = (line, unit.started) else {
            let message = "kubelet does not run, so its settings cannot be seen";
            return Err(Failure::new(Code::KubeletFailed, message));
        };
        let flags = Flag::all(line.split_terminator('\0'));
        let sources = Sources::read(root, &flags)?;
        let seen = root
            .peek(paths::KUBELET_SEEN)
            .and_then(|json| serde_json::from_str::<Seen>(&json).ok())
            .filter(|seen| seen.started == started);
        let start = SystemTime::now() - host.now().saturating_sub(started);
        let mut next_flags = flags.clone();
        if !is_older(root, image.kubelet_flags_file, start) {
            let text = root.read_text(image.kubelet_flags_file)?;
            let written = Flag::in_file(&text.unwrap_or_default());
            next_flags.extend(written.into_iter().filter(|flag| !flags.contains(flag)));
        }
        let config = match seen {
            Some(seen) => seen.config,
            None => {
                sources.require_older_than(root, start)?;
                sources.config.clone()
            }
        };
        Ok(Self {
            flags,
            next_flags,
            config,
            next_config: sources.config,
            started,
        })
    }

    /// Keeps what kubelet has read, for as long as it runs.
    pub fn remember(self, root: &Root) -> Result<()> {
        let note = json!(Seen {
            started: self.started,
            config: self.config,
        })
        .to_string();
        if root.peek(paths::KUBELET_SEEN).as_ref() == Some(&note) {
            return Ok(());
        }
        root.write(paths::KUBELET_SEEN, note.as_bytes(), 0o600)
    }
}

/// It goes by the inode's time, since a file that is put back from a copy may keep that of its content.
fn is_older(root: &Root, path: &str, start: SystemTime) -> bool {
    root.metadata(path).is_some_and(|found| {
        let changed = Duration::new(found.ctime() as u64, found.ctime_nsec() as u32);
        SystemTime::UNIX_EPOCH + changed <= start
    })
}

/// That of the unit's main process, or of its child where a wrapper starts kubelet.
fn command_line(root: &Root, main: &str) -> Option<String> {
    let children = root.peek(&format!("/proc/{main}/task/{main}/children"));
    let children = children.iter().flat_map(|ids| ids.split_whitespace());
    let is_kubelet = |line: &String| {
        let program = line.split('\0').next().unwrap_or_default();
        program.rsplit('/').next() == Some("kubelet")
    };
    [main]
        .into_iter()
        .chain(children)
        .filter_map(|id| root.peek(&format!("/proc/{id}/cmdline")))
        .find(is_kubelet)
}

/// kubelet's configuration, and the files and directories that it comes from.
struct Sources {
    config: Value,
    paths: Vec<String>,
}

impl Sources {
    /// Drop-ins are laid over the main file in the order of a walk of their directory.
    /// Source: kubernetes/kubernetes, `mergeKubeletConfigurations` in `cmd/kubelet/app/server.go`.
    fn read(root: &Root, flags: &[Flag]) -> Result<Self> {
        let mut sources = Self {
            config: json!({}),
            paths: Vec::new(),
        };
        if let Some(path) = Flag::last_value(flags, "--config") {
            sources.add_file(root, path)?;
        }
        if let Some(dir) = Flag::last_value(flags, "--config-dir") {
            sources.add_directory(root, dir)?;
        }
        Ok(sources)
    }

    fn add_file(&mut self, root: &Root, path: &str) -> Result<()> {
        if let Some(config @ Value::Object(_)) = read_config(root, path)? {
            json::merge(&mut self.config, &config);
        }
        self.paths.push(path.into());
        Ok(())
    }

    fn add_directory(&mut self, root: &Root, dir: &str) -> Result<()> {
        self.paths.push(dir.into());
        for name in root.list(dir)? {
            let path = format!("{dir}/{name}");
            if root.entry(&path).is_some_and(|found| found.is_dir()) {
                self.add_directory(root, &path)?;
            } else if name.ends_with(".conf") {
                self.add_file(root, &path)?;
            }
        }
        Ok(())
    }

    fn require_older_than(&self, root: &Root, start: SystemTime) -> Result<()> {
        match self.paths.iter().find(|path| !is_older(root, path, start)) {
            Some(path) => Err(Failure::new(
                Code::NotProven,
                format!(
                    "{path} has changed since kubelet started, so its settings cannot be told; restart kubelet, or replace the node"
                ),
            )),
            None => Ok(()),
        }
    }
}
