//! The plan of `nodeprep canary`.

use super::{Context, Request, access, canary::check_and_prove, checks, live::LiveGroup, objects};
use crate::{plan::Plan, world::World};

/// Each group's canary and nothing else, whoever runs the group itself.
pub(super) fn plan(world: &World, request: Request) -> Plan {
    let mut plan = Plan {
        problems: checks::target(world, request),
        ..Plan::default()
    };
    let Some(inputs) = request.inputs.filter(|_| plan.problems.is_empty()) else {
        return plan;
    };
    plan.problems.extend(checks::cluster(world, request.fleet));
    for group in request.groups {
        let live = LiveGroup::read(world, request, &group.name, None, &mut plan);
        let context = Context {
            world,
            request,
            inputs,
            group,
            owned: world.of(&group.name),
            live: live.as_ref(),
        };
        let problems = check_and_prove(context, &mut plan);
        plan.problems.extend(problems);
    }
    objects::plan(world, request.inputs, &mut plan);
    access::check(world, &mut plan);
    plan
}
