//! Reads one `[[node.scripts]]` entry, and warns of the ways in which scripts fail unseen.

use nodeprep_manifest::{MAX_MANIFEST_BYTES, Phase, Problem, Script, When, sections, text};

use super::{
    credentials,
    diagnostics::{Diagnostics, Place},
    tree::Node,
    values,
};
use crate::files;

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
/// How long EKS waits for a node to join.
const JOIN_SECONDS: u64 = 900;

/// Whether the entry only drops an earlier script, with `run = false`.
pub fn is_dropped(entry: &Node) -> bool {
    entry.get("run").or(entry.get("file")).is_none() && entry.raw("run").or(entry.raw("file")).is_some()
}

/// `None` if the entry is mistaken or dropped.
pub fn read(entry: &Node, found: &mut Diagnostics) -> Option<Script> {
    let source = entry.get("run").or(entry.get("file"));
    let is_dropped = is_dropped(entry);
    let name = entry.text("name").unwrap_or("(unnamed)");
    for (key, is_missing, remedy) in [
        ("name", entry.get("name").is_none(), "add `name = \"...\"`".into()),
        ("run", source.is_none() && !is_dropped, "add `run`, or `file`".into()),
        (
            "when",
            entry.get("when").is_none() && !is_dropped,
            format!("say how often it runs: when = {}", quoted(When::WORDS)),
        ),
    ] {
        if is_missing {
            found.error(entry.at, Problem::new(format!("the script `{name}` has no `{key}`"), remedy));
        }
    }
    let source = source?;
    let run = match entry.text("file") {
        Some(file) => {
            let bytes = files::read(&found.path_from(source.at, file), MAX_MANIFEST_BYTES);
            let checked = |bytes: Vec<u8>| {
                text::decode(&bytes)
                    .and_then(|run| sections::scripts::text(&run).and(credentials::check(run.as_bytes())).map(|()| run))
                    .map_err(|problem| problem.at(file))
            };
            found.check(source.at, bytes.and_then(checked))?
        }
        None => source.as_text()?.to_owned(),
    };
    lint(name, &run, source.at, found);
    if let Some(check) = entry.text("check") {
        lint(name, check, entry.place_of("check"), found);
    }
    let timeout_seconds =
        entry.text("timeout").and_then(|timeout| values::seconds(timeout).ok()).unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let retries = entry.number("retries").unwrap_or(0);
    let longest = u64::from(timeout_seconds) * (u64::from(retries) + 1);
    let phase = entry.parsed("phase").unwrap_or_default();
    if longest > JOIN_SECONDS && !matches!(phase, Phase::Joined | Phase::Bake) {
        let what =
            format!("the script `{name}` may take {} minutes, and EKS gives a node 15 to join", longest.div_ceil(60));
        found.warn(
            entry.get("timeout").map_or(entry.place_of("retries"), |timeout| timeout.at),
            Problem::new(what, "shorten `timeout`, or bake slow work into the image"),
        );
    }
    let secret = |(name, value): (&String, &Node)| Some((name.clone(), super::reference(value, found)?));
    let secret_env = entry.entries("env").filter(|(_, value)| value.as_text().is_none()).filter_map(secret).collect();
    let script = Script {
        name: entry.string("name")?,
        run,
        when: entry.parsed("when")?,
        phase,
        check: entry.string("check"),
        timeout_seconds,
        retries,
        optional: entry.flag("required") == Some(false),
        env: entry.string_map("env"),
        secret_env,
        reboot: entry.flag("reboot") == Some(true),
    };
    found.check(
        entry.get("reboot").map_or(entry.place_of("phase"), |reboot| reboot.at),
        sections::scripts::timing(&script),
    );
    Some(script)
}

fn quoted(words: &[&str]) -> String {
    words.iter().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(" or ")
}

fn lint(name: &str, script: &str, at: Place, found: &mut Diagnostics) {
    let mut warn =
        |what: &str, remedy: &str| found.warn(at, Problem::new(format!("the script `{name}` {what}"), remedy));
    let Some(interpreter) = script.lines().next().and_then(|line| line.strip_prefix("#!")) else {
        if script.trim_start().starts_with("#!") {
            warn("has a `#!` line that is not at its very start, so bash will run it", "remove the space before `#!`");
        }
        return;
    };
    let words: Vec<&str> = interpreter.split_whitespace().collect();
    if !words.iter().any(|word| matches!(word.rsplit('/').next(), Some("sh" | "bash" | "dash" | "ksh" | "zsh" | "ash")))
    {
        return;
    }
    if words.len() > 2 && !words[1].starts_with("-S") {
        warn(
            "has several arguments in its `#!` line, which reach the interpreter as one and make it fail",
            "move the options into a `set` line",
        );
    }
    let code = || script.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let set_commands =
        code().flat_map(|line| line.split(';')).filter_map(|command| command.trim().strip_prefix("set "));
    let options: Vec<&str> = set_commands.flat_map(str::split_whitespace).chain(words).collect();
    let stops = |option: &&str| {
        *option == "errexit" || (option.starts_with('-') && !option.starts_with("--") && option.contains('e'))
    };
    if !options.iter().any(stops) {
        warn(
            "has no `set -e`, so it passes whenever its last command does",
            "add `set -eo pipefail`, or remove the `#!` line to get that by default",
        );
    } else if !options.contains(&"pipefail")
        && code().any(|line| line.contains(" | ") && (line.contains("curl ") || line.contains("wget ")))
    {
        warn(
            "pipes a download without `pipefail`, so a failed one goes unseen",
            "add `set -o pipefail`, or remove the `#!` line to get that by default",
        );
    }
}
