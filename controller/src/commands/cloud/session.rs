//! One command's way from a plan to its end: the lock, the waits and the consent.

use std::{cell::Cell, collections::BTreeMap, path::Path, time::Duration};

use futures_util::future::{Either, select};
use nodeprep_aws::Aws;
use nodeprep_manifest::{Problem, keys::PublicKey, store::Address};
use serde_json::json;

use super::{
    Consent, Key, Wishes,
    terminal::{confirm, interrupted},
};
use crate::{
    Error, Result,
    cli::Common,
    cloud::{
        self, Plan, Signer,
        apply::Applier,
        decide::{Request, decide, in_scope},
        lock::Lock,
        plan::Verb,
        show, store,
        world::{self, World},
    },
    commands::Answer,
    fleet::{Fleet, Group, KeySource, Kind},
    release::{Draft, Supply},
    signer,
    style::GOOD,
};

/// Whoever keeps starting new updates while we wait for the last is not waited for for ever.
const MOST_WAITS: usize = 5;

pub struct Session<'a> {
    pub aws: Aws,
    pub fleet: &'a Fleet,
    pub groups: &'a [&'a Group],
    pub common: &'a Common,
}

/// A plan, with what it was made from.
struct Planned {
    world: World,
    supply: Option<Supply>,
    plan: Plan,
}

impl Session<'_> {
    /// The key, unless there is no group to sign for.
    async fn signer(&self, key: &Key) -> Result<Option<Signer>> {
        if self.groups.is_empty() {
            return Ok(None);
        }
        Signer::open(&self.aws, &signer::source(key.key.as_deref(), self.fleet)?).await.map(Some)
    }

    fn supply(&self, signer: PublicKey, live: &nodeprep_aws::eks::Cluster) -> Result<Supply> {
        let supply = Supply::new(self.fleet, self.groups, signer).map_err(Error::Invalid)?;
        Ok(Supply { cluster: world::completed(&self.fleet.cluster, self.aws.region(), live), ..supply })
    }

    /// Without `wishes`, the plan is to destroy.
    async fn planned(&self, wishes: Option<&Wishes>, signer: Option<PublicKey>) -> Result<Planned> {
        let adopt = wishes.map_or(&[][..], |wishes| &wishes.adopt);
        if let Some(name) = adopt
            .iter()
            .find(|name| !self.groups.iter().any(|group| group.name == **name && group.kind == Kind::Managed))
        {
            return Err(Error::invalid(
                format!("`--adopt {name}` names no managed group of the fleet file"),
                "add a group of that name",
            ));
        }
        let world = World::observe(&self.aws, self.fleet, self.groups).await?;
        let supply = signer.map(|signer| self.supply(signer, &world.cluster)).transpose()?;
        let request = Request {
            fleet: self.fleet,
            groups: self.groups,
            scope: &self.common.groups,
            adopt,
            supply: supply.as_ref(),
            destroys: wishes.is_none(),
        };
        let mut plan = decide(&world, request);
        if !plan.problems.is_empty() {
            return Err(Error::Checks(plan.problems));
        }
        plan.changes.splice(..0, store::uploads(&self.aws, &plan.stored).await?);
        Ok(Planned { world, supply, plan })
    }

    pub async fn plan(&self, wishes: &Wishes, exit_code: bool) -> Result<Answer> {
        // A pull request's pipeline has no private key. With one trusted key, the signer is known anyway.
        let has_no_key = wishes.key.key.is_none()
            && self.fleet.signing_key.as_ref().is_none_or(|key| matches!(key, KeySource::File(path) if !path.exists()));
        let signer = match &self.fleet.trust[..] {
            [only] if has_no_key => Some(only.clone()),
            _ => self.signer(&wishes.key).await?.as_ref().map(Signer::public),
        };
        let Planned { world, plan, .. } = self.planned(Some(wishes), signer).await?;
        let status = if exit_code && !plan.changes.is_empty() { 4 } else { 0 };
        Ok(Answer { status, ..Answer::new(show::text(&world, &plan), show::json(&world, &plan)) })
    }

    async fn lock(&self) -> Result<Option<Lock<'_>>> {
        let Some(store) = self.fleet.store.as_ref().and_then(Address::s3) else { return Ok(None) };
        Ok(Some(Lock::new(&self.aws, store, &self.fleet.cluster.name, &self.aws.caller().await?)))
    }

    /// Applies or destroys, and releases the lock however that ends.
    pub async fn change(&self, wishes: Option<&Wishes>, consent: &Consent) -> Result<Answer> {
        let (lock, is_locked) = (self.lock().await?, Cell::new(false));
        let take = async || match &lock {
            Some(lock) if !is_locked.replace(true) => lock.take().await,
            _ => Ok(()),
        };
        if let Some(lock) = &lock {
            lock.sweep().await?;
        }
        let result = match select(Box::pin(self.converge(wishes, consent, take)), Box::pin(interrupted())).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => {
                Err(Error::failed("interrupted; AWS carries on with what was started", "run this again to finish"))
            }
        };
        let released = match lock.as_ref().filter(|_| is_locked.get()) {
            Some(lock) => lock.release().await,
            None => Ok(()),
        };
        result.and_then(|answer| released.map(|()| answer))
    }

    async fn converge(
        &self,
        wishes: Option<&Wishes>,
        consent: &Consent,
        take_lock: impl AsyncFn() -> Result<()>,
    ) -> Result<Answer> {
        let signer = self.signer(&wishes.unwrap_or(&Wishes::default()).key).await?;
        let (aws, cluster) = (&self.aws, self.fleet.cluster.name.as_str());
        let applier = Applier { aws, cluster, building: None, timeout: consent.timeout };
        let mut planned = self.planned(wishes, signer.as_ref().map(Signer::public)).await?;
        for _ in 0..MOST_WAITS {
            if !planned.plan.must_wait() {
                break;
            }
            take_lock().await?;
            planned.plan.changes.retain(|change| change.action == Verb::Wait);
            applier.run(&planned.plan).await?;
            planned = self.planned(wishes, signer.as_ref().map(Signer::public)).await?;
        }
        let Planned { world, supply, plan } = &planned;
        if plan.must_wait() {
            return Err(cloud::changed("one update follows another"));
        }
        let (text, json) = (show::text(world, plan), show::json(world, plan));
        if plan.changes.is_empty() {
            return Ok(Answer::new(text, json));
        }
        if self.common.json {
            anstream::eprintln!("{text}")
        } else {
            anstream::println!("{text}")
        }
        confirm(consent.yes, "--yes", "Make these changes?", "yes").await?;
        if plan.turns_auto_mode_off() {
            confirm(
                consent.allow_auto_mode_off,
                "--allow-auto-mode-off",
                "Turn Auto Mode off, and end all its nodes and load balancers?",
                cluster,
            )
            .await?;
        }
        take_lock().await?;
        let matters = |group: &str| in_scope(&self.common.groups, group);
        if let Some(how) = World::resources(aws, cluster).await?.changed_since(world, matters) {
            return Err(cloud::changed(how));
        }
        Applier { building: supply.as_ref().zip(signer.as_ref()), ..applier }.run(plan).await?;
        Ok(Answer::new(format!("{GOOD}Done.{GOOD:#}\n"), json))
    }

    pub async fn publish(&self, key: &Key, out: Option<&Path>) -> Result<Answer> {
        let mut names = Vec::new();
        if let Some(signer) = self.signer(key).await? {
            let mut supply = Supply::new(self.fleet, self.groups, signer.public()).map_err(Error::Invalid)?;
            if self.fleet.cluster.missing_for(self.groups).is_some() {
                let live = world::cluster(&self.aws, &self.fleet.cluster.name).await?;
                supply.cluster = world::completed(&self.fleet.cluster, self.aws.region(), &live);
            }
            let mut drafts = self
                .groups
                .iter()
                .map(|group| Draft::new(&supply, group))
                .collect::<Result<Vec<_>, Problem>>()
                .map_err(Error::Invalid)?;
            drafts.extend(self.groups.iter().flat_map(|group| crate::export::stored(&supply, group)));
            let wanted: BTreeMap<_, _> = drafts.iter().flat_map(|draft| store::items(draft, &supply.signer)).collect();
            if let Some((out, store)) = out.zip(supply.store.as_ref()) {
                for (place, item) in &wanted {
                    let path = out.join(place.to_string()[store.to_string().len()..].trim_start_matches('/'));
                    if item.save(&self.aws, &path, &supply, &signer).await? {
                        names.push(path.display().to_string());
                    }
                }
            } else {
                let plan = Plan { changes: store::uploads(&self.aws, &wanted).await?, ..Plan::default() };
                let (aws, cluster, building) = (&self.aws, &self.fleet.cluster.name, Some((&supply, &signer)));
                Applier { aws, cluster, building, timeout: Duration::ZERO }.run(&plan).await?;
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

    pub async fn unlock(&self, yes: bool) -> Result<Answer> {
        let lock = self.lock().await?.ok_or_else(|| {
            Error::invalid(
                "the fleet file has no `delivery.store` in S3, so there is no lock",
                "nothing needs releasing",
            )
        })?;
        let Some((held, holder)) = lock.holder().await? else {
            return Ok(Answer::new("Nobody holds the lock.\n".into(), json!({ "released": null })));
        };
        confirm(yes, "--yes", &format!("Release the lock of {holder}? That apply must be dead."), "yes").await?;
        lock.remove(&held).await?;
        Ok(Answer::new(format!("Released the lock of {holder}.\n"), json!({ "released": holder })))
    }
}
