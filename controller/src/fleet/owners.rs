//! Refuses two owners of one path on a node.

use std::path::Path;

use nodeprep_manifest::{
    Manifest, Problem, Source,
    section::Claim,
    sections::{containerd::CRI_V2, files},
};

use super::{diagnostics::Diagnostics, tree::Node};

pub fn check(node: &Node, manifest: &Manifest, found: &mut Diagnostics) {
    let entry = |claim: &Claim| {
        let name = claim.entry.as_ref()?;
        node.entries(claim.section).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, entry)| entry.at)
    };
    // A path that no file may have has its own message.
    let is_refused = |claim: &Claim| claim.section == "files" && files::path(&claim.path).is_err();
    for overlap in manifest.overlaps().iter().filter(|it| !is_refused(&it.file) && !is_refused(&it.other)) {
        let (one, other) = (&overlap.file, &overlap.other);
        // A file is the easier to move.
        let (first, second) = if other.section == "files" { (other, one) } else { (one, other) };
        found.error(entry(first).or(entry(second)).unwrap_or(node.at), overlap.problem());
    }
    for (path, entry) in node.entries("files") {
        if let Some(section) = manifest.files.get(path).and_then(|file| edited_by(manifest, path, &file.source)) {
            let what = format!("containerd imports {path}, so `{section}` would edit it, and `files` would undo that");
            found.error(entry.at, Problem::new(what, "move its settings into `[node.containerd]`"));
        }
    }
}

/// An import has the last word on each plugin that it names, so the agent puts the manifest's settings there too.
fn edited_by(manifest: &Manifest, path: &str, source: &Source) -> Option<&'static str> {
    let Source::Text(text) = source else { return None };
    let path = Path::new(path);
    let is_import = path.extension()? == "toml" && path.parent()? == Path::new("/etc/containerd/config.d");
    let plugins = |text: &str| text.parse::<toml::Table>().ok()?.remove("plugins")?.try_into::<toml::Table>().ok();
    let imported = plugins(text).filter(|_| is_import)?;
    let settings = manifest.containerd.as_deref().and_then(plugins).unwrap_or_default();
    if settings.keys().any(|plugin| imported.contains_key(plugin)) {
        return Some("containerd");
    }
    let cri = imported.get(CRI_V2).filter(|_| !manifest.mirrors.is_empty())?;
    cri.get("registry").and_then(|registry| registry.get("config_path")).is_none().then_some("mirrors")
}
