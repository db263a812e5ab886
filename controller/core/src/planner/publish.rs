//! The plan of `nodeprep publish`: the store gets all that the user data of `build` and `export` refers to.

use nodeprep_manifest::{Manifest, Problem};

use super::{Request, checks, live, objects};
use crate::{
    Error, Result, export,
    fleet::{Fleet, Group},
    plan::{Plan, stored},
    release::{BuildInputs, Draft},
    world::{World, channel},
};

/// The world has the cluster's resources and nodes only if an earlier plan has asked for them.
pub(super) fn plan(world: &World, request: Request) -> Result<Plan> {
    let mut plan = Plan::default();
    let Some(inputs) = request.inputs else {
        return Ok(plan);
    };
    let mut manifests: Vec<Manifest> = Vec::new();
    for group in request.groups {
        for draft in drafts(request.fleet, inputs, group).map_err(Error::Invalid)? {
            plan.stored.extend(stored::items(&draft, &inputs.signer));
            let deployed = |whole| channel::as_deployed(whole, world.of(&group.name));
            manifests.extend(draft.live.map(deployed));
        }
    }
    let is_live = |group: &&Group| group.manifest.live.is_some();
    let live: Vec<&Group> = request.groups.iter().copied().filter(is_live).collect();
    let of_live = Request {
        groups: &live,
        scope: &[],
        ..request
    };
    plan.problems = checks::owners(world, of_live);
    live::forward::publish(world, of_live, &manifests, &mut plan);
    objects::plan(world, request.inputs, &mut plan);
    Ok(plan)
}

/// The user data of every export of `group` that may be in use, the likeliest first.
fn drafts(fleet: &Fleet, inputs: &BuildInputs, group: &Group) -> Result<Vec<Draft>, Problem> {
    if !group.managed_by.runs_agent() {
        return Ok(Vec::new());
    }
    let shipped = export::shipped(fleet, group);
    let mut drafts = vec![Draft::new(inputs, shipped.as_ref().unwrap_or(group))?];
    // A tool that adds a part of its own leaves less room, so its manifest may be stored where ours is not.
    for variant in export::variants(fleet, group) {
        // A form that cannot be built cannot be in use.
        drafts.extend(Draft::new(inputs, &variant));
    }
    Ok(drafts)
}
