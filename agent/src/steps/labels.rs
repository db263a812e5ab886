//! Takes the labels that scripts wrote to `$NODEPREP_LABELS` to kubelet.

use std::collections::BTreeMap;

use nodeprep_manifest::{Os, Problem, report::Code, rules, text};

use super::{Context, scripts};
use crate::{Failure, Plan, Result, host::Root, units};

/// Holds kubelet's flag for the hook.
const FLAG: &str = "/run/nodeprep/label-flag";
/// Room for a hundred of the longest labels.
pub(super) const MAX_BYTES: u64 = 40_000;

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, manifest) = (context.host, context.manifest());
    let mut labels = BTreeMap::new();
    for script in &manifest.scripts {
        let kept = host.root.read(&scripts::labels_file(context, script)?)?.unwrap_or_default();
        labels.extend(parse(&kept).map_err(Failure::rule(Code::BadLabel, &script.name))?);
    }
    let list = labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
    let mut plan = Plan::about(&list);
    plan.own_file(&host.root, FLAG, (!list.is_empty()).then(|| format!("--node-labels={list}")))?;
    // nodeadm wrote kubelet's flags before any script ran. The other images have this hook anyway.
    if manifest.os == Os::Al2023 {
        let hook = (!list.is_empty()).then(|| units::hook(host, units::KUBELET_HOOK));
        plan.unit_file(&host.root, &units::drop_in(units::KUBELET, "hook"), hook)?;
    }
    Ok(plan)
}

/// kubelet's flag, if a script set a label.
pub fn flag(root: &Root) -> Option<String> {
    root.peek(FLAG)
}

/// Lines of `key=value`. An error gives the line's number but not its text, which a secret may have strayed into.
pub(super) fn parse(bytes: &[u8]) -> Result<BTreeMap<String, String>, Problem> {
    let label = |(index, line): (usize, &str)| {
        let refuse =
            |remedy: String| Problem::new(format!("line {} of $NODEPREP_LABELS is no label", index + 1), remedy);
        let (key, value) = line.split_once('=').ok_or_else(|| refuse("write one `key=value` on each line".into()))?;
        let (key, value) = (key.trim(), value.trim());
        rules::label_key(key).map_err(|problem| refuse(format!("for its key, {}", problem.remedy)))?;
        rules::label_value(value).map_err(|problem| refuse(format!("for its value, {}", problem.remedy)))?;
        Ok((key.to_owned(), value.to_owned()))
    };
    text::decode(bytes)?.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).map(label).collect()
}
