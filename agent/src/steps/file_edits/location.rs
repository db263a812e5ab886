//! Reaches a file so that no user can lead root to another one.
//!
//! A link is followed only where nobody but root could have put it. Each directory on the way is held open, and all
//! work goes through the last of them, so a name that is swapped meanwhile changes nothing.

use std::{
    ffi::{OsStr, OsString},
    fs::{File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat, readlinkat, renameat},
    sys::stat::{Mode, SFlag, fstatat, mkdirat},
    unistd::{UnlinkatFlags, getegid, geteuid, symlinkat, unlinkat},
};

use super::{attributes::Attributes, extended_attributes};

/// The kernel's own limit on links in one lookup.
const MAX_LINKS: usize = 40;

/// What becomes of a link at the end of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum LastLink {
    Follow,
    Keep,
}

/// Why a path was not followed to its end.
pub enum Blocked {
    /// It leads through this link, which a user could have made.
    UsersLink(PathBuf),
    Io(io::Error),
}

impl<E: Into<io::Error>> From<E> for Blocked {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

/// What stands at a path.
#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    pub kind: Kind,
    pub attributes: Attributes,
    /// Its device and its inode.
    pub identity: (u64, u64),
    /// Whether only root can change the directories above it.
    pub is_guarded: bool,
    /// Whether it may be a hard link that a user made to someone else's file.
    pub may_be_planted: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    File,
    Directory,
    Link(PathBuf),
    /// A device, a socket or a pipe.
    Special,
}

/// A name in a directory that is held open.
pub struct Location {
    /// As the node spells it, with no link in it.
    pub path: PathBuf,
    /// The last directory on the way that exists.
    directory: Directory,
    /// Those after it that do not.
    missing: Vec<OsString>,
    name: OsString,
}

struct Directory {
    file: File,
    path: PathBuf,
    owner: u32,
    /// Whether only root can change it, and all those above it.
    is_guarded: bool,
}

impl Directory {
    fn root(root: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::open(root)?,
            path: "/".into(),
            owner: 0,
            is_guarded: true,
        })
    }

    /// `None` if it has no directory of that name.
    fn enter(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = match openat(&self.file, name, flags, Mode::empty()) {
            Ok(opened) => File::from(opened),
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let found = file.metadata()?;
        // A scratch root belongs to whoever made it.
        let is_roots = [0, geteuid().as_raw()].contains(&found.uid());
        let is_roots_group = [0, getegid().as_raw()].contains(&found.gid());
        let others_write = if is_roots_group { 0o002 } else { 0o022 };
        Ok(Some(Self {
            file,
            path: self.path.join(name),
            owner: found.uid(),
            is_guarded: self.is_guarded && is_roots && found.mode() & others_write == 0,
        }))
    }
}

impl Location {
    /// Where the node's `path` leads. Neither it nor its directories need exist.
    pub fn of(root: &Path, path: &Path, last_link: LastLink) -> Result<Self, Blocked> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut ahead = parts(path);
        let mut directory = Directory::root(root)?;
        let mut above = Vec::new();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            match name.to_str() {
                Some("/") => {
                    above.clear();
                    directory = Directory::root(root)?;
                    continue;
                }
                Some("..") => {
                    directory = above.pop().unwrap_or(directory);
                    continue;
                }
                Some(".") => continue,
                _ => {}
            }
            let is_last = ahead.is_empty();
            if let Ok(target) = readlinkat(&directory.file, name.as_os_str())
                && (!is_last || last_link == LastLink::Follow)
            {
                links += 1;
                if !directory.is_guarded {
                    return Err(Blocked::UsersLink(directory.path.join(name)));
                } else if links > MAX_LINKS {
                    return Err(Errno::ELOOP.into());
                }
                ahead.extend(parts(Path::new(&target)));
            } else if !is_last && let Some(next) = directory.enter(&name)? {
                above.push(std::mem::replace(&mut directory, next));
            } else {
                ahead.push(name);
                ahead.reverse();
                return Ok(Self::below(directory, ahead)?);
            }
        }
        // The last link ended in `..`, or led to `/`.
        Ok(Self::below(directory, vec![".".into()])?)
    }

    fn below(directory: Directory, mut names: Vec<OsString>) -> io::Result<Self> {
        if names.iter().any(|name| name == "..") {
            return Err(ErrorKind::NotFound.into());
        }
        let path = directory.path.join(names.iter().collect::<PathBuf>());
        Ok(Self {
            path: path.components().collect(),
            directory,
            name: names.pop().ok_or(ErrorKind::NotFound)?,
            missing: names,
        })
    }

    /// What is there now, if anything.
    #[allow(clippy::unnecessary_cast, reason = "macOS has other types")]
    pub fn look(&self) -> io::Result<Option<Found>> {
        if !self.missing.is_empty() {
            return Ok(None);
        }
        let directory = &self.directory;
        let name = self.name.as_os_str();
        let stat = match fstatat(&directory.file, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(None),
            other => other?,
        };
        let kind = match SFlag::from_bits_truncate(stat.st_mode & SFlag::S_IFMT.bits()) {
            SFlag::S_IFREG => Kind::File,
            SFlag::S_IFDIR => Kind::Directory,
            SFlag::S_IFLNK => Kind::Link(readlinkat(&directory.file, name)?.into()),
            _ => Kind::Special,
        };
        // A user gains nothing by a link to a file of their own.
        let is_users_own = stat.st_uid == directory.owner && stat.st_uid != 0;
        let has_other_name = kind == Kind::File && stat.st_nlink > 1;
        Ok(Some(Found {
            kind,
            attributes: Attributes {
                mode: stat.st_mode as u32 & 0o7777,
                owner: (stat.st_uid, stat.st_gid),
            },
            identity: (stat.st_dev as u64, stat.st_ino as u64),
            is_guarded: directory.is_guarded,
            may_be_planted: has_other_name && !directory.is_guarded && !is_users_own,
        }))
    }

    /// Opens the very file or directory that was `found`. `None` if that has gone or changed since.
    pub fn open(&self, found: &Found) -> io::Result<Option<File>> {
        // A pipe that has taken the file's place must not hold the agent up.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let name = self.name.as_os_str();
        let file = match openat(&self.directory.file, name, flags, Mode::empty()) {
            Err(Errno::ENOENT | Errno::ELOOP) => return Ok(None),
            other => File::from(other?),
        };
        let opened = file.metadata()?;
        let is_same = (opened.dev(), opened.ino()) == found.identity;
        Ok((is_same && self.look()?.as_ref() == Some(found)).then_some(file))
    }

    /// Puts a new file there, in one step that survives a power cut. It gets the SELinux label and the ACL of `like`.
    pub fn replace(
        mut self,
        content: &mut dyn Read,
        attributes: Attributes,
        like: Option<&File>,
    ) -> io::Result<()> {
        self.make_directories()?;
        let directory = &self.directory.file;
        // A fixed name, so that the next run clears what a killed one left. No program takes it for a drop-in.
        let draft_name = format!(".{}.nodeprep-draft", self.name.display());
        let discard = || unlinkat(directory, draft_name.as_str(), UnlinkatFlags::NoRemoveDir);
        match discard() {
            Ok(()) | Err(Errno::ENOENT) => {}
            Err(error) => return Err(error.into()),
        }
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let private = Mode::S_IRUSR | Mode::S_IWUSR;
        let mut draft = File::from(openat(directory, draft_name.as_str(), flags, private)?);
        let mut finish = || {
            io::copy(content, &mut draft)?;
            if let Some(original) = like {
                extended_attributes::copy(original, &draft)?;
            }
            set_attributes(&draft, attributes)?;
            renameat(
                directory,
                draft_name.as_str(),
                directory,
                self.name.as_os_str(),
            )?;
            directory.sync_all()
        };
        finish().inspect_err(|_| {
            discard().ok();
        })
    }

    /// Makes a symbolic link there.
    pub fn link(mut self, target: &Path) -> io::Result<()> {
        self.make_directories()?;
        symlinkat(target, &self.directory.file, self.name.as_os_str())?;
        self.directory.file.sync_all()
    }

    /// Removes the file or the link that is there.
    pub fn remove(&self) -> io::Result<()> {
        if self.look()?.is_some() {
            let name = self.name.as_os_str();
            unlinkat(&self.directory.file, name, UnlinkatFlags::NoRemoveDir)?;
        }
        self.directory.file.sync_all()
    }

    /// With mode 0755, whatever the umask.
    fn make_directories(&mut self) -> io::Result<()> {
        for name in std::mem::take(&mut self.missing) {
            mkdirat(&self.directory.file, name.as_os_str(), Mode::S_IRWXU)?;
            self.directory.file.sync_all()?;
            self.directory = self.directory.enter(&name)?.ok_or(ErrorKind::NotFound)?;
            let permissions = Permissions::from_mode(0o755);
            self.directory.file.set_permissions(permissions)?;
        }
        Ok(())
    }
}

/// Gives an open file or directory its owner and its mode, durably.
pub fn set_attributes(file: &File, attributes: Attributes) -> io::Result<()> {
    let found = file.metadata()?;
    // In this order, since a change of owner clears the set-id bits. Source: chown(2).
    if (found.uid(), found.gid()) != attributes.owner {
        let (user, group) = attributes.owner;
        fchown(file, Some(user), Some(group))?;
    }
    file.set_permissions(Permissions::from_mode(attributes.mode))?;
    file.sync_all()
}
