//! Moves a group's nodes to a template version, and back again if that fails.

use nodeprep_aws::{Tags, TemplateRef, autoscaling::Launches, ec2::Version, eks::Release};
use nodeprep_manifest::{Digest, Problem};

use super::{Stop, managed, pool::Unit, self_managed};
use crate::{
    Error, Result,
    cloud::{
        apply::Applier,
        changed,
        journal::{Journal, ROLL_TAG, Stage},
        progress, world,
    },
};

/// A roll, as it is planned.
#[derive(Debug, Clone)]
pub struct Roll {
    pub how: How,
    /// What is written down for it, but for `to`, which may be a version that is yet to be made.
    pub journal: Journal,
    /// What an earlier roll has left written down.
    pub open: Option<Journal>,
    /// The version to return to if it fails, or why there is none.
    pub way_back: Result<i64, String>,
}

#[derive(Debug, Clone)]
pub enum How {
    Managed(Managed),
    SelfManaged(SelfManaged),
}

#[derive(Debug, Clone)]
pub struct Managed {
    pub name: String,
    /// The version that the plan found it on.
    pub found: Option<TemplateRef>,
    /// The EKS image to move to. Without one, it keeps the one that it has.
    pub image: Option<Release>,
}

#[derive(Debug, Clone)]
pub struct SelfManaged {
    pub name: String,
    /// What the plan found it launching.
    pub found: Launches,
    pub max: i32,
    pub max_unavailable: i32,
    pub may_surge: bool,
}

impl Roll {
    pub fn unit(&self) -> Unit {
        match &self.how {
            How::Managed(group) => Unit::NodeGroup(group.name.clone()),
            How::SelfManaged(group) => Unit::ScalingGroup(group.name.clone()),
        }
    }

    fn towards(&self, template: &TemplateRef) -> Journal {
        Journal { to: template.version.parse().unwrap_or(self.journal.to), ..self.journal }
    }
}

/// One way of a roll: there, or back.
pub(super) struct Leg<'a> {
    pub applier: &'a Applier<'a>,
    pub template_id: &'a str,
    pub versions: Vec<Version>,
    pub journal: Journal,
}

impl Leg<'_> {
    pub fn template(&self) -> TemplateRef {
        TemplateRef { id: self.template_id.into(), version: self.journal.to.to_string() }
    }

    pub fn version(&self) -> Result<&Version> {
        let found = self.versions.iter().find(|version| version.number == self.journal.to);
        found.ok_or_else(|| changed(format_args!("version {} of {} is gone", self.journal.to, self.template_id)))
    }

    pub fn manifest(&self) -> Option<Digest> {
        world::contents(self.version().ok()?)?.settings.digest
    }

    pub async fn record(&mut self, journal: Journal) -> Result<()> {
        self.journal = journal;
        write(self.applier, self.template_id, Some(journal)).await
    }

    async fn go(&mut self, how: &How, open: Option<Journal>) -> Result<(), Stop> {
        match how {
            How::Managed(group) => managed::roll(self, group, open).await?,
            How::SelfManaged(group) => self_managed::roll(self, group).await?,
        }
        // Only a roll without the cluster can end with its surge still there.
        let is_left_open = self.applier.api.is_none() && self.journal.size.is_some();
        Ok(write(self.applier, self.template_id, is_left_open.then(|| self.journal.stopped())).await?)
    }
}

/// Writes the journal, or removes it.
pub async fn write(applier: &Applier<'_>, template_id: &str, journal: Option<Journal>) -> Result<()> {
    let (aws, none) = (applier.aws, Tags::new());
    match journal {
        Some(journal) => Ok(aws.tag_ec2(template_id, &[(ROLL_TAG.into(), journal.to_string())].into(), &none).await?),
        None => Ok(aws.untag_ec2(template_id, ROLL_TAG).await?),
    }
}

/// Writes down that the roll has begun, which also says that its canary has passed.
pub async fn begin(applier: &Applier<'_>, template: &TemplateRef, roll: &Roll) -> Result<()> {
    let journal = Some(roll.towards(template));
    if journal == roll.open { Ok(()) } else { write(applier, &template.id, journal).await }
}

pub async fn run(applier: &Applier<'_>, template: &TemplateRef, roll: &Roll) -> Result<()> {
    let (unit, versions) = (roll.unit(), applier.aws.versions(&template.id).await?);
    let mut leg = Leg { applier, template_id: &template.id, versions, journal: roll.towards(template) };
    let (bad, noun) = (leg.journal.to, if leg.journal.stage == Stage::Returning { "rollback" } else { "roll" });
    let failure = match leg.go(&roll.how, roll.open).await {
        Err(Stop::Nodes(problem)) => problem.at(format_args!("the {noun} of {unit} to version {bad} failed")),
        other => return Ok(other?),
    };
    let ending = |how: String| Error::Failed(Problem { what: format!("{}\n  {how}", failure.what), ..failure.clone() });
    let good = match &roll.way_back {
        Ok(good) => *good,
        Err(why) => {
            leg.record(leg.journal.stopped()).await?;
            return Err(ending(format!("it is left as it stands, since {why}; `nodeprep status` shows its nodes")));
        }
    };
    progress::warn(format_args!("{}\n  rolling back to version {good}", failure.what));
    let back = async {
        leg.record(Journal { stage: Stage::Returning, from: Some(bad), to: good, ..leg.journal }).await?;
        leg.go(&roll.how, None).await
    };
    Err(match back.await {
        Ok(()) => ending(format!("it was rolled back to version {good}")),
        Err(Stop::Other(error)) => ending(format!("the rollback was cut off, and the next apply finishes it: {error}")),
        Err(Stop::Nodes(problem)) => {
            leg.record(leg.journal.stopped()).await?;
            ending(format!("the rollback to version {good} failed too: {}", problem.what))
        }
    })
}
