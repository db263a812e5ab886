//! Reads containerd's configuration, finds where it looks for `hosts.toml`, and mends one that would not look.

use nodeprep_manifest::{report::Code, text};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::{
    Failure, Result,
    action::Action,
    host::{Command, Host, Root},
    paths,
};

pub const DEFAULT_DIR: &str = "/etc/containerd/certs.d";

const CRI_V1: &str = "cri";
pub(super) const CRI_V2: &str = "io.containerd.grpc.v1.cri";
pub(super) const IMAGES_V3: &str = "io.containerd.cri.v1.images";

pub(super) const RUNTIME_V3: &str = "io.containerd.cri.v1.runtime";

/// The table that `keys` lead to, made if need be. `None` if a value stands in the way.
pub(super) fn table_at<'a>(document: &'a mut DocumentMut, keys: &[impl AsRef<str>]) -> Option<&'a mut dyn TableLike> {
    let mut item = document.as_item_mut();
    for key in keys {
        let mut fresh = Table::new();
        fresh.set_implicit(true);
        let fresh =
            if item.is_inline_table() { toml_edit::value(fresh.into_inline_table()) } else { Item::Table(fresh) };
        item = item.as_table_like_mut()?.entry(key.as_ref()).or_insert(fresh);
    }
    item.as_table_like_mut()
}

/// `config.toml`, then the files that it imports.
pub struct Config(pub(super) Vec<File>);

pub(super) struct File {
    pub path: String,
    pub document: DocumentMut,
    /// The plugin that holds the registry settings in this file's format version.
    pub plugin: &'static str,
}

pub(super) fn unusable(path: &str, why: impl std::fmt::Display) -> Failure {
    Failure::new(Code::ContainerdConfig, format!("{path} {why}"))
}

impl File {
    fn read(root: &Root, path: &str, main_plugin: Option<&'static str>) -> Result<Self> {
        // Version 2 is the one format that every supported containerd reads.
        let bytes = root.read(path)?.unwrap_or_else(|| b"version = 2\n".into());
        let source = text::decode(&bytes).map_err(Failure::rule(Code::ContainerdConfig, path))?;
        let document: DocumentMut = source.parse().map_err(|error: toml_edit::TomlError| {
            unusable(path, format_args!("is not valid TOML: {}; mend it in the image", error.message()))
        })?;
        let has = |plugin: &&str| document.get("plugins").is_some_and(|plugins| plugins.get(plugin).is_some());
        let plugin = match document.get("version").and_then(Item::as_integer) {
            Some(3..) => IMAGES_V3,
            Some(2) => CRI_V2,
            _ => [IMAGES_V3, CRI_V2].into_iter().find(has).or(main_plugin).unwrap_or(CRI_V1),
        };
        Ok(Self { path: path.into(), document, plugin })
    }

    /// The existing files that its `imports` name. Any part of a path may be a pattern.
    fn imports(&self, root: &Root) -> Result<Vec<String>> {
        let own_dir = self.path.rsplit_once('/').map_or("", |(dir, _)| dir);
        let mut all = Vec::new();
        for import in
            self.document.get("imports").and_then(Item::as_array).into_iter().flatten().filter_map(|path| path.as_str())
        {
            let mut found = vec![if import.starts_with('/') { String::new() } else { own_dir.to_owned() }];
            for part in import.split('/').filter(|part| !part.is_empty()) {
                let pattern = glob::Pattern::new(part).ok().filter(|_| part.contains(['*', '?', '[']));
                for dir in std::mem::take(&mut found) {
                    let names = match &pattern {
                        Some(pattern) => root.list(&dir)?.into_iter().filter(|name| pattern.matches(name)).collect(),
                        None => vec![part.to_owned()],
                    };
                    found.extend(names.iter().map(|name| format!("{dir}/{name}")));
                }
            }
            all.extend(found.into_iter().filter(|path| root.metadata(path).is_some_and(|found| found.is_file())));
        }
        Ok(all)
    }

    fn get(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter().try_fold(self.document.get("plugins")?.get(self.plugin)?, |item, key| item.get(key))
    }

    fn config_path(&self) -> Option<&str> {
        self.get(&["registry", "config_path"])?.as_str().filter(|path| !path.is_empty())
    }

    fn with_config_path(&self, dir: &str) -> Option<String> {
        let mut document = self.document.clone();
        table_at(&mut document, &["plugins", self.plugin, "registry"])?.insert("config_path", toml_edit::value(dir));
        Some(document.to_string())
    }
}

impl Config {
    pub fn read(root: &Root) -> Result<Self> {
        let mut files = vec![File::read(root, paths::CONTAINERD_CONFIG, None)?];
        let mut next = 0;
        // An import can have imports of its own. Each file counts once.
        while let Some(file) = files.get(next) {
            for path in file.imports(root)? {
                if !files.iter().any(|known| root.same_file(&known.path, &path)) {
                    files.push(File::read(root, &path, Some(files[0].plugin))?);
                }
            }
            next += 1;
        }
        Ok(Self(files))
    }

    /// The directory that containerd searches first.
    pub fn hosts_dir(&self) -> String {
        let list = self.0.iter().rev().find_map(File::config_path).unwrap_or_default();
        let first = list.split(':').next().filter(|dir| dir.starts_with('/'));
        first.map_or(DEFAULT_DIR, |dir| dir.trim_end_matches('/')).to_owned()
    }

    /// The file whose word is last. On containerd 1.x an import replaces a plugin's whole section.
    fn deciding(&self) -> &File {
        let decides =
            |file: &&File| file.config_path().is_some() || (file.plugin != IMAGES_V3 && file.get(&[]).is_some());
        self.0.iter().rfind(decides).unwrap_or(&self.0[0])
    }

    /// The write that makes containerd search [`Self::hosts_dir`], unless it does already.
    pub fn mend(&self, host: &Host) -> Result<Option<Action>> {
        let (file, dir) = (self.deciding(), self.hosts_dir());
        let has_old_mirrors = |file: &&File| {
            file.get(&["registry", "mirrors"]).and_then(Item::as_table_like).is_some_and(|table| !table.is_empty())
        };
        if let Some(old) = self.0.iter().find(has_old_mirrors) {
            let why = "sets the old `registry.mirrors`, beside which containerd refuses `config_path`; move those mirrors into the fleet file and take them out of the image";
            return Err(unusable(&old.path, why));
        }
        if file
            .config_path()
            .is_some_and(|list| list.starts_with(&dir) && (!list.contains(':') || self.lists_work(host)))
        {
            return Ok(None);
        }
        let content = file
            .with_config_path(&dir)
            .ok_or_else(|| unusable(&file.path, "has a `plugins` entry that is not a table; mend it in the image"))?;
        let mode = host.root.mode(&file.path).unwrap_or(0o644);
        Ok(Some(Action::Write { path: file.path.clone(), content: content.into(), mode }))
    }

    /// From 2.1, containerd pulls through a service that takes `a:b` for one path, unless a setting
    /// forces the older way. A single path suits every version, so doubt counts as no.
    fn lists_work(&self, host: &Host) -> bool {
        let is_on = |keys: &[&str]| self.0.iter().rev().find_map(|file| file.get(keys)?.as_bool()) == Some(true);
        is_on(&["discard_unpacked_layers"])
            || is_on(&["containerd", "discard_unpacked_layers"])
            || is_on(&["use_local_image_pull"])
            || version(host).is_some_and(|version| version < (2, 1))
    }
}

fn version(host: &Host) -> Option<(u32, u32)> {
    let output = host.is_live().then(|| Command::new(["containerd", "--version"]).succeed(None))?.ok()?.output;
    output.split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    })
}
