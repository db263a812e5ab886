//! Rules and readers for values that only the fleet file has.

use nodeprep_manifest::{
    KNOWN_BINDS, Problem,
    kubelet::{Effect, Taint},
    rules::{self, Verdict},
};

use super::diagnostics::{closest, suggest};

pub fn not_empty(text: &str) -> Verdict {
    if text.trim().is_empty() {
        Err(Problem::new("the value is empty", "fill it in, or remove the key"))
    } else {
        Ok(())
    }
}

pub fn not_yet(what: &str) -> Problem {
    Problem::new(
        format!("{what} is not supported by this version of nodeprep"),
        "remove it; nodeprep refuses what it would otherwise ignore",
    )
}

pub fn signing_key(text: &str) -> Verdict {
    if text.starts_with("kms:") {
        return Err(not_yet("signing with KMS"));
    }
    if text.contains("-----BEGIN") {
        return Err(Problem::new(
            "this is a key, not the path of one",
            "keep the key in a file of its own, outside version control",
        ));
    }
    not_empty(text)
}

pub fn ami(text: &str) -> Verdict {
    let holds = text
        .strip_prefix("ami-")
        .is_some_and(|id| (8..=17).contains(&id.len()) && id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')));
    rules::expect(holds, text, "an AMI id", "write `ami-` and 8 or 17 hex digits")
}

pub fn taint(text: &str) -> Verdict {
    match text.rsplit_once(':') {
        Some((_, effect)) if !Effect::WORDS.contains(&effect.trim()) => {
            Err(Problem::new(format!("`{effect}` is not a taint's effect"), suggest(effect, Effect::WORDS)))
        }
        _ => text.parse::<Taint>().map(drop),
    }
}

/// A directory, without the slash that people put after one.
pub fn directory(text: &str) -> &str {
    if text == "/" { text } else { text.trim_end_matches('/') }
}

pub fn mount_point(text: &str) -> Verdict {
    rules::mount_point(directory(text))
}

/// The path of a `bind` entry.
pub fn bind_path(text: &str) -> &str {
    KNOWN_BINDS.iter().find(|known| known.name == text).map_or(directory(text), |known| known.path)
}

pub fn bind(text: &str) -> Verdict {
    let path = bind_path(text);
    if path.starts_with('/') {
        return rules::mount_point(path);
    }
    let names: Vec<&str> = KNOWN_BINDS.iter().map(|known| known.name).collect();
    let or_path = if closest(text, names.iter().copied()).is_some() { "" } else { ", or an absolute path" };
    Err(Problem::new(format!("`{text}` is not a directory that can be bound"), suggest(text, &names) + or_path))
}

pub fn seconds(text: &str) -> Result<u32, Problem> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| duration.subsec_nanos() == 0);
    duration
        .and_then(|duration| duration.as_secs().try_into().ok())
        .filter(|seconds| rules::TIMEOUT_SECONDS.contains(seconds))
        .ok_or_else(|| {
            Problem::new(
                format!("`{text}` is not a time from 1s to 24h"),
                "write whole seconds, minutes or hours, like \"90s\" or \"5m\"",
            )
        })
}

pub fn timeout(text: &str) -> Verdict {
    seconds(text).map(drop)
}
