//! `nodeprep build`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nodeprep_manifest::{
    Problem,
    envelope::{Envelope, Expected},
    keys::SigningKey,
};
use serde_json::json;

use super::{Answer, load, settle};
use crate::{
    Error, Result,
    cli::Common,
    files,
    fleet::Fleet,
    release::Draft,
    style::{BOLD, DIM},
    user_data,
};

#[derive(clap::Args)]
pub struct Build {
    /// Where to write GROUP/manifest.json and GROUP/user-data
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The private key, in place of `signing.key`
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Build {
    pub fn run(&self, common: &Common) -> Result<Answer> {
        let (fleet, mut found) = load(common, true)?;
        let mut drafts = Vec::new();
        for group in fleet.select(&common.groups)? {
            if group.delivery.is_none() {
                found.error(
                    fleet.cluster.at,
                    Problem::new(
                        "`delivery.agent` is missing, and `build` needs it",
                        "add `agent = \"baked\"` under [delivery]",
                    ),
                );
            }
            drafts.extend(found.check(fleet.cluster.at, Draft::new(&fleet.cluster, group)).map(|draft| (group, draft)));
        }
        let key = signing_key(self.key.as_deref(), &fleet).or_else(|error| settle(&found).and(Err(error)))?;
        let signer = [key.public()];
        let trust = if fleet.trust.is_empty() { &signer[..] } else { &fleet.trust };
        let mut releases = Vec::new();
        for (group, draft) in drafts {
            let dir = self.out.join(&group.name);
            let release = match existing_envelope(&dir, &draft, &key) {
                Some(envelope) => draft.wrap(envelope, trust),
                None => draft.sign(&key, trust),
            };
            releases.extend(found.check(group.at, release).map(|release| (group, dir, release)));
        }
        settle(&found)?;

        let (mut text, mut built) = (String::new(), Vec::new());
        for (group, dir, release) in releases {
            let (manifest, user_data, size) =
                (dir.join("manifest.json"), dir.join("user-data"), release.user_data.len());
            files::replace(&manifest, &release.contents.envelope)?;
            files::replace(&user_data, &release.user_data)?;
            let digest = release.envelope.digest();
            text += &format!(
                "{BOLD}{}{BOLD:#}  {digest}\n  {}\n  {}  {DIM}{size} of {} bytes{DIM:#}\n",
                group.name,
                manifest.display(),
                user_data.display(),
                user_data::MAX_BYTES
            );
            built.push(json!({
                "name": group.name,
                "digest": digest,
                "manifest": manifest.to_string_lossy(),
                "user_data": user_data.to_string_lossy(),
                "user_data_bytes": size,
            }));
        }
        Ok(Answer::new(
            text,
            json!({ "signer": signer[0].id(), "groups": built, "warnings": found.json()["warnings"] }),
        ))
    }
}

fn signing_key(flag: Option<&Path>, fleet: &Fleet) -> Result<SigningKey> {
    let path = flag.or(fleet.signing_key.as_deref()).ok_or_else(|| {
        Error::invalid("there is no key to sign with", "set `signing.key` or give `--key`; `nodeprep keygen` makes one")
    })?;
    let key = SigningKey::read(&files::read(path, 1 << 20).map_err(Error::Invalid)?).map_err(Error::in_file(path))?;
    if !fleet.trust.is_empty() && !fleet.trust.contains(&key.public()) {
        let what = format!(
            "{} (key {}) is not in `signing.trust`, so every node would refuse its signature",
            path.display(),
            key.public().id()
        );
        return Err(Error::invalid(what, "add its public key there, or sign with a key that is listed"));
    }
    Ok(key)
}

/// An earlier build's envelope, if it is this payload signed by this key. A P-256 signature differs
/// each time, and would otherwise change the user data for nothing.
fn existing_envelope(dir: &Path, draft: &Draft, key: &SigningKey) -> Option<Envelope> {
    let envelope = Envelope::parse(&fs::read(dir.join("manifest.json")).ok()?).ok()?;
    let expected =
        Expected { digest: Some(nodeprep_manifest::Digest::of(draft.manifest.payload())), ..Expected::default() };
    envelope.verify(&[key.public()], &expected).is_ok().then_some(envelope)
}
