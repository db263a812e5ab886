//! Merges the manifest's settings over containerd's configuration.

pub(super) mod config;
mod settings;

use config::{CRI_V2, Config, IMAGES_V3, RUNTIME_V3, unusable};
use nodeprep_manifest::report::Code;
use settings::Settings;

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
    let wanted = Settings::parse(text).map_err(|error| {
        Failure::new(Code::ManifestInvalid, format!("`containerd.config` is not TOML: {}", error.message()))
    })?;
    let config = Config::read(root)?;
    let main = &config.0[0];
    if main.plugin == CRI_V2 && (wanted.names(IMAGES_V3) || wanted.names(RUNTIME_V3)) {
        let why = format!("is of version 2, which would ignore `containerd.config`; write that for `{CRI_V2}`");
        return Err(unusable(&main.path, why));
    }
    let mut plan = Plan::about("merge settings over containerd's configuration");
    for file in &config.0 {
        let version = file.document.get("version").and_then(|version| version.as_integer());
        let version = version.unwrap_or(if file.plugin == IMAGES_V3 { 3 } else { 2 });
        let mut settings = wanted.migrated(version, &main.document);
        if file.path != main.path {
            // An import has the last word, and on containerd 1.x replaces a plugin's whole section.
            settings = settings.of_plugins_in(&file.document);
        }
        let mut document = file.document.clone();
        let clash = || unusable(&file.path, "has a value where `containerd.config` has a table");
        if !settings.apply(&mut document).ok_or_else(clash)? {
            plan.in_place = true;
            continue;
        }
        plan.actions.extend(files::keeping(root, &file.path));
        let mode = root.mode(&file.path).unwrap_or(0o644);
        plan.push(Action::Write { path: file.path.clone(), content: document.to_string().into(), mode });
    }
    Ok(plan)
}
