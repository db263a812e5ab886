//! The way from a plan to its end: the lock, the waits and the consent.

use std::cell::Cell;

use futures_util::future::{Either, select};

use super::{
    Consent,
    session::{Goal, Planned, Session},
    terminal::{confirm, interrupted},
};
use crate::{
    Error, Result,
    cloud::{
        self, Signer,
        apply::Applier,
        decide::in_scope,
        kubernetes::Sight,
        plan::{Op, Verb},
        show,
        world::World,
    },
    commands::Answer,
    style::GOOD,
};

/// Whoever keeps starting new updates while we wait for the last is not waited for for ever.
const MOST_WAITS: usize = 5;

impl Session<'_> {
    /// Reaches the goal, and releases the lock however that ends.
    pub async fn change(&self, goal: Goal<'_>, consent: &Consent) -> Result<Answer> {
        let (lock, is_locked) = (self.lock().await?, Cell::new(false));
        let take = async || match &lock {
            Some(lock) if !is_locked.replace(true) => lock.take().await,
            _ => Ok(()),
        };
        if let Some(lock) = &lock {
            lock.sweep().await?;
        }
        let result = match select(Box::pin(self.converge(goal, consent, take)), Box::pin(interrupted())).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Err(Error::failed(
                "interrupted; AWS carries on with what was started, and any canary keeps running",
                "run this again to finish",
            )),
        };
        let released = match lock.as_ref().filter(|_| is_locked.get()) {
            Some(lock) => lock.release().await,
            None => Ok(()),
        };
        result.and_then(|answer| released.map(|()| answer))
    }

    async fn converge(
        &self,
        goal: Goal<'_>,
        consent: &Consent,
        take_lock: impl AsyncFn() -> Result<()>,
    ) -> Result<Answer> {
        let signer = match goal {
            Goal::Apply(super::Wishes { key, .. }) | Goal::Canary(key) => self.signer(key).await?,
            Goal::Destroy { .. } | Goal::Rollback(_) => None,
        };
        let (aws, cluster, sight) = (&self.aws, self.fleet.cluster.name.as_str(), Sight::new(&self.aws));
        let applier = || Applier { api: sight.get(), ..Applier::new(aws, cluster, consent.timeout) };
        let plan = async || {
            let planned = self.planned(goal, signer.as_ref().map(Signer::public), &sight).await?;
            match sight.failure().filter(|_| consent.require_cluster) {
                Some(why) => Err(Error::Failed(why.clone().at("nothing is done, because of `--require-cluster`"))),
                None => Ok(planned),
            }
        };
        let mut planned = plan().await?;
        for _ in 0..MOST_WAITS {
            if !planned.plan.must_wait() {
                break;
            }
            planned.plan.changes.retain(|change| change.action == Verb::Wait);
            // A mere wait needs no consent.
            if planned.plan.ops().any(|op| matches!(op, Op::Roll(_) | Op::AwaitCreation(_))) {
                self.agree(&planned, consent).await?;
            }
            take_lock().await?;
            applier().run(&planned.plan).await?;
            planned = plan().await?;
        }
        let Planned { world, supply, plan } = &planned;
        if plan.must_wait() {
            return Err(cloud::changed("one update follows another"));
        }
        if plan.changes.is_empty() {
            return Ok(Answer::new(show::text(world, plan), show::json(world, plan)));
        }
        self.agree(&planned, consent).await?;
        take_lock().await?;
        let matters = |group: &str| in_scope(&self.common.groups, group);
        if let Some(how) = World::resources(aws, cluster).await?.changed_since(world, matters) {
            return Err(cloud::changed(how));
        }
        Applier { building: supply.as_ref().zip(signer.as_ref()), ..applier() }.run(plan).await?;
        Ok(Answer::new(format!("{GOOD}Done.{GOOD:#}\n"), show::json(world, plan)))
    }

    /// Shows the plan, and asks.
    async fn agree(&self, Planned { world, plan, .. }: &Planned, consent: &Consent) -> Result<()> {
        let text = show::text(world, plan);
        if self.common.json {
            anstream::eprintln!("{text}")
        } else {
            anstream::println!("{text}")
        }
        confirm(consent.yes, "--yes", "Make these changes?", "yes").await?;
        if plan.turns_auto_mode_off() {
            let question = "Turn Auto Mode off, and end all its nodes and load balancers?";
            confirm(consent.allow_auto_mode_off, "--allow-auto-mode-off", question, &world.name).await?;
        }
        Ok(())
    }
}
