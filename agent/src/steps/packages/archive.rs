//! Reads an rpm or a deb before it is installed.

use nodeprep_manifest::{image::PackageManager, report::Code};

use super::install::dry_run;
use crate::{
    Failure, Result,
    platform::{
        Host,
        packages::{self, Package},
    },
    sys::Command,
};

/// The columns of `dpkg-deb --contents` before the path: the mode, the owner, the size, the day and the time.
const COLUMNS_BEFORE_PATH: usize = 5;

/// An rpm or a deb on the node's disk.
#[derive(Clone)]
pub struct Archive {
    pub path: String,
    /// The name and the version that it states.
    pub package: Package,
}

impl Archive {
    /// An error calls it by its `origin`.
    pub fn read(host: &Host, path: &str, origin: &str) -> Result<Self> {
        let (command, kind) = match packages::manager(host) {
            PackageManager::Dnf => (query_rpm_file(packages::RPM_FORMAT, path), "an rpm"),
            PackageManager::Apt => {
                let format = "--showformat=${Package} ${Version}\n";
                (Command::new(["dpkg-deb", "--show", format, path]), "a deb")
            }
        };
        let finished = host.execute(&command, None)?;
        match finished.output.lines().find_map(Package::from_line) {
            Some(package) if finished.succeeded() => Ok(Self {
                path: path.into(),
                package,
            }),
            _ => {
                let message = format!("{origin} is not {kind}, which this image needs");
                Err(Failure::new(Code::WrongImage, message).with_output(&finished.tail()))
            }
        }
    }

    /// The absolute paths that it would write.
    pub fn paths(&self, host: &Host) -> Result<Vec<String>> {
        match packages::manager(host) {
            PackageManager::Dnf => {
                packages::listed_paths(host, &query_rpm_file(packages::RPM_PATHS, &self.path))
            }
            PackageManager::Apt => {
                let command = Command::new(["dpkg-deb", "--contents", &self.path]);
                let listing = packages::whole_output(host, &command)?;
                Ok(listing.lines().filter_map(path_in_listing).collect())
            }
        }
    }
}

/// rpm checks the file's signature, or else the manifest its hash. So it does not matter here whether the image knows the key.
fn query_rpm_file(format: &str, path: &str) -> Command {
    Command::new(["rpm", "--query", "--nosignature", "--queryformat", format])
        .args(["--package", path])
}

/// The path in a line of `dpkg-deb --contents`, without where it leads if it is a link.
fn path_in_listing(line: &str) -> Option<String> {
    let mut rest = line;
    for _ in 0..COLUMNS_BEFORE_PATH {
        rest = rest.split_once(' ')?.1.trim_start();
    }
    let path = match line.chars().next()? {
        'l' => rest.split(" -> ").next()?,
        'h' => rest.split(" link to ").next()?,
        _ => rest,
    };
    let relative = path.strip_prefix("./").unwrap_or(path);
    Some(format!("/{}", relative.trim_matches('/')))
}

/// An installed package that rpm would remove, since another's `Obsoletes` names it.
pub struct Obsoleted {
    pub name: String,
    /// The name of the package that takes its place.
    pub by: String,
}

/// Those that are not themselves among `archives`. apt is told to remove none.
pub fn obsoleted(host: &Host, archives: &[Archive]) -> Result<Vec<Obsoleted>> {
    let mut found = Vec::new();
    if packages::manager(host) == PackageManager::Apt || archives.is_empty() {
        return Ok(found);
    }
    // `--install` removes nothing, so rpm names each package that `--upgrade` would remove for being obsolete.
    let command = Command::new(["rpm", "--install", "--nosignature", "--replacepkgs"])
        .args(archives.iter().map(|archive| &archive.path));
    let tried = dry_run(host, &command, "--test")?;
    if tried.timed_out() {
        return Err(tried.failure(Code::ToolFailed, "rpm's test of the packages"));
    }
    for line in tried.output.lines() {
        let Some((old, new)) = line.trim().split_once(" is obsoleted by ") else {
            continue;
        };
        let name = old.split(' ').next().unwrap_or(old);
        let mut coming = archives.iter().map(|archive| &archive.package);
        let is_upgraded = coming.clone().any(|package| package.name == name);
        if let Some(by) = coming.find(|package| new.starts_with(&package.for_rpm()))
            && !is_upgraded
        {
            found.push(Obsoleted {
                name: name.into(),
                by: by.name.clone(),
            });
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::path_in_listing;

    #[test]
    fn a_debs_listing_gives_the_paths_that_it_writes() {
        for (kind, shown, path) in [
            ('-', "./usr/bin/kubelet", "/usr/bin/kubelet"),
            ('-', "usr/bin/kubelet", "/usr/bin/kubelet"),
            ('-', "./opt/a  b -> c", "/opt/a  b -> c"),
            ('d', "./opt/.hidden/", "/opt/.hidden"),
            ('l', "./opt/k -> /usr/bin/kubelet", "/opt/k"),
            ('h', "./usr/bin/kubelet link to ./opt/k", "/usr/bin/kubelet"),
        ] {
            let line = format!("{kind}rwxr-xr-x root/root        12 2026-01-02 03:04 {shown}");
            assert_eq!(path_in_listing(&line).as_deref(), Some(path));
        }
    }
}
