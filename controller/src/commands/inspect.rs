//! `nodeprep inspect`.

use std::path::PathBuf;

use nodeprep_agent::accept::read_keys;
use nodeprep_manifest::{
    MAX_MANIFEST_BYTES, Manifest, MaxPods, OnFailure, Source, certs,
    envelope::{Envelope, Expected},
    settings::Settings,
    text::count,
};
use serde_json::json;
use time::OffsetDateTime;

use super::Answer;
use crate::{
    Error, Result,
    cli::Common,
    files,
    style::{BAD, BOLD, GOOD},
    user_data,
};

#[derive(clap::Args)]
pub struct Inspect {
    /// A manifest.json, or user data (also in base64, as EC2 returns it)
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// Verify it with this public key, or directory of them; may be repeated
    #[arg(long, value_name = "FILE|DIR")]
    trust: Vec<PathBuf>,
    /// With --trust: the cluster that it must be signed for
    #[arg(long, value_name = "NAME", requires = "trust")]
    cluster: Option<String>,
}

impl Inspect {
    pub fn run(&self, common: &Common) -> Result<Answer> {
        let bytes = files::read(&self.input, MAX_MANIFEST_BYTES).map_err(Error::Invalid)?;
        let contents = user_data::read(&bytes).map_err(Error::in_file(&self.input))?;
        let settings = contents.as_ref().map(|contents| contents.settings.clone()).unwrap_or_default();
        let json = match contents.as_ref().map(|contents| &contents.envelope) {
            Some(Some(json)) => json.as_bytes(),
            Some(None) if contents.as_ref().is_some_and(|contents| contents.bottlerocket.is_some()) => {
                let remedy = "they are plain TOML; the manifest.json beside them is the signed record";
                return Err(Error::invalid("these are Bottlerocket's settings, which hold no manifest", remedy));
            }
            Some(None) => return self.stored(&settings),
            None => &bytes,
        };
        let envelope = Envelope::parse(json).map_err(|refusal| {
            let what = format!("{} is not nodeprep's user data, and {}", self.input.display(), refusal.problem.what);
            if self.trust.is_empty() {
                Error::invalid(what, "give a file that `nodeprep build` wrote")
            } else {
                refusal.into()
            }
        })?;
        let signer = if self.trust.is_empty() {
            None
        } else {
            let expected = Expected {
                cluster: self.cluster.clone().or(settings.cluster.clone()),
                group: common.groups.last().cloned().or(settings.group.clone()),
                digest: settings.digest,
                today: Some(OffsetDateTime::now_utc().date()),
            };
            Some(envelope.verify(&read_keys(&self.trust)?, &expected)?.signer().id())
        };
        let (manifest, digest) = (envelope.unverified_manifest()?, envelope.digest());
        let trusts: Vec<String> = contents.iter().flat_map(|contents| &contents.keys).map(|key| key.id()).collect();

        let signature = match &signer {
            Some(id) => format!("{GOOD}verified{GOOD:#}: signed by key {id}"),
            None => format!(
                "{BAD}not checked{BAD:#}: it claims key {}; give --trust to check",
                envelope.claimed_signers().join(", ")
            ),
        };
        let mut text = format!("{BOLD}manifest {BOLD:#}  {digest}\n{BOLD}signature{BOLD:#}  {signature}\n");
        let mut rows = describe(&manifest, &settings);
        rows.extend(trusts.iter().map(|id| ("trusts", format!("key {id}"))));
        rows.extend(
            settings.digest.filter(|&pinned| pinned != digest).map(|pinned| {
                ("mismatch", format!("the user data pins {pinned}, so a node would refuse this manifest"))
            }),
        );
        // Unverified text must not be able to redraw the terminal.
        text.extend(
            rows.iter()
                .map(|(name, value)| format!("{BOLD}{name:9}{BOLD:#}  {}\n", value.replace(char::is_control, " "))),
        );
        let user_data = contents.map(|_| json!({ "digest": settings.digest, "trust": trusts, "labels": settings.labels, "taints": settings.taints }));
        let json = json!({
            "digest": digest,
            "verified": signer.is_some(),
            "signer": signer,
            "claimed_signers": envelope.claimed_signers(),
            "cluster": manifest.cluster,
            "group": manifest.group,
            "payload": manifest,
            "user_data": user_data,
        });
        Ok(Answer::new(text, json))
    }

    /// User data that only names its manifest.
    fn stored(&self, settings: &Settings) -> Result<Answer> {
        let place = settings.manifest.as_deref().unwrap_or_default().escape_debug().to_string();
        if !self.trust.is_empty() {
            return Err(Error::invalid(
                format!("the manifest is not in this user data, but at {place}"),
                "verify that file, or the manifest.json beside this one",
            ));
        }
        let digest = settings.digest.map(|digest| digest.to_string()).unwrap_or_default();
        let json = json!({ "digest": settings.digest, "verified": false, "stored_at": place, "cluster": settings.cluster, "group": settings.group });
        Ok(Answer::new(format!("{BOLD}manifest {BOLD:#}  {digest}\n{BOLD}stored at{BOLD:#}  {place}\n"), json))
    }
}

fn describe(manifest: &Manifest, settings: &Settings) -> Vec<(&'static str, String)> {
    let optional = |optional: bool| if optional { ", not required" } else { "" };
    let mut rows = vec![("for", format!("cluster {}, group {}, on {}", manifest.cluster, manifest.group, manifest.os))];
    rows.extend(manifest.expires.iter().map(|day| ("expires", format!("after {day}"))));
    rows.extend(
        manifest.bootstrap.iter().map(|cluster| ("joins", format!("{} through bootstrap.sh", cluster.endpoint))),
    );
    for (name, pem) in &manifest.certs {
        match certs::read(pem.as_bytes()) {
            Ok(found) => rows.extend(
                found.iter().map(|one| ("cert", format!("{name}: {}, until {}", one.subject, one.not_after.date()))),
            ),
            Err(problem) => rows.push(("cert", format!("{name}: {}", problem.what))),
        }
    }
    for (registry, mirror) in &manifest.mirrors {
        let last = if mirror.fallback { "then upstream" } else { "never upstream" };
        let secrets: String = mirror.secrets().map(|secret| format!(", with {secret}")).collect();
        rows.push(("mirror", format!("{registry}: {}, {last}{secrets}", mirror.endpoints.join(", then "))));
    }
    for (name, disk) in &manifest.disks {
        let binds: String = disk.bind.iter().map(|path| format!(", {path}")).collect();
        rows.push((
            "disk",
            format!(
                "{name}: {} on {} at {}{binds}{}",
                disk.filesystem,
                disk.volume
                    .as_ref()
                    .map_or("the instance store".into(), |device| format!("the volume at /dev/{device}")),
                disk.mount,
                optional(disk.optional)
            ),
        ));
    }
    rows.extend(describe_system(manifest));
    for script in &manifest.scripts {
        let mut lines = count(script.run.lines().count(), "line");
        lines.extend(script.secret_env.values().map(|secret| format!(", with {secret}")));
        lines += if script.reboot { ", then a reboot" } else { "" };
        rows.push((
            "script",
            format!("{}: {lines}, {}, {} phase{}", script.name, script.when, script.phase, optional(script.optional)),
        ));
    }
    let kubelet = &manifest.kubelet;
    rows.extend(kubelet.max_pods.iter().map(|limit| match limit {
        MaxPods::Count(count) => ("kubelet", format!("max_pods = {count}")),
        MaxPods::Expression(expression) => ("kubelet", format!("max_pods = {expression}")),
    }));
    rows.extend(kubelet.config.iter().map(|(key, value)| ("kubelet", format!("{key} = {value}"))));
    rows.extend(kubelet.flags.iter().map(|flag| ("kubelet", flag.clone())));
    rows.extend(settings.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
    rows.extend(settings.taints.iter().map(|taint| ("taint", taint.to_string())));
    rows
}

fn describe_system(manifest: &Manifest) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    if let Some(proxy) = &manifest.proxy {
        let urls = [("https", &proxy.https), ("http", &proxy.http)];
        rows.extend(urls.iter().filter_map(|(scheme, url)| Some(("proxy", format!("{scheme}: {}", url.as_ref()?)))));
        rows.extend(proxy.credentials.iter().map(|secret| ("proxy", format!("with {secret}"))));
        rows.push(("direct", proxy.no_proxy.join(", ")));
    }
    rows.extend(
        manifest
            .containerd
            .iter()
            .map(|text| ("config", format!("containerd: {}", count(text.lines().count(), "line")))),
    );
    for (path, file) in &manifest.files {
        let source = match &file.source {
            Source::Text(text) => count(text.lines().count(), "line"),
            Source::Base64(_) => "binary".into(),
            Source::Download { url, sha256 } => format!("{url}, hash {}", sha256.short()),
            Source::Secret(secret) => format!("the secret {secret}"),
        };
        rows.push(("file", format!("{path}: {source}, {:04o} {}", file.mode, file.owner.as_deref().unwrap_or("root"))));
    }
    rows.extend(manifest.packages.iter().map(|name| ("package", name.clone())));
    for (name, module) in &manifest.modules {
        let options: String = module.options.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        rows.push(("module", format!("{name}{options}{}", if module.blocked { ", blocked" } else { "" })));
    }
    rows.extend(manifest.sysctl.iter().map(|(name, value)| ("sysctl", format!("{name} = {value}"))));
    rows.extend(manifest.services.iter().map(|name| ("service", name.clone())));
    rows.extend((manifest.on_failure == OnFailure::Poweroff).then(|| ("failure", "powers the node off".into())));
    rows
}
