//! Asks the image's package database what is installed.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{image::PackageManager, report::Code};

use super::host::Host;
use crate::{Failure, Result, sys::Command};

/// One line for each package: its name, and its version with any epoch.
pub const RPM_FORMAT: &str = "%{NAME} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\n";

/// One line for each of a package's paths.
pub const RPM_PATHS: &str = "[%{FILENAMES}\n]";

/// It is not empty after a dpkg that was cut off.
pub const DPKG_JOURNAL: &str = "/var/lib/dpkg/updates";

/// A package that the database has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Whether its installation has ended well. dpkg also lists those that have failed half way.
    pub is_whole: bool,
}

impl Package {
    /// From a line of [`RPM_FORMAT`]. A warning among those has more words.
    pub fn from_line(line: &str) -> Option<Self> {
        let [name, version] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            name: name.into(),
            version: version.into(),
            is_whole: true,
        })
    }

    /// Its name and version, as rpm and dnf take them.
    pub fn for_rpm(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }
}

/// For a record of drift, as in "openssl 3.0.8-1".
pub fn describe(found: &[Package]) -> String {
    let mut parts = Vec::new();
    for package in found {
        let state = if package.is_whole {
            ""
        } else {
            ", half installed"
        };
        parts.push(format!("{} {}{state}", package.name, package.version));
    }
    if parts.is_empty() {
        return "not installed".into();
    }
    parts.join("; ")
}

/// An image of no known family is taken for one of Amazon's.
pub fn manager(host: &Host) -> PackageManager {
    host.family()
        .map_or(PackageManager::Dnf, |family| family.packages)
}

/// The packages that an entry of `packages` stands for: by their name and any version, or else by what they provide.
pub fn find(host: &Host, entry: &str) -> Result<Vec<Package>> {
    match manager(host) {
        PackageManager::Apt => find_debs(host, entry),
        PackageManager::Dnf if !host.runs_programs() => Ok(Vec::new()),
        PackageManager::Dnf => {
            let by_name = query_rpm(host, &[entry])?;
            if by_name.is_empty() {
                query_rpm(host, &["--whatprovides", entry])
            } else {
                Ok(by_name)
            }
        }
    }
}

/// The packages of just this name. rpm can have several versions of one.
pub fn named(host: &Host, name: &str) -> Result<Vec<Package>> {
    let mut found = find(host, name)?;
    found.retain(|package| package.name == name);
    Ok(found)
}

/// Those of `entries` that no whole package stands for.
pub fn missing(host: &Host, entries: &[String]) -> Result<Vec<String>> {
    // One call settles the usual case.
    if manager(host) == PackageManager::Dnf && host.runs_programs() {
        let all = Command::new(["rpm", "--query", "--quiet"]).args(entries);
        if host.execute(&all, None)?.succeeded() {
            return Ok(Vec::new());
        }
    }
    let mut missing = Vec::new();
    for entry in entries {
        if !find(host, entry)?.iter().any(|package| package.is_whole) {
            missing.push(entry.clone());
        }
    }
    Ok(missing)
}

/// Every package of the database. Where that is missing, rpm and dpkg list nothing and call it no error.
pub fn all(host: &Host) -> Result<Vec<Package>> {
    let found = match manager(host) {
        PackageManager::Apt => {
            let stanzas = dpkg_stanzas(host)?;
            stanzas.iter().filter_map(|it| present_deb(it)).collect()
        }
        // Checking each header's signature would take most of the time.
        PackageManager::Dnf => query_rpm(host, &["--nodigest", "--nosignature", "--all"])?,
    };
    if found.is_empty() {
        let message = "the package database is missing or empty, so what is installed is not known; use an image that has it";
        return Err(Failure::new(Code::ToolFailed, message));
    }
    Ok(found)
}

/// The paths of the installed package of this name, if there is one.
pub fn installed_paths(host: &Host, name: &str) -> Result<BTreeSet<String>> {
    if named(host, name)?.is_empty() {
        return Ok(BTreeSet::new());
    }
    let command = match manager(host) {
        PackageManager::Dnf => Command::new(["rpm", "--query", "--queryformat", RPM_PATHS, name]),
        PackageManager::Apt => Command::new(["dpkg", "--listfiles", name]),
    };
    Ok(listed_paths(host, &command)?.into_iter().collect())
}

/// The lines of a program's output that are absolute paths.
pub fn listed_paths(host: &Host, command: &Command) -> Result<Vec<String>> {
    let output = whole_output(host, command)?;
    let paths = output.lines().filter(|line| line.starts_with('/'));
    Ok(paths.map(String::from).collect())
}

/// Fails if the program does, or if the start of its output is lost.
pub fn whole_output(host: &Host, command: &Command) -> Result<String> {
    let finished = host.succeed(command, None)?;
    if finished.is_cut() {
        let message = format!("`{command}` prints more than can be examined; split the package");
        return Err(Failure::new(Code::ToolFailed, message));
    }
    Ok(finished.output)
}

/// rpm exits with 1 both for a package that it lacks and for a database that it cannot read.
fn query_rpm(host: &Host, words: &[&str]) -> Result<Vec<Package>> {
    let mut command =
        Command::new(["rpm", "--query", "--queryformat", RPM_FORMAT]).args(words.iter().copied());
    command.env.push(("LC_ALL".into(), "C".into()));
    let finished = host.execute(&command, None)?;
    let lines = finished.output.lines();
    // It passes over a damaged entry with an error, and exits with 0.
    if finished.code().is_none() || finished.output.contains("error:") {
        return Err(finished.failure(Code::ToolFailed, "reading rpm's database"));
    }
    if finished.succeeded() {
        return Ok(lines.filter_map(Package::from_line).collect());
    }
    Ok(Vec::new())
}

fn field<'a>(stanza: &'a str, name: &str) -> &'a str {
    let mut lines = stanza.lines();
    lines.find_map(|it| it.strip_prefix(name)).unwrap_or("")
}

/// One for each package. A dpkg that is cut off leaves its newest ones in numbered files, which it reads next time.
fn dpkg_stanzas(host: &Host) -> Result<Vec<String>> {
    let mut files = vec!["/var/lib/dpkg/status".to_owned()];
    for name in host.root.list(DPKG_JOURNAL)? {
        if name.parse::<u32>().is_ok() {
            files.push(format!("{DPKG_JOURNAL}/{name}"));
        }
    }
    let mut stanzas = BTreeMap::new();
    for file in files {
        let text = host.root.read_text(&file)?;
        for stanza in text.iter().flat_map(|text| text.split("\n\n")) {
            let key = [field(stanza, "Package: "), field(stanza, "Architecture: ")].join(":");
            stanzas.insert(key, stanza.to_owned());
        }
    }
    Ok(stanzas.into_values().collect())
}

fn find_debs(host: &Host, entry: &str) -> Result<Vec<Package>> {
    let (wanted, wanted_version) = match entry.split_once('=') {
        Some((name, version)) => (name, Some(version)),
        None => (entry, None),
    };
    let mut found = Vec::new();
    for stanza in dpkg_stanzas(host)? {
        let field = |name| field(&stanza, name);
        let name = field("Package: ");
        let is_named = match wanted.split_once(':') {
            Some(qualified) => qualified == (name, field("Architecture: ")),
            None => wanted == name,
        };
        let is_meant = match wanted_version {
            Some(version) => is_named && version == field("Version: "),
            None => {
                let mut provided = field("Provides: ").split(',');
                is_named || provided.any(|it| it.split_whitespace().next() == Some(wanted))
            }
        };
        if is_meant {
            found.extend(present_deb(&stanza));
        }
    }
    Ok(found)
}

/// `None` if nothing is left of it but its configuration. Source: dpkg(1), "Package states".
fn present_deb(stanza: &str) -> Option<Package> {
    let name = field(stanza, "Package: ");
    let state = field(stanza, "Status: ").rsplit(' ').next();
    if name.is_empty() || matches!(state, Some("not-installed" | "config-files")) {
        return None;
    }
    Some(Package {
        name: name.into(),
        version: field(stanza, "Version: ").into(),
        is_whole: state == Some("installed"),
    })
}
