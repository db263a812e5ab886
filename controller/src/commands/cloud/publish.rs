//! `nodeprep publish`.

use std::{collections::BTreeMap, path::Path, time::Duration};

use nodeprep_core::{
    Error, Result,
    plan::{Plan, stored},
    release::{Draft, Supply},
};
use nodeprep_manifest::Problem;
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
            if self.fleet.missing_for(self.groups).is_some() {
                supply.cluster = crate::cloud::completed(self.aws, self.fleet).await?;
            }
            let mut drafts = self
                .groups
                .iter()
                .map(|group| Draft::new(&supply, group))
                .collect::<Result<Vec<_>, Problem>>()
                .map_err(Error::Invalid)?;
            drafts.extend(self.groups.iter().flat_map(|group| nodeprep_core::export::stored(&supply, group)));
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
