//! Which version a group goes back to, whether that is still good, and the way there.

use std::collections::BTreeMap;

use nodeprep_aws::{TemplateRef, ec2::Version};
use nodeprep_manifest::{
    Problem,
    envelope::{Expected, Refusal},
    keys::PublicKey,
    report::Code,
    store::Address,
};
use time::Date;

use super::{
    Request, history,
    placement::{self, SPREAD_PER_ZONE},
    roll, template, words,
};
use crate::{
    Error, Result,
    cloud::{
        journal::{Journal, Stage},
        plan::{Change, Op, Plan, Target, Verb},
        rollout::{
            pool::NODE_GROUP_LABEL,
            roll::{How, Managed, Roll, SelfManaged},
        },
        world::{World, contents},
    },
    fleet::{Group, clean_cluster_ca},
    user_data::Contents,
};

const FORWARD: &str = "put that content in the fleet file instead, and apply it";

/// The version that `wanted` names by its number or its manifest; without that, the one before the present one.
pub fn choose<'a>(world: &'a World, group: &str, wanted: Option<&str>) -> Result<&'a Version> {
    let owned = world.of(group);
    let found = match wanted.map(|word| word.trim().trim_start_matches("sha256:")) {
        // A version's number has at most five digits.
        Some(digits) if digits.len() > 5 => owned.versions.iter().rfind(|version| {
            let digest = contents(version).and_then(|contents| contents.settings.digest);
            template::is_ours(version) && digest.is_some_and(|digest| digest.hex().starts_with(digits))
        }),
        Some(number) => number.parse().ok().and_then(|number| owned.numbered(number)),
        None => match owned.journal().and_then(Journal::last_good) {
            Some(number) => owned.numbered(number),
            None => owned.in_use().first().and_then(|version| history::previous(owned, version)),
        },
    };
    let which = wanted.map_or("earlier version".into(), |word| format!("version `{word}`"));
    found.ok_or_else(|| Error::invalid(format!("group `{group}` has no {which}"), "`nodeprep history` lists them"))
}

/// What a version's nodes fetch from the store.
pub fn needs(version: &Version) -> Vec<Address> {
    let Some(Contents { settings, pull, .. }) = contents(version) else { return Vec::new() };
    let agents = pull.iter().flat_map(|pull| pull.pins.values().map(|digest| pull.agents.join(&digest.hex())));
    agents.chain(settings.manifest.and_then(|place| place.parse().ok())).collect()
}

/// Why no new node could join from this version any more: the cluster's CA has rotated, or the manifest has expired.
pub(super) fn outdated(world: &World, version: &Version, today: Date) -> Option<Refusal> {
    let carried = contents(version)?;
    let envelope = history::envelope(world, &carried);
    let in_manifest = envelope.as_ref().and_then(|envelope| envelope.unverified_manifest().ok()?.bootstrap);
    let in_settings = (carried.node_config.as_ref().map(|config| &config["spec"]["cluster"]["certificateAuthority"]))
        .or(carried.bottlerocket.as_ref().map(|settings| &settings["kubernetes"]["cluster-certificate"]));
    let authority = in_manifest
        .map(|cluster| cluster.certificate_authority)
        .or(in_settings.and_then(|it| Some(it.as_str()?.into())));
    if authority.zip(clean_cluster_ca(&world.cluster.certificate_authority)).is_some_and(|(old, live)| old != live) {
        let problem =
            Problem::new("it has a cluster CA that has since been rotated, so its nodes could not join", FORWARD);
        return Some(Refusal { code: Code::WrongCluster, problem });
    }
    envelope?.verify(&carried.keys, &Expected { today: Some(today), ..Expected::default() }).err()
}

/// Why a version is not to be trusted now.
fn distrusted(world: &World, WayBack { version, trust, stored, .. }: &WayBack) -> Option<Refusal> {
    let refuse = |code, what: String| Some(Refusal { code, problem: Problem::new(what, FORWARD) });
    let Some(carried) = contents(version).filter(|_| template::is_ours(version)) else {
        return refuse(Code::BadEnvelope, "it was made outside nodeprep".into());
    };
    if let Some(place) = needs(version).iter().find(|place| !stored.contains_key(place)) {
        return refuse(Code::FetchFailed, format!("{place} is no longer in the store"));
    }
    for (pull, pin) in carried.pull.iter().flat_map(|pull| pull.pins.values().map(move |pin| (pull, pin))) {
        let place = pull.agents.join(&pin.hex());
        if stored.get(&place).map(nodeprep_manifest::Digest::of) != Some(*pin) {
            return refuse(Code::AgentAltered, format!("the stored agent {place} has been altered"));
        }
    }
    // Bottlerocket's user data is its settings, with no signature.
    if carried.bottlerocket.is_some() {
        return None;
    }
    let Some(envelope) = history::envelope(world, &carried) else {
        return refuse(Code::BadEnvelope, "its stored manifest is damaged".into());
    };
    let expected =
        Expected { cluster: Some(world.name.clone()), digest: carried.settings.digest, ..Expected::default() };
    let refusal = envelope.verify(trust, &expected).err()?;
    refuse(refusal.code, refusal.problem.what)
}

/// Why a version does not suit what runs the group now.
fn unfit(world: &World, group: &str, version: &Version) -> Option<String> {
    let (owned, data, carried) = (world.of(group), &version.data, contents(version)?);
    let image = data["ImageId"].as_str();
    if let Some(id) = image.filter(|id| !world.referred.images.contains_key(*id)) {
        return Some(format!("its image {id} is no longer available"));
    }
    if let Some(name) = data["Placement"]["GroupName"].as_str()
        && !world.placement_groups.iter().any(|found| found.name == name)
    {
        return Some(format!("its placement group {name} is gone"));
    }
    let has_profile = data["IamInstanceProfile"].is_object();
    let Some(found) = owned.node_groups.first().map(|found| &found.spec) else {
        return (owned.scaling_group.is_some() && !has_profile).then(|| "it was made for another kind of group".into());
    };
    let os = history::envelope(world, &carried).and_then(|it| it.unverified_manifest().ok()).map(|it| it.os.as_str());
    let family = format!("{}_", os.unwrap_or("bottlerocket").to_uppercase());
    let suits = match &found.image {
        Some((kind, _)) => image.is_none() && kind.starts_with(&family),
        None => carried.settings.labels.get(NODE_GROUP_LABEL) == Some(&found.name),
    };
    (has_profile || !suits).then(|| format!("it was made for a group that {} has since replaced", found.name))
}

/// A version to go back to, with what shows whether it is still good.
pub struct WayBack<'a> {
    pub group: &'a Group,
    pub version: Version,
    /// The keys that are trusted now.
    pub trust: Vec<PublicKey>,
    /// What the store holds of what it [`needs`].
    pub stored: BTreeMap<Address, Vec<u8>>,
}

/// The plan of `nodeprep rollback`.
pub fn plan(world: &World, request: Request, back: &WayBack) -> Result<Plan> {
    let WayBack { group, version, .. } = back;
    let (owned, mut plan) = (world.of(&group.name), Plan::default());
    let place = format!("version {} of group `{}` is refused", version.number, group.name);
    if let Some(refusal) = distrusted(world, back).or_else(|| outdated(world, version, request.today)) {
        return Err(Refusal { problem: Problem::new(refusal.problem.what, FORWARD).at(place), ..refusal }.into());
    }
    if let Some(why) = unfit(world, &group.name, version) {
        return Err(Error::Invalid(Problem::new(why, FORWARD).at(place)));
    }
    if owned.units().len() > 1 {
        let what = format!("group `{}` is in the middle of being replaced", group.name);
        return Err(Error::invalid(what, "have the fleet file describe the one to keep, and apply it"));
    }
    let present = owned.in_use().first().copied();
    if super::waits(world, request, &mut plan).is_empty() && (present != Some(version) || owned.journal().is_some()) {
        let mut change = returning(world, request, group, version, &mut plan);
        if let Some(present) = present.filter(|present| *present != version) {
            let moves = format!("moves from template version {} back to {}", present.number, version.number);
            change.details.splice(..0, [moves].into_iter().chain(history::between(world, present, version)));
        }
        plan.add(Some(&group.name), change);
        plan.note(Some(&group.name), "the fleet file stays as it is; unless it is changed, the next apply undoes this");
    }
    super::canary::sweep(world, request, &mut plan);
    Ok(plan)
}

/// Plans the rest of a rollback that was cut off, before which nothing else can be planned for the group.
pub(super) fn finish(world: &World, request: Request, group: &Group, plan: &mut Plan) -> bool {
    let owned = world.of(&group.name);
    let open = owned.journal().filter(|open| open.stage == Stage::Returning && owned.units().len() == 1);
    let Some((open, version)) = open.and_then(|open| Some((open, owned.numbered(open.to)?))) else { return false };
    if request.manner.no_roll {
        return false;
    }
    let mut change = Change { action: Verb::Wait, ..returning(world, request, group, version, plan) };
    change.details.insert(0, format!("{}; it is finished, and then the rest is planned", open.describe()));
    plan.add(Some(&group.name), change);
    true
}

/// The change that takes a group back to `version`.
fn returning(world: &World, request: Request, group: &Group, version: &Version, plan: &mut Plan) -> Change {
    let (owned, max_unavailable) = (world.of(&group.name), group.compute.max_unavailable);
    let (template, open) = (owned.template.clone().unwrap_or_default(), owned.journal());
    let target = Target {
        template: TemplateRef { id: template.id, version: version.number.to_string() },
        latest: owned.versions.last().map_or(0, |latest| latest.number),
    };
    plan.targets.insert(group.name.clone(), target);
    let size = open.and_then(|open| open.size);
    let (how, pace) = match (owned.node_groups.first(), &owned.scaling_group) {
        (Some(found), _) => (
            How::Managed(Managed { name: found.spec.name.clone(), found: found.template.clone(), image: None }),
            format!("EKS replaces up to {}; it keeps its image release", words::nodes(found.spec.size.desired)),
        ),
        (_, Some(found)) => {
            let may_surge = has_room(world, group, version) && roll::has_reserved(world, group, max_unavailable);
            let behind = found.members.iter().filter(|member| owned.version(&member.template) != Some(version));
            let pace = if request.is_blind {
                "without the cluster no node can be drained, so only new instances get it".into()
            } else {
                roll::pace(behind.count(), max_unavailable, may_surge)
            };
            let max = if size.is_some() { group.compute.size.max.max(found.size.min) } else { found.size.max };
            let (name, found) = (found.name.clone(), found.launches.clone());
            (How::SelfManaged(SelfManaged { name, found, max, max_unavailable, may_surge }), pace)
        }
        _ => {
            let change = Change::new(Verb::Change, "launch template", template.name);
            return change.say("that version becomes the default").op(Op::SetDefaultVersion);
        }
    };
    let left = open.map(|open| if open.stage == Stage::Returning { open.from } else { Some(open.to) });
    let from = left.unwrap_or(owned.in_use().first().map(|version| version.number));
    let journal = Journal { stage: Stage::Returning, from, to: version.number, size };
    let roll = Box::new(Roll { how, journal, open, way_back: Err("it was the way back".into()) });
    let unit = roll.unit();
    Change::new(Verb::Change, unit.kind(), unit.name()).say(pace).op(Op::BeginRoll(roll.clone())).op(Op::Roll(roll))
}

/// Whether the placement group of `version` has room for a surge beside the instances that are there now.
fn has_room(world: &World, group: &Group, version: &Version) -> bool {
    let named = &version.data["Placement"];
    let mut spread = world.placement_groups.iter().filter(|found| found.strategy == "spread");
    let Some(found) = spread.find(|found| placement::is_named(found, named)) else {
        return true;
    };
    let subnets = group.compute.subnets.iter().filter_map(|id| world.referred.subnets.get(id));
    let zones: std::collections::BTreeSet<&String> = subnets.map(|subnet| &subnet.zone).collect();
    let occupants = world.referred.occupants.get(&found.name).into_iter().flatten();
    let taken = occupants.filter(|occupant| zones.contains(&occupant.zone)).count();
    taken + group.compute.max_unavailable as usize <= SPREAD_PER_ZONE as usize * zones.len()
}
