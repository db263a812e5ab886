//! Installs packages in two stages: it downloads and examines all of them, and only then changes the node.

use std::collections::BTreeSet;

use nodeprep_manifest::{image::PackageManager, layout::paths, report::Code};
use percent_encoding::percent_decode_str;

use super::{
    archive::{self, Archive},
    dropped, guard,
    install::{Install, Installer, dry_run},
    overwritten, unfinished,
};
use crate::{
    Result,
    engine::{Action, Context, Spec},
    platform::{Host, packages},
    sys::Command,
};

/// What decides how packages are installed on this node.
#[derive(Clone)]
pub struct Conditions {
    pub installer: Installer,
    pub env: Vec<(String, String)>,
    pub is_under_pods: bool,
    /// Whether a later manifest may take a package away again.
    pub can_undo: bool,
    /// The paths of `files`, whose own step keeps what was there.
    managed_files: Vec<String>,
}

impl Conditions {
    pub fn new(spec: Spec, installer: Installer, env: Vec<(String, String)>) -> Self {
        Self {
            installer,
            env,
            is_under_pods: spec.is_serving,
            can_undo: dropped::can_undo(spec),
            managed_files: spec.manifest.files.keys().cloned().collect(),
        }
    }

    /// Has the manager download all that `command` would install.
    pub fn download(&self, context: &mut Context, command: &Command) -> Result<Vec<Archive>> {
        let host = context.host;
        remove_downloads(host)?;
        host.root.make_dirs(paths::PACKAGE_DOWNLOADS)?;
        let command = self.with_downloads(command);
        let options: &[&str] = match self.installer.manager() {
            PackageManager::Apt => &["--download-only"],
            // A node that has run for a while may have metadata from before the package was published.
            PackageManager::Dnf => &["--downloadonly", "--refresh"],
        };
        let downloading = command.clone().args(options.iter().copied());
        Install::new(self.installer, downloading, self.is_under_pods).perform(context)?;

        let mut files = downloads(host)?;
        if self.installer.manager() == PackageManager::Apt {
            files.extend(local_debs(host, &command)?);
        }
        let mut archives = Vec::new();
        for path in files {
            archives.push(Archive::read(host, &path, &path)?);
        }
        Ok(archives)
    }

    /// Installs what [`Self::download`] has fetched for `command`.
    pub fn install_downloads(&self, command: &Command) -> Install {
        let command = self.with_downloads(command);
        Install::new(self.installer, command, self.is_under_pods).after_download()
    }

    /// Makes the manager put packages in the agent's folder, and take them from there.
    fn with_downloads(&self, command: &Command) -> Command {
        let option = match self.installer.manager() {
            PackageManager::Apt => "-oDir::Cache::Archives",
            PackageManager::Dnf => "--setopt=destdir",
        };
        let folder = paths::PACKAGE_DOWNLOADS;
        command.clone().args([format!("{option}={folder}")])
    }

    /// Refuses what may not be installed under pods. Then notes what is needed to remove the packages that `entries` name.
    pub fn admit(
        &self,
        context: &mut Context,
        archives: &[Archive],
        entries: &[String],
    ) -> Result<()> {
        if !self.is_under_pods && !self.can_undo {
            return Ok(());
        }
        let host = context.host;
        let obsoleted = archive::obsoleted(host, archives)?;
        if self.is_under_pods {
            for archive in archives {
                guard::check([&*archive.package.name].into_iter())?;
                guard::check(archive.paths(host)?.iter().map(String::as_str))?;
            }
            if let Some(first) = obsoleted.first() {
                return Err(guard::refusal(&format!("the package {}", first.name)));
            }
        }
        if !self.can_undo {
            return Ok(());
        }
        for archive in archives {
            let name = &archive.package.name;
            let is_named = entries.iter().any(|entry| self.names(entry, name));
            // One that takes the place of another is an upgrade. Removing it would leave the node with neither.
            let is_successor = obsoleted.iter().any(|it| it.by == *name);
            if is_named && !is_successor && dropped::claim(context, name)? {
                let mut coming = archive.paths(host)?;
                coming.retain(|path| !self.managed_files.contains(path));
                overwritten::keep(context, name, &coming)?;
            }
        }
        Ok(())
    }

    fn names(&self, entry: &str, name: &str) -> bool {
        dropped::possible_names(self.installer.manager(), entry).contains(&name)
    }

    /// Runs `install`, which brings `archives` for `requests`. Each of those is an entry, or the path of a package file.
    pub fn commit(
        &self,
        context: &mut Context,
        install: &Install,
        archives: &[Archive],
        requests: &[String],
    ) -> Result<()> {
        let result = match self.installer.manager() {
            PackageManager::Apt => commit_debs(context, install, archives),
            PackageManager::Dnf => self.commit_rpms(context, install, archives, requests),
        };
        remove_downloads(context.host)?;
        result
    }

    fn commit_rpms(
        &self,
        context: &mut Context,
        install: &Install,
        archives: &[Archive],
        requests: &[String],
    ) -> Result<()> {
        let host = context.host;
        let mut left_before = BTreeSet::new();
        for request in requests {
            left_before.extend(unfinished::left_by(host, request)?);
            // What another entry names is that entry's to finish. A dependency may be any entry's.
            let mut coming = Vec::new();
            // A package file is in no source, and has a record of its own.
            for Archive { package, .. } in archives.iter().filter(|it| it.path != *request) {
                let is_named = |entry: &String| self.names(entry, &package.name);
                if is_named(request) || !requests.iter().any(is_named) {
                    coming.push(package.for_rpm());
                }
            }
            unfinished::begin(context, request, coming)?;
        }
        install.perform(context)?;

        // Some may just have been replaced by another version.
        let mut again = Vec::new();
        for package in left_before {
            if !packages::find(host, &package)?.is_empty() {
                again.push(package);
            }
        }
        if !again.is_empty() {
            let command = self.installer.reinstall(self.env.clone()).args(again);
            let reinstall = Install::new(self.installer, command, self.is_under_pods);
            reinstall.strict().perform(context)?;
        }
        unfinished::end(context, requests)
    }
}

/// apt also tries to finish any other package that has failed before. That one's failure is not these packages'.
fn commit_debs(context: &mut Context, install: &Install, archives: &[Archive]) -> Result<()> {
    let whole_before = count_whole(context.host, archives)?;
    let Err(failure) = install.perform(context) else {
        return Ok(());
    };
    // A version that was there before may be another build, so it shows nothing.
    let can_tell = whole_before == 0 && !archives.is_empty();
    if !can_tell || count_whole(context.host, archives)? < archives.len() {
        return Err(failure);
    }
    tracing::warn!(step = context.step, "{failure}");
    Ok(())
}

/// How many of them are installed at their version.
fn count_whole(host: &Host, archives: &[Archive]) -> Result<usize> {
    let mut count = 0;
    for Archive { package, .. } in archives {
        count += usize::from(packages::named(host, &package.name)?.contains(package));
    }
    Ok(count)
}

/// apt copies no package of a `file:` source, so it still lists those. Source: apt-get(8), `--print-uris`.
fn local_debs(host: &Host, command: &Command) -> Result<Vec<String>> {
    let tried = dry_run(host, command, "--print-uris")?;
    if !tried.succeeded() {
        return Err(tried.failure(Code::ToolFailed, &format!("`{command}`")));
    }
    let mut files = Vec::new();
    for line in tried.output.lines() {
        if let Some((path, _)) = line
            .strip_prefix("'file:")
            .and_then(|it| it.split_once("' "))
        {
            let path = percent_decode_str(path).decode_utf8_lossy();
            files.push(format!("/{}", path.trim_start_matches('/')));
        }
    }
    Ok(files)
}

fn downloads(host: &Host) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for name in host.root.list(paths::PACKAGE_DOWNLOADS)? {
        if matches!(name.rsplit('.').next(), Some("deb" | "rpm")) {
            files.push(format!("{}/{name}", paths::PACKAGE_DOWNLOADS));
        }
    }
    Ok(files)
}

fn remove_downloads(host: &Host) -> Result<()> {
    for path in downloads(host)? {
        host.root.remove(&path)?;
    }
    Ok(())
}
