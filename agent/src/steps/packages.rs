//! Installs packages with the image's own manager.

use std::{
    collections::BTreeSet,
    fmt,
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::report::Code;

use super::{Context, files, proxy};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Command, Host, Root, process::Finished},
};

/// An image's own first-boot update holds the lock for a minute or two.
const LOCK_WAIT: Duration = Duration::from_secs(180);
/// For one command, with the time that dnf and yum wait for a lock by themselves.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How apt, dpkg, rpm, dnf and yum say that another is at work.
const LOCK_WORDS: [&str; 7] = [
    "Could not get lock",
    "Unable to lock",
    "locked by another process",
    "transaction lock",
    "Waiting for process with pid",
    "holding the yum lock",
    "metadata already locked",
];

/// Packages that are missing, and the command that installs them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Installation {
    command: Command,
    is_apt: bool,
}

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, wanted) = (context.host, &context.manifest().packages);
    if wanted.is_empty() {
        return Ok(Plan::default());
    }
    let is_apt = host.distribution().iter().any(|name| name == "debian" || name == "ubuntu");
    let missing = if is_apt { missing_debs(&host.root, wanted) } else { missing_rpms(host, wanted)? };
    let mut plan = Plan::about(format!("install {}", wanted.join(", ")));
    plan.in_place = missing.len() < wanted.len();
    if missing.is_empty() {
        return Ok(plan);
    }
    let words: &[&str] = match is_apt {
        // A file of the manifest's stands, and nothing that the image has is removed to make room.
        true => &[
            "apt-get",
            "install",
            "-y",
            "-q",
            "--no-install-recommends",
            "--no-remove",
            "-oDpkg::Options::=--force-confold",
        ],
        false if host.is_live() && Command::new(["dnf"]).locate().is_err() => {
            &["yum", "install", "-y", "--setopt=skip_missing_names_on_install=False"]
        }
        false => &["dnf", "install", "-y"],
    };
    let mut env = proxy::environment(context, &mut plan)?;
    // Ubuntu's needrestart would otherwise restart services as it sees fit.
    env.extend(
        [("LC_ALL", "C"), ("DEBIAN_FRONTEND", "noninteractive"), ("NEEDRESTART_SUSPEND", "1")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    let command = Command { env, timeout: TIMEOUT, ..Command::new(words.iter().copied()).args(missing) };
    plan.actions.extend((!context.manifest().files.is_empty()).then(|| Action::Mark(files::RECHECK.into())));
    plan.push(Action::Install(Installation { command, is_apt }.into()));
    Ok(plan)
}

fn missing_debs<'a>(root: &Root, wanted: &'a [String]) -> Vec<&'a String> {
    let status = root.peek("/var/lib/dpkg/status").unwrap_or_default();
    let mut installed = BTreeSet::new();
    for stanza in status.split("\n\n") {
        let field = |name| stanza.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        if field("Status: ").ends_with(" installed") {
            let (name, architecture) = (field("Package: "), field("Architecture: "));
            for name in [name.to_owned(), format!("{name}:{architecture}")] {
                installed.extend([format!("{name}={}", field("Version: ")), name]);
            }
            let provided = field("Provides: ").split(',').filter_map(|entry| entry.split_whitespace().next());
            installed.extend(provided.map(Into::into));
        }
    }
    wanted.iter().filter(|name| !installed.contains(*name)).collect()
}

fn missing_rpms<'a>(host: &Host, wanted: &'a [String]) -> Result<Vec<&'a String>> {
    if !host.is_live() {
        return Ok(wanted.iter().collect());
    }
    let finds = |command: Command| Ok::<_, Failure>(command.run(None)?.succeeded());
    let query = Command::new(["rpm", "--query", "--quiet"]);
    let mut missing = Vec::new();
    if !finds(query.clone().args(wanted))? {
        for name in wanted {
            if !finds(query.clone().args([name]))? && !finds(query.clone().args(["--whatprovides", name]))? {
                missing.push(name);
            }
        }
    }
    Ok(missing)
}

impl Installation {
    pub(crate) fn perform(&self, host: &Host, step: &str) -> Result<()> {
        let deadline = Instant::now() + LOCK_WAIT;
        let run = |command: &Command| loop {
            let finished = command.run(Some(step))?;
            if finished.succeeded() || !is_locked_out(&finished) {
                return Ok(finished);
            }
            if Instant::now() > deadline {
                let name = format!("another program has held the package manager's lock for minutes, so `{command}`");
                return Err(finished.failure(Code::ToolFailed, &name));
            }
            tracing::info!(step, "{step}: waiting for the package manager's lock");
            sleep(Duration::from_secs(2));
        };
        if self.is_apt {
            let beside =
                |words: &[&str]| Command { words: Vec::new(), ..self.command.clone() }.args(words.iter().copied());
            // Neither has to work: one source may be out of reach, and the installation says what matters.
            if !host.root.list("/var/lib/dpkg/updates")?.is_empty() {
                run(&beside(&["dpkg", "--force-confold", "--configure", "--pending"]))?;
            }
            run(&beside(&["apt-get", "update", "-q"]))?;
        }
        let finished = run(&self.command)?;
        if finished.succeeded() {
            Ok(())
        } else {
            Err(finished.failure(Code::ToolFailed, &format!("`{}`", self.command)))
        }
    }
}

fn is_locked_out(finished: &Finished) -> bool {
    let tail = finished.tail();
    LOCK_WORDS.iter().any(|words| tail.contains(words))
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run {}", self.command)
    }
}
