//! Reads one `[node.files]` entry.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt};

use nodeprep_manifest::{
    File, MAX_MANIFEST_BYTES, Problem, Source, rules,
    sections::{self, files::USUAL_MODE},
    text,
};

use super::{
    field::Field,
    keys::{GroupKeys, NodeFileKeys},
    tree::{Setting, Value},
    values,
};
use crate::{
    credentials,
    diagnostics::{Diagnostics, Place},
};

/// The keys of which a file has exactly one, and whether each is given.
fn sources(entry: Field<NodeFileKeys>) -> [(&'static str, bool); 5] {
    let texts = [entry.content(), entry.file(), entry.base64(), entry.url()];
    let [content, file, base64, url] = texts.map(|key| (key.spelling, key.is_given()));
    [
        content,
        file,
        base64,
        url,
        (entry.secret().spelling, entry.secret().is_given()),
    ]
}

/// The key that gives the file its content, if one does.
pub fn source_key(entry: Field<NodeFileKeys>) -> Option<&'static str> {
    let (key, _) = sources(entry).into_iter().find(|(_, is_given)| *is_given)?;
    Some(key)
}

/// Before `layer` is laid over `tree`: a file that gets a new source loses its old one.
pub fn forget_other_sources(tree: &mut Setting, layer: &Setting) {
    let node = Field::<GroupKeys>::of(layer).node();
    for (path, later) in node
        .files()
        .entries()
        .filter(|(_, later)| sources(*later).iter().any(|(_, is)| *is))
    {
        let earlier = tree
            .raw_mut(node.spelling)
            .and_then(|it| it.raw_mut(node.files().spelling)?.raw_mut(path));
        if let Some(Setting {
            value: Value::Table(keys),
            ..
        }) = earlier
        {
            for (key, is_given) in sources(later)
                .into_iter()
                .chain([(later.sha256().spelling, later.sha256().is_given())])
            {
                if !is_given {
                    keys.remove(key);
                }
            }
        }
    }
}

/// Keeps each content once, by its place and whether it is verbatim.
pub type Cache = BTreeMap<(Place, bool), Option<Source>>;

/// `None` if the entry is mistaken.
pub fn read(
    path: &str,
    entry: Field<NodeFileKeys>,
    cache: &mut Cache,
    found: &mut Diagnostics,
) -> Option<File> {
    let given = sources(entry)
        .iter()
        .filter(|(_, is_given)| *is_given)
        .count();
    let refuse = |found: &mut Diagnostics, at, what: &str, remedy: &str| {
        found.error(at, Problem::new(format!("the file {path} {what}"), remedy));
    };
    if given != 1 && !entry.is_mistaken() {
        let what = if given == 0 {
            "has no content"
        } else {
            "has several sources"
        };
        refuse(
            found,
            entry.at(),
            what,
            "give one of `content`, `file`, `base64`, `url` and `secret`",
        );
        return None;
    }
    if !entry.is_mistaken() && (entry.settings().is_given() || entry.absent().value()) {
        let what = "has its content here, so it takes neither `settings` nor `absent`";
        refuse(found, entry.at(), what, "keep one of them");
    }
    match (entry.url().if_given(), entry.sha256().if_given()) {
        (Some(url), None) => refuse(
            found,
            url.at(),
            "has a `url` but no `sha256`",
            "add its hash; the signature covers only that",
        ),
        (None, Some(hash)) => refuse(found, hash.at(), "has a `sha256` but no `url`", "remove it"),
        _ => {}
    }
    let source = source(entry, cache, found)?;
    let is_executable = |name| {
        found
            .locate(&found.path_from(entry.file().at(), name))
            .metadata()
            .is_ok_and(|it| it.mode() & 0o100 != 0)
    };
    let usual = match &source {
        Source::Secret(_) => 0o600,
        // A bucket is private, and what comes from it may be meant to stay so.
        Source::Download { url, .. } if url.starts_with("s3://") => 0o600,
        _ if entry.file().text().is_some_and(is_executable) => 0o755,
        _ => USUAL_MODE,
    };
    let mut given = entry.mode().text().and_then(values::mode_bits);
    if let Some(most) = entry.max_mode().text().and_then(values::mode_bits) {
        let mode = given.unwrap_or(usual & most);
        if mode & !most != 0 && !found.has_error_at(entry.mode().at()) {
            let what = "has a `mode` beyond its `max_mode`";
            refuse(found, entry.mode().at(), what, "keep one of them");
        }
        if let Some(at) = entry
            .keep_mode()
            .place()
            .filter(|_| entry.keep_mode().value())
        {
            let what = "could keep a mode beyond its `max_mode`";
            refuse(found, at, what, "remove `keep_mode`");
        }
        given = Some(mode);
    }
    let mut file = File {
        source,
        mode: given.unwrap_or(usual),
        owner: entry.owner().get(),
        restart: entry.restart().distinct(),
        keep_mode: false,
    };
    // Each wish is spelt with as little as says it, so that older agents take all that they can honour.
    let should_keep_mode =
        (given.is_none() || entry.keep_mode().value()) && file.secret().is_none();
    if should_keep_mode && !file.keeps_mode() {
        file.keep_mode = true;
    } else if !should_keep_mode && file.keeps_mode() {
        file.owner = Some("0:0".into());
    }
    found.check(entry.mode().at(), sections::files::mode(&file))?;
    Some(file)
}

/// `None` if its key is mistaken, which has its own message.
fn source(
    entry: Field<NodeFileKeys>,
    cache: &mut Cache,
    found: &mut Diagnostics,
) -> Option<Source> {
    let is_verbatim = entry.verbatim().value();
    if let Some(content) = entry.content().text() {
        let read = || {
            if is_verbatim {
                Some(Source::Text(content.into()))
            } else {
                Some(Source::Text(content.replace("\r\n", "\n").into()))
            }
        };
        let key = (entry.content().at(), is_verbatim);
        return cache.entry(key).or_insert_with(read).clone();
    }
    if let Some(secret) = entry.secret().get() {
        return Some(Source::Secret(secret));
    }
    if let Some(url) = entry.url().get() {
        let sha256 = values::digest(entry.sha256().text()?).ok()?;
        return Some(Source::Download { url, sha256 });
    }
    if entry.base64().is_given() {
        let at = entry.base64().at();
        let bytes = text::from_base64(entry.base64().text()?)?;
        found.conceal(at);
        let read = || found.check(at, inlined(bytes, true));
        return cache.entry((at, true)).or_insert_with(read).clone();
    }
    let at = entry.file().at();
    let name = entry.file().text()?;
    let read = || copied(name, at, is_verbatim, found);
    cache.entry((at, is_verbatim)).or_insert_with(read).clone()
}

fn copied(name: &str, at: Place, is_verbatim: bool, found: &mut Diagnostics) -> Option<Source> {
    let bytes = found.read(&found.path_from(at, name), MAX_MANIFEST_BYTES);
    if !is_verbatim && bytes.as_deref().is_ok_and(is_wide_text) {
        let what = format!(
            "{name} looks like UTF-16 text, which few programs on a node read, and arrives as it is"
        );
        found.warn(
            at,
            Problem::new(what, "save it as UTF-8, or set `verbatim = true`"),
        );
    }
    let inline = |bytes| inlined(bytes, is_verbatim).map_err(|problem| problem.at(name));
    found.check(at, bytes.and_then(inline))
}

/// Text is cleaned as scripts are, so that a checkout on Windows gives the same digest. Only UTF-8
/// without NUL counts as text: anything else may be a program or a database, and stays as it is.
fn inlined(bytes: Vec<u8>, is_verbatim: bool) -> Result<Source, Problem> {
    rules::plain_text(&String::from_utf8_lossy(&bytes).replace('\0', ""))?;
    credentials::check(&bytes)?;
    if let Ok(found) = str::from_utf8(&bytes)
        && !found.contains('\0')
    {
        let clean = text::clean(found);
        if !is_verbatim || clean == found {
            return Ok(Source::Text(clean.into()));
        }
    }
    Ok(Source::Base64(text::base64(bytes).into()))
}

fn is_wide_text(bytes: &[u8]) -> bool {
    let is_plain = |text: String| text.chars().all(|c| !c.is_control() || c.is_whitespace());
    str::from_utf8(bytes).is_err() && text::decode(bytes).is_ok_and(is_plain)
}
