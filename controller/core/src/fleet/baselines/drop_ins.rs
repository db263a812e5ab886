//! Refuses a file of the group's that a program reads over a baseline's setting in another file.

use nodeprep_manifest::{
    Manifest, Source,
    sections::{file_edits::Setting, kubelet::leaves},
};
use serde_json::Value;

use super::{controls, overrides::refuse};
use crate::{
    diagnostics::Diagnostics,
    fleet::{field::Field, file_edits::read_settings, keys::NodeKeys},
};

/// `node` has the baselines' entries in it, and `manifest` was read from it.
pub fn check(node: Field<NodeKeys>, manifest: &Manifest, found: &mut Diagnostics) {
    if !node.baselines().is_given() {
        return;
    }
    let mut drop_ins = Vec::new();
    for (path, entry) in node.files().entries() {
        if let Some((main, _)) = path.rsplit_once(".d/") {
            drop_ins.push((main, text_of(manifest, path), entry.at()));
        }
    }
    for control in controls(node).iter().filter(|it| it.exception.is_none()) {
        let entries = Field::<NodeKeys>::of(&control.entries);
        for (main, text, at) in &drop_ins {
            let mut files = entries.files().entries();
            let overrides_file = files.find(|(path, _)| path == main).is_some_and(|it| {
                let edit = read_settings(it.1);
                let mut settings = edit.all_settings().into_iter();
                settings.any(|setting| gives_another_value(text, setting))
            });
            let is_kubelets = manifest.os.image().kubelet_config_dir == format!("{main}.d");
            let overrides_kubelet = is_kubelets
                && (entries.kubelet().config().get()).is_some_and(|it| disagrees(text, &it));
            if overrides_file || overrides_kubelet {
                refuse(*at, &control.name, found);
            }
        }
    }
}

/// What the manifest shows of the file's lines.
fn text_of(manifest: &Manifest, path: &str) -> String {
    if let Some(Source::Text(text)) = manifest.files.get(path).map(|file| &file.source) {
        return text.to_string();
    }
    let edits = manifest.file_edits.get(path).into_iter();
    let settings = edits.flat_map(|edit| edit.all_settings());
    settings
        .map(|it| format!("{} {}\n", it.name, it.value))
        .collect()
}

/// It reads sshd's, sudo's and systemd's lines alike: a name, perhaps with sudo's `!`, and then its value.
fn gives_another_value(text: &str, setting: Setting) -> bool {
    let words = |text: &str| -> Vec<String> {
        let words = text
            .split([' ', '\t', '=', '"'])
            .filter(|it| !it.is_empty());
        words.map(str::to_lowercase).collect()
    };
    let name = setting.name.to_lowercase();
    let lines = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default());
    lines.flat_map(|line| line.split(',')).any(|part| {
        let mut given = words(part);
        given.retain(|word| !word.starts_with("defaults"));
        match given.split_first() {
            Some((first, _)) if first.strip_prefix('!') == Some(&name) => true,
            Some((first, value)) => *first == name && value != words(setting.value),
            None => false,
        }
    })
}

fn disagrees(text: &str, wanted: &Value) -> bool {
    let given: Value = serde_saphyr::from_str(text).unwrap_or_default();
    let [given, wanted] = [&given, wanted].map(|it| it.as_object().map(leaves).unwrap_or_default());
    given.iter().any(|(name, value)| {
        let mut same_name = wanted.iter().filter(|(other, _)| other == name);
        same_name.any(|(_, other)| other != value)
    })
}
