//! EKS managed node groups.

use nodeprep_manifest::Problem;

use super::{
    Context, GroupError, Retained, VersionChange, adopt, canary, checks, image, image::Choice,
    in_place, placement, placement::Placed, resize, roll, spec, template, versions,
    versions::Current, wording::nodes,
};
use crate::{
    change::{self, Changed, Cost, Delta, Settings},
    diagnosis::health,
    fleet::Kind,
    launch,
    model::{
        GroupRef, Size,
        ec2::Version,
        eks::{ImageRelease, NodeGroup, NodeGroupSpec, Pace},
        kubernetes::{Node, Right},
    },
    names::{NODE_GROUP_LABEL, REFUSED_IMAGE_TAG},
    plan::{Change, How, Impact, Managed, Op, Plan, Verb},
};

/// The node groups that run the group's nodes now.
struct Deployed<'a> {
    /// The one that can become what the file asks for.
    staying: Option<&'a NodeGroup>,
    /// That one, or else the one that is to be replaced.
    serving: Option<&'a NodeGroup>,
    /// Why that one must be replaced.
    obstacles: Vec<Delta>,
    /// The one that `--adopt` takes over.
    adopted: Option<&'a NodeGroup>,
    /// Whether anything but the one that stays runs nodes.
    has_predecessor: bool,
}

impl Deployed<'_> {
    fn in_use<'a>(&self, context: Context<'a>) -> Option<&'a Version> {
        context.owned.version(self.serving?.template.as_ref()?)
    }
}

/// The node group that the file asks for.
struct Wanted<'a> {
    spec: NodeGroupSpec,
    image: Choice,
    placed: Option<&'a Placed>,
}

pub(super) fn plan(
    context: Context,
    placed: Option<&Placed>,
    plan: &mut Plan,
) -> Result<Retained, GroupError> {
    let spec = spec::node_group(context, placed);
    let ami_type = image::ami_type(context)?;
    let deployed = survey(context, &spec, ami_type.as_deref())?;
    let mut wanted = complete(context, spec, placed, ami_type.as_deref(), &deployed)?;
    if let Some(found) = deployed.adopted {
        let data = template::data(context, &wanted.image, placed);
        adopt::check(context, found, &wanted.spec, &data, plan);
    }
    let version_change = plan_template(context, &deployed, &wanted, plan)?;
    if version_change.holds_image
        && let Some(found) = deployed.staying
    {
        wanted.spec.image.clone_from(&found.spec.image);
    }
    let mut retained = Retained {
        groups: delete_failed(context, plan),
        ..Retained::default()
    };
    let no_roll = context.request.flags.no_roll;
    match deployed.staying {
        Some(found) => {
            update(context, found, &deployed, &wanted, &version_change, plan)?;
            // What it was to replace stays until it is well.
            if is_degraded(found) || no_roll {
                return Ok(Retained::everything(context));
            }
            retained.groups.push(GroupRef::NodeGroup(wanted.spec.name));
        }
        None if deployed.has_predecessor && no_roll => {
            let note = "it needs a new node group, which `--no-roll` leaves for later";
            plan.note(context.name(), note);
            return Ok(Retained::everything(context));
        }
        None => create(context, &deployed, &wanted, plan)?,
    }
    Ok(retained)
}

fn is_degraded(found: &NodeGroup) -> bool {
    found.status == "DEGRADED"
}

fn survey<'a>(
    context: Context<'a>,
    spec: &NodeGroupSpec,
    ami_type: Option<&str>,
) -> Result<Deployed<'a>, Problem> {
    let owned = context.owned;
    let adopted = adopt::find(context)?;
    let own = owned.node_groups.iter().filter(|it| !it.has_failed());
    let working: Vec<&NodeGroup> = own.chain(adopted).collect();
    let mut staying = None;
    for &found in &working {
        if obstacles(context, found, spec, ami_type)?.is_empty() {
            staying = Some(found);
            break;
        }
    }
    let serving = staying.or(working.first().copied());
    Ok(Deployed {
        staying,
        serving,
        obstacles: match serving {
            Some(found) => obstacles(context, found, spec, ami_type)?,
            None => Vec::new(),
        },
        adopted,
        has_predecessor: working.iter().any(|found| Some(*found) != staying)
            || !owned.scaling_groups.is_empty(),
    })
}

/// The deltas for which `found` would have to be replaced.
fn obstacles(
    context: Context,
    found: &NodeGroup,
    spec: &NodeGroupSpec,
    ami_type: Option<&str>,
) -> Result<Vec<Delta>, Problem> {
    let deployed = Settings::deployed_node_group(found, context.owned);
    let with_image = |image| {
        let wanted = Settings::wanted_node_group(NodeGroupSpec {
            image,
            ..spec.clone()
        });
        let mut deltas = deployed.compare(&wanted);
        deltas.retain(|delta| delta.cost(Kind::Managed) >= Cost::Replace);
        deltas
    };
    // The release that it would move to can be chosen only for a group that can otherwise stay.
    let release = found.release().cloned().unwrap_or_default();
    let deltas = with_image(ami_type.map(|ami_type| (ami_type.to_owned(), release)));
    if !deltas.is_empty() || ami_type.is_none() {
        return Ok(deltas);
    }
    let image = image::choose(context, Some(&found.spec))?.from_eks;
    if let Some((old, (_, new))) = found.release().zip(image.as_ref())
        && found.spec.tags.get(REFUSED_IMAGE_TAG) == Some(&new.id())
        && let Some(release) = Changed::of(old, new)
    {
        return Ok(vec![Delta::RefusedImageRelease(release)]);
    }
    Ok(with_image(image))
}

/// Gives `spec` its image and its name.
fn complete<'a>(
    context: Context,
    mut spec: NodeGroupSpec,
    placed: Option<&'a Placed>,
    ami_type: Option<&str>,
    deployed: &Deployed,
) -> Result<Wanted<'a>, Problem> {
    // A successor keeps the image too, where EKS still makes groups of it.
    let is_still_made = |found: &&NodeGroup| match &found.spec.image {
        Some((has, release)) => {
            Some(has.as_str()) == ami_type && release.version == context.world.cluster.version
        }
        None => false,
    };
    let running = deployed.staying.or(deployed.serving.filter(is_still_made));
    let image = image::choose(context, running.map(|found| &found.spec))?;
    spec.image.clone_from(&image.from_eks);
    spec.name = match deployed.staying {
        Some(found) => found.spec.name.clone(),
        None => spec::free_name(context, ""),
    };
    Ok(Wanted {
        spec,
        image,
        placed,
    })
}

fn plan_template<'a>(
    context: Context<'a>,
    deployed: &Deployed<'a>,
    wanted: &Wanted,
    plan: &mut Plan,
) -> Result<VersionChange<'a>, GroupError> {
    let booting = change::booting(context.group, wanted.image.id.as_deref(), &wanted.spec.name);
    let current = Current {
        in_use: deployed.in_use(context),
        may_hold: deployed.staying.is_some(),
        forced_by: forced_by(context, deployed, wanted),
        release: deployed.serving.and_then(NodeGroup::release),
    };
    versions::plan(
        context,
        &booting,
        &wanted.image,
        wanted.placed,
        current,
        plan,
    )
}

/// On its own image EKS writes the cluster's CA into the user data, and does so afresh for each new version.
fn forced_by(context: Context, deployed: &Deployed, wanted: &Wanted) -> &'static [Delta] {
    let Context { world, request, .. } = context;
    let lacking = &world.referred.without_successor;
    let is_behind = deployed
        .staying
        .is_some_and(|found| lacking.contains(&found.spec.name));
    // No node is started until the file has the successor.
    let may_start_nodes = checks::lacks_successor(world, request.fleet).is_none();
    if is_behind && wanted.image.from_eks.is_some() && may_start_nodes {
        &[Delta::ClusterCa]
    } else {
        &[]
    }
}

/// Brings the node group that stays to what is wanted.
fn update(
    context: Context,
    found: &NodeGroup,
    deployed: &Deployed,
    wanted: &Wanted,
    version_change: &VersionChange,
    plan: &mut Plan,
) -> Result<(), GroupError> {
    let settings = Settings::wanted_node_group(in_place::settled(context, found, &wanted.spec));
    let of_group = Settings::deployed_node_group(found, context.owned).compare(&settings);
    let (in_place, dearer): (Vec<Delta>, Vec<Delta>) = of_group
        .into_iter()
        .partition(|delta| delta.cost(Kind::Managed) == Cost::InPlace);
    let mut change = in_place::change(context, found, &wanted.spec, &in_place);

    let mut moves =
        version_change.leaving(found.template.as_ref().map_or("", |used| &used.version));
    for delta in dearer {
        if !moves.contains(&delta) {
            moves.push(delta);
        }
    }
    let rolls = change::cost(&moves, Kind::Managed) >= Some(Cost::Roll);
    let no_roll = context.request.flags.no_roll;
    if no_roll && rolls {
        let note = "because of `--no-roll`, it stays on its version, also for new nodes";
        plan.note(context.name(), note);
    }
    if !no_roll && (rolls || context.owned.journal().is_some()) {
        let has_canary = rolls
            && !roll::has_begun(context, version_change)
            && canary::plan(context, &wanted.image, plan)?;
        change.drift |= version_change.drift && rolls;
        change.details.extend(change::sentences(&moves));
        let how = pace_roll(context, found, wanted, &mut change)?;
        let served = deployed.in_use(context).map(|version| version.number);
        roll::forward(
            context,
            &mut change,
            how,
            version_change,
            served,
            has_canary,
        );
    }

    if is_degraded(found) {
        let note = format!(
            "it is {}; {}",
            found.health(),
            health::remedy(&found.issues)
        );
        plan.note(context.name(), note);
    } else if deployed.has_predecessor && !no_roll {
        change.by("its nodes are awaited");
        let group_ref = GroupRef::NodeGroup(found.spec.name.clone());
        change.ops.push(Op::AwaitSuccessor(group_ref));
    }
    plan.add(context.name(), change);
    Ok(())
}

/// Adds to `change` how EKS is to replace the nodes.
fn pace_roll(
    context: Context,
    found: &NodeGroup,
    wanted: &Wanted,
    change: &mut Change,
) -> Result<How, Problem> {
    let Context { world, group, .. } = context;
    let replaced = resize::initial(context, Some(found.spec.size)).desired;
    let at_once = context.at_once(replaced);
    let surge = placement::eks_surge(world, group, at_once);
    let pace = Pace {
        without_surge: !roll::may_surge(group, roll::fits(context, wanted.placed, surge))?,
        ..wanted.spec.pace
    };
    if pace != in_place::pace(context, found, &wanted.spec) {
        change.ops.push(roll::set_pace(found, pace));
    }
    let order = if pace.without_surge {
        ", each before a new one starts, with no surge"
    } else {
        ""
    };
    change.by(format!(
        "{} will be replaced, {at_once} at a time{order}",
        nodes(replaced)
    ));
    change.count(Impact::roll(replaced, at_once));
    let image = wanted.spec.image.clone().map(|(_, release)| release);
    if let Some((old, new)) = found.release().zip(image.as_ref())
        && new.is_older_than(old)
    {
        change.by("EKS may refuse an older image; then no node changes, and the next apply replaces the group");
    }
    Ok(How::Managed(Managed {
        name: wanted.spec.name.clone(),
        found: found.template.clone(),
        image,
        image_back: last_good_image(context, found),
    }))
}

/// After a roll that has not ended well, the group may show the image that it was moving to.
fn last_good_image(context: Context, found: &NodeGroup) -> Option<ImageRelease> {
    let shown = found.release()?;
    let owned = context.owned;
    let before_open_roll = owned.journal().and_then(|open| {
        let good = owned.numbered(open.last_good()?)?;
        owned.image_before(open.stopped().to, good)
    });
    Some(before_open_roll.unwrap_or(shown.clone()))
}

/// A group that failed never recovers, and holds its name until it has gone. So it goes first.
fn delete_failed(context: Context, plan: &mut Plan) -> Vec<GroupRef> {
    let mut deleted = Vec::new();
    for found in context
        .owned
        .node_groups
        .iter()
        .filter(|it| it.has_failed())
    {
        let group_ref = GroupRef::NodeGroup(found.spec.name.clone());
        let mut change = Change::new(Verb::Delete, "node group", &found.spec.name)
            .say(format!("it is {}", found.health()));
        if !context.request.flags.force {
            let is_its = |node: &Node| node.labels.get(NODE_GROUP_LABEL) == Some(&found.spec.name);
            if context.world.nodes().iter().any(is_its) {
                change.needs.extend(Right::DRAIN);
            }
            change.ops.push(Op::Drain(group_ref.clone(), usize::MAX));
        }
        plan.add(context.name(), change.op(Op::Delete(group_ref.clone())));
        deleted.push(group_ref);
    }
    deleted
}

/// Makes a node group, which takes the place of whatever runs the group's nodes so far.
fn create(
    context: Context,
    deployed: &Deployed,
    wanted: &Wanted,
    plan: &mut Plan,
) -> Result<(), GroupError> {
    let spec = first_spec(context, wanted, deployed.serving)?;
    let name = spec.name.clone();
    let mut change = describe_creation(context, &spec, deployed);
    change.count(Impact::add_nodes(spec.size.desired));
    if deployed.has_predecessor && canary::plan(context, &wanted.image, plan)? {
        change.ops.push(Op::RemoveCanary);
    }
    change.ops.extend([
        Op::CreateNodeGroup(spec.into()),
        Op::AwaitActive(name.clone()),
        Op::TagForAutoscaler(name.clone(), launch::node_tags(context.group)),
    ]);
    if deployed.has_predecessor {
        change
            .ops
            .push(Op::AwaitSuccessor(GroupRef::NodeGroup(name)));
    }
    if context.owned.journal().is_some() {
        change.ops.push(Op::ForgetRoll);
    }
    plan.add(context.name(), change);
    Ok(())
}

/// What a new node group is made with. It inherits what the file leaves open from the one that it `replaces`.
fn first_spec(
    context: Context,
    wanted: &Wanted,
    replaces: Option<&NodeGroup>,
) -> Result<NodeGroupSpec, Problem> {
    let mut spec = wanted.spec.clone();
    let cluster_version = &context.world.cluster.version;
    if let Some((_, image)) = &spec.image
        && image.version != *cluster_version
    {
        let what = format!(
            "EKS creates a node group only at the cluster's Kubernetes {cluster_version}, which the release {} is not",
            image.release
        );
        return Err(Problem::new(
            what,
            "change `release` or `kubernetes_version`",
        ));
    }
    let running = replaces.map(|old| old.spec.size).or(context.owned.size());
    spec.size = resize::initial(context, running);
    if spec.node_repair.is_none() {
        spec.node_repair = replaces.and_then(|old| old.spec.node_repair);
    }
    if running.is_some() {
        roll::takes_successor(context, wanted.placed, spec.size.desired)?;
    }
    Ok(spec)
}

fn describe_creation(context: Context, spec: &NodeGroupSpec, deployed: &Deployed) -> Change {
    let mut change = Change::new(Verb::Create, "node group", &spec.name);
    if let Some(old) = deployed.serving {
        change.action = Verb::Replace;
        change.details = change::wording::replacement_reasons(&deployed.obstacles);
        change = change
            .say(format!(
                "{} will be replaced: {} is made first, and {} is drained and goes when that is ready",
                nodes(old.spec.size.desired),
                spec.name,
                old.spec.name
            ))
            .say("the label eks.amazonaws.com/nodegroup changes with the name; nodeprep/group does not");
        // An adoption has asked about each.
        if deployed.adopted != Some(old) {
            for path in &old.unread {
                change.details.push(format!(
                    "it loses its {path}, which was set outside nodeprep"
                ));
            }
        }
        if let (Some(old), Some((_, new))) = (old.release(), &spec.image)
            && let Some(release) = Changed::of(old, new)
        {
            change
                .details
                .extend(change::sentences(&[Delta::ImageRelease(release)]));
        }
    }
    let Size { min, max, desired } = spec.size;
    change.details.push(format!(
        "{} ({min} to {max}) of {}, {}",
        nodes(desired),
        context.group.compute.instance_types.join(", "),
        context.group.capacity
    ));
    if let Some((ami_type, image)) = &spec.image {
        change
            .details
            .push(format!("image {ami_type}, release {}", image.release));
    }
    change
}
