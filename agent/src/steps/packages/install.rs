//! Runs the package manager, and tries again unless it says that there is no such package.

use std::{cell::Cell, time::Duration};

use nodeprep_manifest::{image::PackageManager, report::Code};

use super::guard;
use crate::{
    Failure, Result,
    engine::{Action, Context, Subject, actions::display},
    platform::{Host, packages},
    sys::{Command, Finished},
};

/// For one command, with the time that dnf and yum wait for a lock by themselves.
const TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// An image's own first-boot update holds the lock for a minute or two.
const LOCK_RETRY: Duration = Duration::from_secs(180);
/// That update can also remove dnf's cache from under it, and a mirror can be busy.
/// Source: amazonlinux/amazon-linux-2023, issue 397.
const OTHER_RETRY: Duration = Duration::from_secs(30);
/// No attempt starts after this, which leaves the last one time to end inside EKS's 15 minutes.
const DEADLINE: Duration = Duration::from_secs(360);

/// How apt, dpkg, rpm, dnf and yum say that another is at work.
const LOCKED: [&str; 7] = [
    "Could not get lock",
    "Unable to lock",
    "locked by another process",
    "transaction lock",
    "Waiting for process with pid",
    "holding the yum lock",
    "metadata already locked",
];
/// How they say that no source has a package, or that version of it.
const NO_MATCH: [&str; 7] = [
    "Unable to locate package",
    "has no installation candidate",
    "' was not found",
    "No match for argument",
    "Unable to find a match",
    "No package ",
    "Not tolerating missing names",
];
/// How they say that a source was not read, so that it may have the package after all.
const SOURCE_UNREAD: [&str; 4] = [
    "Failed to fetch",
    "Failed to download metadata",
    "Ignoring repositories",
    // dnf5 5.4 starts the line of each failed download so, and says no more of a source that it skips.
    ">>> ",
];
/// How rpm, dnf and dnf5 say that a package's own script has failed. They may exit with 0 even so.
const SCRIPT_FAILED: [&str; 3] = [
    "scriptlet failed",
    "lua script failed",
    "Non-critical error in",
];
/// Enough of such a line to name the package.
const QUOTED_CHARS: usize = 200;
/// How dnf and dnf5 say that an exclusion is in the way.
const EXCLUDED: [&str; 2] = ["exclude filtering", "matches only excluded"];

/// The program that installs from the image's sources.
#[derive(Clone, Copy)]
pub enum Installer {
    Apt,
    Dnf,
    Yum,
}

impl Installer {
    pub fn of(host: &Host) -> Self {
        match packages::manager(host) {
            PackageManager::Apt => Self::Apt,
            PackageManager::Dnf if host.runs_programs() && !host.has_program("dnf") => Self::Yum,
            PackageManager::Dnf => Self::Dnf,
        }
    }

    pub fn manager(self) -> PackageManager {
        match self {
            Self::Apt => PackageManager::Apt,
            Self::Dnf | Self::Yum => PackageManager::Dnf,
        }
    }

    /// Its command, for packages that are still to be named.
    pub fn command(self, env: Vec<(String, String)>) -> Command {
        let words: &[&str] = match self {
            // A file of the manifest's stands, and nothing that the image has is removed to make room.
            Self::Apt => &[
                "apt-get",
                "install",
                "-y",
                "-q",
                "--no-install-recommends",
                "--no-remove",
                "-oDpkg::Options::=--force-confold",
            ],
            Self::Dnf => &["dnf", "install", "-y"],
            Self::Yum => &[
                "yum",
                "install",
                "-y",
                "--setopt=skip_missing_names_on_install=False",
            ],
        };
        Command {
            env,
            ..Command::new(words.iter().copied())
        }
    }

    /// The same for rpms that are installed already, whose scripts then run again.
    pub fn reinstall(self, env: Vec<(String, String)>) -> Command {
        let mut command = self.command(env);
        command.words[1] = "reinstall".into();
        command
    }

    /// Whether its packages are downloaded and examined first. Amazon Linux 2 takes none in an update.
    pub fn can_download_first(self) -> bool {
        match self {
            Self::Apt | Self::Dnf => true,
            Self::Yum => false,
        }
    }

    /// The option with which it installs an earlier version that is named. dnf needs none.
    pub fn to_downgrade(self) -> Option<&'static str> {
        match self {
            Self::Apt => Some("--allow-downgrades"),
            Self::Dnf | Self::Yum => None,
        }
    }
}

pub struct Install {
    installer: Installer,
    command: Command,
    reads_sources: bool,
    /// Whether dnf is kept from the packages of the kernel, kubelet and containerd.
    is_guarded: bool,
    /// Whether it fails with a package's own script.
    is_strict: bool,
}

impl Install {
    /// One that may fetch packages.
    pub fn new(installer: Installer, mut command: Command, is_under_pods: bool) -> Self {
        // Ubuntu's needrestart would otherwise restart services as it sees fit.
        // Source: needrestart(1), `NEEDRESTART_SUSPEND`.
        let quiet = [
            ("LC_ALL", "C"),
            ("DEBIAN_FRONTEND", "noninteractive"),
            ("NEEDRESTART_SUSPEND", "1"),
        ];
        command
            .env
            .extend(quiet.map(|(name, value)| (name.into(), value.into())));
        command.timeout = TIMEOUT;
        command.is_parsed = true;
        Self {
            installer,
            command,
            reads_sources: true,
            is_guarded: is_under_pods,
            is_strict: is_under_pods,
        }
    }

    /// One that touches only the packages that it names, and needs no network.
    pub fn of_local(installer: Installer, command: Command) -> Self {
        Self {
            reads_sources: false,
            ..Self::new(installer, command, false).strict()
        }
    }

    /// The same once its packages are downloaded. apt must not then learn of others, while dnf may have lost its cache.
    pub fn after_download(self) -> Self {
        Self {
            reads_sources: self.installer.manager() == PackageManager::Dnf,
            ..self
        }
    }

    pub fn strict(self) -> Self {
        Self {
            is_strict: true,
            ..self
        }
    }

    /// Also says for how long a failure is worth retrying.
    fn attempt(&self, context: &Context, retry_for: &Cell<Duration>) -> Result<()> {
        retry_for.set(Duration::ZERO);
        let mut output = match self.installer {
            Installer::Apt if self.reads_sources => self.prepare_apt(context)?,
            Installer::Apt | Installer::Dnf | Installer::Yum => String::new(),
        };
        let finished = self.run_guarded(context)?;
        output += &finished.output;
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
        let mut name = format!("`{}`", self.command);
        // Another attempt would find it installed, and pass.
        if self.is_strict {
            check_scripts(&finished, &name)?;
        }
        if finished.succeeded() {
            return Ok(());
        }
        if self.is_guarded && says(&EXCLUDED) {
            let failure = guard::refusal("the kernel, kubelet, containerd or a locked package");
            return Err(failure.with_output(&finished.tail()));
        }
        if says(&LOCKED) {
            retry_for.set(LOCK_RETRY);
            name = format!("another program holds the package manager's lock, and {name}");
        } else if self.reads_sources && (!says(&NO_MATCH) || says(&SOURCE_UNREAD)) {
            retry_for.set(OTHER_RETRY);
        }
        Err(finished.failure(Code::ToolFailed, &name))
    }

    /// Gives apt's output. Neither command has to work: one source may be out of reach, and the installation says what matters.
    fn prepare_apt(&self, context: &Context) -> Result<String> {
        let host = context.host;
        let run = |words: &[&str]| {
            let command = Command {
                words: words.iter().map(ToString::to_string).collect(),
                ..self.command.clone()
            };
            host.execute(&command, Some(context.step))
        };
        if !host.root.list(packages::DPKG_JOURNAL)?.is_empty() {
            run(&["dpkg", "--force-confold", "--configure", "--pending"])?;
        }

        Ok(run(&["apt-get", "update", "-q"])?.output)
    }

    fn run_guarded(&self, context: &Context) -> Result<Finished> {
        let mut command = self.command.clone();
        if self.is_guarded && self.installer.manager() == PackageManager::Dnf {
            command.words.push(guard::dnf_exclusion());
        }
        context.host.execute(&command, Some(context.step))
    }
}

/// Fails unless the output of the command called `name` shows that no package's own script has failed.
fn check_scripts(finished: &Finished, name: &str) -> Result<()> {
    let is_failure = |line: &&str| SCRIPT_FAILED.iter().any(|phrase| line.contains(phrase));
    let message = match finished.output.lines().find(is_failure) {
        Some(line) => {
            let start: String = line.chars().take(QUOTED_CHARS).collect();
            format!("a package's own script failed in {name}\n{start}")
        }
        None if finished.is_cut() => {
            format!("{name} printed too much to tell whether a package's own script failed")
        }
        None => return Ok(()),
    };
    Err(Failure::new(Code::ToolFailed, message).with_output(&finished.tail()))
}

/// Runs `command` with the `option` by which it changes nothing.
pub fn dry_run(host: &Host, command: &Command, option: &str) -> Result<Finished> {
    let mut command = command.clone();
    // dpkg takes no option after a name.
    command.words.insert(1, option.into());
    command.env.push(("LC_ALL".into(), "C".into()));
    host.execute(&command, None)
}

/// The names in the output of a dry run. Source: apt-get(8), `--simulate`.
pub fn apt_would_install(tried: &Finished) -> impl Iterator<Item = &str> {
    let lines = tried.output.lines();
    lines.filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
}

display!(Install, |it| "run {}", it.command);

impl Action for Install {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let retry_for = Cell::default();
        let attempt = || self.attempt(context, &retry_for);
        context.host.retry(
            self.command.program(),
            FIRST_PAUSE,
            attempt,
            |_: &Failure, attempts| {
                attempts.since_first_failure < retry_for.get() && attempts.since_start < DEADLINE
            },
        )
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Run(&self.command)
    }
}
