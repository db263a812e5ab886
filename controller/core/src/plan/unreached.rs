//! The running nodes that do not have what a command asks for. While there is one, the command has not succeeded.

use nodeprep_manifest::string_enum;
use serde::Serialize;

use crate::model::kubernetes::Node;

string_enum! {
    /// Why a node is not as asked.
    Why {
        NotReady = "not-ready",
        Leaving = "leaving",
        NotJoined = "not-joined",
        JoinedMeanwhile = "joined-meanwhile",
        Unseen = "unseen",
        UnknownUserData = "unknown-user-data",
        EarlierVersion = "earlier-version",
        OldAgent = "old-agent",
        NoChannel = "other-user-data",
        OtherRelease = "other-release",
        UntrustedSigner = "untrusted-signer",
        InvalidManifest = "invalid-manifest",
        PinnedContent = "pinned-content",
        StillExposed = "still-exposed",
        Unproven = "unproven",
        OldProxyPassword = "old-proxy-password",
        UnknownProxyPassword = "unknown-proxy-password",
    }
}

impl Why {
    /// No update restarts kubelet, which has the proxy's password in its environment.
    pub fn of_proxy(node: &Node, is_renewed: bool) -> Option<Self> {
        match node.record()?.has_old_proxy_password {
            Some(true) => Some(Self::OldProxyPassword),
            None if is_renewed => Some(Self::UnknownProxyPassword),
            Some(false) | None => None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::NotReady => "not Ready, and asked to take the update on return",
            Self::Leaving => "being taken away by an autoscaler or by EC2",
            Self::NotJoined => {
                "not joined yet, and perhaps with the earlier update; run `nodeprep push` once they have"
            }
            Self::JoinedMeanwhile => {
                "that joined meanwhile, with other user data; run `nodeprep push`"
            }
            Self::Unseen => "whose updates only the Kubernetes API shows",
            Self::UnknownUserData => "whose user data could not be read from their tool",
            Self::EarlierVersion => {
                "of an earlier template version, which only `nodeprep push` updates"
            }
            Self::OldAgent => "with an agent that is too old for the file's live settings",
            Self::NoChannel => "with other user data, for which no update can be made",
            Self::OtherRelease => "with the user data and the live settings of another release",
            Self::UntrustedSigner => "with user data that does not trust the signing key",
            Self::InvalidManifest => {
                "with earlier user data, which the file's live settings do not fit"
            }
            Self::PinnedContent => {
                "with user data that pins some of the live settings, so that only a roll brings those"
            }
            Self::StillExposed => {
                "still exposed, since a blocked module is in use; stop what uses it, or replace them"
            }
            Self::Unproven => {
                "without the update, since only exposed nodes have run it; run `nodeprep push` again, which has a canary prove it"
            }
            Self::OldProxyPassword => {
                "where kubelet still has the old proxy password, until a reboot or a replacement"
            }
            Self::UnknownProxyPassword => {
                "where kubelet may still have the old proxy password; the agent is too old to tell"
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unreached {
    pub group: String,
    pub why: Why,
    /// An instance's id if it has not joined. Absent for the nodes that are yet to be launched, or cannot be listed.
    pub node: Option<String>,
    /// The blocked modules that a node which is still exposed has loaded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
}

impl Unreached {
    pub fn unnamed(group: &str, why: Why) -> Self {
        Self {
            group: group.into(),
            why,
            node: None,
            modules: Vec::new(),
        }
    }

    pub fn new(group: &str, node: &Node, why: Why) -> Self {
        Self {
            node: Some(node.name.clone()),
            ..Self::unnamed(group, why)
        }
    }

    /// `None` unless the node says that it is still exposed.
    pub fn exposed(group: &str, node: &Node) -> Option<Self> {
        let modules = node.exposed();
        if modules.is_empty() {
            return None;
        }
        Some(Self {
            modules,
            ..Self::new(group, node, Why::StillExposed)
        })
    }

    /// Such as "ip-10-0-0-1 (sctp)".
    pub fn name(&self) -> String {
        match &self.node {
            Some(name) if self.modules.is_empty() => name.clone(),
            Some(name) => format!("{name} ({})", self.modules.join(", ")),
            None if self.why == Why::Unseen => "any of them".into(),
            None => "every new one".into(),
        }
    }
}
