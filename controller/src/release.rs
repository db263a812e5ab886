//! One group's signed manifest and user data.

use nodeprep_manifest::{
    Connection, Manifest, Os, Problem,
    envelope::Envelope,
    keys::{Algorithm, PublicKey, SigningKey},
    kubelet::{self, Registration},
    settings::Settings,
};

use crate::{
    fleet::{Cluster, Group, Kind},
    user_data::{self, Contents},
};

/// What a node of one group is given, before it is signed.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The payload.
    pub manifest: Manifest,
    /// The group's labels and taints, with those that EKS would have added.
    pub registration: Registration,
    /// The cluster, where EKS does not supply it.
    pub connection: Option<Connection>,
}

/// What a node of one group is given.
#[derive(Debug, Clone)]
pub struct Release {
    /// The signed manifest.
    pub envelope: Envelope,
    /// What the user data carries.
    pub contents: Contents,
    /// The user data.
    pub user_data: String,
}

impl Draft {
    /// Fails if the group needs the cluster's connection and `cluster` lacks it.
    pub fn new(cluster: &Cluster, group: &Group) -> Result<Self, Problem> {
        let connection = group.bootstraps_itself().then(|| cluster.connection()).transpose()?;
        let mut manifest = group.manifest.clone();
        manifest.bootstrap = connection.clone().filter(|_| manifest.os != Os::Al2023);
        let mut registration = group.registration.clone();
        if let Some(ami) = group.ami.as_deref().filter(|_| group.kind == Kind::Managed) {
            // EKS adds these only some time after the node has joined.
            for (key, value) in [
                ("nodegroup", group.name.as_str()),
                ("nodegroup-image", ami),
                ("capacityType", group.capacity.eks_name()),
            ] {
                registration.labels.entry(format!("eks.amazonaws.com/{key}")).or_insert(value.into());
            }
        }
        Ok(Self { manifest, registration, connection })
    }

    /// Signs it. Nodes will trust `trust`, or the signer alone if that is empty.
    pub fn sign(&self, key: &SigningKey, trust: &[PublicKey]) -> Result<Release, Problem> {
        let signer = [key.public()];
        self.wrap(Envelope::sign(self.manifest.payload(), key)?, if trust.is_empty() { &signer } else { trust })
    }

    /// Wraps an envelope of this draft's payload in user data.
    pub fn wrap(&self, envelope: Envelope, trust: &[PublicKey]) -> Result<Release, Problem> {
        let (manifest, digest) = (&self.manifest, envelope.digest());
        let settings = Settings {
            manifest: Some(nodeprep_agent::paths::DELIVERED_MANIFEST.into()),
            trust: vec![nodeprep_agent::paths::DELIVERED_KEYS.into()],
            cluster: Some(manifest.cluster.clone()),
            group: Some(manifest.group.clone()),
            digest: Some(digest),
            taints: self.registration.taints.clone(),
            labels: self.registration.labels.clone(),
        };
        let node_config = (manifest.os == Os::Al2023)
            .then(|| kubelet::node_config(manifest, digest, &self.registration, self.connection.as_ref()));
        let contents = Contents { settings, keys: trust.to_vec(), envelope: envelope.to_json(), node_config };
        let user_data = user_data::write(&contents, self.connection.is_none())
            .map_err(|problem| problem.at(format!("group `{}`", manifest.group)))?;
        Ok(Release { envelope, contents, user_data })
    }
}

/// A key for a rehearsal. It is never stored.
pub fn throw_away_key() -> crate::Result<SigningKey> {
    SigningKey::generate(Algorithm::Ed25519).map_err(crate::Error::Failed)
}

/// `cluster`, with example values for whatever the file leaves out, for a rehearsal.
pub fn with_examples(cluster: &Cluster) -> Cluster {
    let or = |given: &Option<String>, example: &str| Some(given.clone().unwrap_or(example.into()));
    Cluster {
        endpoint: or(&cluster.endpoint, "https://cluster.example"),
        certificate_authority: or(
            &cluster.certificate_authority,
            &nodeprep_manifest::text::base64(include_str!("example-cluster-ca.pem")),
        ),
        service_cidr: or(&cluster.service_cidr, "10.100.0.0/16"),
        ..cluster.clone()
    }
}
