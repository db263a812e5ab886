//! Reads one `[[node.scripts]]` entry, and warns of the ways in which scripts fail unseen.

use nodeprep_manifest::{MAX_MANIFEST_BYTES, Phase, Problem, Script, When, sections, text};

use super::{field::Field, keys::ScriptKeys, secrets, values};
use crate::{
    credentials,
    diagnostics::{Diagnostics, Place},
    files,
};

/// How long EKS waits for a node to join.
const JOIN_SECONDS: u64 = 900;

/// Whether the entry only drops an earlier script, with `run = false`.
pub fn is_dropped(entry: Field<ScriptKeys>) -> bool {
    entry.run().given().or(entry.file().given()).is_none() && entry.run().written().or(entry.file().written()).is_some()
}

/// `None` if the entry is mistaken or dropped.
pub fn read(entry: Field<ScriptKeys>, found: &mut Diagnostics) -> Option<Script> {
    let source = entry.run().given().or(entry.file().given());
    let is_dropped = is_dropped(entry);
    let name = entry.name().text().unwrap_or("(unnamed)");
    for (key, is_missing, remedy) in [
        ("name", !entry.name().is_given(), "add `name = \"...\"`".into()),
        ("run", source.is_none() && !is_dropped, "add `run`, or `file`".into()),
        (
            "when",
            !entry.when().is_given() && !is_dropped,
            format!("say how often it runs: when = {}", quoted(When::WORDS)),
        ),
    ] {
        if is_missing {
            found.error(entry.at(), Problem::new(format!("the script `{name}` has no `{key}`"), remedy));
        }
    }
    let source = source?;
    let run = match entry.file().text() {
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
    if let Some(check) = entry.check().text() {
        lint(name, check, entry.check().at(), found);
    }
    let (timeout_seconds, retries) = (values::seconds(&entry.timeout().value()).ok()?, entry.retries().value());
    let longest = u64::from(timeout_seconds) * (u64::from(retries) + 1);
    let phase = entry.phase().value();
    if longest > JOIN_SECONDS && !matches!(phase, Phase::Joined | Phase::Bake) {
        let what =
            format!("the script `{name}` may take {} minutes, and EKS gives a node 15 to join", longest.div_ceil(60));
        found.warn(
            entry.timeout().place().unwrap_or(entry.retries().at()),
            Problem::new(what, "shorten `timeout`, or bake slow work into the image"),
        );
    }
    let secret = |(name, value): (&String, _)| Some((name.clone(), secrets::read(value, found)?));
    let secret_env = entry.env().entries().filter(|(_, value)| value.text().is_none()).filter_map(secret).collect();
    let script = Script {
        name: entry.name().get()?,
        run,
        when: entry.when().get()?,
        phase,
        check: entry.check().get(),
        timeout_seconds,
        retries,
        optional: !entry.required().value(),
        env: entry.env().entries().filter_map(|(name, value)| Some((name.clone(), value.text()?.into()))).collect(),
        secret_env,
        reboot: entry.reboot().value(),
    };
    found.check(entry.reboot().place().unwrap_or(entry.phase().at()), sections::scripts::timing(&script));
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
