//! Has sshd and sudo judge their own configuration: as it is, or as it would be with some files changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use nodeprep_manifest::{layout::paths, report::Code, sections::file_edits::Dialect};

use super::Host;
use crate::{
    Failure, Result,
    sys::{Command, Finished},
};

/// Debian's sshd tests nothing without this. Its unit creates it, and may not have run.
const PRIVILEGE_SEPARATION: &str = "/run/sshd";

/// A program that can test its configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Sshd,
    Sudo,
}

/// A file as it is about to be.
pub struct Candidate {
    pub path: String,
    /// `None` if it is to go.
    pub content: Option<Vec<u8>>,
}

impl Program {
    /// The one that tests the file at `path`.
    pub fn of(path: &str) -> Option<Self> {
        match Dialect::of(path) {
            Dialect::Sshd => Some(Self::Sshd),
            Dialect::Sudoers => Some(Self::Sudo),
            Dialect::Plain | Dialect::SshClient | Dialect::Systemd => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Sshd => "sshd",
            Self::Sudo => "visudo",
        }
    }

    /// The directory of its main file, and that file's name.
    fn home(self) -> (&'static str, &'static str) {
        match self {
            Self::Sshd => ("/etc/ssh", "sshd_config"),
            Self::Sudo => ("/etc", "sudoers"),
        }
    }

    fn main_file(self) -> String {
        let (directory, name) = self.home();
        format!("{directory}/{name}")
    }

    /// The name of `path`, if that is in the directory of drop-ins.
    fn drop_in_name(self, path: &str) -> Option<&str> {
        let name = path.strip_prefix(&self.main_file())?.strip_prefix(".d/")?;
        (!name.contains('/')).then_some(name)
    }

    /// The paths in its directory of drop-ins, sorted.
    pub fn drop_ins(self, host: &Host) -> Result<Vec<String>> {
        let directory = format!("{}.d", self.main_file());
        let names = host.root.list(&directory)?.into_iter();
        Ok(names.map(|name| format!("{directory}/{name}")).collect())
    }

    /// Whether `path` is its main file, or lies among its drop-ins.
    pub fn is_home_of(self, path: &str) -> bool {
        path == self.main_file() || self.drop_in_name(path).is_some()
    }

    /// Whether `path` is its main file, or named as its drop-ins are. Source: sudoers(5), "Including other files".
    pub fn reads(self, path: &str) -> bool {
        match (self, self.drop_in_name(path)) {
            (_, None) => path == self.main_file(),
            (Self::Sshd, Some(name)) => name.ends_with(".conf"),
            (Self::Sudo, Some(name)) => !name.contains('.') && !name.ends_with('~'),
        }
    }

    pub fn is_on(self, host: &Host) -> bool {
        host.has_program(self.name())
    }

    /// For the end of a step's summary, on a node that lacks it.
    pub fn absence(self) -> String {
        format!("; the node has no {} to test with", self.name())
    }

    /// What is observed of an item whose configuration it rejects.
    pub fn rejection(self) -> String {
        format!("{} rejects its configuration", self.name())
    }

    /// Tests the file at `path`, with all that it includes.
    fn test(self, host: &Host, path: &str) -> Result<Finished> {
        match self {
            Self::Sshd => sshd(host, Command::new(["sshd", "-t", "-f", path])),
            // With `-f` it does not insist on mode 0440, which sudo itself does not.
            Self::Sudo => host.execute(&Command::new(["visudo", "-c", "-f", path]), None),
        }
    }

    fn verdict(self, finished: &Finished, what: &str) -> Result<()> {
        if finished.succeeded() {
            return Ok(());
        }
        let name = format!("{what}; correct what it names. `{}`", self.name());
        Err(finished.failure(Code::ToolFailed, &name))
    }
}

/// For a plan: the test of the files at `paths`.
pub fn describe<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    let programs: BTreeSet<Program> = paths.filter_map(Program::of).collect();
    let names: Vec<&str> = programs.into_iter().map(Program::name).collect();
    format!("have {} test the new configuration", names.join(" and "))
}

/// Fails if the program rejects the configuration that the node has. Without the program, nothing reads that.
pub fn test_in_place(host: &Host, program: Program) -> Result<()> {
    let main = program.main_file();
    if !program.is_on(host) || !host.root.exists(&main) {
        return Ok(());
    }
    program.verdict(&program.test(host, &main)?, &program.rejection())
}

/// Fails if a program rejects the configuration that it would have with all of `candidates`. No file of its changes.
pub fn test_candidates(host: &Host, step: &str, candidates: &[Candidate]) -> Result<()> {
    for program in [Program::Sshd, Program::Sudo] {
        let is_its = |it: &&Candidate| Program::of(&it.path) == Some(program);
        let its: Vec<&Candidate> = candidates.iter().filter(is_its).collect();
        if its.is_empty() || !program.is_on(host) {
            continue;
        }
        let copy = format!("{}/{step}", paths::CONFIG_TRIALS);
        // The copy may hold secrets, and must not hold what a killed run left.
        let clear = || -> Result<()> {
            host.root.make_private_dir(paths::CONFIG_TRIALS)?;
            let real = host.root.make_dirs(&copy)?;
            fs::remove_dir_all(real).map_err(Failure::io("remove", &copy))
        };
        clear()?;
        let verdict = test_copy(host, program, &copy, &its);
        clear()?;
        verdict?;
    }
    Ok(())
}

/// Lays the whole configuration out under `copy`, since a file may be right or wrong only together with the others.
fn test_copy(host: &Host, program: Program, copy: &str, candidates: &[&Candidate]) -> Result<()> {
    let main = program.main_file();
    let mut files = BTreeMap::new();
    for path in program.drop_ins(host)?.into_iter().chain([main.clone()]) {
        if host.root.metadata(&path).is_some_and(|it| it.is_file()) {
            files.insert(path.clone(), host.root.read(&path)?);
        }
    }
    for Candidate { path, content } in candidates {
        files.insert(path.clone(), content.clone());
    }
    let mut to_test = Vec::new();
    let mut includes_drop_ins = false;
    if let Some(Some(content)) = files.get_mut(&main) {
        let text = String::from_utf8_lossy(content);
        let redirected = redirect_includes(&text, program, copy);
        includes_drop_ins = redirected != text;
        *content = redirected.into();
        to_test.push(&main);
    }
    for Candidate { path, content } in candidates {
        let is_covered = *path == main || (includes_drop_ins && program.reads(path));
        if content.is_some() && !is_covered {
            to_test.push(path);
        }
    }
    for (path, content) in &files {
        if let Some(content) = content {
            host.root.write(&format!("{copy}{path}"), content, 0o600)?;
        }
    }
    let paths: Vec<&str> = candidates.iter().map(|it| it.path.as_str()).collect();
    let what = format!(
        "the change to {} was rejected, and not made",
        paths.join(", ")
    );
    for path in to_test {
        let mut finished = program.test(host, &format!("{copy}{path}"))?;
        finished.output = finished.output.replace(copy, "");
        program.verdict(&finished, &what)?;
    }
    Ok(())
}

/// Has a main file include the drop-ins under `copy`. It may name their directory relative to its own.
fn redirect_includes(text: &str, program: Program, copy: &str) -> String {
    let (directory, name) = program.home();
    let absolute = format!("{directory}/{name}.d");
    let redirect = |line: &str| {
        let keyword = line.trim_start().to_ascii_lowercase();
        if !["include", "#include", "@include"]
            .iter()
            .any(|it| keyword.starts_with(it))
        {
            return line.to_owned();
        }
        line.replace(&format!(" {name}.d"), &format!(" {absolute}"))
            .replace(&absolute, &format!("{copy}{absolute}"))
    };
    text.split_inclusive('\n').map(redirect).collect()
}

/// The lines of `sshd -T`: every setting in effect, if `options` came before all files.
pub fn sshd_settings(host: &Host, options: &[String]) -> Result<BTreeSet<String>> {
    let options = options.iter().flat_map(|option| ["-o", option]);
    let finished = sshd(host, Command::new(["sshd", "-T"]).args(options))?;
    Program::Sshd.verdict(&finished, &Program::Sshd.rejection())?;
    // Its warnings come with the settings, whose names are in lower case.
    let is_setting = |line: &&str| line.starts_with(|first: char| first.is_ascii_lowercase());
    let lines = finished.output.lines().filter(is_setting);
    Ok(lines.map(|line| line.trim_end().into()).collect())
}

/// Runs sshd in a mode that only tests. On a first boot, or while an image is built, it has never run, and has no keys.
fn sshd(host: &Host, mut command: Command) -> Result<Finished> {
    let is_host_key = |name: &String| name.starts_with("ssh_host_") && name.ends_with("_key");
    if !host.root.list("/etc/ssh")?.iter().any(is_host_key) {
        make_trial_key(host)?;
        command = command.args(["-h", paths::TRIAL_HOST_KEY]);
    }
    let finished = host.execute(&command, None)?;
    if finished.succeeded() || !finished.output.contains(PRIVILEGE_SEPARATION) {
        return Ok(finished);
    }
    host.root.make_dirs(PRIVILEGE_SEPARATION)?;
    host.execute(&command, None)
}

/// No server ever has this key. FIPS mode allows its type.
fn make_trial_key(host: &Host) -> Result<()> {
    let key = paths::TRIAL_HOST_KEY;
    // ssh-keygen writes the public half last.
    if !host.root.exists(&format!("{key}.pub")) {
        host.root.make_private_dir(paths::CONFIG_TRIALS)?;
        host.root.remove(key)?;
        let words = ["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", key];
        host.succeed(&Command::new(words), None)?;
    }
    Ok(())
}
