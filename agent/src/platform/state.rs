//! The records of what has been done on this image, instance or boot, which one step writes and another reads.

use std::collections::BTreeMap;

use nodeprep_manifest::{Digest, Kubelet, Phase, Script, When, layout::paths};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::host::Host;
use crate::Result;

/// What the hook before kubelet needs.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KubeletHook {
    /// Present where EKS's user data bootstraps.
    pub eks_part: Option<EksPart>,
    /// Where to keep a copy of the kubeconfig, if kubelet's directory is on a disk that a stop erases.
    pub keep_in: Option<String>,
    /// The manifest's own settings, over which no flag of the bootstrap's may win.
    pub settings: Kubelet,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EksPart {
    /// The flags to add to its own.
    pub flags: Vec<String>,
    /// The mark that it got as far as kubelet.
    pub done: String,
}

/// Where it is recorded that one script has run.
#[derive(Debug, Clone)]
pub struct ScriptRecord {
    /// The mark.
    pub done: String,
    /// How far it reaches: `image`, `instance` or `boot`.
    pub scope: &'static str,
    /// The script's name and content.
    pub key: String,
}

impl ScriptRecord {
    pub fn of(host: &Host, script: &Script) -> Result<Self> {
        let (dir, scope) = match script.when {
            _ if script.phase == Phase::Bake => (paths::IMAGE_STATE.into(), "image"),
            When::Once => (host.instance_state()?, "instance"),
            When::EveryBoot => (paths::RUNTIME.into(), "boot"),
        };
        // A new timeout or check is no reason to run it again; new text or variables are.
        let mut content = vec![
            json!(script.run),
            json!(script.env.iter().collect::<Vec<_>>()),
        ];
        if !script.secret_env.is_empty() {
            content.push(json!(script.secret_env));
        }
        // A live script has one mark, which holds what it last ran with. So an earlier text that returns runs again.
        let key = if script.live {
            format!("{}+live", script.name)
        } else {
            let digest = Digest::of(json!(content).to_string());
            format!("{}-{}", script.name, digest.hex())
        };
        Ok(Self {
            done: format!("{dir}/{}/{key}", paths::names::SCRIPTS_DONE),
            scope,
            key,
        })
    }

    /// Holds the labels that the script wrote, for as long as it counts as done.
    pub fn labels(&self) -> String {
        format!("{}.labels", self.done)
    }
}

/// The mark that `bootstrap.sh` has run on this instance.
pub fn bootstrapped(host: &Host) -> Result<String> {
    Ok(format!(
        "{}/{}",
        host.instance_state()?,
        paths::names::BOOTSTRAPPED
    ))
}

/// Where files are kept that belong in a new copy of kubelet's directory.
///
/// `bootstrap.sh` runs once, after the bind, so the kubeconfig that it fills in is on the
/// instance store and would be gone after a stop. nodeadm writes its own on every boot.
/// Source: awslabs/amazon-eks-ami, `templates/al2/runtime/bootstrap.sh` and `nodeadm/internal/kubelet/kubeconfig.go`.
pub fn kept_kubelet_files(host: &Host) -> Result<String> {
    Ok(format!(
        "{}/{}",
        host.instance_state()?,
        paths::names::KUBELET_FILES
    ))
}

/// A record in JSON, or an empty one if there is none yet. One that is damaged only forgets what the agent could undo.
pub fn read_ledger<T: DeserializeOwned + Default>(host: &Host, path: &str) -> Result<T> {
    let Some(json) = host.root.read(path)? else {
        return Ok(T::default());
    };
    Ok(serde_json::from_slice(&json).unwrap_or_else(|error| {
        tracing::warn!("{path} is damaged, and is started anew: {error}");
        T::default()
    }))
}

/// The package that each package file turned out to hold, by the file's name in the manifest.
pub type InstalledFiles = BTreeMap<String, InstalledFile>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstalledFile {
    /// The file's hash, once its installation has ended well.
    pub sha256: Option<Digest>,
    pub name: String,
    pub version: String,
    /// The files of this package that are kept for going back, the newest last.
    pub kept: Vec<Digest>,
}
