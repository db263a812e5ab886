//! Whether a group's subnets exist, and have a way out of the VPC.

use std::collections::BTreeSet;

use nodeprep_manifest::Problem;

use super::{
    Findings,
    selection::{self, Source},
};
use crate::{
    fleet::Group,
    model::ec2::WayOut,
    world::{World, network::Network},
};

/// Of a group that another tool launches. `deployed` are the subnets that its node group or Auto Scaling group has.
pub fn check_exported_subnets(
    world: &World,
    network: &Network,
    group: &Group,
    source: Source,
    deployed: &[String],
) -> Findings {
    let ids = selection::subnets(network, group, source, deployed);
    let mut found = check_routes(world, group, &ids);
    let vpc = &world.cluster.vpc;
    if ids.is_empty() && selection::subnet_terms(group, source).is_some() {
        found.problems.push(Problem::new(
            format!("its `subnetSelectorTerms` select no subnet of {vpc}, so no node is launched"),
            "select those of the cluster's other nodes, or tag them",
        ));
    }
    let asked = selection::public_address(group, source);
    for id in &ids {
        let Some(subnet) = network.subnets.get(id) else {
            found.problems.push(Problem::new(
                format!("the cluster's VPC {vpc} has no subnet {id}"),
                "list only subnets of that VPC",
            ));
            continue;
        };
        if world.referred.ways_out.get(id) != Some(&WayOut::Public)
            || group.manifest.proxy.is_some()
            || network.has_private_node_in(id)
        {
            continue;
        }
        match asked {
            Some(false) => found.problems.push(Problem::new(
                format!("{id} is a public subnet and its nodes are denied a public address, so they could reach nothing"),
                "let them have one, or use a private subnet",
            )),
            None if !subnet.gives_public_address => found.problems.push(stranded(id)),
            Some(true) | None => {}
        }
    }
    found
}

/// Nodes can do without a default route, through a proxy or VPC endpoints. One that runs in the subnet shows that.
pub fn check_routes(world: &World, group: &Group, subnets: &BTreeSet<String>) -> Findings {
    let mut found = Findings::default();
    if group.manifest.proxy.is_some() {
        return found;
    }
    if let Some(why) = &world.referred.routes_failure {
        found
            .unread
            .push(format!("whether the subnets have a way out: {why}"));
    }
    let network = world.referred.network.get();
    for id in subnets {
        if world.referred.ways_out.get(id) != Some(&WayOut::Isolated)
            || network.is_ok_and(|it| it.has_ready_node_in(id))
        {
            continue;
        }
        if world.cluster.has_private_endpoint {
            found.unchecked.push(format!(
                "whether {id}, which has no default route, has VPC endpoints for EC2, ECR and S3"
            ));
        } else {
            found.problems.push(Problem::new(
                format!("{id} has no default route and the cluster no private endpoint, so its nodes could not join"),
                "use a subnet with a route to a NAT gateway",
            ));
        }
    }
    found
}

/// For a subnet whose route needs a public address, and that gives its instances none.
pub fn stranded(id: &str) -> Problem {
    Problem::new(
        format!(
            "{id} is a public subnet without MapPublicIpOnLaunch, so its nodes could reach nothing"
        ),
        "turn that on with `aws ec2 modify-subnet-attribute`, or use a private subnet",
    )
}
