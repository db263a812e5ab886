//! The store's part of a push: the signed updates, the one that new nodes get, and the ledger.
//!
//! The order of the writes is what makes it safe to cut off. An update is stored before the ledger names it, and
//! the ledger names it before any node can get it.

use nodeprep_manifest::{
    Digest, Manifest, Problem,
    envelope::{Envelope, PAYLOAD_TYPE},
    keys::PublicKey,
    update::Package,
};

use super::ports::Store;
use crate::{
    Error, Result,
    plan::{ChannelPush, Payload, Push},
    updates::{Ledger, Open, Stored, Successor},
    world::journal::Stage,
};

/// One channel's update, once it is in the store.
pub(super) struct Sent<'a> {
    pub planned: &'a ChannelPush,
    pub stored: Stored,
    /// The serial of what new nodes get.
    latest: Option<u64>,
}

impl Sent<'_> {
    pub fn base(&self) -> Digest {
        self.planned.channel.base()
    }
}

pub(super) struct Publication<'a, S> {
    store: &'a S,
    push: &'a Push,
    ledger: Ledger,
    pub sent: Vec<Sent<'a>>,
    /// Whether new nodes have been given another update since that was last asked.
    has_promoted: bool,
}

/// Carries out a push that involves no running node.
pub async fn publish(store: &impl Store, push: &Push) -> Result<()> {
    let mut publication = Publication::store(store, push).await?;
    if push.stage == Stage::Returning {
        publication.begin(push.stage).await?;
        return publication.close().await;
    }
    publication.settle();
    publication.write_ledger().await?;
    publication.promote_all().await
}

impl<'a, S: Store> Publication<'a, S> {
    /// Stores the updates. No node can get them yet.
    pub async fn store(store: &'a S, push: &'a Push) -> Result<Self> {
        let mut publication = Self {
            store,
            push,
            ledger: push.ledger.clone(),
            sent: Vec::new(),
            has_promoted: false,
        };
        for planned in &push.channels {
            // The way back may be nowhere but in the file that the update is about to replace.
            if let Some(good) = &planned.good {
                publication.keep(planned, good).await?;
            }
            let stored = match &planned.payload {
                Payload::Stored(stored) => {
                    publication.keep(planned, stored).await?;
                    (**stored).clone()
                }
                Payload::New { manifest, undoes } => {
                    let newest = planned.newest.as_ref();
                    publication.sign(planned, manifest, newest, *undoes).await?
                }
            };
            publication.sent.push(Sent {
                planned,
                stored,
                latest: planned.latest,
            });
        }
        Ok(publication)
    }

    /// Puts an update back under its serial, if it is lost there.
    async fn keep(&self, planned: &ChannelPush, stored: &Stored) -> Result<()> {
        let place = planned.channel.address(Some(stored.serial()));
        let file = stored.package.to_text();
        if self.store.read(&place).await?.as_deref() != Some(file.as_bytes()) {
            self.store.write(&place, file.as_bytes()).await?;
        }
        Ok(())
    }

    /// Signs the update that follows `previous`, has the agent's own code check it, and stores it under its serial.
    async fn sign(
        &mut self,
        planned: &ChannelPush,
        manifest: &Manifest,
        previous: Option<&Stored>,
        undoes: Option<Digest>,
    ) -> Result<Stored> {
        let (store, channel) = (self.store, &planned.channel);
        let used = [planned.highest_serial];
        let mut next = Successor::new(manifest, &self.push.trust, previous, used, store.now());
        next.update.undoes = undoes;
        next.update.is_held = undoes.is_some_and(|it| self.ledger.held.contains(&it));
        // A push that was cut off may have used this serial.
        while (store
            .read(&channel.address(Some(next.update.serial)))
            .await?)
            .is_some()
        {
            next.update.serial += 1;
        }
        let unsigned = Envelope::unsigned(PAYLOAD_TYPE, manifest.payload());
        let stored = Stored {
            package: Package {
                chain: next.chain,
                update: store.sign(next.update.unsigned()).await?,
                manifest: store.sign(unsigned).await?,
            },
            update: next.update,
            manifest: manifest.clone(),
        };
        for keys in &planned.launch_keys {
            let checked = stored.check_at_launch(channel, keys, Some(store.now().date()));
            if let Err(refusal) = checked {
                let place = "a new node would refuse the update, so it was not stored";
                return Err(Error::Failed(Problem::at(refusal.problem, place)));
            }
        }
        let place = channel.address(Some(stored.serial()));
        let file = stored.package.to_text();
        store.write(&place, file.as_bytes()).await?;

        let entry = self.ledger.entry(channel.base());
        entry.newest = stored.serial();
        if entry.launch_keys.is_empty() && previous.is_none() {
            entry.launch_keys = self.push.trust.iter().map(PublicKey::pem).collect();
        }
        Ok(stored)
    }

    pub fn open(&mut self) -> &mut Open {
        let open = self.ledger.open.as_mut();
        open.expect("a rollout is begun before it moves nodes")
    }

    /// Writes the intent down. A rollout that is taken up again keeps what it has proven.
    pub async fn begin(&mut self, stage: Stage) -> Result<()> {
        let to = self.sent.iter().map(|it| (it.base(), it.stored.serial()));
        let open = Open::new(stage, to.collect());
        let earlier = self.ledger.open.take();
        let is_same = |earlier: &Open| {
            let is_kept = |(base, serial)| open.to.get(base) == Some(serial);
            earlier.stage == stage && earlier.to.iter().all(is_kept)
        };
        let open = match earlier.filter(is_same) {
            Some(earlier) => Open {
                to: open.to,
                awaits_canary: false,
                ..earlier
            },
            None => open,
        };
        // The way back leads to what is good already, and so new nodes get that at once.
        if stage == Stage::Returning {
            for sent in &self.sent {
                let entry = self.ledger.entry(sent.base());
                entry.set_good(sent.stored.serial(), sent.planned.is_idle);
            }
        }
        self.ledger.open = Some(open);
        self.write_ledger().await?;
        if stage == Stage::Returning {
            self.promote_all().await?;
        }
        Ok(())
    }

    /// Writes down that it has failed, and takes it away from new nodes.
    pub async fn stop(&mut self) -> Result<()> {
        let open = self.open();
        open.wave.clear();
        open.passed.clear();
        open.awaits_canary = false;
        // A way back that fails still leads to the last good release, and is taken up again as that.
        if open.stage == Stage::Returning {
            return self.write_ledger().await;
        }
        open.stage = Stage::Stopped;
        self.write_ledger().await?;
        for sent in &mut self.sent {
            if let Some(good) = &sent.planned.good
                && sent.latest != Some(good.serial())
            {
                let place = sent.planned.channel.address(None);
                let file = good.package.to_text();
                self.store.write(&place, file.as_bytes()).await?;
                sent.latest = Some(good.serial());
            }
        }
        Ok(())
    }

    /// Has it lead to the last good release. That is a new update, since a node takes none that is older than its last.
    pub async fn turn_back(&mut self) -> Result<()> {
        self.stop().await?;
        for sent in std::mem::take(&mut self.sent) {
            let Some(good) = &sent.planned.good else {
                continue;
            };
            let mut stored = sent.stored;
            if stored.serial() != good.serial() {
                let undoes = Some(stored.update.manifest);
                stored = self
                    .sign(sent.planned, &good.manifest, Some(&stored), undoes)
                    .await?;
            }
            self.sent.push(Sent { stored, ..sent });
        }
        self.begin(Stage::Returning).await
    }

    /// Gives the update of this channel to new nodes.
    pub async fn promote(&mut self, base: Digest) -> Result<()> {
        for sent in &mut self.sent {
            if sent.base() == base && sent.latest != Some(sent.stored.serial()) {
                let place = sent.planned.channel.address(None);
                let file = sent.stored.package.to_text();
                self.store.write(&place, file.as_bytes()).await?;
                sent.latest = Some(sent.stored.serial());
                self.has_promoted = true;
            }
        }
        Ok(())
    }

    pub fn take_promotion(&mut self) -> bool {
        std::mem::take(&mut self.has_promoted)
    }

    pub async fn promote_all(&mut self) -> Result<()> {
        let bases: Vec<Digest> = self.sent.iter().map(Sent::base).collect();
        for base in bases {
            self.promote(base).await?;
        }
        Ok(())
    }

    /// Makes what was sent the last good release.
    fn settle(&mut self) {
        for sent in &self.sent {
            let entry = self.ledger.entry(sent.base());
            if entry.good == Some(sent.stored.serial()) {
                continue;
            }
            entry.set_good(sent.stored.serial(), sent.planned.is_idle);
            if let Some(earlier) = sent.planned.replaces {
                entry.earlier.push(earlier);
                if !self.push.keeps_hold {
                    self.ledger.held.clear();
                }
            }
        }
    }

    /// Leaves the rollout open, with every wave passed, for a canary to prove.
    pub async fn await_canary(&mut self) -> Result<()> {
        let open = self.open();
        open.awaits_canary = true;
        // By the next push some of these will have gone, and no cause will be on record any more.
        open.passed.clear();
        self.write_ledger().await
    }

    /// Ends the rollout. Until this write, whatever runs next takes it up again.
    pub async fn close(&mut self) -> Result<()> {
        self.settle();
        self.ledger.open = None;
        self.write_ledger().await
    }

    pub async fn write_ledger(&self) -> Result<()> {
        let file = self.ledger.to_json();
        self.store
            .write(&self.push.ledger_at, file.as_bytes())
            .await
    }
}
