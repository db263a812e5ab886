//! Reads one `[node.files]` entry.

use std::os::unix::fs::MetadataExt;

use nodeprep_manifest::{
    File, MAX_MANIFEST_BYTES, Problem, Source, rules,
    sections::{self, files::USUAL_MODE},
    text,
};

use super::{
    credentials,
    diagnostics::Diagnostics,
    tree::{Node, Value},
    values,
};
use crate::files;

/// The keys of which a file has exactly one.
const SOURCES: [&str; 4] = ["content", "file", "url", "secret"];

/// Before `layer` is laid over `tree`: a file that gets a new source loses its old one.
pub fn forget_other_sources(tree: &mut Node, layer: &Node) {
    for (path, later) in
        layer.entries("node.files").filter(|(_, later)| SOURCES.iter().any(|key| later.get(key).is_some()))
    {
        let earlier = tree.raw_mut("node").and_then(|node| node.raw_mut("files")?.raw_mut(path));
        if let Some(Node { value: Value::Table(keys), .. }) = earlier {
            let stays = |key: &str| later.get(key).is_some() || !(SOURCES.contains(&key) || key == "sha256");
            keys.retain(|key, _| stays(key));
        }
    }
}

/// `None` if the entry is mistaken.
pub fn read(path: &str, entry: &Node, found: &mut Diagnostics) -> Option<File> {
    let given: Vec<&str> = SOURCES.into_iter().filter(|key| entry.get(key).is_some()).collect();
    let refuse = |found: &mut Diagnostics, at, what: &str, remedy: &str| {
        found.error(at, Problem::new(format!("the file {path} {what}"), remedy));
    };
    if given.len() != 1 && !matches!(entry.value, Value::Mistaken) {
        let what = if given.is_empty() { "has no content" } else { "has several sources" };
        refuse(found, entry.at, what, "give one of `content`, `file`, `url` and `secret`");
        return None;
    }
    match (entry.get("url"), entry.get("sha256")) {
        (Some(url), None) => {
            refuse(found, url.at, "has a `url` but no `sha256`", "add its hash; the signature covers only that")
        }
        (None, Some(hash)) => refuse(found, hash.at, "has a `sha256` but no `url`", "remove it"),
        _ => {}
    }
    let is_verbatim = entry.flag("verbatim") == Some(true);
    let source = match *given.first()? {
        "content" if is_verbatim => Source::Text(entry.string("content")?),
        "content" => Source::Text(entry.text("content")?.replace("\r\n", "\n")),
        "secret" => Source::Secret(entry.parsed("secret")?),
        "url" => Source::Download { url: entry.string("url")?, sha256: values::digest(entry.text("sha256")?).ok()? },
        _ => {
            let (at, name) = (entry.place_of("file"), entry.text("file")?);
            let bytes = files::read(&found.path_from(at, name), MAX_MANIFEST_BYTES);
            if !is_verbatim && bytes.as_deref().is_ok_and(is_wide_text) {
                let what =
                    format!("{name} looks like UTF-16 text, which few programs on a node read, and arrives as it is");
                found.warn(at, Problem::new(what, "save it as UTF-8, or set `verbatim = true`"));
            }
            let inline = |bytes| inlined(bytes, is_verbatim).map_err(|problem| problem.at(name));
            found.check(at, bytes.and_then(inline))?
        }
    };
    let is_executable =
        |name| found.path_from(entry.place_of("file"), name).metadata().is_ok_and(|it| it.mode() & 0o100 != 0);
    let usual = match &source {
        Source::Secret(_) => 0o600,
        // A bucket is private, and what comes from it may be meant to stay so.
        Source::Download { url, .. } if url.starts_with("s3://") => 0o600,
        _ if entry.text("file").is_some_and(is_executable) => 0o755,
        _ => USUAL_MODE,
    };
    let given = entry.text("mode").and_then(values::mode_bits);
    let (mode, owner, restart) = (given.unwrap_or(usual), entry.string("owner"), entry.distinct("restart"));
    let mut file = File { source, mode, owner, restart, keep_mode: false };
    // Each wish is spelt with as little as says it, so that older agents take all that they can honour.
    match (given.is_none() && file.secret().is_none(), file.keeps_mode()) {
        (true, false) => file.keep_mode = true,
        (false, true) => file.owner = Some("0:0".into()),
        _ => {}
    }
    found.check(entry.place_of("mode"), sections::files::mode(&file)).map(|()| file)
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
            return Ok(Source::Text(clean));
        }
    }
    Ok(Source::Base64(text::base64(bytes)))
}

fn is_wide_text(bytes: &[u8]) -> bool {
    let is_plain = |text: String| text.chars().all(|c| !c.is_control() || c.is_whitespace());
    str::from_utf8(bytes).is_err() && text::decode(bytes).is_ok_and(is_plain)
}
