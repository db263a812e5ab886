//! What the commands that talk to AWS share: the fleet, the keys, and the making of a plan.

use std::{collections::BTreeMap, path::Path, time::Duration};

use nodeprep_aws::Aws;
use nodeprep_manifest::{Problem, keys::PublicKey, store::Address};
use serde_json::json;
use time::OffsetDateTime;

use super::{Key, Wishes, terminal::confirm};
use crate::{
    Error, Result,
    cli::Common,
    cloud::{
        Plan, Signer,
        apply::Applier,
        decide::{self, Manner, Request, in_scope, rollback},
        kubernetes::Sight,
        lock::Lock,
        show, store,
        world::{self, World},
    },
    commands::Answer,
    fleet::{Fleet, Group, KeySource, Kind},
    release::{Draft, Supply},
    signer,
};

const WITHOUT_CLUSTER: &str = "Without it, new nodes are judged by EKS's status and their consoles alone, no self-managed \
    node is replaced, and a group is deleted undrained.";

pub struct Session<'a> {
    pub aws: Aws,
    pub fleet: &'a Fleet,
    pub groups: &'a [&'a Group],
    pub common: &'a Common,
}

/// What a plan is for.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Apply(&'a Wishes),
    Destroy {
        force: bool,
    },
    Canary(&'a Key),
    /// To the version that is named, or else to the one before.
    Rollback(Option<&'a str>),
}

/// A plan, with what it was made from.
pub struct Planned {
    pub world: World,
    pub supply: Option<Supply>,
    pub plan: Plan,
}

impl Session<'_> {
    /// The key, unless there is no group to sign for.
    pub async fn signer(&self, key: &Key) -> Result<Option<Signer>> {
        if self.groups.is_empty() {
            return Ok(None);
        }
        Signer::open(&self.aws, &signer::source(key.key.as_deref(), self.fleet)?).await.map(Some)
    }

    fn supply(&self, signer: PublicKey, live: &nodeprep_aws::eks::Cluster) -> Result<Supply> {
        let supply = Supply::new(self.fleet, self.groups, signer).map_err(Error::Invalid)?;
        Ok(Supply { cluster: world::completed(&self.fleet.cluster, self.aws.region(), live), ..supply })
    }

    /// The groups in scope: those of the file, and those that are only on AWS.
    pub fn names(&self, world: &World) -> Result<Vec<String>> {
        let all = self.groups.iter().map(|group| &group.name).chain(world.owned.keys());
        let names: std::collections::BTreeSet<&String> =
            all.filter(|name| in_scope(&self.common.groups, name)).collect();
        let unknown: Vec<String> = self.common.groups.iter().filter(|name| !names.contains(name)).cloned().collect();
        if !unknown.is_empty() {
            self.fleet.select(&unknown)?;
        }
        Ok(names.into_iter().cloned().collect())
    }

    /// The cluster is tried only for a plan that concerns nodes. If that fails, the plan is made again without it.
    pub async fn planned(&self, goal: Goal<'_>, signer: Option<PublicKey>, sight: &Sight<'_>) -> Result<Planned> {
        let (adopt, manner) = match goal {
            Goal::Apply(wishes) => (&wishes.adopt[..], wishes.manner()),
            Goal::Destroy { force } => (&[][..], Manner { force, ..Manner::default() }),
            Goal::Canary(_) | Goal::Rollback(_) => Default::default(),
        };
        if let Some(name) = adopt
            .iter()
            .find(|name| !self.groups.iter().any(|group| group.name == **name && group.kind == Kind::Managed))
        {
            return Err(Error::invalid(
                format!("`--adopt {name}` names no managed group of the fleet file"),
                "add a group of that name",
            ));
        }
        let mut world = World::observe(&self.aws, self.fleet, self.groups).await?;
        let back = match goal {
            Goal::Rollback(wanted) => Some(self.way_back(&mut world, wanted).await?),
            _ => None,
        };
        let supply = signer.map(|signer| self.supply(signer, &world.cluster)).transpose()?;
        let decide = |is_blind| {
            let request = Request {
                fleet: self.fleet,
                groups: self.groups,
                scope: &self.common.groups,
                adopt,
                supply: supply.as_ref(),
                destroys: matches!(goal, Goal::Destroy { .. }),
                manner,
                is_blind,
                today: OffsetDateTime::now_utc().date(),
            };
            let plan = match (goal, &back) {
                (_, Some(back)) => rollback::plan(&world, request, back)?,
                (Goal::Canary(_), _) => decide::canaries(&world, request),
                _ => decide::decide(&world, request),
            };
            if plan.problems.is_empty() { Ok(plan) } else { Err(Error::Checks(plan.problems)) }
        };
        let mut plan = decide(false)?;
        if plan.concerns_nodes()
            && let Err(why) = sight.open(&world, WITHOUT_CLUSTER).await
        {
            plan = decide(true)?;
            plan.note(None, format!("this plan does without Kubernetes, since {}", why.what));
        }
        plan.changes.splice(..0, store::uploads(&self.aws, &plan.stored).await?);
        Ok(Planned { world, supply, plan })
    }

    /// Chooses the version to go back to, and reads all that shows whether it is still good.
    async fn way_back(&self, world: &mut World, wanted: Option<&str>) -> Result<rollback::WayBack<'_>> {
        let [group] = self.groups else {
            return Err(Error::invalid("`rollback` takes one group at a time", "name it with `--group`"));
        };
        let version = rollback::choose(world, &group.name, wanted)?.clone();
        let mut stored = BTreeMap::new();
        for place in rollback::needs(&version) {
            stored.extend(world::stored(&self.aws, &place).await?.map(|content| (place, content)));
        }
        world.referred.manifests.extend(world::manifests(&self.aws, [&version].into_iter()).await);
        if let Some(id) = version.data["ImageId"].as_str() {
            world.referred.images.extend(self.aws.image(id).await?.map(|image| (id.into(), image)));
        }
        let trust = match &self.fleet.trust[..] {
            [] => Vec::from_iter(self.public_key(&Key::default()).await?),
            listed => listed.to_vec(),
        };
        Ok(rollback::WayBack { group, version, trust, stored })
    }

    /// The signer. A pull request's pipeline has no private key; but with one trusted key, that is known anyway.
    pub async fn public_key(&self, key: &Key) -> Result<Option<PublicKey>> {
        let has_no_key = key.key.is_none()
            && self.fleet.signing_key.as_ref().is_none_or(|key| matches!(key, KeySource::File(path) if !path.exists()));
        match &self.fleet.trust[..] {
            [only] if has_no_key => Ok(Some(only.clone())),
            _ => Ok(self.signer(key).await?.as_ref().map(Signer::public)),
        }
    }

    pub async fn plan(&self, wishes: &Wishes, exit_code: bool) -> Result<Answer> {
        let (signer, sight) = (self.public_key(&wishes.key).await?, Sight::new(&self.aws));
        let Planned { world, plan, .. } = self.planned(Goal::Apply(wishes), signer, &sight).await?;
        let status = if exit_code && !plan.changes.is_empty() { 4 } else { 0 };
        Ok(Answer { status, ..Answer::new(show::text(&world, &plan), show::json(&world, &plan)) })
    }

    pub async fn lock(&self) -> Result<Option<Lock<'_>>> {
        let Some(store) = self.fleet.store.as_ref().and_then(Address::s3) else { return Ok(None) };
        Ok(Some(Lock::new(&self.aws, store, &self.fleet.cluster.name, &self.aws.caller().await?)))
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
