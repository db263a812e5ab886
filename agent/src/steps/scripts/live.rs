//! When a live script runs again: whenever its text, its variables or a file that it names are not those of its last run.

use nodeprep_manifest::{Digest, File, Manifest, Script, Secret};
use serde_json::json;

use crate::{
    Failure, Result,
    engine::{Action, Context, Effect, Plan, Secrets, actions::display},
};

fn named_files<'a>(manifest: &'a Manifest, script: &Script) -> Vec<(&'a String, &'a File)> {
    let files = manifest.files.iter();
    files.filter(|(path, _)| script.names_file(path)).collect()
}

/// The secrets that a script gets, in its variables or, if it is live, in the files that it names.
pub fn secrets<'a>(manifest: &'a Manifest, script: &'a Script) -> Vec<&'a Secret> {
    let mut all: Vec<&Secret> = script.secret_env.values().collect();
    if script.live {
        let files = named_files(manifest, script);
        all.extend(files.into_iter().filter_map(|(_, file)| file.secret()));
    }
    all
}

/// The digest of all that it would be given now. If a secret is missing, `plan` fetches that first.
pub fn inputs(manifest: &Manifest, script: &Script, found: &Secrets, plan: &mut Plan) -> Digest {
    let mut parts = vec![json!(script.run), json!(script.env)];
    parts.push(json!(script.secret_env));
    for (path, file) in named_files(manifest, script) {
        parts.push(json!([path, file.source]));
    }
    for secret in secrets(manifest, script) {
        parts.push(json!(found.get(plan, secret).map(Digest::of)));
    }
    Digest::of(json!(parts).to_string())
}

/// Notes what it has run with, once its work is on the disk. Only root may read that, since secrets went into it.
pub struct Remember {
    pub path: String,
    pub inputs: Digest,
}

display!(Remember, |it| "write {}", it.path);

impl Action for Remember {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        host.flush(host.root_dir())
            .map_err(Failure::io("flush", "/"))?;
        host.root
            .write(&self.path, self.inputs.to_string().as_bytes(), 0o600)
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}
