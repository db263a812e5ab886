//! The settings that kubelet has, or is going to get, from the manifest and from the image's bootstrap.

use nodeprep_manifest::{Manifest, image::Image};
use serde_json::Value;

use crate::{Failure, Result, sys::Root};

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
            let Some(bytes) = root.read(path)? else {
                continue;
            };
            let config: Value = serde_saphyr::from_slice(&bytes)
                .map_err(|_| std::io::Error::other("it is neither JSON nor YAML"))
                .map_err(Failure::io("parse", path))?;
            if let Some(value) = as_text(&config[self.key]) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// The last flag wins. Each bootstrap has its own way to quote them, and to assign them to a variable.
    fn in_flags(self, text: &str) -> Option<String> {
        let text = text.replace(['"', '\''], "").replace("=--", " --");
        let mut words = text.split_whitespace().peekable();
        let mut value = None;
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((name, given)) if name == self.flag => value = Some(given),
                None if word == self.flag => {
                    value = Some(
                        words
                            .next_if(|next| !next.starts_with('-'))
                            .unwrap_or("true"),
                    );
                }
                _ => {}
            }
        }
        value.map(Into::into)
    }
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
