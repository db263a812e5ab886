//! The user's scripts.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    Problem, Secret,
    image::Image,
    problem::Problems,
    rules::{self, Verdict, expect, made_of},
    section::{Entry, Item, Section, if_optional, is_default},
    text::count,
};

/// How long one attempt of a script may be allowed, in seconds.
pub const TIMEOUT_SECONDS: RangeInclusive<u32> = 1..=86_400;

/// The most further attempts of a script.
pub const MAX_RETRIES: u32 = 100;

/// The most that a script may write to `$NODEPREP_LABELS`: room for a hundred of the longest labels.
pub const MAX_LABEL_BYTES: usize = 40_000;

/// Scripts, in the order in which they run within a phase.
#[derive(Clone, Copy)]
pub struct Scripts<'a>(pub &'a [Script]);

/// A script that runs as root before the node joins.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// Names it in the report and the journal.
    pub name: String,
    /// Its text.
    pub run: Arc<str>,
    /// How often it runs.
    pub when: When,
    /// Where in the boot it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Phase,
    /// A script that proves it worked, run on every boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The limit for one attempt.
    pub timeout_seconds: u32,
    /// Further attempts after a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Whether the node may join when it fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Further environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Environment variables whose values are secrets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_env: BTreeMap<String, Secret>,
    /// Whether the node reboots once the script has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot: bool,
    /// Whether running nodes run it when it changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub live: bool,
}

crate::string_enum! {
    /// How often a script runs.
    When {
        /// Until it has succeeded on this instance with this content.
        Once = "once",
        /// Until it has succeeded on this boot.
        EveryBoot = "every-boot",
    }
}

crate::string_enum! {
    /// Where in the boot a script runs.
    #[derive(Default)]
    Phase {
        /// Before every other step.
        Early = "early",
        /// While an image is built; on an image that lacks it, before the main scripts.
        Bake = "bake",
        /// After every other step but the services.
        #[default]
        Main = "main",
        /// Once kubelet has registered the Node, so outside the gate.
        Joined = "joined",
    }
}

impl Section for Scripts<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        let mut names = BTreeSet::new();
        for script in self.0 {
            problems.require(
                "scripts",
                names.insert(&script.name),
                "two scripts have one name",
            );
            let place = format!("scripts.{}", script.name.escape_debug());
            problems.check(&place, rules::entry_name(&script.name));
            problems.check(&place, text(&script.run));
            problems.each(&place, &script.check, text);
            problems.require(
                &place,
                TIMEOUT_SECONDS.contains(&script.timeout_seconds),
                "the timeout is out of range",
            );
            problems.require(
                &place,
                script.retries <= MAX_RETRIES,
                "there are too many retries",
            );
            problems.each(
                &place,
                script.env.keys().chain(script.secret_env.keys()),
                env_name,
            );
            problems.each(&place, script.env.values(), rules::plain_text);
            problems.check(&place, timing(script));
            problems.check(&place, liveness(script));
        }
    }

    fn step_names(&self) -> Vec<String> {
        self.0.iter().map(Script::step_name).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |script: &Script| {
            let Script {
                name, when, phase, ..
            } = script;
            let mut lines = count(script.run.lines().count(), "line");
            lines.extend(
                script
                    .secret_env
                    .values()
                    .map(|secret| format!(", with {secret}")),
            );
            if script.reboot {
                lines += ", then a reboot";
            }
            if script.live {
                lines += ", live";
            }
            let description = format!(
                "{name}: {lines}, {when}, {phase} phase{}",
                if_optional(script.optional)
            );
            Entry::named("script", name, script, description)
        };
        self.0.iter().map(entry).collect()
    }

    fn items(&self) -> Vec<Item> {
        let item = |script: &Script| {
            let expected = match script.check {
                Some(_) => format!("the check of the script {} passes", script.name),
                None => format!("the script {} has run; it has no check", script.name),
            };
            Item::new(script.step_name(), "", expected)
        };
        self.0.iter().map(item).collect()
    }

    fn secrets(&self) -> Vec<Secret> {
        self.0
            .iter()
            .flat_map(|script| script.secret_env.values())
            .cloned()
            .collect()
    }
}

/// What a script's phase rules out.
pub fn timing(script: &Script) -> Verdict {
    let is_once = script.when == When::Once;
    let (what, remedy) = match script.phase {
        _ if script.reboot && !is_once => (
            "reboots on every boot, so it would never join",
            "set `when = \"once\"`",
        ),
        Phase::Joined if script.reboot => (
            "would reboot a node that has pods",
            "use the `main` or `early` phase",
        ),
        Phase::Bake if script.reboot => (
            "cannot reboot an image",
            "remove `reboot`; a new node boots anyway",
        ),
        Phase::Bake if !is_once => (
            "is baked, so it cannot run on every boot",
            "set `when = \"once\"`",
        ),
        Phase::Bake if !script.secret_env.is_empty() => (
            "could leave its secret in the image",
            "use the `main` phase",
        ),
        _ => return Ok(()),
    };
    Err(Problem::new(
        format!("the script `{}` {what}", script.name.escape_debug()),
        remedy,
    ))
}

/// What a script must be, to run on a node that has pods.
pub fn liveness(script: &Script) -> Verdict {
    if !script.live {
        return Ok(());
    }
    let (what, remedy) = if script.check.is_none() {
        (
            "has no `check`, so nothing would prove it",
            "add a `check` that fails unless its work is there",
        )
    } else if script.reboot {
        (
            "would reboot a node that has pods",
            "remove `reboot`, or `live`",
        )
    } else if script.phase == Phase::Bake {
        (
            "belongs to the image, which no update changes",
            "use the `main` phase, or remove `live`",
        )
    } else {
        return Ok(());
    };
    Err(Problem::new(
        format!("the live script `{}` {what}", script.name.escape_debug()),
        remedy,
    ))
}

/// A script's text.
pub fn text(text: &str) -> Verdict {
    if text.trim().is_empty() {
        return Err(Problem::new(
            "the script is empty",
            "write its commands, or remove it",
        ));
    }
    if text.trim_end().contains('\r') && !text.trim_end().contains('\n') && text.starts_with('#') {
        return Err(Problem::new(
            "the script's lines end in CR alone, which makes it one comment",
            "save it with LF or CRLF line ends",
        ));
    }
    if text
        .lines()
        .next()
        .is_some_and(|line| line.trim_end() == "#!")
    {
        return Err(Problem::new(
            "the `#!` line names no interpreter",
            "write `#!/bin/bash`, or remove the line",
        ));
    }
    rules::plain_text(text)
}

/// The name of a script's environment variable.
pub fn env_name(name: &str) -> Verdict {
    let holds = made_of(name, "_") && name.starts_with(|c: char| !c.is_ascii_digit());
    expect(
        holds,
        name,
        "a variable name",
        "use letters, digits and `_`, with no digit first",
    )?;
    expect(
        !name.starts_with("NODEPREP_"),
        name,
        "free: the agent sets the `NODEPREP_` variables",
        "choose another name",
    )
}

/// What a script wrote to `$NODEPREP_LABELS`: lines of `key=value`.
///
/// An error gives the line's number but not its text, which a secret may have strayed into.
pub fn labels(bytes: &[u8]) -> Result<BTreeMap<String, String>, Problem> {
    if bytes.len() > MAX_LABEL_BYTES {
        return Err(Problem::new(
            format!("$NODEPREP_LABELS is over {MAX_LABEL_BYTES} bytes"),
            "write fewer",
        ));
    }
    let label = |(index, line): (usize, &str)| {
        let refuse = |remedy: String| {
            Problem::new(
                format!("line {} of $NODEPREP_LABELS is no label", index + 1),
                remedy,
            )
        };
        let (key, value) = line
            .split_once('=')
            .ok_or_else(|| refuse("write one `key=value` on each line".into()))?;
        let key = key.trim();
        let value = value.trim();
        rules::label_key(key)
            .map_err(|problem| refuse(format!("for its key, {}", problem.remedy)))?;
        rules::label_value(value)
            .map_err(|problem| refuse(format!("for its value, {}", problem.remedy)))?;
        Ok((key.to_owned(), value.to_owned()))
    };
    let written = crate::text::decode(bytes)?;
    written
        .lines()
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
        .map(label)
        .collect()
}

impl Script {
    /// The name of its step.
    pub fn step_name(&self) -> String {
        format!("script:{}", self.name)
    }

    /// Whether its text or its variables name the file at `path`, or the folder that it is in, as in `/opt/vendor/*.rpm`.
    pub fn names_file(&self, path: &str) -> bool {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let names = |text: &str| {
            mentions(text, path) || (!folder.is_empty() && mentions_folder(text, folder))
        };
        names(&self.run) || self.env.values().any(|value| names(value))
    }

    /// The most seconds that it can take on one boot. A check follows each attempt, and runs again before the gate opens.
    pub fn longest_seconds(&self) -> u64 {
        let attempts = u64::from(self.retries) + 1;
        let checks = u64::from(self.check.is_some());
        u64::from(self.timeout_seconds) * (attempts * (1 + checks) + checks)
    }
}

fn is_in_path(c: char) -> bool {
    c.is_alphanumeric() || "/-_.+".contains(c)
}

/// What follows each place where a path in `text` starts with `start`. `${ROOT}/etc` and `file:///etc` count.
fn after_each<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.match_indices(start).filter_map(|(at, _)| {
        let before = &text[..at];
        let word = before.rsplit(|c| !is_in_path(c)).next()?;
        let is_after_variable = before[..at - word.len()].ends_with('$');
        // An option's letter, as in `-f/etc/a`, is no folder either.
        let is_inside_path = word.contains(|c: char| c.is_alphanumeric())
            && !word.starts_with('-')
            && !is_after_variable;
        (!is_inside_path).then_some(&text[at + start.len()..])
    })
}

fn mentions(text: &str, path: &str) -> bool {
    after_each(text, path).any(|rest| !rest.starts_with(is_in_path))
}

/// The folder itself, or files in it by a pattern or a variable.
fn mentions_folder(text: &str, folder: &str) -> bool {
    after_each(text, folder).any(|rest| {
        let Some(inside) = rest.strip_prefix('/') else {
            return !rest.starts_with(is_in_path);
        };
        let after_name = inside.trim_start_matches(|c| c != '/' && is_in_path(c));
        let has_name = after_name.len() < inside.len();
        !has_name || after_name.starts_with(['*', '?', '[', '{', '$'])
    })
}
