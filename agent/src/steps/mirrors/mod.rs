//! Points containerd at registry mirrors.

mod access;
mod hosts;

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{Mirror, Secret, report::Code};

use super::{Context, containerd::config, restart::Debt};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, Root},
    units,
};

/// The mirrors, for the hook that runs before each start of containerd.
pub const HOOK_DATA: &str = "/var/lib/nodeprep/hooks/containerd.json";

/// Added to the name of a `hosts.toml` that was there before ours.
const DISPLACED: &str = ".before-nodeprep";

/// The name of a registry's directory on its way out.
const LEAVING: &str = ".nodeprep-leaving";

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, mut mirrors) = (context.host, context.manifest().mirrors.clone());
    mirrors.retain(|_, mirror| !context.is_baking || mirror.secrets().next().is_none());
    let mut plan = files(host, &mirrors, |plan, secret| context.secret(plan, secret))?;
    let used = !mirrors.is_empty();
    // The hook may run at any moment, so its data changes before the files that it would restore.
    let has_data = used || host.root.exists(HOOK_DATA);
    let refresh =
        plan.need_own_file(&host.root, HOOK_DATA, has_data.then(|| serde_json::json!(mirrors).to_string()))?;
    plan.actions.splice(..0, refresh);
    let hook = used.then(|| units::hook(host, units::CONTAINERD_HOOK));
    plan.unit_file(&host.root, &units::drop_in(units::CONTAINERD, "mirrors"), hook)?;
    // It goes last, since it is also how the next run knows that there is something to withdraw.
    plan.actions.extend((has_data && !used).then(|| Action::Remove(HOOK_DATA.into())));
    Ok(plan)
}

/// The `hosts.toml` files, and the configuration that makes containerd read them.
///
/// A mirror whose secret is not at hand is still the only place to pull from; it just refuses.
pub fn files(
    host: &Host,
    mirrors: &BTreeMap<String, Mirror>,
    value_of: impl Fn(&mut Plan, &Secret) -> Result<Option<Vec<u8>>>,
) -> Result<Plan> {
    let root = &host.root;
    if mirrors.is_empty() && !root.exists(HOOK_DATA) {
        return Ok(Plan::default());
    }
    let config = config::Config::read(root)?;
    let dir = config.hosts_dir();
    let mut plan = Plan::about(summary(mirrors));
    let mut in_use = BTreeSet::new();
    for (registry, mirror) in mirrors {
        refuse_if_hidden(root, &dir, registry)?;
        let access = access::plan(&mut plan, root, registry, mirror, &value_of)?;
        in_use.extend(access.files().cloned());
        let path = format!("{dir}/{registry}/hosts.toml");
        if let Some(content) = root.read(&path)?.filter(|content| !hosts::is_ours(content)) {
            plan.push(Action::Write {
                path: format!("{path}{DISPLACED}"),
                content,
                mode: root.mode(&path).unwrap_or(0o600),
            });
        }
        let mode = if mirror.credentials.is_some() { 0o600 } else { 0o644 };
        let write = plan.need_file(root, &path, hosts::render(mirror, &access)?, mode)?;
        plan.actions.extend(write);
    }
    // By where they lead, since one registry's directory may be a link to another's.
    let mut seen = mirrors
        .keys()
        .map(|registry| root.resolve(&format!("{dir}/{registry}/hosts.toml")))
        .collect::<Result<BTreeSet<_>>>()?;

    for searched in BTreeSet::from([dir.as_str(), config::DEFAULT_DIR]) {
        let leaving = format!("{searched}/{LEAVING}");
        plan.actions.extend(root.exists(&leaving).then(|| Action::Discard(leaving.clone(), leaving.clone())));
        for other in
            root.list(searched)?.iter().filter(|name| *name != LEAVING).map(|registry| format!("{searched}/{registry}"))
        {
            let path = format!("{other}/hosts.toml");
            if !seen.insert(root.resolve(&path)?) {
                continue;
            }
            if root.read(&path)?.is_some_and(|content| hosts::is_ours(&content)) {
                withdraw(&mut plan, root, &other, &leaving)?;
            } else if mirrors.contains_key("_default") && searched == dir {
                plan.summary += &format!("; the image's own {other} comes before `_default`");
            }
        }
    }
    access::withdraw(&mut plan, root, &in_use)?;
    if !mirrors.is_empty()
        && let Some(write) = config.mend(host)?
    {
        plan.actions.extend([Action::Later(Debt::NewContainerdConfig), write]);
    }
    Ok(plan)
}

/// containerd looks for `HOST_PORT_` before `HOST:PORT`, and reads only the first that exists.
fn refuse_if_hidden(root: &Root, dir: &str, registry: &str) -> Result<()> {
    let rival = registry.split_once(':').map(|(host, port)| format!("{dir}/{host}_{port}_"));
    match rival.filter(|rival| root.exists(rival)) {
        Some(rival) => {
            let message = format!(
                "containerd would read {rival} and ignore the mirror of {registry}; remove it in an `early` script"
            );
            Err(Failure::new(Code::ContainerdConfig, message))
        }
        None => Ok(()),
    }
}

/// Takes our file out of a registry's directory, and puts back what it displaced. containerd sees one change.
fn withdraw(plan: &mut Plan, root: &Root, dir: &str, leaving: &str) -> Result<()> {
    let path = format!("{dir}/hosts.toml");
    let displaced = format!("{path}{DISPLACED}");
    if root.exists(&displaced) {
        plan.push(Action::Rename(displaced, path));
    } else if root.list(dir)?.len() == 1 && root.read_link(dir).is_none() {
        // Even an empty directory would hide `_default`.
        plan.push(Action::Discard(dir.into(), leaving.into()));
    } else {
        plan.push(Action::Remove(path));
    }
    Ok(())
}

fn summary(mirrors: &BTreeMap<String, Mirror>) -> String {
    let names: Vec<&str> =
        mirrors.keys().map(|name| if name == "_default" { "all other registries" } else { name }).collect();
    if names.is_empty() { String::new() } else { format!("mirror {}", names.join(", ")) }
}
