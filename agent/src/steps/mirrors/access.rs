//! What containerd needs to trust a mirror, and to be let in by it.

use std::collections::BTreeSet;

use nodeprep_manifest::{Mirror, Secret, text};

use crate::{
    Plan, Result,
    action::Action,
    host::{Root, secrets},
};

const DIR: &str = "/etc/nodeprep/mirrors";

#[derive(Default)]
pub(super) struct Access {
    /// The path of the CA.
    pub ca: Option<String>,
    /// The paths of the client's certificate and key.
    pub client: Option<[String; 2]>,
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
}

impl Access {
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.ca.iter().chain(self.client.iter().flatten())
    }
}

/// Plans the files that one mirror's `hosts.toml` names.
pub(super) fn plan(
    plan: &mut Plan,
    root: &Root,
    registry: &str,
    mirror: &Mirror,
    value_of: impl Fn(&mut Plan, &Secret) -> Result<Option<Vec<u8>>>,
) -> Result<Access> {
    let path = |kind: &str| format!("{DIR}/{registry}.{kind}.pem");
    let mut access = Access::default();
    if mirror.ca.is_some() {
        plan.own_file(root, access.ca.insert(path("ca")), mirror.ca.clone())?;
    }
    if let Some(secret) = &mirror.client_key {
        let [certificate, key] = access.client.insert([path("client"), path("key")]);
        plan.own_file(root, certificate, mirror.client_cert.clone())?;
        if let Some(value) = value_of(plan, secret)? {
            plan.private_file(root, key, Some(value))?;
        }
    }
    // containerd's own `auth` setting is no place for them: it prints its configuration to the journal.
    if let Some(secret) = &mirror.credentials
        && let Some(value) = value_of(plan, secret)?
    {
        let (user, password) = secrets::login(secret, &value)?;
        access.authorization = Some(format!("Basic {}", text::base64(format!("{user}:{password}"))));
    }
    Ok(access)
}

/// Removes the files that no mirror names any more.
pub(super) fn withdraw(plan: &mut Plan, root: &Root, in_use: &BTreeSet<String>) -> Result<()> {
    let paths = root.list(DIR)?.into_iter().map(|name| format!("{DIR}/{name}"));
    plan.actions.extend(paths.filter(|path| !in_use.contains(path)).map(Action::Remove));
    Ok(())
}
