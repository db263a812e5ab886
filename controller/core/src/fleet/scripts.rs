//! Reads one `[[node.scripts]]` entry, and warns of the ways in which scripts fail unseen.

use nodeprep_manifest::{
    MAX_MANIFEST_BYTES, Manifest, Phase, Problem, Script, When, sections, text,
};

use super::{field::Field, keys::ScriptKeys, secrets, shell, shell::Calls, values};
use crate::{
    credentials,
    diagnostics::{Diagnostics, Place},
};

/// How long EKS waits for a node to join.
const JOIN_SECONDS: u64 = 900;

/// Whether the entry only drops an earlier script, with `run = false`.
pub fn is_dropped(entry: Field<ScriptKeys>) -> bool {
    entry.run().given().or(entry.file().given()).is_none()
        && entry.run().written().or(entry.file().written()).is_some()
}

/// `None` if the entry is mistaken or dropped.
pub fn read(entry: Field<ScriptKeys>, found: &mut Diagnostics) -> Option<(Script, Calls)> {
    let source = entry.run().given().or(entry.file().given());
    let is_dropped = is_dropped(entry);
    let name = entry.name().text().unwrap_or("(unnamed)");
    let mut missing = |key: &str, remedy: &str| {
        let what = format!("the script `{name}` has no `{key}`");
        found.error(entry.at(), Problem::new(what, remedy));
    };
    if !entry.name().is_given() {
        missing("name", "add `name = \"...\"`");
    }
    if source.is_none() && !is_dropped {
        missing("run", "add `run`, or `file`");
    }
    if !entry.when().is_given() && !is_dropped {
        missing(
            "when",
            &format!("say how often it runs: when = {}", quoted(When::SPELLINGS)),
        );
    }
    let source = source?;
    let run = match entry.file().text() {
        Some(file) => {
            let bytes = found.read(&found.path_from(source.at, file), MAX_MANIFEST_BYTES);
            let run = bytes.and_then(|bytes| script_text(&bytes).map_err(|it| it.at(file)));
            found.check(source.at, run)?
        }
        None => source.as_text()?.to_owned(),
    };
    let calls = shell::check(name, &run, source.at, found);
    if let Some(check) = entry.check().text() {
        shell::check(name, check, entry.check().at(), found);
    }
    let timeout_seconds = values::seconds(&entry.timeout().value()).ok()?;
    let retries = entry.retries().value();
    let phase = entry.phase().value();
    let secret = |(name, value): (&String, _)| Some((name.clone(), secrets::read(value, found)?));
    let secret_env = entry
        .env()
        .entries()
        .filter(|(_, value)| value.text().is_none())
        .filter_map(secret)
        .collect();
    let script = Script {
        name: entry.name().get()?,
        run: run.into(),
        when: entry.when().get()?,
        phase,
        check: entry.check().get(),
        timeout_seconds,
        retries,
        optional: !entry.required().value(),
        env: entry
            .env()
            .entries()
            .filter_map(|(name, value)| Some((name.clone(), value.text()?.into())))
            .collect(),
        secret_env,
        reboot: entry.reboot().value(),
        live: entry.live().value(),
    };
    if !entry.check().is_mistaken() {
        found.check(entry.live().at(), sections::scripts::liveness(&script));
    }
    found.check(
        entry.reboot().place().unwrap_or(entry.phase().at()),
        sections::scripts::timing(&script),
    );
    Some((script, calls))
}

/// A live script counts as having run with the files that it names, so it must run after they are written.
pub fn sees_files(script: &Script, manifest: &Manifest) -> Result<(), Problem> {
    let runs_before_files = match script.phase {
        Phase::Early => true,
        Phase::Bake | Phase::Main | Phase::Joined => false,
    };
    let named = manifest.files.keys().find(|path| script.names_file(path));
    match named {
        Some(path) if script.live && runs_before_files => Err(Problem::new(
            format!(
                "the live script `{}` is `early`, so it would run before a new {path} is written",
                script.name
            ),
            "use the `main` phase, or remove `live`",
        )),
        Some(_) | None => Ok(()),
    }
}

fn script_text(bytes: &[u8]) -> Result<String, Problem> {
    let run = text::decode(bytes)?;
    sections::scripts::text(&run)?;
    credentials::check(run.as_bytes())?;
    Ok(run)
}

fn quoted(words: &[&str]) -> String {
    words
        .iter()
        .map(|word| format!("{word:?}"))
        .collect::<Vec<_>>()
        .join(" or ")
}

/// Warns if the scripts before the gate, with their checks and retries, may outlast EKS's patience.
pub fn check_time(scripts: &[Script], at: Place, found: &mut Diagnostics) {
    let gating: Vec<_> = scripts
        .iter()
        .filter(|script| !matches!(script.phase, Phase::Joined | Phase::Bake))
        .collect();
    let total: u64 = gating.iter().copied().map(Script::longest_seconds).sum();
    if total > JOIN_SECONDS {
        let names = gating
            .iter()
            .take(5)
            .map(|script| format!("`{}`", script.name))
            .collect::<Vec<_>>()
            .join(", ");
        let more = if gating.len() > 5 { " and more" } else { "" };
        let minutes = total.div_ceil(60);
        let what = format!(
            "with their checks and retries, {names}{more} may take {minutes} minutes, and EKS gives a node 15 to join"
        );
        found.warn(
            at,
            Problem::new(
                what,
                "shorten each `timeout`, by default 5m, or bake slow work into the image",
            ),
        );
    }
}
