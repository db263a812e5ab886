//! rpm and dnf of the recorded node. A package file is its name and version on one line, and then its paths.

use std::fs;

use nodeprep_manifest::layout::paths::PACKAGE_DOWNLOADS;

use super::recording::Recording;

pub fn answer(system: &Recording, words: &[&str]) -> (i32, String) {
    match *words {
        ["rpm", "--query", "--quiet", ref entries @ ..] => {
            let are_installed = entries.iter().all(|entry| find(system, entry).is_some());
            ((!are_installed).into(), String::new())
        }
        ["rpm", "--query", .., format, "--package", path] => {
            let file = system.read(path);
            let (identity, paths) = file.split_once('\n').unwrap();
            let shown = if format.contains("FILENAMES") {
                paths
            } else {
                identity
            };
            (0, format!("{shown}\n"))
        }
        ["rpm", "--query", "--queryformat", format, _] if format.contains("FILENAMES") => {
            (0, String::new())
        }
        ["rpm", "--query", .., entry] => match find(system, entry) {
            Some(line) => (0, line),
            None => (1, format!("package {entry} is not installed\n")),
        },
        ["rpm", "--test", ..] => (0, String::new()),
        ["rpm", "--upgrade", .., path] => {
            let file = system.read(path);
            let (name, version) = file.lines().next().unwrap().split_once(' ').unwrap();
            install(system, name, version);
            // rpm keeps a package whose last script has failed.
            if file.contains("/fails") {
                let warning = format!("warning: %post({name}) scriptlet failed, exit status 1");
                return (0, warning);
            }
            (0, String::new())
        }
        ["rpm", "--erase", "--allmatches", ref names @ ..] => {
            for name in names {
                system.state().packages.remove(*name).unwrap();
            }
            (0, String::new())
        }
        ["dnf", "install" | "reinstall", "-y", ref entries @ ..] => {
            for entry in entries.iter().filter(|word| !word.starts_with("--")) {
                let (name, version) = split(entry);
                let version = version.unwrap_or("1");
                if entries.contains(&"--downloadonly") {
                    let path = format!("{PACKAGE_DOWNLOADS}/{entry}.rpm");
                    system.append(&path, &format!("{name} {version}\n"));
                } else {
                    install(system, name, version);
                }
            }
            (0, String::new())
        }
        _ => panic!("no program answers to {words:?}"),
    }
}

fn split(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once('-') {
        Some((name, version)) if version.parse::<u32>().is_ok() => (name, Some(version)),
        _ => (entry, None),
    }
}

fn find(system: &Recording, entry: &str) -> Option<String> {
    let (name, wanted) = split(entry);
    let version = system.state().packages.get(name)?.clone();
    wanted
        .is_none_or(|wanted| wanted == version)
        .then(|| format!("{name} {version}\n"))
}

/// Each package brings its own configuration file.
fn install(system: &Recording, name: &str, version: &str) {
    system.state().packages.insert(name.into(), version.into());
    let path = format!("/etc/{name}.conf");
    system.append(&path, "");
    fs::write(system.path(&path), "the package's\n").unwrap();
}
