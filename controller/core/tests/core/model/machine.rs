//! A node and its agent, which accepts and refuses by the real agent's code.

use std::{collections::BTreeMap, sync::Arc};

use nodeprep_core::{
    model::{GroupRef, TemplateRef, kubernetes::Node},
    user_data::Contents,
};
use nodeprep_manifest::{
    envelope::{Envelope, Expected, Verified},
    kubelet::{BASE_LABEL, GROUP_LABEL, MANIFEST_LABEL},
    proof::{ANNOTATION, Record, Refused, State},
    update::{self, Package, REQUEST, Trust},
};

use time::OffsetDateTime;

use super::file::{Content, Fix, GROUP, MODULE, Script};
use crate::account::NOW;

/// The store's objects, by address.
pub type Objects = BTreeMap<String, Arc<[u8]>>;

/// What an instance is launched from.
#[derive(Debug, Clone)]
pub struct Launch {
    /// Karpenter's has no id.
    pub template: TemplateRef,
    pub contents: Contents,
    pub image: String,
    pub has_tag: bool,
    /// Those that Karpenter's pool gives.
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Machine {
    pub name: String,
    /// Absent if neither EKS nor Auto Scaling runs it.
    pub group: Option<GroupRef>,
    pub launch: Arc<Launch>,
    pub base: Arc<Verified>,
    pub running: Arc<Verified>,
    pub content: Content,
    pub trust: Trust,
    /// The serial of the update that it runs.
    pub update: Option<u64>,
    pub request: Option<u64>,
    pub asked_at: OffsetDateTime,
    pub refused: Option<Refused>,
    pub is_answering: bool,
    /// Whether something on it keeps [`MODULE`] from being unloaded.
    pub uses_module: bool,
}

fn fetch(objects: &Objects, base: &Verified, serial: Option<u64>) -> Result<Package, String> {
    let place = update::address(base.manifest(), serial)
        .unwrap()
        .to_string();
    let file = objects.get(&place).ok_or(format!("{place} is not there"))?;
    Package::parse(file).map_err(|refusal| refusal.to_string())
}

impl Machine {
    /// The error says why the agent keeps it out before it has applied anything.
    pub fn boot(name: String, launch: Arc<Launch>, objects: &Objects) -> Result<Self, String> {
        let contents = &launch.contents;
        if let Some(pull) = &contents.pull {
            let place = pull.agents.join(&pull.pins["x86_64"].hex()).to_string();
            objects.get(&place).ok_or(format!("{place} is not there"))?;
        }
        let expected = Expected {
            digest: contents.settings.digest,
            ..Expected::default()
        };
        let base = Envelope::parse(contents.envelope.as_ref().unwrap().as_bytes())
            .and_then(|envelope| envelope.verify(&contents.keys, &expected))
            .map_err(|refusal| refusal.to_string())?;
        let base = Arc::new(base);
        let mut running = base.clone();
        let mut trust = Trust::at_launch(&contents.keys);
        if base.manifest().live.is_some() {
            let checked = fetch(objects, &base, None)?
                .check(&base, trust, Some(NOW.date()))
                .map_err(|refusal| refusal.to_string())?;
            running = checked.verified.into();
            trust = checked.trust;
        }
        Ok(Self {
            name,
            group: None,
            launch,
            base,
            content: Content::of(running.manifest()),
            running,
            update: trust.serial,
            trust,
            request: None,
            asked_at: NOW,
            refused: None,
            is_answering: true,
            uses_module: false,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.is_answering && self.content != Content::Crippling
    }

    pub fn fix(&self) -> Fix {
        Fix::of(self.running.manifest())
    }

    pub fn script(&self) -> Option<Script> {
        Script::of(self.running.manifest())
    }

    pub fn is_exposed(&self) -> bool {
        self.uses_module && self.fix() == Fix::Block
    }

    pub fn is_canary(&self) -> bool {
        let group = self.group.as_ref();
        group.is_some_and(|group| group.name().contains("canary"))
    }

    pub fn has_open_request(&self) -> bool {
        let refused = self.refused.as_ref().map(|it| it.serial);
        self.request.is_some() && self.request != self.update && self.request != refused
    }

    /// Takes the update that it has been asked for, or refuses it.
    pub fn poll(&mut self, objects: &Objects) {
        let Some(serial) = self.request.filter(|_| self.has_open_request()) else {
            return;
        };
        if let Err(detail) = self.take(serial, objects) {
            self.refused = Some(Refused {
                serial,
                code: "refused".into(),
                detail,
            });
        }
    }

    fn take(&mut self, serial: u64, objects: &Objects) -> Result<(), String> {
        let checked = fetch(objects, &self.base, Some(serial))?
            .check(&self.base, self.trust.clone(), Some(NOW.date()))
            .map_err(|refusal| refusal.to_string())?;
        let content = Content::of(checked.verified.manifest());
        if content == Content::Refused {
            self.trust.serial = Some(serial);
            return Err("a step failed".into());
        }
        self.content = content;
        self.running = checked.verified.into();
        self.trust = checked.trust;
        self.update = Some(serial);
        Ok(())
    }

    /// What the Kubernetes API shows of it.
    pub fn node(&self) -> Node {
        let mut labels = self.launch.labels.clone();
        labels.extend(self.launch.contents.settings.labels.clone());
        labels.insert(GROUP_LABEL.into(), GROUP.into());
        labels.insert(MANIFEST_LABEL.into(), self.running.digest().short());
        if self.base.manifest().live.is_some() {
            labels.insert(BASE_LABEL.into(), self.base.digest().short());
        }
        if self.is_canary() {
            labels.insert("nodeprep/canary".into(), "true".into());
        }
        let mut record = Record {
            manifest: Some(self.running.digest()),
            update: self.update,
            refused: self.refused.clone(),
            ..Record::default()
        };
        if self.is_exposed() {
            record.exposed.push(MODULE.into());
            record.steps.insert("modules".into(), State::Drifted);
        }
        let mut annotations = BTreeMap::new();
        annotations.insert(ANNOTATION.into(), serde_json::to_string(&record).unwrap());
        if let Some(serial) = self.request {
            annotations.insert(REQUEST.into(), serial.to_string());
        }
        Node {
            name: self.name.clone(),
            instance: Some(format!("i-{}", self.name)),
            labels,
            annotations,
            is_ready: self.is_ready(),
            ..Node::default()
        }
    }
}
