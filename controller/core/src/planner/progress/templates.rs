//! What Terraform, Pulumi, eksctl or Cluster API would launch for a group, from what EKS and EC2 show.

use nodeprep_manifest::{Os, Problem};

use super::writing::Writing;
use super::{Compared, Launch, Subject, check_reach, overlay, user_data, wanted::Wanted};
use crate::{
    change::exported,
    export,
    fleet::{FOLLOWS_CLUSTER, Kind, ManagedBy},
    inventory::Host,
    launch,
    model::ec2::Version,
    names::SCALING_GROUP_TAG,
    plan::progress::{Gap, Part, Progress},
    reach::Source,
    user_data::Contents,
    world::{exported::Launcher, synced},
};

/// A launcher, and the group that its user data is for.
pub struct Claimed<'a> {
    launcher: &'a Launcher,
    group: Option<String>,
}

impl<'a> Claimed<'a> {
    pub fn new(launcher: &'a Launcher) -> Self {
        let group = contents(launcher).and_then(|it| it.settings.group);
        Self { launcher, group }
    }
}

pub fn compare(subject: Subject, progress: &mut Progress) -> Result<Compared, Problem> {
    let its = subject.launchers.iter().filter(|it| is_its(subject, it));
    let launchers: Vec<&Launcher> = its.map(|it| it.launcher).collect();
    match subject.world.exported.launchers.get() {
        Err(why) => {
            progress
                .unseen
                .insert(format!("its launch template, since {why}"));
        }
        Ok(_) if launchers.is_empty() => progress.add(Gap::Missing(resource(subject.group.kind))),
        Ok(_) => {}
    }
    let mut wanted = None;
    for launcher in &launchers {
        wanted = Some(compare_launcher(subject, launcher, progress)?);
        check_reach(
            subject,
            source(subject, launcher),
            &subnets(launcher),
            progress,
        );
    }
    if wanted.is_none() {
        check_reach(subject, Source::File, &[], progress);
        wanted = Some(closest(subject, None, true)?.0);
    }
    let launches = subject
        .hosts
        .iter()
        .map(|host| launch(host, &launchers))
        .collect();
    Ok(Compared { wanted, launches })
}

/// The file decides on the security groups only where the export declares the template, and its tool adds none.
fn source<'a>(subject: Subject, launcher: &'a Launcher) -> Source<'a> {
    let adds_groups = match subject.group.managed_by {
        ManagedBy::Eksctl | ManagedBy::Capa => true,
        ManagedBy::Terraform
        | ManagedBy::Pulumi
        | ManagedBy::Karpenter
        | ManagedBy::AutoMode
        | ManagedBy::Nodeprep => false,
    };
    match &launcher.version {
        Some(version) if adds_groups || !is_whole(subject, launcher, version) => {
            Source::Template(version)
        }
        Some(_) | None => Source::File,
    }
}

fn subnets(launcher: &Launcher) -> Vec<String> {
    if let Some(group) = &launcher.node_group {
        return group.spec.subnets.clone();
    }
    let groups = launcher.scaling_groups.iter();
    groups.flat_map(|it| it.launches.subnets.clone()).collect()
}

fn resource(kind: Kind) -> &'static str {
    match kind {
        Kind::Managed => "node group",
        Kind::SelfManaged => "Auto Scaling group",
        Kind::Template => "launch template",
    }
}

fn contents(launcher: &Launcher) -> Option<Contents> {
    synced::contents(launcher.version.as_ref()?.data["UserData"].as_str()?)
}

fn runs(launcher: &Launcher, host: &Host) -> bool {
    let mut groups = launcher.scaling_groups.iter();
    groups.any(|group| host.tag(SCALING_GROUP_TAG) == Some(&group.name))
}

fn has_exports_template(subject: Subject, launcher: &Launcher) -> bool {
    let named = subject.world.exported.templates.get(&subject.group.name);
    named.is_some() && named == launcher.template.as_ref()
}

/// Resources of the user's own may have any name, and no nodes just now.
fn is_its(subject: Subject, Claimed { launcher, group }: &Claimed) -> bool {
    let name = &subject.group.name;
    launcher
        .node_group
        .as_ref()
        .is_some_and(|it| it.spec.name == *name)
        || has_exports_template(subject, launcher)
        || subject.hosts.iter().any(|host| runs(launcher, host))
        || group.as_ref() == Some(name)
}

/// Whether the export declares it, and not only its user data. Each template of an export maps the root volume.
fn is_whole(subject: Subject, launcher: &Launcher, version: &Version) -> bool {
    let is_named = Writing::of(subject.group.managed_by) == Writing::Afresh
        || has_exports_template(subject, launcher);
    is_named && version.data["BlockDeviceMappings"].is_array()
}

/// Of the user data that the group's exports have, the one that is nearest to `deployed`, and how it differs.
fn closest(
    subject: Subject,
    deployed: Option<&Contents>,
    is_whole: bool,
) -> Result<(Wanted, Vec<Part>), Problem> {
    let Subject {
        world,
        fleet,
        group,
        ..
    } = subject;
    let mut variants = export::variants(fleet, group);
    if is_whole {
        variants.truncate(1);
    }
    let authority = fleet
        .cluster
        .certificate_authority
        .as_ref()
        .unwrap_or(&world.cluster.certificate_authority);
    let mut all = Vec::new();
    for variant in &variants {
        let wanted = Wanted::new(subject, variant, deployed)?;
        let parts = match deployed {
            Some(deployed) => {
                user_data::differences(group.managed_by, deployed, &wanted, authority)
            }
            None => Vec::new(),
        };
        all.push((wanted, parts));
    }
    let nearest = all.into_iter().min_by_key(|(_, parts)| parts.len());
    Ok(nearest.expect("each of these tools takes user data"))
}

fn compare_launcher(
    subject: Subject,
    launcher: &Launcher,
    progress: &mut Progress,
) -> Result<Wanted, Problem> {
    let Subject {
        world,
        fleet,
        group,
        ..
    } = subject;
    let tool = group.managed_by;
    let Some(version) = &launcher.version else {
        progress.add(Gap::Missing("launch template"));
        return Ok(closest(subject, None, true)?.0);
    };
    let is_whole = is_whole(subject, launcher, version);
    let deployed = contents(launcher);
    let (wanted, parts) = closest(subject, deployed.as_ref(), is_whole)?;
    for part in parts {
        progress.add(Gap::UserData(part));
    }
    if deployed.is_none() && Writing::of(tool) == Writing::Afresh && !group.runs_agent() {
        progress
            .unseen
            .insert("the settings that new nodes get, since eksctl rewrites Bottlerocket's".into());
    } else if deployed.is_none() {
        progress.add(Gap::ForeignUserData);
    }
    if let Some(wanted) = &group.ami {
        let deployed = version.data["ImageId"]
            .as_str()
            .unwrap_or("of EKS's choice");
        if deployed != wanted {
            progress.add(Gap::Image {
                deployed: deployed.into(),
                wanted: wanted.clone(),
            });
        }
    }
    if let Some(found) = launcher
        .node_group
        .as_ref()
        .filter(|it| it.status == "UPDATING")
    {
        progress.unseen.insert(format!(
            "how the update of node group {} ends",
            found.spec.name
        ));
    }
    if !is_whole {
        progress
            .limits
            .insert("all but the user data and `ami`, since its resources are your own".into());
        return Ok(wanted);
    }

    if group.ami.is_none() && group.kind.has_instances() {
        compare_release(subject, launcher, version, progress);
    }
    let ours = export::objects(fleet, group, Some(wanted.release(None)?))?;
    for object in &ours {
        match overlay::of(world, group, object, launcher, version) {
            Some([theirs, ours]) => {
                for delta in exported::compare(tool, &[theirs], &[ours]) {
                    progress.add(Gap::Field(delta));
                }
            }
            None => progress.add(Gap::Missing(object.kind.as_str())),
        }
    }
    if Writing::of(tool) != Writing::AsExported {
        progress.limits.insert(format!("the tags, security groups, further volumes and other details that {tool} writes in its own way"));
    }
    Ok(wanted)
}

/// Holds EKS's image to `release` and `kubernetes_version`.
fn compare_release(
    subject: Subject,
    launcher: &Launcher,
    version: &Version,
    progress: &mut Progress,
) {
    let Subject { world, group, .. } = subject;
    if group.compute.release.as_deref() == Some("latest") {
        progress
            .limits
            .insert("whether EKS has published a newer image".into());
    }
    let release = launch::dated(group);
    let kubernetes = match group.compute.kubernetes_version.as_deref() {
        Some(FOLLOWS_CLUSTER) => Some(world.cluster.version.as_str()),
        asked => asked,
    };
    if release.is_none() && kubernetes.is_none() {
        return;
    }
    let of_eks = launcher
        .node_group
        .as_ref()
        .and_then(|it| it.spec.image.as_ref());
    let named = version.data["ImageId"]
        .as_str()
        .and_then(|id| world.referred.images.get(id));
    let (deployed, has_release, its_kubernetes) = match (named, of_eks) {
        (Some(image), _) => {
            let has_release =
                release.is_none_or(|it| image.name.contains(&in_image_name(it, group.manifest.os)));
            (&image.name, has_release, image.kubernetes())
        }
        (None, Some((_, image))) => (
            &image.release,
            release.is_none_or(|it| it == image.release),
            Some(image.version.as_str()),
        ),
        (None, None) => {
            progress
                .unseen
                .insert("the release of its image, which could not be read".into());
            return;
        }
    };
    let mut differs = |wanted| {
        progress.add(Gap::Image {
            deployed: deployed.clone(),
            wanted,
        })
    };
    if let Some(release) = release.filter(|_| !has_release) {
        differs(format!("release {release}"));
    }
    if let Some(kubernetes) = kubernetes.filter(|it| Some(*it) != its_kubernetes) {
        differs(format!("one for Kubernetes {kubernetes}"));
    }
}

/// How the name of one of EKS's images shows its release: `1.33-v20260101`, or on Bottlerocket `v1.40.0`.
fn in_image_name(release: &str, os: Os) -> String {
    let (version, day) = release.split_once('-').unwrap_or((release, ""));
    if os.image().release_names_kubernetes {
        let minor = version.rsplit_once('.').map_or(version, |(minor, _)| minor);
        format!("{minor}-v{day}")
    } else {
        format!("v{version}")
    }
}

fn launch(host: &Host, launchers: &[&Launcher]) -> Launch {
    let Some(used) = host.template() else {
        return Launch::Unknown;
    };
    let has_template = |it: &&&Launcher| it.template.as_ref() == Some(&used.id);
    let running = launchers.iter().find(|it| runs(it, host));
    let Some(launcher) = running.or(launchers.iter().find(has_template)) else {
        return Launch::Unknown;
    };
    // A managed group launches from EKS's own copy of the template.
    let is_current = if launcher.node_group.is_some() {
        launcher
            .scaling_groups
            .iter()
            .any(|it| it.launches.template == used)
    } else {
        has_template(&launcher)
            && launcher
                .version
                .as_ref()
                .is_some_and(|it| it.number.to_string() == used.version)
    };
    if is_current {
        Launch::Current
    } else {
        Launch::Earlier
    }
}
