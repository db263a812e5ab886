//! Reads all that a plan rests on into plain values. Calls that do not depend on each other run at once.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{FutureExt, join_all, try_join_all};
use nodeprep_aws::{
    Aws, Tags,
    autoscaling::ScalingGroup,
    ec2::{Image, InstanceType, Occupant, PlacementGroup, Reservation, Subnet, Template, Version},
    eks::{AccessEntry, Cluster, NodeGroup},
    iam::Profile,
};
use nodeprep_manifest::{store::Address, text};
use tokio::try_join;

use super::{
    CANARY_TAG,
    decide::{image, placement},
    owned::{Owned, Remains},
    owner, resource_name, web_store,
};
use crate::{
    Error, Result,
    fleet::{self, Fleet, Group, Kind},
    names::{self, CLUSTER_TAG},
    user_data::{self, Contents},
};

/// What was found, by the name or id that it was asked for by. What does not exist is absent.
type Found<T> = BTreeMap<String, T>;

/// A cluster and its resources.
#[derive(Debug, Clone, Default)]
pub struct World {
    pub name: String,
    pub region: String,
    pub cluster: Cluster,
    /// What carries our tags, by group.
    pub owned: BTreeMap<String, Owned>,
    /// The node groups that do not.
    pub foreign_node_groups: Vec<NodeGroup>,
    /// The region's placement groups, ours among them.
    pub placement_groups: Vec<PlacementGroup>,
    pub referred: Referred,
}

/// What the fleet file and our resources refer to.
#[derive(Debug, Clone, Default)]
pub struct Referred {
    pub instance_types: Found<InstanceType>,
    pub subnets: Found<Subnet>,
    /// Those that need a public address to reach the internet, and give their instances none.
    pub stranding_subnets: BTreeSet<String>,
    /// Each group's VPC.
    pub security_groups: Found<String>,
    pub key_pairs: Found<String>,
    pub reservations: Found<Reservation>,
    /// Each role's true ARN and trust policy.
    pub roles: Found<(String, String)>,
    pub profiles: Found<Profile>,
    pub access_entries: Found<AccessEntry>,
    /// Those that EKS made, and any that has a name that we need.
    pub scaling_groups: Found<ScalingGroup>,
    /// Any that has a name that we need, without being ours.
    pub templates: Found<Template>,
    /// By placement group.
    pub occupants: Found<Vec<Occupant>>,
    pub parameters: Found<String>,
    pub images: Found<Image>,
    /// The stored manifests of versions that are in use, or may be returned to.
    pub manifests: Found<Vec<u8>>,
}

async fn look_up<T>(
    keys: impl IntoIterator<Item = impl ToString>,
    ask: impl AsyncFn(&str) -> nodeprep_aws::Result<Option<T>>,
) -> Result<Found<T>> {
    let keys: BTreeSet<String> = keys.into_iter().map(|key| key.to_string()).collect();
    let answers = try_join_all(keys.iter().map(|key| ask(key))).await?;
    Ok(keys.into_iter().zip(answers).filter_map(|(key, answer)| Some((key, answer?))).collect())
}

async fn fill<T>(
    into: &mut Found<T>,
    keys: impl IntoIterator<Item = impl ToString>,
    ask: impl AsyncFn(&str) -> nodeprep_aws::Result<Option<T>>,
) -> Result<()> {
    *into = look_up(keys, ask).await?;
    Ok(())
}

/// The cluster, which must exist.
pub async fn cluster(aws: &Aws, name: &str) -> Result<Cluster> {
    let missing = || {
        Error::invalid(
            format!("there is no cluster `{name}` in {}", aws.region()),
            "check `cluster.name`, the region and the account",
        )
    };
    aws.cluster(name).await?.ok_or_else(missing)
}

/// The file's `[cluster]`, with what AWS says in place of whatever it leaves out.
pub fn completed(given: &fleet::Cluster, region: &str, live: &Cluster) -> fleet::Cluster {
    fleet::Cluster {
        region: Some(region.into()),
        endpoint: given.endpoint.clone().or(Some(live.endpoint.clone())),
        certificate_authority: given
            .certificate_authority
            .clone()
            .or(fleet::clean_cluster_ca(&live.certificate_authority)),
        service_cidr: given.service_cidr.clone().or(Some(live.service_cidr.clone())),
        private_endpoint: given.private_endpoint.or(Some(live.has_private_endpoint)),
        ..given.clone()
    }
}

/// What a version's user data carries, if it is nodeprep's.
pub fn contents(version: &Version) -> Option<Contents> {
    user_data::read(&text::from_base64(version.data["UserData"].as_str()?)?).ok()?
}

/// An object of either kind of store.
pub async fn stored(aws: &Aws, place: &Address) -> Result<Option<Vec<u8>>> {
    match place {
        Address::S3(place) => Ok(aws.object(&place.bucket, &place.key).await?.map(|object| object.content)),
        Address::Web(url) => web_store::get(url).await,
    }
}

/// The stored manifests of these versions. They only make words better, so one that cannot be read is passed over.
pub async fn manifests(aws: &Aws, versions: impl Iterator<Item = &Version>) -> Found<Vec<u8>> {
    let places: BTreeSet<String> = versions.filter_map(|version| contents(version)?.settings.manifest).collect();
    let read = async |place: String| Some((place.clone(), stored(aws, &place.parse().ok()?).await.ok()??));
    join_all(places.into_iter().map(read)).await.into_iter().flatten().collect()
}

impl World {
    /// The cluster and what is in it, without [`Self::referred`].
    pub async fn resources(aws: &Aws, name: &str) -> Result<Self> {
        let cluster = cluster(aws, name).await?;
        let (names, templates, scaling_groups, placement_groups) = try_join!(
            aws.node_group_names(name),
            aws.templates(CLUSTER_TAG, name),
            aws.scaling_groups(CLUSTER_TAG, name),
            aws.placement_groups()
        )?;
        // EKS copies tags to templates and Auto Scaling groups of its own, so the name must fit as well.
        let named_for = |tags, resource: &str| owner(name, tags).filter(|group| resource == resource_name(name, group));
        let canary_of = |tags: &Tags| owner(name, tags).filter(|_| tags.contains_key(CANARY_TAG)).cloned();
        let canary_named =
            |tags, resource: &str| canary_of(tags).filter(|group| resource == names::canary(name, group));
        let mut world = Self { name: name.into(), region: aws.region().into(), cluster, ..Self::default() };
        for found in &templates {
            if let Some(group) = canary_named(&found.tags, &found.name) {
                world.owned.entry(group).or_default().canary.template = Some(found.clone());
            }
        }
        for found in &scaling_groups {
            if let Some(group) = canary_named(&found.tags, &found.name) {
                world.owned.entry(group).or_default().canary.scaling_group = Some(found.clone());
            }
        }
        let templates: Vec<(&String, &Template)> = templates
            .iter()
            .filter_map(|template| Some((named_for(&template.tags, &template.name)?, template)))
            .collect();
        let (node_groups, mut versions) = try_join!(
            look_up(names, async |group| aws.node_group(name, group).await),
            look_up(templates.iter().map(|(_, template)| &template.id), async |id| aws.versions(id).await.map(Some)),
        )?;

        for (group, template) in templates {
            let owned = world.owned.entry(group.clone()).or_default();
            (owned.template, owned.versions) =
                (Some(template.clone()), versions.remove(&template.id).unwrap_or_default());
        }
        for (group, found) in
            scaling_groups.iter().filter_map(|found| Some((named_for(&found.tags, &found.name)?, found)))
        {
            world.owned.entry(group.clone()).or_default().scaling_group = Some(found.clone());
        }
        for found in node_groups.into_values() {
            match owner(name, &found.spec.tags) {
                Some(group) if canary_of(&found.spec.tags).is_some() => {
                    world.owned.entry(group.clone()).or_default().canary.node_groups.push(found);
                }
                Some(group) => world.owned.entry(group.clone()).or_default().node_groups.push(found),
                None => world.foreign_node_groups.push(found),
            }
        }
        for (group, found) in placement_groups.iter().filter_map(|found| Some((owner(name, &found.tags)?, found))) {
            let owned = world.owned.entry(group.clone()).or_default();
            match canary_of(&found.tags) {
                Some(_) => owned.canary.placement_groups.push(found.clone()),
                None => owned.placement_groups.push(found.clone()),
            }
        }
        Ok(Self { placement_groups, ..world })
    }

    /// All that is needed to plan `groups`, and to remove what is no longer wanted.
    pub async fn observe(aws: &Aws, fleet: &Fleet, groups: &[&Group]) -> Result<Self> {
        let mut world = Self::resources(aws, &fleet.cluster.name).await?;
        world.referred = world.refer(aws, fleet, groups).await?;
        // Route tables only sharpen a check, so a caller who may not read them goes without it.
        let unmapped = world.referred.subnets.iter().filter(|(_, subnet)| !subnet.gives_public_address);
        let vpcs = unmapped.clone().map(|(_, subnet)| &subnet.vpc);
        let routes = look_up(vpcs, async |vpc| Ok(aws.routes(vpc).await.ok())).await?;
        let is_public =
            |(id, subnet): &(&String, &Subnet)| routes.get(&subnet.vpc).is_some_and(|vpc| vpc.is_public(id));
        world.referred.stranding_subnets = unmapped.filter(is_public).map(|(id, _)| id.clone()).collect();
        // Which image a group needs depends on its instance types.
        let parameters = groups.iter().flat_map(|group| image::parameters(&world, group));
        world.referred.parameters = look_up(parameters, async |name| aws.parameter(name).await).await?;
        let looked_up = world.referred.parameters.values().filter(|value| value.starts_with("ami-")).cloned();
        let named = groups.iter().filter_map(|group| group.ami.clone().or_else(|| image::kept(&world, group)));
        world.referred.images = look_up(named.chain(looked_up), async |id| aws.image(id).await).await?;
        Ok(world)
    }

    async fn refer(&self, aws: &Aws, fleet: &Fleet, groups: &[&Group]) -> Result<Referred> {
        let computes = || groups.iter().map(|group| &group.compute);
        let launching = || groups.iter().filter(|group| group.kind != Kind::Template).map(|group| &group.compute);
        let self_managed = || groups.iter().filter(|group| group.kind == Kind::SelfManaged);
        let name_of = |group: &str| resource_name(&self.name, group);
        let owned = || groups.iter().filter_map(|group| self.owned.get(&group.name));

        let auto_role = fleet.cluster.auto_mode.iter().filter_map(|mode| mode.node_role.as_ref());
        let had_profile = self
            .owned
            .iter()
            .filter(|(group, owned)| owned.names_profile(&name_of(group)))
            .map(|(group, _)| name_of(group));
        let needs_profile =
            self_managed().filter(|group| group.compute.instance_profile.is_none()).map(|group| name_of(&group.name));
        let profiles =
            had_profile.chain(needs_profile).chain(computes().filter_map(|compute| compute.instance_profile.clone()));
        let eks_scaling_groups =
            owned().flat_map(|owned| &owned.node_groups).flat_map(|group| group.scaling_groups.clone());
        let new_scaling_groups = self_managed()
            .filter(|group| self.of(&group.name).scaling_group.is_none())
            .map(|group| name_of(&group.name));
        let new_templates =
            groups.iter().filter(|group| self.of(&group.name).template.is_none()).map(|group| name_of(&group.name));
        let selected = groups.iter().filter_map(|group| placement::selected(self, group).ok().flatten());
        let crowded =
            self.owned.values().flat_map(|owned| &owned.placement_groups).chain(selected).map(|group| &group.name);
        let returned_to = owned().filter_map(|owned| owned.numbered(owned.journal()?.last_good()?));
        let recent = owned().flat_map(Owned::current_versions).chain(returned_to);
        let has_entries = self.cluster.has_access_entries
            && (self_managed().next().is_some() || self.owned.values().any(Owned::had_profile));
        let entries = async |into| {
            let principals = if has_entries { aws.access_entry_principals(&self.name).await? } else { Vec::new() };
            let auto_role = auto_role.clone().filter(|_| self.cluster.has_access_entries).cloned();
            let principals = principals.into_iter().chain(auto_role);
            fill(into, principals, async |principal| aws.access_entry(&self.name, principal).await).await
        };
        let instance_types = computes().flat_map(|compute| &compute.instance_types);
        let security_groups = computes().flat_map(|compute| &compute.security_groups);
        let key_pairs = computes().filter_map(|compute| compute.key_pair.as_ref());
        let reservations = computes().filter_map(|compute| compute.capacity_reservation.as_ref());
        let roles = launching().filter_map(|compute| compute.node_role.as_ref()).chain(auto_role.clone());
        let scaling_groups = eks_scaling_groups.chain(new_scaling_groups);

        let mut found = Referred::default();
        try_join!(
            fill(&mut found.instance_types, instance_types, async |name| aws.instance_type(name).await),
            fill(&mut found.subnets, launching().flat_map(|compute| &compute.subnets), async |id| aws.subnet(id).await),
            fill(&mut found.security_groups, security_groups, async |id| aws.security_group_vpc(id).await),
            fill(&mut found.key_pairs, key_pairs, async |name| aws.key_pair(name).await),
            fill(&mut found.reservations, reservations, async |id| aws.reservation(id).await),
            fill(&mut found.roles, roles, async |arn| aws.role(arn).await),
            fill(&mut found.profiles, profiles, async |name| aws.profile(name).await),
            entries(&mut found.access_entries),
            fill(&mut found.scaling_groups, scaling_groups, async |name| aws.scaling_group(name).await),
            fill(&mut found.templates, new_templates, async |name| aws.template(name).await),
            fill(&mut found.occupants, crowded, async |name| aws.occupants(name).await.map(Some)),
            manifests(aws, recent).map(|stored| {
                found.manifests = stored;
                Ok(())
            }),
        )?;
        Ok(found)
    }

    /// A group's resources, which may be none.
    pub fn of(&self, group: &str) -> &Owned {
        static NOTHING: Owned = Owned {
            template: None,
            versions: Vec::new(),
            node_groups: Vec::new(),
            scaling_group: None,
            placement_groups: Vec::new(),
            canary: Remains {
                template: None,
                node_groups: Vec::new(),
                scaling_group: None,
                placement_groups: Vec::new(),
            },
        };
        self.owned.get(group).unwrap_or(&NOTHING)
    }

    /// What differs from an `earlier` look, among the groups that `matter`, apart from what AWS and the autoscaler move.
    pub fn changed_since(&self, earlier: &Self, matter: impl Fn(&str) -> bool) -> Option<String> {
        if self.cluster != earlier.cluster {
            return Some("the cluster is not as it was".into());
        }
        let mut groups = self.owned.keys().chain(earlier.owned.keys()).filter(|group| matter(group));
        groups
            .find(|group| self.of(group).steady() != earlier.of(group).steady())
            .map(|group| format!("group `{group}` is not as it was"))
    }
}
