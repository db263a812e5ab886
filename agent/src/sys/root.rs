//! A node's file system. Every path and symbolic link is resolved inside it, as after `chroot`.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink},
    path::{Path, PathBuf},
};

use crate::{Failure, Result};

/// The kernel's own limit on links in one lookup.
const MAX_LINKS: usize = 40;

/// The directory that is `/` to the node.
#[derive(Debug)]
pub struct Root(PathBuf);

impl Root {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Where the node's `path` really is, with every link followed.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut ahead = parts(Path::new(path));
        let mut inside = PathBuf::new();
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            match part.to_str() {
                Some("/") => inside.clear(),
                Some(".") => {}
                Some("..") => {
                    inside.pop();
                }
                _ => match fs::read_link(self.0.join(&inside).join(&part)) {
                    Ok(_) if links == MAX_LINKS => {
                        return Err(Failure::io("follow", path)(nix::Error::ELOOP));
                    }
                    Ok(target) => {
                        links += 1;
                        ahead.extend(parts(&target));
                    }
                    Err(_) => inside.push(part),
                },
            }
        }
        Ok(self.0.join(inside))
    }

    /// The same, as the node itself spells it.
    pub(crate) fn canonical(&self, path: &str) -> Result<PathBuf> {
        let real = self.resolve(path)?;
        Ok(Path::new("/").join(real.strip_prefix(&self.0).unwrap_or(&real)))
    }

    /// Like [`Self::resolve`], but a link at the end is not followed.
    fn resolve_entry(&self, path: &str) -> Result<PathBuf> {
        let (dir, name) = split(path);
        Ok(self.resolve(dir)?.join(name))
    }

    /// What is at `path`, if anything.
    pub(crate) fn metadata(&self, path: &str) -> Option<fs::Metadata> {
        self.resolve(path).ok()?.metadata().ok()
    }

    /// The same, but a link at the end is not followed.
    pub(crate) fn entry(&self, path: &str) -> Option<fs::Metadata> {
        self.resolve_entry(path).ok()?.symlink_metadata().ok()
    }

    /// The permission bits of what is at `path`.
    pub(crate) fn mode(&self, path: &str) -> Option<u32> {
        self.metadata(path).map(|found| found.mode() & 0o7777)
    }

    /// Whether anything is at `path`.
    pub fn exists(&self, path: &str) -> bool {
        self.metadata(path).is_some()
    }

    /// Whether two paths are the same file, as a bind mount and its source are.
    pub(crate) fn same_file(&self, one: &str, other: &str) -> bool {
        let identity = |path| self.metadata(path).map(|found| (found.dev(), found.ino()));
        identity(one).is_some_and(|one| Some(one) == identity(other))
    }

    /// A file's bytes, or `None` if there is no such file.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        absent_is_none(fs::read(self.resolve(path)?)).map_err(Failure::io("read", path))
    }

    /// A file as it is now, for a decision to rest on.
    pub(crate) fn observe(&self, path: impl Into<String>) -> Result<FileState> {
        let path = path.into();
        Ok(FileState {
            content: self.read(&path)?,
            mode: self.mode(&path),
            path,
        })
    }

    /// A file's text, or `None` if there is no such file.
    pub(crate) fn read_text(&self, path: &str) -> Result<Option<String>> {
        let bytes = self.read(path)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The same, for probes where a file that cannot be read counts as absent.
    pub(crate) fn peek(&self, path: &str) -> Option<String> {
        self.read_text(path).ok().flatten()
    }

    /// Where the link at `path` points.
    pub(crate) fn read_link(&self, path: &str) -> Option<PathBuf> {
        fs::read_link(self.resolve_entry(path).ok()?).ok()
    }

    /// The sorted names in a directory that are UTF-8; none if there is no such directory.
    pub(crate) fn list(&self, dir: &str) -> Result<Vec<String>> {
        let entries =
            absent_is_none(fs::read_dir(self.resolve(dir)?)).map_err(Failure::io("list", dir))?;
        let mut names = Vec::new();
        for entry in entries.into_iter().flatten() {
            let entry = entry.map_err(Failure::io("list", dir))?;
            if let Ok(name) = entry.file_name().into_string() {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }

    /// Something below `dir` that is not itself a directory, and that `counts`.
    pub(crate) fn first_file_in(
        &self,
        dir: &str,
        counts: &dyn Fn(&str) -> bool,
    ) -> Result<Option<String>> {
        for name in self.list(dir)? {
            let path = format!("{dir}/{name}");
            let found = if self.entry(&path).is_some_and(|found| found.is_dir()) {
                self.first_file_in(&path, counts)?
            } else {
                counts(&path).then_some(path)
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Creates a directory and its parents, with mode 0755 whatever the umask.
    pub fn make_dirs(&self, dir: &str) -> Result<PathBuf> {
        let real = self.resolve(dir)?;
        make_dirs(&real).map_err(Failure::io("create", dir))?;
        Ok(real)
    }

    /// Creates a directory that only root may enter.
    pub(crate) fn make_private_dir(&self, dir: &str) -> Result<()> {
        fs::set_permissions(self.make_dirs(dir)?, Permissions::from_mode(0o700))
            .map_err(Failure::io("create", dir))
    }

    /// Replaces a file in one step that survives a power cut. A link at `path` is followed.
    pub fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        let fill = |file: &mut File| file.write_all(content).map_err(Failure::io("write", path));
        replace(
            path,
            &self.resolve(path)?,
            Attributes { mode, owner: None },
            fill,
        )
    }

    /// The same, with what `fill` writes. A link at `path` is itself replaced.
    pub(crate) fn place(
        &self,
        path: &str,
        attributes: Attributes,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        replace(path, &self.resolve_entry(path)?, attributes, fill)
    }

    /// Copies a file with its mode and owner, or a link as a link.
    pub(crate) fn copy(&self, from: &str, to: &str) -> Result<()> {
        if let Some(target) = self.read_link(from) {
            return self.link(to, target);
        }
        let mut source = self.open(from)?;
        let found = source.metadata().map_err(Failure::io("read", from))?;
        self.place(to, Attributes::of(&found), |file| {
            io::copy(&mut source, file)
                .map(drop)
                .map_err(Failure::io("write", to))
        })
    }

    pub(crate) fn open(&self, path: &str) -> Result<File> {
        File::open(self.resolve(path)?).map_err(Failure::io("read", path))
    }

    /// Leaves an empty file for this boot. Unlike a write, two steps may do it at once.
    pub(crate) fn touch(&self, path: &str) -> Result<()> {
        let real = self.make_dirs(split(path).0)?.join(split(path).1);
        File::create(real)
            .map(drop)
            .map_err(Failure::io("write", path))
    }

    /// Makes `path` a link to `target`.
    pub(crate) fn link(&self, path: &str, target: impl AsRef<Path>) -> Result<()> {
        self.make_dirs(split(path).0)?;
        self.remove(path)?;
        symlink(target, self.resolve_entry(path)?).map_err(Failure::io("link", path))
    }

    /// Gives a file or directory another name in the same directory, durably.
    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        let old = self.resolve_entry(from)?;
        let new = self.resolve_entry(to)?;
        let flush = |()| File::open(new.parent().unwrap_or(&self.0))?.sync_all();
        fs::rename(old, &new)
            .and_then(flush)
            .map_err(Failure::io("rename", from))
    }

    /// Removes a file, a link or an empty directory, durably. It is fine if there is none.
    pub(crate) fn remove(&self, path: &str) -> Result<()> {
        let real = self.resolve_entry(path)?;
        let remove = || {
            let Some(found) = absent_is_none(real.symlink_metadata())? else {
                return Ok(());
            };
            if found.is_dir() {
                fs::remove_dir(&real)?;
            } else {
                fs::remove_file(&real)?;
            }
            File::open(real.parent().unwrap_or(&self.0))?.sync_all()
        };
        remove().map_err(Failure::io("remove", path))
    }
}

/// What a small file held when it was looked at.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct FileState {
    pub path: String,
    /// `None` if there is no such file.
    pub content: Option<Vec<u8>>,
    pub mode: Option<u32>,
}

impl FileState {
    pub fn exists(&self) -> bool {
        self.content.is_some()
    }

    /// Whether it holds `wanted` with this mode, or is absent if that is `None`.
    pub fn matches(&self, wanted: Option<&[u8]>, mode: u32) -> bool {
        self.content.as_deref() == wanted && self.mode.is_none_or(|found| found == mode)
    }

    pub fn has_line(&self, line: &str) -> bool {
        self.text().lines().any(|found| found == line)
    }

    /// Its text, which is empty if there is no file or it holds something else.
    pub fn text(&self) -> &str {
        self.content
            .as_deref()
            .and_then(|bytes| str::from_utf8(bytes).ok())
            .unwrap_or_default()
    }
}

/// A file's permission bits, and its user and group unless they are the agent's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Attributes {
    pub mode: u32,
    pub owner: Option<(u32, u32)>,
}

impl Attributes {
    pub fn of(found: &fs::Metadata) -> Self {
        Self {
            mode: found.mode() & 0o7777,
            owner: Some((found.uid(), found.gid())),
        }
    }
}

/// Nobody else can open the file before it is whole, and its mode is final.
fn replace(
    path: &str,
    real: &Path,
    attributes: Attributes,
    fill: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let dir = real
        .parent()
        .ok_or(ErrorKind::IsADirectory)
        .map_err(Failure::io("write", path))?;
    // A fixed name, so that the next run reuses what a killed one left. No reader takes it
    // for a certificate or a drop-in, and it gets the directory's SELinux label.
    let draft = dir.join(format!(
        ".{}.nodeprep-draft",
        real.file_name().unwrap_or_default().display()
    ));
    let create = || {
        make_dirs(dir)?;
        absent_is_none(fs::remove_file(&draft))?;
        File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)
    };
    let finish = |file: File| {
        // In this order, since a change of owner clears the set-id bits. Source: chown(2).
        if let Some((user, group)) = attributes.owner {
            fchown(&file, Some(user), Some(group))?;
        }
        file.set_permissions(Permissions::from_mode(attributes.mode))?;
        file.sync_all()?;
        fs::rename(&draft, real)?;
        File::open(dir)?.sync_all()
    };
    let mut file = create().map_err(Failure::io("write", path))?;
    fill(&mut file)
        .and_then(|()| finish(file).map_err(Failure::io("write", path)))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// A path's directory and last name.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn make_dirs(dir: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = dir
        .ancestors()
        .take_while(|dir| !dir.is_dir() && dir.parent().is_some())
        .collect();
    for dir in missing.into_iter().rev() {
        match fs::create_dir(dir) {
            // Another step made it meanwhile.
            Err(_) if dir.is_dir() => {}
            created => {
                created.and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755)))?
            }
        }
        File::open(dir.parent().unwrap_or(dir))?.sync_all()?;
    }
    Ok(())
}
