//! `nodeprep publish`.

use std::{collections::BTreeMap, path::Path, time::Duration};

use nodeprep_core::{
    Error, Result, export,
    fleet::{Group, ManagedBy},
    plan::{Plan, stored},
    release::{Draft, Supply},
};
use serde_json::json;

use super::{Key, session::Session};
use crate::{
    cloud::{applier::Applier, store},
    commands::Answer,
};

impl Session<'_> {
    pub async fn publish(&self, key: &Key, out: Option<&Path>) -> Result<Answer> {
        let mut names = Vec::new();
        if let Some(signer) = self.signer(key).await? {
            let mut supply = Supply::new(self.fleet, self.groups, signer.public()).map_err(Error::Invalid)?;
            // Any export of a file that names no tool may be in use. Into a folder, those that need a lookup do not go.
            let variants = |group: &&Group| export::variants(self.fleet, group);
            let optional =
                self.groups.iter().filter(|group| out.is_none() && group.manifest.proxy.is_none()).flat_map(variants);
            let needs =
                Vec::from_iter(self.groups.iter().flat_map(|group| export::needs(self.fleet, group)).chain(optional));
            if self.fleet.missing_for(&Vec::from_iter(&needs)).is_some() {
                supply.cluster = crate::cloud::completed(self.aws, self.fleet).await?;
            }
            let mut drafts = Vec::new();
            for group in self.groups.iter().filter(|group| group.managed_by != ManagedBy::AutoMode) {
                let shipped = export::shipped(self.fleet, group);
                drafts.push(Draft::new(&supply, shipped.as_ref().unwrap_or(group)).map_err(Error::Invalid)?);
                // A tool that adds a part of its own leaves less room, so its manifest may be stored where ours is not.
                drafts.extend(variants(group).iter().flat_map(|variant| Draft::new(&supply, variant)));
            }
            let wanted: BTreeMap<_, _> = drafts.iter().flat_map(|draft| stored::items(draft, &supply.signer)).collect();
            if let Some((out, store)) = out.zip(supply.store.as_ref()) {
                for (place, item) in &wanted {
                    let path = out.join(place.to_string()[store.to_string().len()..].trim_start_matches('/'));
                    if store::save(item, self.aws, &path, &supply, &signer).await? {
                        names.push(path.display().to_string());
                    }
                }
            } else {
                let plan = Plan { changes: store::uploads(self.aws, &wanted).await?, ..Plan::default() };
                let (aws, cluster, building) = (self.aws, &self.fleet.cluster.name, Some((&supply, &signer)));
                Applier { building, ..Applier::new(aws, cluster, Duration::ZERO) }.run(&plan).await?;
                names.extend(plan.changes.into_iter().map(|change| change.name));
            }
        }
        let verb = if out.is_some() { "wrote" } else { "uploaded" };
        let text = if names.is_empty() {
            "The store has all that is needed.\n".into()
        } else {
            names.iter().map(|name| format!("{verb} {name}\n")).collect()
        };
        Ok(Answer::new(text, json!({ "uploaded": names })))
    }
}
