//! A node's file system. Every path and symbolic link is resolved inside it, as after `chroot`.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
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
        let (mut ahead, mut inside, mut links) = (parts(Path::new(path)), PathBuf::new(), 0);
        while let Some(part) = ahead.pop() {
            match part.to_str() {
                Some("/") => inside.clear(),
                Some(".") => {}
                Some("..") => drop(inside.pop()),
                _ => match fs::read_link(self.0.join(&inside).join(&part)) {
                    Ok(_) if links == MAX_LINKS => return Err(Failure::io("follow", path)(nix::Error::ELOOP)),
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

    /// Like [`Self::resolve`], but a link at the end is not followed.
    fn resolve_entry(&self, path: &str) -> Result<PathBuf> {
        let (dir, name) = split(path);
        Ok(self.resolve(dir)?.join(name))
    }

    /// What is at `path`, if anything.
    pub(crate) fn metadata(&self, path: &str) -> Option<fs::Metadata> {
        self.resolve(path).ok()?.metadata().ok()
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

    /// A file's text, for probes where a file that cannot be read counts as absent.
    pub(crate) fn peek(&self, path: &str) -> Option<String> {
        self.read(path).ok().flatten().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Where the link at `path` points.
    pub(crate) fn read_link(&self, path: &str) -> Option<PathBuf> {
        fs::read_link(self.resolve_entry(path).ok()?).ok()
    }

    /// The sorted names in a directory; none if there is no such directory.
    pub(crate) fn list(&self, dir: &str) -> Result<Vec<String>> {
        let entries = absent_is_none(fs::read_dir(self.resolve(dir)?)).map_err(Failure::io("list", dir))?;
        let mut names = Vec::new();
        for entry in entries.into_iter().flatten() {
            names.extend(entry.map_err(Failure::io("list", dir))?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }

    /// Creates a directory and its parents, with mode 0755 whatever the umask.
    pub fn make_dirs(&self, dir: &str) -> Result<PathBuf> {
        let real = self.resolve(dir)?;
        make_dirs(&real).map_err(Failure::io("create", dir))?;
        Ok(real)
    }

    /// Replaces a file in one step that survives a power cut.
    pub fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        let real = self.resolve(path)?;
        let replace = || {
            let dir = real.parent().ok_or(ErrorKind::IsADirectory)?;
            make_dirs(dir)?;
            // A fixed name, so that the next run reuses what a killed one left. No reader takes it
            // for a certificate or a drop-in, and it gets the directory's SELinux label.
            let draft = dir.join(format!(".{}.nodeprep-draft", real.file_name().unwrap_or_default().display()));
            absent_is_none(fs::remove_file(&draft))?;
            let mut file = File::create_new(&draft)?;
            let written = file
                .set_permissions(Permissions::from_mode(mode))
                .and_then(|()| file.write_all(content))
                .and_then(|()| file.sync_all())
                .and_then(|()| fs::rename(&draft, &real));
            written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
            File::open(dir)?.sync_all()
        };
        replace().map_err(Failure::io("write", path))
    }

    /// Makes `path` a link to `target`.
    pub(crate) fn link(&self, path: &str, target: &str) -> Result<()> {
        self.make_dirs(split(path).0)?;
        self.remove(path)?;
        symlink(target, self.resolve_entry(path)?).map_err(Failure::io("link", path))
    }

    /// Removes a file, a link or an empty directory, durably. It is fine if there is none.
    pub(crate) fn remove(&self, path: &str) -> Result<()> {
        let real = self.resolve_entry(path)?;
        let remove = || {
            let Some(found) = absent_is_none(real.symlink_metadata())? else { return Ok(()) };
            if found.is_dir() { fs::remove_dir(&real) } else { fs::remove_file(&real) }?;
            File::open(real.parent().unwrap_or(&self.0))?.sync_all()
        };
        remove().map_err(Failure::io("remove", path))
    }
}

/// A path's directory and last name.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

fn make_dirs(dir: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.is_dir() && dir.parent().is_some()).collect();
    for dir in missing.into_iter().rev() {
        match fs::create_dir(dir) {
            // Another step made it meanwhile.
            Err(_) if dir.is_dir() => {}
            created => created.and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755)))?,
        }
        File::open(dir.parent().unwrap_or(dir))?.sync_all()?;
    }
    Ok(())
}
