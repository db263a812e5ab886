//! Reads `[node.package_files]`.

use std::collections::BTreeMap;

use nodeprep_manifest::{PackageFile, Problem, sections::package_files::Download};

use super::{
    Compute,
    field::Field,
    keys::{DownloadKeys, NodeKeys},
    values,
};
use crate::{diagnostics::Diagnostics, processors::Processors};

pub fn read(
    node: Field<NodeKeys>,
    compute: &Compute,
    found: &mut Diagnostics,
) -> BTreeMap<String, PackageFile> {
    let mut files = BTreeMap::new();
    for (name, entry) in node.package_files().entries() {
        if entry.is_mistaken() {
            continue;
        }
        if !entry.x86_64().is_given() && !entry.aarch64().is_given() {
            let what = format!("the package file `{name}` has no source");
            let remedy = "add `x86_64 = { url = \"...\", sha256 = \"...\" }`, or `aarch64`";
            found.error(entry.at(), Problem::new(what, remedy));
            continue;
        }
        for instance_type in &compute.instance_types {
            let needed = if Processors::named(instance_type).is_arm {
                entry.aarch64()
            } else {
                entry.x86_64()
            };
            if !needed.is_given() {
                let architecture = needed.spelling;
                let what = format!(
                    "the package file `{name}` has no `{architecture}`, so no {instance_type} could join"
                );
                let remedy = "add that file, or drop the package for this group with `false`";
                found.error(entry.at(), Problem::new(what, remedy));
                break;
            }
        }
        if node.packages().texts().any(|(listed, _)| listed == name) {
            let what = format!("`{name}` is in both `packages` and `package_files`");
            found.error(entry.at(), Problem::new(what, "keep one of them"));
        }
        let file = PackageFile {
            x86_64: download(name, entry.x86_64(), found),
            aarch64: download(name, entry.aarch64(), found),
        };
        files.insert(name.clone(), file);
    }
    files
}

/// `None` if it is not given, or is mistaken.
fn download(name: &str, entry: Field<DownloadKeys>, found: &mut Diagnostics) -> Option<Download> {
    entry.given()?;
    for key in [entry.url(), entry.sha256()] {
        if !key.is_given() && !key.is_mistaken() {
            let what = format!(
                "the {} file of `{name}` has no `{}`",
                entry.spelling, key.spelling
            );
            let remedy = "give both `url` and `sha256`; the signature covers only that hash";
            found.error(entry.at(), Problem::new(what, remedy));
        }
    }
    Some(Download {
        url: entry.url().get()?,
        sha256: values::digest(entry.sha256().text()?).ok()?,
    })
}
