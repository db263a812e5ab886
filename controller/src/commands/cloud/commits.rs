//! Asks git whether the files that were read are those of a commit. The repositories are only read.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nodeprep_core::audit::FleetFile;

/// `read` are the fleet file at `path`, its includes, and the files that they name.
pub fn of_fleet_file(path: &Path, read: &BTreeSet<PathBuf>) -> FleetFile {
    let path = resolved(path);
    let top = repository_of(&path);
    let name = |path: &Path| {
        let inside = top.and_then(|top| path.strip_prefix(top).ok());
        inside.unwrap_or(path).display().to_string()
    };
    let mut file = FleetFile {
        path: name(&path),
        // Where git fails, the loop notes why.
        commit: top.and_then(|top| head(top).ok().flatten()),
        ..FleetFile::default()
    };
    let mut paths: BTreeSet<PathBuf> = read.iter().map(|path| resolved(path)).collect();
    // A link of the repository that points elsewhere now changes what is read, although no file has changed.
    let links = read.iter().flat_map(|path| links_to(path));
    paths.extend(links.filter(|link| top.is_some() && repository_of(link) == top));
    for path in &paths {
        let Some(repository) = repository_of(path) else {
            file.unversioned.insert(name(path));
            continue;
        };
        match commit_that_has(repository, path) {
            Ok(Some(_)) if Some(repository) == top => {}
            Ok(Some(commit)) => {
                file.elsewhere.insert(name(path), commit);
            }
            Ok(None) => {
                file.uncommitted.insert(name(path));
            }
            Err(reason) => {
                file.unknown.insert(name(path), reason);
            }
        }
    }
    file
}

/// A pipe has no place of its own, and keeps the name that it was given.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The symbolic links among `path` and its folders.
fn links_to(path: &Path) -> Vec<PathBuf> {
    let path = Path::new(".").join(path);
    let links = path.ancestors().filter(|part| part.is_symlink());
    links
        .filter_map(|link| Some(resolved(link.parent()?).join(link.file_name()?)))
        .collect()
}

/// The top of the work tree that holds `path`. It needs no git, so that a missing one is not taken for a missing repository.
fn repository_of(path: &Path) -> Option<&Path> {
    let mut folders = path.ancestors().skip(1);
    folders.find(|folder| folder.join(".git").exists())
}

/// There is none before the first commit.
fn head(repository: &Path) -> Result<Option<String>, String> {
    object(repository, "HEAD".as_ref())
}

/// `HEAD`, if that has `path` as it is now. `git status` would pass over a file that is ignored or marked as unchanged.
fn commit_that_has(repository: &Path, path: &Path) -> Result<Option<String>, String> {
    let inside = path.strip_prefix(repository).unwrap_or(path);
    let name = [b"HEAD:", inside.as_os_str().as_bytes()].concat();
    let Some(committed) = object(repository, OsStr::from_bytes(&name))? else {
        return Ok(None);
    };
    let is_same = match path.read_link() {
        Ok(target) => {
            let text = git(repository, &["cat-file", "blob"], committed.as_ref())?;
            text.as_deref() == target.to_str()
        }
        Err(_) => git(repository, &["hash-object", "--"], inside.as_ref())? == Some(committed),
    };
    if is_same { head(repository) } else { Ok(None) }
}

/// The id of what `name` stands for, if anything.
fn object(repository: &Path, name: &OsStr) -> Result<Option<String>, String> {
    git(repository, &["rev-parse", "--verify", "--quiet"], name)
}

/// Its one line of output, or none if it ends with status 1, which is its "no".
fn git(repository: &Path, arguments: &[&str], last: &OsStr) -> Result<Option<String>, String> {
    let done = Command::new("git")
        .current_dir(repository)
        // A hook sets these, for a repository that may not be this one.
        .env_remove("GIT_DIR")
        .env_remove("GIT_WORK_TREE")
        .args(arguments)
        .arg(last)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run git: {error}"))?;
    let first_line = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        text.lines().next().unwrap_or("").to_owned()
    };
    match done.status.code() {
        Some(0) => Ok(Some(first_line(&done.stdout))),
        Some(1) => Ok(None),
        Some(_) | None => Err(format!("git has failed: {}", first_line(&done.stderr))),
    }
}
