//! The boot report.
//!
//! Readers ignore fields that they do not know, so reports can grow.

use serde::{Deserialize, Serialize};

use crate::{Digest, timeline::Span};

crate::string_enum! {
    explained
    /// The stable name of a reason for failing. People read the text; programs match this.
    Code {
        /// The image has no agent, or none was published for its architecture.
        AgentMissing = "agent-missing",
        /// The pulled agent does not have the pinned hash.
        AgentAltered = "agent-altered",
        /// The agent, the manifest or a file could not be fetched: its server was out of reach, or refused.
        FetchFailed = "fetch-failed",
        /// The server of a download was silent, or too slow.
        FetchTimeout = "fetch-timeout",
        /// The server of a download hung up in the middle of its answer.
        FetchCutShort = "fetch-cut-short",
        /// The server of a download answered with an error of its own.
        FetchServerError = "fetch-server-error",
        /// The server of a download answered with a redirect that is not followed.
        FetchRedirected = "fetch-redirected",
        /// The server of a download sent more than the limit, or than the disk has room for.
        FetchTooLarge = "fetch-too-large",
        /// The metadata service gave no credentials, or no user data.
        MetadataFailed = "metadata-failed",
        /// A fetched file does not have the hash that the manifest gives.
        WrongHash = "wrong-hash",
        /// A secret could not be fetched, or is not of the form that its use needs.
        SecretFailed = "secret-failed",
        /// Neither user data nor the cache has a manifest.
        NoManifest = "no-manifest",
        /// A flag, `agent.toml` or a key file is unusable.
        BadSettings = "bad-settings",
        /// The signed payload breaks a rule or holds something unknown.
        ManifestInvalid = "manifest-invalid",
        /// The file is not a DSSE envelope of a manifest.
        BadEnvelope = "bad-envelope",
        /// No key is trusted.
        NoTrustedKey = "no-trusted-key",
        /// The signature is missing or does not match.
        BadSignature = "bad-signature",
        /// The signer is not trusted.
        UntrustedSigner = "untrusted-signer",
        /// The manifest is not the pinned one.
        WrongDigest = "wrong-digest",
        /// The manifest was signed for another cluster.
        WrongCluster = "wrong-cluster",
        /// The manifest was signed for another group.
        WrongGroup = "wrong-group",
        /// The update is not newer than the last one that this node tried.
        NotNewer = "not-newer",
        /// The update was made for nodes with other user data.
        WrongBase = "wrong-base",
        /// The day in `signing.expires` has passed.
        Expired = "expired",
        /// The image is not of the family that the manifest needs.
        WrongImage = "wrong-image",
        /// A file could not be read or written, or a mount failed.
        Io = "io",
        /// A program is not on the image.
        ToolMissing = "tool-missing",
        /// A program failed or ran out of time.
        ToolFailed = "tool-failed",
        /// A step acted, but the node still does not match.
        NotProven = "not-proven",
        /// A step was proven, and no longer held just before the gate.
        Undone = "undone",
        /// containerd would refuse its configuration, leave the mirrors or a setting unused, or lack a runtime's program.
        ContainerdConfig = "containerd-config",
        /// The instance has no usable instance-store disk, or lacks a named volume.
        NoDisk = "no-disk",
        /// A disk or directory cannot be taken without losing data.
        DiskInUse = "disk-in-use",
        /// A member of the array is missing.
        ArrayIncomplete = "array-incomplete",
        /// A container image could not be pulled.
        PullFailed = "pull-failed",
        /// A blocked module is in use or built in, so it cannot be unloaded.
        StillExposed = "still-exposed",
        /// An update would replace or stop the kernel, kubelet or containerd.
        NotLive = "not-live",
        /// The node, or a package that stays, needs a package or unit that was to be removed or masked.
        StillNeeded = "still-needed",
        /// A script exited with an error.
        ScriptFailed = "script-failed",
        /// A script ran out of time.
        ScriptTimeout = "script-timeout",
        /// A script's `check`, or an entry of `checks`, failed.
        CheckFailed = "check-failed",
        /// A script wrote something other than a label to `$NODEPREP_LABELS`.
        BadLabel = "bad-label",
        /// A service is missing, or does not stay active.
        ServiceFailed = "service-failed",
        /// A kernel parameter has a value with which kubelet refuses to start.
        KernelDefaults = "kernel-defaults",
        /// Pods could not work here: forwarding is turned off, kubelet would refuse the swap, or their resolver is missing or on loopback.
        Unfit = "unfit",
        /// The kernel cannot reserve the huge pages.
        NoMemory = "no-memory",
        /// A script or the kernel's arguments asked for a reboot, after which the run carries on.
        Rebooting = "rebooting",
        /// A reboot is needed, and cloud-init has been at work for 10 minutes on something that the reboot would cut off.
        CloudInitBusy = "cloud-init-busy",
        /// `check` found that the node no longer matches its manifest.
        Differs = "differs",
        /// The instance's id could not be found.
        NoIdentity = "no-identity",
        /// EKS's bootstrap failed.
        BootstrapFailed = "bootstrap-failed",
        /// containerd does not start, or keeps exiting.
        ContainerdFailed = "containerd-failed",
        /// kubelet does not start, or keeps exiting.
        KubeletFailed = "kubelet-failed",
        /// kubelet has not reached the API server for 30 seconds.
        ApiUnreachable = "api-unreachable",
        /// The API server has refused the node for 30 seconds.
        ApiRefused = "api-refused",
        /// The Node is not registered after 10 minutes, and no daemon says why.
        JoinTimeout = "join-timeout",
        /// Another agent holds the lock.
        Busy = "busy",
        /// The run has not finished: it is under way, or was killed.
        Interrupted = "interrupted",
    }
}

impl Code {
    /// Whether it is a failure to join that waiting may fix. The agent and kubelet keep trying.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::ApiUnreachable | Self::ApiRefused | Self::JoinTimeout
        )
    }

    /// The exit status: 2 for invalid input, 3 for what is not trusted, 4 for a difference, else 1.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::NoManifest | Self::BadSettings | Self::ManifestInvalid => 2,
            Self::BadEnvelope
            | Self::NoTrustedKey
            | Self::BadSignature
            | Self::UntrustedSigner
            | Self::WrongDigest
            | Self::WrongCluster
            | Self::WrongGroup
            | Self::NotNewer
            | Self::WrongBase
            | Self::Expired => 3,
            Self::Differs => 4,
            _ => 1,
        }
    }
}

crate::string_enum! {
    /// How a run ended.
    #[derive(Default)]
    Outcome {
        /// Every required step is proven, and the gate is open.
        Ready = "ready",
        /// The gate is shut, or the node does not join.
        #[default]
        Failed = "failed",
    }
}

crate::string_enum! {
    /// How a step ended.
    Status {
        /// It acted, and was then proven.
        Changed = "changed",
        /// It was already in place.
        Unchanged = "unchanged",
        /// It did not apply, could not act here, or was not reached.
        Skipped = "skipped",
        /// It failed.
        Failed = "failed",
    }
}

/// What one run of the agent did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// How it ended.
    pub result: Outcome,
    /// The manifest's digest, if one was read.
    pub manifest: Option<Digest>,
    /// The id of the key that signed it, once verified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// The step that kept the node out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    /// How long the run took.
    #[serde(default)]
    pub duration_ms: u64,
    /// The steps, in order.
    pub steps: Vec<StepReport>,
    /// The machine that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeFacts>,
    /// Present once kubelet has registered the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined: Option<Joined>,
    /// The parts of the boot, if this run was the boot's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Span>,
}

/// What one step did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepReport {
    /// `verify`, `certs`, `script:NAME` and so on.
    pub name: String,
    /// How it ended.
    pub status: Status,
    /// How long it took.
    pub duration_ms: u64,
    /// What it found or did; for a failure, the cause, the remedy and the last output.
    pub detail: String,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// Its actions, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<ActionReport>,
}

impl StepReport {
    /// One with no duration, code or action.
    pub fn new(name: &str, status: Status, detail: String) -> Self {
        Self {
            name: name.into(),
            status,
            duration_ms: 0,
            detail,
            code: None,
            actions: Vec::new(),
        }
    }
}

/// One action of a step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActionReport {
    /// What it is, such as `write /etc/containerd/certs.d/docker.io/hosts.toml`.
    pub action: String,
    /// `changed` if it was carried out, `skipped` if not, or `failed`.
    pub status: Status,
}

/// Facts about the machine, for whoever reads a report far from it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    /// The agent's version.
    pub agent: String,
    /// The kernel's release.
    pub kernel: String,
    /// Installed memory.
    pub memory_mib: u64,
    /// Time since boot when the run ended.
    pub uptime_seconds: u64,
}

/// The node's registration with its cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// The Node's name.
    pub node: String,
    /// When kubelet registered it, counted from the start of the kernel.
    pub after_ms: u64,
}

impl Report {
    /// The step that kept the node out.
    pub fn failure(&self) -> Option<&StepReport> {
        self.steps
            .iter()
            .find(|step| Some(&step.name) == self.failed_step.as_ref())
    }

    /// The exit status of the run.
    pub fn exit_status(&self) -> u8 {
        match self.result {
            Outcome::Ready => 0,
            Outcome::Failed => self
                .failure()
                .and_then(|step| step.code)
                .map_or(1, Code::exit_status),
        }
    }
}
