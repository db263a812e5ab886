//! `nodeprep init` and `nodeprep keygen`.

use std::path::{Path, PathBuf};

use nodeprep_core::{Error, Result, files};
use nodeprep_manifest::{
    keys::{Algorithm, SigningKey},
    rules,
};
use serde_json::json;

use super::{Answer, Common};

#[derive(clap::Args)]
pub struct Init {
    /// The cluster's name
    #[arg(long, value_name = "NAME", default_value = "my-cluster")]
    cluster: String,
}

#[derive(clap::Args)]
pub struct Keygen {
    /// The two files' name, without an ending
    path: PathBuf,
    /// ed25519 or p256
    #[arg(long, default_value = "ed25519")]
    algorithm: Algorithm,
}

impl Init {
    pub fn run(&self, common: &Common) -> Result<Answer> {
        rules::cluster_name(&self.cluster).map_err(Error::Invalid)?;
        files::refuse_to_overwrite(&[&common.file])?;
        let keys = common.file.parent().unwrap_or(Path::new("")).join("keys");
        let mut answer = Keygen { path: keys.join("fleet"), algorithm: Algorithm::Ed25519 }.run()?;
        if !keys.join(".gitignore").exists() {
            files::create(&keys.join(".gitignore"), "*.key\n", 0o644)?;
        }
        files::create(&common.file, &include_str!("starter.toml").replace("@CLUSTER@", &self.cluster), 0o644)?;
        answer.text += &format!(
            "wrote {}\n\nEdit it, then see what a node would get with `nodeprep try`.\n",
            common.file.display()
        );
        answer.json["fleet_file"] = common.file.to_string_lossy().into();
        Ok(answer)
    }
}

impl Keygen {
    pub fn run(&self) -> Result<Answer> {
        if self.path.file_name().is_none() || self.path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::invalid(
                format!("{} names a folder", self.path.display()),
                "add the files' name, as in `keys/fleet`",
            ));
        }
        let (private, public) = (self.path.with_added_extension("key"), self.path.with_added_extension("pub"));
        files::refuse_to_overwrite(&[&private, &public])?;
        let key = SigningKey::generate(self.algorithm).map_err(Error::Failed)?;
        files::create(&private, &key.pem().map_err(Error::Failed)?, 0o600)?;
        files::create(&public, &key.public().pem(), 0o644)?;
        let id = key.public().id();
        let text =
            format!("wrote {} (secret)\nwrote {} ({} key {id})\n", private.display(), public.display(), self.algorithm);
        Ok(Answer::new(
            text,
            json!({ "key": private.to_string_lossy(), "public_key": public.to_string_lossy(), "key_id": id }),
        ))
    }
}
