//! What a group's canary is launched from: the group's own settings, with the canary's marks.

use nodeprep_manifest::{
    Digest, Problem,
    kubelet::{Effect, Registration, Taint},
};
use serde_json::{Value, json};

use super::{Context, GroupError, exported, image::Choice, placement, spec, template};
use crate::{
    fleet::{Capacity, Group, Kind, Placement},
    model::{GroupRef, Size, Tags, ec2::PlacementGroup, eks::ImageRelease},
    names,
    names::{APPLIED_TAG, CANARY_TAG, EXCLUDE_LABEL, NODE_GROUP_LABEL},
    plan::{NewVersion, Op, Plan, stored},
    release::Draft,
    world::{releases::ImageReleases, version},
};

pub(super) struct CanaryLaunch {
    pub group_ref: GroupRef,
    /// The group with the canary's label, taint and instance tag.
    marked: Group,
    pub draft: Draft,
    /// Its `LaunchTemplateData`, still without user data.
    data: Value,
    pub placement: Option<PlacementGroup>,
    /// A hash of all that it runs, which tells it from another apply's canary.
    pub fingerprint: String,
    /// The tags of each of its resources.
    pub tags: Tags,
}

pub(super) fn render(
    context: Context,
    image: &Choice,
    group_ref: GroupRef,
    plan: &mut Plan,
) -> Result<CanaryLaunch, GroupError> {
    let marked = marked(context.group);
    let draft = draft(context, &booting(&marked, image, &group_ref), plan)?;
    plan.stored
        .extend(stored::items(&draft, &context.inputs.signer));
    let placement = own_placement(context)?;
    let of_marked = Context {
        group: &marked,
        ..context
    };
    let data = data(of_marked, image, &group_ref, placement.as_ref());
    let fingerprint = fingerprint(context, image, &group_ref, &draft, &data)?;
    let mut tags = context.tags();
    tags.insert(CANARY_TAG.into(), fingerprint.clone());
    Ok(CanaryLaunch {
        group_ref,
        marked,
        draft,
        data,
        placement,
        fingerprint,
        tags,
    })
}

impl CanaryLaunch {
    /// Its template, which has this one version.
    pub fn version(&self, context: Context) -> NewVersion {
        NewVersion {
            template_name: names::canary(&context.world.name, &context.group.name),
            template_tags: self.tags.clone(),
            data: self.data.clone(),
            image_family: None,
            follows: None,
            releases: ImageReleases::default(),
            draft: self.draft.clone(),
            envelope: None,
        }
    }

    /// The call that starts it. Its size is fixed, so that no autoscaler moves it.
    pub fn start(&self, context: Context, image: &Choice, details: &mut Vec<String>) -> Op {
        let context = Context {
            group: &self.marked,
            ..context
        };
        let count = context.group.compute.canary;
        let size = Size {
            min: count,
            max: count,
            desired: count,
        };
        match &self.group_ref {
            GroupRef::ScalingGroup(name) => Op::CreateScalingGroup {
                name: name.clone(),
                launches: spec::launches(context),
                size,
                tags: self.tags.clone(),
            },
            GroupRef::NodeGroup(name) => {
                let mut spec = spec::node_group(context, None);
                spec.name = name.clone();
                spec.size = size;
                spec.image = eks_image(context, image, details);
                spec.node_repair = None;
                spec.tags.extend(self.tags.clone());
                spec.tags.remove(APPLIED_TAG);
                match context.group.kind {
                    Kind::Managed => {}
                    // The others are in its user data, where EKS's narrower rules do not apply.
                    Kind::SelfManaged | Kind::Template => {
                        spec.labels.retain(|key, _| key == CANARY_TAG);
                        spec.taints.retain(|taint| taint.key == CANARY_TAG);
                    }
                }
                Op::CreateNodeGroup(spec.into())
            }
        }
    }
}

/// The AMI type and release that EKS is asked for, if it supplies the image.
fn eks_image(
    context: Context,
    image: &Choice,
    details: &mut Vec<String>,
) -> Option<(String, ImageRelease)> {
    let (ami_type, release) = image.from_eks.clone()?;
    let version = &context.world.cluster.version;
    if release.version == *version {
        return Some((ami_type, release));
    }
    details.push(format!(
        "it runs the newest image for Kubernetes {version}, not {}: EKS makes no new group of an older version",
        release.release
    ));
    let newest = ImageRelease {
        version: version.clone(),
        release: String::new(),
    };
    Some((ami_type, newest))
}

fn marked(group: &Group) -> Group {
    let mut marked = group.clone();
    let Registration { labels, taints } = &mut marked.registration;
    labels.insert(CANARY_TAG.into(), "true".into());
    let taint = Taint {
        key: CANARY_TAG.into(),
        value: "true".into(),
        effect: Effect::NoSchedule,
    };
    taints.retain(|other| !other.clashes_with(&taint));
    taints.push(taint);
    marked.compute.tags.insert(CANARY_TAG.into(), "true".into());
    marked
}

/// The marked group as its user data has it. Nothing that differs from the real one is in the signed payload.
fn booting(marked: &Group, image: &Choice, group_ref: &GroupRef) -> Group {
    let mut group = marked.clone();
    group.ami = image.id.clone();
    if let GroupRef::NodeGroup(name) = group_ref {
        if image.id.is_some() {
            let labels = &mut group.registration.labels;
            labels.insert(NODE_GROUP_LABEL.into(), name.clone());
        } else {
            // EKS writes them into the user data that it adds.
            group.registration = Registration::default();
        }
    }
    // A load balancer with instance targets ignores taints. EKS has refused this label in a node group
    // (aws/containers-roadmap#1451), so it is in the user data whoever supplies the image.
    let labels = &mut group.registration.labels;
    labels.insert(EXCLUDE_LABEL.into(), "true".into());
    group
}

fn draft(context: Context, booting: &Group, plan: &mut Plan) -> Result<Draft, GroupError> {
    let mut draft = Draft::new(context.inputs, booting).map_err(GroupError::Named)?;
    exported::align(context, booting, &mut draft, plan)?;
    if draft.live.is_none() || boots_from_store(context, &draft, plan) {
        return Ok(draft);
    }
    let note = "its canary has the live settings in its user data, since the store gets them only once they are proven";
    plan.note(context.name(), note);
    let mut whole = booting.clone();
    whole.manifest = booting.manifest.without_updates();
    Draft::new(context.inputs, &whole).map_err(GroupError::Named)
}

/// Whether a live group's canary would get the manifest that it is to prove from the store, as the group's nodes do.
fn boots_from_store(context: Context, draft: &Draft, plan: &Plan) -> bool {
    let is_applied_next = plan.live.contains_key(&context.group.name);
    context
        .live
        .is_some_and(|live| live.serves(draft) || (is_applied_next && live.starts(draft)))
}

/// One of the same kind as the group's, in which the canary takes none of the group's places.
fn own_placement(context: Context) -> Result<Option<PlacementGroup>, Problem> {
    let Context { world, group, .. } = context;
    let mut own = PlacementGroup {
        name: names::canary(&world.name, &group.name),
        ..PlacementGroup::default()
    };
    if let Some(Placement::Own {
        strategy,
        partitions,
        level,
    }) = &group.compute.placement
    {
        own.strategy = strategy.clone();
        own.partitions = *partitions;
        own.level = level.clone();
    } else if let Some(found) = placement::selected(world, group)? {
        own.strategy = found.strategy.clone();
        own.partitions = found.partitions;
        own.level = found.level.clone();
    } else {
        return Ok(None);
    }
    if own.strategy != "partition" {
        own.partitions = None;
    }
    if own.strategy != "spread" {
        own.level = None;
    }
    Ok(Some(own))
}

fn data(
    context: Context,
    image: &Choice,
    group_ref: &GroupRef,
    placement: Option<&PlacementGroup>,
) -> Value {
    let mut data = template::data(context, image, None);
    if let Some(placement) = placement {
        data["Placement"]["GroupName"] = json!(placement.name);
    }
    if let GroupRef::NodeGroup(_) = group_ref
        && let Some(fields) = data.as_object_mut()
    {
        // EKS refuses these, and none bears on how a node boots.
        // Source: "Customize managed nodes with launch templates" in EKS's user guide.
        fields.remove("IamInstanceProfile");
        fields.remove("HibernationOptions");
        fields.remove("InstanceInitiatedShutdownBehavior");
        if context.group.capacity != Capacity::CapacityBlock {
            fields.remove("InstanceMarketOptions");
        }
    }
    data
}

fn fingerprint(
    context: Context,
    image: &Choice,
    group_ref: &GroupRef,
    draft: &Draft,
    data: &Value,
) -> Result<String, Problem> {
    let compute = &context.group.compute;
    let instances = json!([
        compute.instance_types,
        compute.subnets,
        compute.node_role,
        context.group.capacity.as_str(),
    ]);
    let from_eks = image.from_eks.as_ref();
    let boot = json!([
        draft.user_data(None)?,
        context.inputs.signer.id(),
        version::fields(data),
        from_eks.map(|(ami_type, image)| (ami_type, &image.release)),
    ]);
    let all = json!([group_ref.name(), compute.canary, instances, boot]);
    Ok(Digest::of(all.to_string()).short())
}
