//! Decides whether a group's template needs a new version.

use nodeprep_aws::{TemplateRef, ec2::Version};
use serde_json::Value;

use super::{Context, Flaw, Switch, history, image::Choice, placement::Placed, template, words};
use crate::{
    cloud::{
        group_tags,
        journal::Journal,
        plan::{Change, NewVersion, Op, Plan, Target, Verb},
        store, world,
    },
    fleet::{Group, Kind},
    release::Draft,
    user_data::Contents,
};

/// Plans the template of `group`, as adapted to its kind, whose nodes come from the version `in_use`.
pub(super) fn plan<'a>(
    context: Context<'a>,
    mut group: Group,
    image: &Choice,
    placed: Option<&Placed>,
    in_use: Option<&'a Version>,
    plan: &mut Plan,
) -> Result<Switch<'a>, Flaw> {
    let Context { owned, supply, .. } = context;
    group.ami.clone_from(&image.id);
    let (draft, data, name) = (
        Draft::new(supply, &group).map_err(Flaw::Named)?,
        template::data(context, image, placed),
        context.resource_name(),
    );
    plan.stored.extend(store::items(&draft, &supply.signer));

    let (latest, manifest) = (owned.versions.last(), draft.digest);
    let differences = |version| differences(context, version, &draft, &data, image);
    // The latest fits if an earlier apply made it and was cut off.
    let to = in_use.into_iter().chain(latest).find(|version| differences(version).is_empty());
    let details = in_use.or(latest).map_or_else(|| words::first_version(&draft, &data), differences);
    let drift = in_use.is_some_and(|version| !template::is_ours(version));
    if let Some(stray) = latest.filter(|version| !template::is_ours(version) && in_use != Some(version)) {
        plan.note(
            context.name(),
            format!("drift: version {} of its template was made outside nodeprep, and is not in use", stray.number),
        );
    }

    let mut change =
        Change::new(if owned.template.is_some() { Verb::Change } else { Verb::Create }, "launch template", &name);
    if let Some(template) = &owned.template {
        let version = to.or(latest).map_or(template.default, |version| version.number).to_string();
        let target = Target {
            template: TemplateRef { id: template.id.clone(), version },
            latest: latest.map_or(0, |version| version.number),
        };
        plan.targets.insert(group.name.clone(), target);
        change.retag(&template.tags, context.retag(&template.tags, &group_tags(&group)), |tags| {
            Op::TagEc2(template.id.clone(), tags)
        });
    }
    if to.is_none() {
        let envelope = owned
            .current_versions()
            .find_map(|version| draft.reusable(world::contents(version)?.envelope?.as_bytes(), &supply.signer));
        let version = NewVersion {
            template_name: name,
            template_tags: group_tags(&group),
            data,
            image_family: image.family.clone(),
            follows: owned.journal().and_then(Journal::last_good).or(in_use.map(|version| version.number)),
            draft,
            envelope,
        };
        change.details.extend(
            owned.template.as_ref().map(|_| "a new version, in which:".to_owned()).into_iter().chain(details.clone()),
        );
        change.drift = drift;
        change.ops.push(Op::NewVersion(version.into()));
    }
    plan.add(context.name(), change);
    Ok(Switch { to, details: if to.is_some() { details } else { Vec::new() }, drift, manifest })
}

/// How `version` differs from what is wanted, in ways that a node would notice.
///
/// User data is compared by what it carries and not by its bytes, so that neither a randomised
/// signature nor a newer nodeprep replaces a node.
fn differences(context: Context, version: &Version, draft: &Draft, data: &Value, image: &Choice) -> Vec<String> {
    let mut found =
        match world::contents(version).filter(|_| template::has_our_user_data(version, &context.owned.versions)) {
            Some(old) => user_data_differences(context, &old, draft, image),
            None => vec!["the user data was edited outside nodeprep, and is restored".into()],
        };
    found.extend(words::fields(&template::fields(&version.data), &template::fields(data)));
    found
}

fn user_data_differences(context: Context, old: &Contents, draft: &Draft, image: &Choice) -> Vec<String> {
    let (new, signer) = (&draft.contents, &context.supply.signer);
    let envelope = history::envelope(context.world, old);
    let mut found = Vec::new();
    if old.settings.digest != Some(draft.digest) {
        let earlier = envelope.as_ref().and_then(|envelope| envelope.unverified_manifest().ok());
        found.extend(earlier.iter().flat_map(|earlier| words::manifest(earlier, &draft.manifest)));
        found.push(format!(
            "manifest {} -> {}",
            old.settings.digest.map(|digest| digest.short()).unwrap_or_default(),
            draft.digest.short()
        ));
    }
    if let Some(envelope) = envelope.filter(|envelope| !envelope.is_signed_by(signer)) {
        found.push(format!("signer {} -> {}", envelope.claimed_signers().join(", "), signer.id()));
    }
    if found.is_empty() && old.settings.manifest != new.settings.manifest {
        found.push(format!(
            "the manifest moves to {}",
            draft.stored_at.as_ref().map_or("the user data".into(), ToString::to_string)
        ));
    }
    found.extend(words::delivery(old, new, image.machine));

    // EKS sets a managed group's labels itself, shortly after a node has joined. Only one that is
    // gone from the file, which new nodes would bring back, needs new user data.
    let (before, after) = (&old.settings.labels, &new.settings.labels);
    let is_set_by_eks = |(key, value): (&String, &String)| {
        after.get(key).is_some_and(|now| now == value || !key.starts_with("eks.amazonaws.com/"))
    };
    if context.group.kind != Kind::Managed || !before.iter().all(is_set_by_eks) {
        found.extend(words::entries("label", before, after));
    }
    found.extend(words::taints(old, new));
    found
}
