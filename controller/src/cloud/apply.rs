//! Carries a plan out, one write after another.

use std::{collections::BTreeMap, time::Duration};

use nodeprep_aws::{
    Aws, Tags, TemplateRef,
    autoscaling::Launches,
    eks::{ConfigChange, NodeGroup, Progress},
};
use nodeprep_manifest::{Digest, text};

use super::{
    Signer,
    decide::{autoscaler, template},
    failure::changed,
    owner,
    plan::{NewVersion, Op, Plan, Target},
    wait::{self, CONSISTENCY, Look},
};
use crate::{Error, Result, release::Supply, style::WARN};

/// How long EKS gives a node, and so how long an Auto Scaling group gets for its first ones.
const LAUNCH_WAIT: Duration = Duration::from_secs(900);

/// What carrying out a plan needs.
pub struct Applier<'a> {
    pub aws: &'a Aws,
    pub cluster: &'a str,
    /// Absent when nothing is built, as for `destroy`.
    pub building: Option<(&'a Supply, &'a Signer)>,
    /// The bound of each wait.
    pub timeout: Duration,
}

impl Applier<'_> {
    /// Stops at the first failure.
    pub async fn run(&self, plan: &Plan) -> Result<()> {
        let mut targets = plan.targets.clone();
        for change in &plan.changes {
            anstream::eprintln!("{} {} {}", change.action, change.resource, change.name);
            for op in &change.ops {
                Box::pin(self.perform(op, change.group.as_deref().unwrap_or_default(), &mut targets)).await?;
            }
        }
        Ok(())
    }

    fn building(&self) -> (&Supply, &Signer) {
        self.building.expect("only a plan that was made with a signer builds anything")
    }

    async fn perform(&self, op: &Op, group: &str, targets: &mut BTreeMap<String, Target>) -> Result<()> {
        let (aws, cluster) = (self.aws, self.cluster);
        let target = targets.get(group).cloned();
        let template =
            async || self.checked(target.as_ref().expect("a group's template is planned before what uses it")).await;
        match op {
            Op::Upload(place, item) => item.upload(aws, place, self.building().0, self.building().1).await,
            Op::SetAutoMode(mode) => self.await_update(None, &aws.set_auto_mode(cluster, mode).await?).await,
            Op::CreatePlacementGroup(wanted) => {
                let read = async || {
                    Ok(aws
                        .placement_groups()
                        .await?
                        .into_iter()
                        .find(|found| found.name == wanted.name)
                        .map(|found| found.tags))
                };
                self.create(&wanted.name, group, async || aws.create_placement_group(wanted).await, read).await
            }
            Op::NewVersion(version) => {
                self.new_version(version, target.clone()).await.map(|made| drop(targets.insert(group.into(), made)))
            }
            Op::SetDefaultVersion => {
                let TemplateRef { id, version } = template().await?;
                self.patiently(&id, async || aws.set_default_version(&id, &version).await).await
            }
            Op::TagEc2(id, tags) => Ok(aws.tag_ec2(id, &tags.set, &tags.remove).await?),
            Op::CreateProfile(name, tags) => {
                let read = async || Ok(aws.profile(name).await?.map(|found| found.tags));
                self.create(name, group, async || aws.create_profile(name, tags).await, read).await
            }
            Op::SetRole { profile, old, new } => {
                if let Some(old) = old {
                    aws.remove_role(profile, old).await?;
                }
                // A profile holds one role, so a retry of a call that took effect is refused.
                let added = self.patiently(profile, async || aws.add_role(profile, new).await).await;
                if added.is_err() && aws.profile(profile).await?.is_some_and(|found| found.role.as_ref() == Some(new)) {
                    Ok(())
                } else {
                    added
                }
            }
            Op::CreateAccessEntry(entry) => {
                // EKS makes the same entry for a managed group with this role.
                aws.create_access_entry(cluster, entry)
                    .await
                    .or_else(|error| if error.code == "ResourceInUseException" { Ok(()) } else { Err(error) })?;
                self.visible("the access entry", async || aws.access_entry(cluster, &entry.principal).await)
                    .await
                    .map(drop)
            }
            Op::CreateNodeGroup(spec) => {
                let template = template().await?;
                self.patiently(&spec.name, async || aws.create_node_group(cluster, spec, &template).await).await?;
                self.visible(&spec.name, async || aws.node_group(cluster, &spec.name).await).await?;
                match self.settled(&spec.name).await? {
                    Some(made) if made.status == "ACTIVE" => Ok(()),
                    Some(made) => Err(unhealthy(&made)),
                    None => Err(changed(format_args!("node group {} is gone", spec.name))),
                }
            }
            Op::TagNodeGroup(arn, tags) => match aws.tag_node_group(arn, &tags.set, &tags.remove).await {
                // If the group has gone, whatever else is to be done to it says so.
                Err(error) if error.is_not_found() => Ok(()),
                result => Ok(result?),
            },
            Op::ConfigureNodeGroup(name, change) => self.configure(name, change).await,
            Op::RollNodeGroup { name, from, image } => {
                let template = template().await?;
                if self.node_group(name).await?.template != *from {
                    return Err(changed(format_args!("node group {name} is on another template version")));
                }
                let update = self
                    .patiently(name, async || aws.roll_node_group(cluster, name, &template, image.as_ref()).await)
                    .await?;
                self.await_update(Some(name), &update).await
            }
            Op::TagForAutoscaler(name, wanted) => {
                for scaling_group in self.node_group(name).await?.scaling_groups {
                    // It is as old as the node group, so its absence is no lag. The next plan looks again.
                    let Some(found) = aws.scaling_group(&scaling_group).await? else {
                        anstream::eprintln!(
                            "{WARN}warning{WARN:#}: {scaling_group} was not found, so it has no scale-from-zero tags yet"
                        );
                        continue;
                    };
                    let tags = autoscaler::retag(&found.tags, wanted);
                    aws.tag_scaling_group(&scaling_group, &tags.set, &tags.remove).await?;
                }
                Ok(())
            }
            Op::CreateScalingGroup { name, launches, size, tags } => {
                let launches = Launches { template: template().await?, ..launches.clone() };
                let read = async || Ok(aws.scaling_group(name).await?.map(|found| found.tags));
                self.create(name, group, async || aws.create_scaling_group(name, &launches, *size, tags).await, read)
                    .await?;
                self.await_instances(name).await
            }
            Op::UpdateScalingGroup { name, launches, bounds } => {
                let launches = Launches { template: template().await?, ..launches.clone() };
                self.patiently(name, async || aws.update_scaling_group(name, &launches, *bounds).await).await
            }
            Op::TagScalingGroup(name, tags) => Ok(aws.tag_scaling_group(name, &tags.set, &tags.remove).await?),
            Op::AwaitInstances(name) => self.await_instances(name).await,
            Op::AwaitCluster => self.await_cluster().await,
            Op::AwaitNodeGroup(name) => self.settled(name).await.map(drop),
            Op::AwaitScalingGroupGone(name) => self.await_scaling_group_gone(name).await,
            Op::DeleteNodeGroup(name) => {
                let deleted = aws.delete_node_group(cluster, name).await;
                if deleted.is_err()
                    && aws.node_group(cluster, name).await?.is_some_and(|left| left.status != "DELETING")
                {
                    deleted?;
                }
                let look = async || match aws.node_group(cluster, name).await? {
                    Some(left) if left.status == "DELETE_FAILED" => Err(unhealthy(&left)),
                    left => Ok(left.map_or(Look::Done(()), |left| Look::Still(left.status))),
                };
                wait::until(&format!("node group {name} to go"), self.timeout, look).await
            }
            Op::DeleteScalingGroup(name) => {
                // A retry of a call that took effect finds nothing to delete.
                let deleted = aws.delete_scaling_group(name).await;
                if deleted.is_err() && aws.scaling_group(name).await?.is_some_and(|left| !left.deleting) {
                    deleted?;
                }
                self.await_scaling_group_gone(name).await
            }
            Op::DeleteAccessEntry(principal) => Ok(aws.delete_access_entry(cluster, principal).await?),
            Op::DeleteProfile(profile) => {
                if let Some(role) = &profile.role {
                    aws.remove_role(&profile.name, role).await?;
                }
                Ok(aws.delete_profile(&profile.name).await?)
            }
            Op::DeletePlacementGroup(name) => {
                self.patiently(name, async || aws.delete_placement_group(name).await).await
            }
            Op::DeleteTemplate(id) => Ok(aws.delete_template(id).await?),
        }
    }

    async fn patiently<T>(&self, what: &str, call: impl AsyncFn() -> nodeprep_aws::Result<T>) -> Result<T> {
        wait::patiently(what, self.timeout, call).await
    }

    /// Makes something whose call has no idempotency token, so that a retry can meet its own first try.
    /// Whatever then has the name must carry our tags.
    async fn create(
        &self,
        name: &str,
        group: &str,
        make: impl AsyncFn() -> nodeprep_aws::Result<()>,
        read_tags: impl AsyncFn() -> nodeprep_aws::Result<Option<Tags>>,
    ) -> Result<()> {
        self.patiently(name, async || {
            make().await.or_else(|error| if error.is_duplicate() { Ok(()) } else { Err(error) })
        })
        .await?;
        match owner(self.cluster, &self.visible(name, read_tags).await?) {
            Some(owner) if owner == group => Ok(()),
            _ => Err(changed(format_args!("someone else made {name}"))),
        }
    }

    /// Waits until something that was just made can be read.
    async fn visible<T>(&self, what: &str, read: impl AsyncFn() -> nodeprep_aws::Result<Option<T>>) -> Result<T> {
        wait::until(what, self.timeout.min(CONSISTENCY), async || {
            Ok(read().await?.map_or(Look::Still("not visible yet".into()), Look::Done))
        })
        .await
    }

    async fn new_version(&self, wanted: &NewVersion, known: Option<Target>) -> Result<Target> {
        let (aws, draft) = (self.aws, &wanted.draft);
        let mut data = wanted.data.clone();
        let envelope = match wanted.envelope.clone() {
            Some(envelope) => Some(envelope),
            None if draft.stored_at.is_some() => None,
            None => Some(self.building().1.sign(aws, draft).await?),
        };
        data["UserData"] = text::base64(draft.user_data(envelope.as_ref()).map_err(Error::Invalid)?).into();
        let description = template::description(draft.digest, &data, wanted.image_family.as_deref());
        let created = match &known {
            None => aws.create_template(&wanted.template_name, &description, &data, &wanted.template_tags).await?,
            Some(known) => {
                self.checked(known).await?;
                // With the number in it, the token is new when the file goes from A to B and back to A.
                let token = Digest::of(format!("{} {} {data}", known.template.id, known.latest)).hex();
                aws.create_version(&known.template.id, &description, &data, &token).await?
            }
        };
        for warning in &created.warnings {
            anstream::eprintln!("{WARN}warning{WARN:#}: EC2 says of {}: {warning}", wanted.template_name);
        }
        let made = Target {
            template: TemplateRef { id: created.id, version: created.number.to_string() },
            latest: known.map_or(0, |known| known.latest),
        };
        Ok(Target { template: self.checked(&made).await?, latest: created.number })
    }

    /// The version, once it is visible, unless someone has added another that the plan did not see.
    async fn checked(&self, target: &Target) -> Result<TemplateRef> {
        let TemplateRef { id, version } = &target.template;
        let numbers = async || {
            let numbers: Vec<i64> = self.aws.versions(id).await?.iter().map(|found| found.number).collect();
            Ok(Some(numbers).filter(|numbers| numbers.iter().any(|number| number.to_string() == *version)))
        };
        let numbers = self.visible(&format!("version {version} of {id}"), numbers).await?;
        match numbers.iter().find(|&&number| number > target.latest && number.to_string() != *version) {
            Some(other) => Err(changed(format_args!("someone added version {other} to the launch template {id}"))),
            None => Ok(target.template.clone()),
        }
    }

    async fn node_group(&self, name: &str) -> Result<NodeGroup> {
        self.aws.node_group(self.cluster, name).await?.ok_or_else(|| changed(format_args!("node group {name} is gone")))
    }

    /// The desired size is the autoscaler's. It is read at the last moment, and sent only if the new bounds exclude it.
    async fn configure(&self, name: &str, change: &ConfigChange) -> Result<()> {
        let live = self.node_group(name).await?.spec.size.desired;
        let desired = change.bounds.map(|bounds| live.clamp(bounds.min, bounds.max)).filter(|&clamped| clamped != live);
        self.await_update(Some(name), &self.aws.configure_node_group(self.cluster, name, change, desired).await?).await
    }

    /// The node group once EKS has nothing more to do to it, or `None` if it has gone.
    async fn settled(&self, name: &str) -> Result<Option<NodeGroup>> {
        let look = async || match self.aws.node_group(self.cluster, name).await? {
            Some(group) if super::decide::is_busy(&group) => {
                Ok(Look::Still([vec![group.status], group.issues].concat().join("; ")))
            }
            found => Ok(Look::Done(found)),
        };
        wait::until(&format!("node group {name}"), self.timeout, look).await
    }

    async fn await_update(&self, group: Option<&str>, id: &str) -> Result<()> {
        let what = group.map_or("the update of Auto Mode".into(), |name| format!("the update of node group {name}"));
        let look = async || match self.aws.update_progress(self.cluster, group, id).await? {
            Progress::Running => Ok(Look::Still("in progress".into())),
            Progress::Done => Ok(Look::Done(())),
            Progress::Failed(reasons) => {
                Err(Error::failed(format!("{what} failed: {}", reasons.join("; ")), super::decide::remedy(&reasons)))
            }
        };
        wait::until(&what, self.timeout, look).await?;
        // EKS takes no second update while the status still shows the first.
        match group {
            Some(name) => self.settled(name).await.map(drop),
            None => self.await_cluster().await,
        }
    }

    async fn await_cluster(&self) -> Result<()> {
        let look = async || {
            let status = super::world::cluster(self.aws, self.cluster).await?.status;
            Ok(if status == "UPDATING" { Look::Still(status) } else { Look::Done(()) })
        };
        wait::until("the cluster", self.timeout, look).await
    }

    async fn await_instances(&self, name: &str) -> Result<()> {
        let look = async || {
            let Some(group) = self.aws.scaling_group(name).await? else {
                return Ok(Look::Still("not visible yet".into()));
            };
            if usize::try_from(group.size.desired).is_ok_and(|desired| group.in_service.len() >= desired) {
                return Ok(Look::Done(()));
            }
            let failure = self.aws.scaling_failure(name).await?.map(|why| format!("; the last launch failed: {why}"));
            Ok(Look::Still(format!(
                "{} of {} in service{}",
                group.in_service.len(),
                group.size.desired,
                failure.unwrap_or_default()
            )))
        };
        wait::until(&format!("the instances of {name}"), self.timeout.min(LAUNCH_WAIT), look).await
    }

    async fn await_scaling_group_gone(&self, name: &str) -> Result<()> {
        let look = async || {
            Ok(self
                .aws
                .scaling_group(name)
                .await?
                .map_or(Look::Done(()), |_| Look::Still("its instances are being terminated".into())))
        };
        wait::until(&format!("{name} to go"), self.timeout, look).await
    }
}

fn unhealthy(group: &NodeGroup) -> Error {
    Error::failed(
        format!("node group {} is {}: {}", group.spec.name, group.status, group.issues.join("; ")),
        super::decide::remedy(&group.issues),
    )
}
