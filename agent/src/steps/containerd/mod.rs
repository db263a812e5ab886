//! Merges the manifest's settings over containerd's configuration.

pub(super) mod config;

use config::{CRI_V2, Config, File, IMAGES_V3, unusable};
use nodeprep_manifest::report::Code;
use toml::{Table, Value};

use super::{Context, files, restart::Debt};
use crate::{Failure, Plan, Result, action::Action, host::Root, units};

/// The settings, for the hook that runs before each start of containerd.
pub const HOOK_DATA: &str = "/var/lib/nodeprep/hooks/containerd.toml";

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, wanted) = (context.host, context.manifest().containerd.as_ref());
    let mut plan = wanted.map_or(Ok(Plan::default()), |text| merged(&host.root, text))?;
    plan.actions.splice(..0, (!plan.actions.is_empty()).then_some(Action::Later(Debt::NewContainerdConfig)));
    let data = plan.need_own_file(&host.root, HOOK_DATA, wanted.cloned())?;
    plan.actions.splice(..0, data);
    let hook = wanted.map(|_| units::hook(host, units::CONTAINERD_HOOK));
    plan.unit_file(&host.root, &units::drop_in(units::CONTAINERD, "config"), hook)?;
    Ok(plan)
}

/// The writes that give containerd the settings in `text`.
pub fn merged(root: &Root, text: &str) -> Result<Plan> {
    let mut wanted: Table = text.parse().map_err(|error: toml::de::Error| {
        Failure::new(Code::ManifestInvalid, format!("`containerd.config` is not TOML: {}", error.message()))
    })?;
    let config = Config::read(root)?;
    refuse_other_version(&config.0[0], &wanted)?;
    wanted.remove("version");
    let mut plan = Plan::about("merge settings over containerd's configuration");
    for (index, file) in config.0.iter().enumerate() {
        let found: Table = file.document.to_string().parse().map_err(|_| unusable(&file.path, "is not valid TOML"))?;
        let mut table = found.clone();
        if index == 0 {
            merge(&mut table, &wanted);
        } else if let Some(Value::Table(plugins)) = table.get_mut("plugins") {
            // An import has the last word, and on containerd 1.x replaces a plugin's whole section.
            let mut ours = wanted.get("plugins").and_then(Value::as_table).cloned().unwrap_or_default();
            ours.retain(|name, _| plugins.contains_key(name));
            merge(plugins, &ours);
        }
        if table == found {
            plan.in_place = true;
            continue;
        }
        plan.actions.extend(files::keeping(root, &file.path));
        let mode = root.mode(&file.path).unwrap_or(0o644);
        plan.push(Action::Write { path: file.path.clone(), content: table.to_string().into(), mode });
    }
    Ok(plan)
}

/// containerd passes over the plugin names of another format version without a word.
fn refuse_other_version(file: &File, wanted: &Table) -> Result<()> {
    let plugin = |name: &str| wanted.get("plugins")?.get(name)?.as_table();
    // Version 3 keeps only the streaming server under the old name.
    let has_moved = |key: &String| !["stream", "tcp"].iter().any(|word| key.contains(word));
    let (version, theirs) = match file.plugin {
        IMAGES_V3 if plugin(CRI_V2).is_some_and(|section| section.keys().any(has_moved)) => {
            (3, "`io.containerd.cri.v1.images` and `io.containerd.cri.v1.runtime`")
        }
        CRI_V2 if plugin(IMAGES_V3).or(plugin("io.containerd.cri.v1.runtime")).is_some() => {
            (2, "`io.containerd.grpc.v1.cri`")
        }
        _ => return Ok(()),
    };
    let why = format!("is of version {version}, which would ignore `containerd.config`; write that for {theirs}");
    Err(unusable(&file.path, why))
}

/// Tables merge by key; anything else is replaced.
fn merge(base: &mut Table, later: &Table) {
    for (key, value) in later {
        match (base.get_mut(key), value) {
            (Some(Value::Table(base)), Value::Table(later)) => merge(base, later),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}
