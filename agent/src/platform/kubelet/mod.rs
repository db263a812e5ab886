//! The settings that kubelet has, or is going to get, from the manifest and from the image's bootstrap.

mod running;

use nodeprep_manifest::{Manifest, image::Image};
pub use running::Running;
use serde_json::Value;

use crate::{
    Failure, Result,
    sys::{Root, yaml},
};

/// One flag on kubelet's command line.
#[derive(Clone, PartialEq, Eq)]
pub struct Flag {
    /// With its dashes.
    pub name: String,
    pub value: String,
}

impl Flag {
    /// Reads `--name=value`, `--name value` and `--name`. kubelet takes `_` in a name for `-`.
    /// Source: kubernetes/component-base, `WordSepNormalizeFunc` in `cli/flag/flags.go`.
    pub fn all<'a>(words: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let mut words = words.peekable();
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                continue;
            }
            let (name, value) = word.split_once('=').unwrap_or_else(|| {
                let next = words.next_if(|next| !next.starts_with('-'));
                (word, next.unwrap_or("true"))
            });
            flags.push(Self {
                name: name.replace('_', "-"),
                value: value.into(),
            });
        }
        flags
    }

    /// Those in a bootstrap's file. Each has its own way to quote them, and to assign them to a variable.
    fn in_file(text: &str) -> Vec<Self> {
        let text = text.replace(['"', '\''], "").replace("=--", " --");
        Self::all(text.split_whitespace())
    }

    /// The last flag of a name wins.
    pub fn last_value<'a>(flags: &'a [Self], name: &str) -> Option<&'a str> {
        let last = flags.iter().rfind(|flag| flag.name == name);
        last.map(|flag| flag.value.as_str())
    }
}

/// One of kubelet's settings, by its two names.
#[derive(Clone, Copy)]
pub struct Setting {
    pub flag: &'static str,
    pub key: &'static str,
}

impl Setting {
    /// Its value once the bootstrap has run, unless that is kubelet's default.
    pub fn value(self, root: &Root, manifest: &Manifest) -> Result<Option<String>> {
        if let Some(value) = self.in_manifest(manifest) {
            return Ok(Some(value));
        }
        let image = manifest.os.image();
        match self.in_bootstraps_flags(root, image)? {
            Some(value) => Ok(Some(value)),
            None => self.in_files(root, image),
        }
    }

    /// Its value in the manifest, which wins over the bootstrap's.
    pub fn in_manifest(self, manifest: &Manifest) -> Option<String> {
        let kubelet = &manifest.kubelet;
        self.in_flags(&kubelet.flags.join(" "))
            .or_else(|| as_text(kubelet.config.get(self.key)?))
    }

    /// Its value among the flags that the bootstrap has written so far. A flag wins over any file.
    pub fn in_bootstraps_flags(self, root: &Root, image: &Image) -> Result<Option<String>> {
        let flags = root.read_text(image.kubelet_flags_file)?;
        Ok(flags.and_then(|flags| self.in_flags(&flags)))
    }

    /// Its value in kubelet's configuration: in the last drop-in that has it, or else in the main file.
    pub fn in_files(self, root: &Root, image: &Image) -> Result<Option<String>> {
        let mut files = vec![image.kubelet_config.to_owned()];
        for name in root.list(image.kubelet_config_dir)? {
            if name.ends_with(".conf") {
                files.push(format!("{}/{name}", image.kubelet_config_dir));
            }
        }
        for path in files.iter().rev() {
            let config = read_config(root, path)?.unwrap_or_default();
            if let Some(value) = as_text(&config[self.key]) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn in_flags(self, text: &str) -> Option<String> {
        Flag::last_value(&Flag::in_file(text), self.flag).map(Into::into)
    }
}

/// One of kubelet's configuration files, if it exists.
fn read_config(root: &Root, path: &str) -> Result<Option<Value>> {
    let parse = |bytes: Vec<u8>| {
        yaml::parse(&bytes)
            .ok_or_else(|| std::io::Error::other("it is neither JSON nor YAML"))
            .map_err(Failure::io("parse", path))
    };
    root.read(path)?.map(parse).transpose()
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
