//! Files, inline or fetched.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    Digest, Problem, Secret,
    image::Image,
    problem::Problems,
    rules::{self, Verdict, expect, made_of},
    section::{Claim, Entry, Item, Section, is_default, step_if_used},
    store::Location,
    text::{self, count},
};

/// The mode of a new file, where nothing else decides it.
pub const USUAL_MODE: u32 = 0o644;

/// The most that is downloaded for one file. More would not arrive in the time that EKS gives a node.
pub const MAX_DOWNLOAD_BYTES: u64 = 10 << 30;

/// Files by path.
#[derive(Clone, Copy)]
pub struct Files<'a>(pub &'a BTreeMap<String, File>);

/// A file that the node must have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// What it holds.
    pub source: Source,
    /// Its permission bits.
    pub mode: u32,
    /// `user` or `user:group`, as names or ids. By default root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Units that are restarted, if they run, when the file changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restart: Vec<String>,
    /// Whether `mode` is only for a new file. Use [`Self::keeps_mode`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_mode: bool,
}

impl File {
    /// Whether it takes the mode of the file that it replaces, and its owner unless one is named.
    ///
    /// The usual mode with no owner says so without `keep_mode`, which older agents would refuse.
    pub fn keeps_mode(&self) -> bool {
        self.keep_mode || (self.mode == USUAL_MODE && self.owner.is_none())
    }

    /// The secret that it holds.
    pub fn secret(&self) -> Option<&Secret> {
        if let Source::Secret(secret) = &self.source {
            Some(secret)
        } else {
            None
        }
    }
}

/// Where a file's content comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
pub enum Source {
    /// This text.
    Text(Arc<str>),
    /// These bytes.
    Base64(Arc<str>),
    /// A download.
    Download {
        /// An `https`, `http` or `s3` URL.
        url: String,
        /// What it must hash to.
        sha256: Digest,
    },
    /// A secret.
    Secret(Secret),
}

impl Section for Files<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        for (place, file) in self.0 {
            problems.check("files", path(place).and_then(|()| mode(file)));
            problems.each("files", &file.owner, owner);
            problems.each("files", &file.restart, rules::service);
            match &file.source {
                Source::Text(content) => problems.check("files", rules::plain_text(content)),
                Source::Base64(content) => {
                    problems.require("files", text::from_base64(content).is_some(), "not base64")
                }
                Source::Download { url, .. } => problems.check("files", download_url(url)),
                Source::Secret(_) => {
                    problems.require("files", !file.keep_mode, "a secret needs a mode of its own")
                }
            }
        }
    }

    fn claims(&self, _: &Image) -> Vec<Claim> {
        self.0
            .keys()
            .map(|path| Claim::file("files", path).by(path))
            .collect()
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("files", !self.0.is_empty())
    }

    /// The hash of a file's text lets an auditor compare it.
    fn items(&self) -> Vec<Item> {
        let item = |(file, entry): (&File, Entry)| {
            let mut expected = entry.description();
            if let Source::Text(text) = &file.source {
                expected += &format!(", hash {}", Digest::of(text.as_bytes()).short());
            }
            Item::new("files", entry.name, expected)
        };
        self.0.values().zip(self.entries()).map(item).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(path, file): (&String, &File)| {
            let source = match &file.source {
                Source::Text(text) => count(text.lines().count(), "line"),
                Source::Base64(_) => "binary".into(),
                Source::Download { url, sha256 } => format!("{url}, hash {}", sha256.short()),
                Source::Secret(secret) => format!("the secret {secret}"),
            };
            let owner = file.owner.as_deref().unwrap_or("root");
            let scope = if file.keeps_mode() {
                " if it is new"
            } else {
                ""
            };
            Entry::named(
                "file",
                path,
                file,
                format!("{path}: {source}, {:04o} {owner}{scope}", file.mode),
            )
        };
        self.0.iter().map(entry).collect()
    }

    fn secrets(&self) -> Vec<Secret> {
        self.0.values().filter_map(File::secret).cloned().collect()
    }
}

/// Whether `path` is absolute, and has no `.`, `..`, doubled `/` or control character.
pub(super) fn is_plain_path(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 200;
    path.len() <= 1024
        && !path.contains(char::is_control)
        && path
            .strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(is_name))
}

/// The path of a file that the manifest may write.
pub fn path(path: &str) -> Verdict {
    const OURS: [&str; 5] = [
        "/etc/nodeprep",
        "/run/nodeprep",
        "/var/run/nodeprep",
        "/var/lib/nodeprep",
        "/usr/bin/nodeprep-agent",
    ];
    expect(
        is_plain_path(path),
        path,
        "a plain absolute path of a file",
        "write it like `/etc/motd`",
    )?;
    let under = |dirs: &[&str]| dirs.iter().any(|dir| Path::new(path).starts_with(dir));
    let is_ours =
        under(&OURS) || path.contains("/zz-nodeprep-") || path.contains("/nodeprep.service");
    let remedy = if under(&["/proc/sys"]) {
        "use `[node.sysctl]`"
    } else if under(&["/proc", "/sys", "/dev"]) {
        "write to it from a script"
    } else if path == "/etc/containerd/config.toml" {
        "the bootstrap rewrites it, so use `[node.containerd]`"
    } else if is_ours {
        "nodeprep keeps this place for itself; choose another"
    } else {
        return Ok(());
    };
    Err(Problem::new(
        format!("`{path}` cannot be written as a file"),
        remedy,
    ))
}

/// A file's permission bits. Only its owner may read a secret.
pub fn mode(file: &File) -> Verdict {
    let shown = format!("{:04o}", file.mode);
    expect(
        file.mode <= 0o7777,
        &shown,
        "a mode",
        "write it like \"0644\"",
    )?;
    let holds = file.secret().is_none() || file.mode & !0o700 == 0;
    expect(
        holds,
        &shown,
        "a mode for a secret",
        "use \"0600\", with `owner` for whoever must read it",
    )
}

/// `user` or `user:group`.
pub fn owner(text: &str) -> Verdict {
    let holds = text
        .splitn(2, ':')
        .all(|name| (1..=32).contains(&name.len()) && made_of(name, "-_."));
    expect(
        holds,
        text,
        "an owner",
        "write `user` or `user:group`, as names or numbers",
    )
}

/// Where a file is fetched from.
pub fn download_url(address: &str) -> Verdict {
    if address.starts_with("s3://") {
        let holds = !address.parse::<Location>()?.key.is_empty();
        return expect(holds, address, "an object in S3", "write `s3://bucket/key`");
    }
    let url = Url::parse(address)
        .ok()
        .filter(|url| matches!(url.scheme(), "https" | "http"));
    let has_secret = |url: &Url| {
        let is_telling = |name: String| {
            ["signature", "token", "password"]
                .iter()
                .any(|word| name.contains(word))
        };
        !url.username().is_empty()
            || url.password().is_some()
            || url
                .query_pairs()
                .any(|(name, _)| is_telling(name.to_lowercase()))
    };
    if url.as_ref().map_or(address.contains('@'), has_secret) {
        return Err(Problem::new(
            "the URL carries a password or a token, and anyone on the node can read user data",
            "use `s3://bucket/key`, which the node fetches with its role",
        ));
    }
    let holds = url.is_some() && address.chars().all(|c| c.is_ascii_graphic());
    expect(
        holds,
        address,
        "a URL",
        "write `https://HOST/PATH` or `s3://bucket/key`",
    )
}
