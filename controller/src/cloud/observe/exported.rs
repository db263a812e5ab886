//! Reads what other tools have made of the exports. Whatever cannot be read is noted, and stops nothing.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use nodeprep_aws::Aws;
use nodeprep_core::{
    Result,
    fleet::{Fleet, Group, Kind, ManagedBy},
    launch,
    model::{
        TemplateRef,
        autoscaling::ScalingGroup,
        ec2::{Template, Version},
        kubernetes::DeclaredKind,
    },
    names::{self, CLUSTER_TAG, NODE_GROUP_TAG, SCALING_GROUP_TAG},
    world::{
        Found, World,
        exported::{Launcher, Seen},
    },
};

use super::{image_id, images, inventory, look_up, network, referred::add_routes};
use crate::cloud::kubernetes::Kubernetes;

/// Fills in `world.exported` for `groups`, but for the store.
pub async fn exported(
    aws: &Aws,
    api: Option<&Kubernetes<'_>>,
    fleet: &Fleet,
    groups: &[&Group],
    world: &mut World,
) {
    let hosts: Result<Vec<_>> = match inventory(aws, api, fleet).await {
        Ok(inventory) => {
            world.exported.sees_nodes = inventory.sees_nodes;
            world.exported.sees_claims = inventory.sees_claims;
            let running = inventory.hosts.into_iter().filter(|host| host.is_running());
            Ok(running.filter(|host| !host.is_canary()).collect())
        }
        Err(error) => Err(error),
    };
    world.exported.hosts = hosts.into();
    world.referred.network = match world.exported.hosts.get() {
        Ok(hosts) => network(aws, world, hosts.clone()).await.into(),
        Err(why) => Seen::Failed(why.into()),
    };
    if let Ok(network) = world.referred.network.get() {
        let subnets = network.subnets.clone();
        add_routes(aws, &subnets, world).await;
    }

    let mut has_karpenter = false;
    let mut has_auto_mode = false;
    let mut with_templates = Vec::new();
    for group in groups {
        match group.managed_by {
            ManagedBy::Karpenter => has_karpenter = true,
            ManagedBy::AutoMode => has_auto_mode = true,
            ManagedBy::Terraform | ManagedBy::Pulumi | ManagedBy::Eksctl | ManagedBy::Capa => {
                with_templates.push(*group)
            }
            ManagedBy::Nodeprep => {}
        }
    }
    let declared = async |kind, is_needed: bool| match api {
        _ if !is_needed => Seen::NotAsked,
        Some(api) => api.declared(kind).await.into(),
        None => Seen::Failed("the Kubernetes API cannot be used".into()),
    };
    let found = &mut world.exported;
    (
        found.node_pools,
        found.ec2_node_classes,
        found.auto_node_classes,
    ) = tokio::join!(
        declared(DeclaredKind::NodePool, has_karpenter || has_auto_mode),
        declared(DeclaredKind::Ec2NodeClass, has_karpenter),
        declared(DeclaredKind::AutoNodeClass, has_auto_mode),
    );
    if !with_templates.is_empty() {
        world.exported.launchers = launchers(aws, &with_templates, world).await.into();
    }
}

/// Also notes the exports' own templates, and the images, in `world`.
async fn launchers(aws: &Aws, groups: &[&Group], world: &mut World) -> Result<Vec<Launcher>> {
    let names = groups.iter().map(|group| launch::name(group));
    let (templates, scaling_groups) = tokio::try_join!(
        look_up(names, async |name| aws.template(name).await),
        scaling_groups(aws, world)
    )?;

    let mut all: Vec<(Launcher, Option<TemplateRef>)> = Vec::new();
    for found in &world.foreign_node_groups {
        let its = found
            .scaling_groups
            .iter()
            .filter_map(|name| scaling_groups.get(name));
        let launcher = Launcher {
            node_group: Some(found.clone()),
            scaling_groups: its.cloned().collect(),
            ..Launcher::default()
        };
        all.push((launcher, found.template.clone()));
    }
    let of_eks: BTreeSet<&String> = world
        .node_groups()
        .flat_map(|it| &it.scaling_groups)
        .collect();
    for found in scaling_groups.values() {
        let is_of_eks = of_eks.contains(&found.name) || found.tags.contains_key(NODE_GROUP_TAG);
        if is_of_eks || found.tags.contains_key(CLUSTER_TAG) || found.deleting {
            continue;
        }
        let launcher = Launcher {
            scaling_groups: vec![found.clone()],
            ..Launcher::default()
        };
        let template = Some(found.launches.template.clone()).filter(|it| !it.id.is_empty());
        all.push((launcher, template));
    }
    for group in groups {
        let Some(Template { id, default, .. }) = templates.get(&launch::name(group)) else {
            continue;
        };
        world
            .exported
            .templates
            .insert(group.name.clone(), id.clone());
        match group.kind {
            Kind::Template => {
                let template = TemplateRef {
                    id: id.clone(),
                    version: default.to_string(),
                };
                all.push((Launcher::default(), Some(template)));
            }
            Kind::Managed | Kind::SelfManaged => {}
        }
    }

    let versions = all.iter().map(async |(_, template)| match template {
        Some(template) => aws.version(template).await,
        None => Ok(None),
    });
    let versions: Vec<Option<Version>> = try_join_all(versions).await?;
    let ids = versions.iter().flatten().filter_map(image_id);
    world.referred.images.extend(images(aws, ids).await);
    let mut launchers = Vec::new();
    for ((mut launcher, template), version) in all.into_iter().zip(versions) {
        launcher.template = template.map(|template| template.id);
        launcher.version = version;
        launchers.push(launcher);
    }
    Ok(launchers)
}

/// By name: those that have the cluster's tag, a node group, or one of its machines.
async fn scaling_groups(aws: &Aws, world: &World) -> Result<Found<ScalingGroup>> {
    let tagged = aws
        .scaling_groups(&names::membership_tag(&world.name), "owned")
        .await?;
    let mut all: Found<ScalingGroup> = tagged.into_iter().map(|it| (it.name.clone(), it)).collect();
    let hosts = world.exported.hosts.get().into_iter().flatten();
    let of_hosts = hosts.filter_map(|host| host.tag(SCALING_GROUP_TAG));
    let of_eks = world
        .foreign_node_groups
        .iter()
        .flat_map(|it| &it.scaling_groups);
    let untagged = of_hosts
        .chain(of_eks.map(String::as_str))
        .filter(|name| !all.contains_key(*name));
    let others = look_up(untagged, async |name| aws.scaling_group(name).await).await?;
    all.extend(others);
    Ok(all)
}
