//! Holds the manifest's settings against those of the kubelet that runs.

use nodeprep_manifest::{
    Kubelet, MaxPods, go_values,
    kubelet_flags::overridden_part,
    report::Code,
    sections::kubelet::{MAX_PODS_ITEM, leaves},
};
use serde_json::Value;

use crate::{
    Failure,
    engine::Plan,
    platform::kubelet::{Flag, Running},
};

const GATES: &str = "--feature-gates";
const MAX_PODS: &str = "maxPods";

/// Notes each setting that kubelet lacks, or would lack after a restart. `worked_out` is nodeadm's pod limit.
pub fn compare(plan: &mut Plan, wanted: &Kubelet, running: &Running, worked_out: Option<u64>) {
    let limit = wanted.max_pods.as_ref().map(|limit| match limit {
        MaxPods::Count(count) => Value::from(*count),
        MaxPods::Expression(_) => Value::from(worked_out),
    });
    if let Some(limit) = &limit
        && let Some(observed) = setting_difference(running, MAX_PODS, limit)
    {
        plan.differs(MAX_PODS_ITEM, observed);
    }
    for (name, value) in wanted.settings() {
        if let Some(observed) = setting_difference(running, &name, value) {
            plan.differs(name, observed);
        }
    }
    let ours = Flag::all(wanted.flags.iter().map(String::as_str));
    for (item, flag) in wanted.flags.iter().zip(&ours) {
        let now = flag_difference(&running.flags, flag, &ours);
        let later = || flag_difference(&running.next_flags, flag, &ours).map(after_a_restart);
        if let Some(observed) = now.or_else(later) {
            plan.differs(item, observed);
        }
    }
    let differences = plan.differences.iter();
    let list: Vec<String> = differences
        .map(|(item, observed)| format!("{item} ({observed})"))
        .collect();
    if !list.is_empty() {
        let message = format!(
            "kubelet's own settings differ: {}; replace the node",
            list.join(", ")
        );
        plan.unmet = Some(Failure::new(Code::Differs, message));
    }
}

fn setting_difference(running: &Running, name: &str, wanted: &Value) -> Option<String> {
    let with = |flags: &[Flag], config: &Value| {
        if let Some((flag, text)) = by_flags(flags, name, wanted.is_array()) {
            let observed = difference(wanted, text.map(Value::from).as_ref())?;
            return Some(format!("{observed}, by the flag {flag}"));
        }
        let all = config.as_object().map(leaves).unwrap_or_default();
        let found = all.into_iter().find(|(leaf, _)| leaf == name);
        difference(wanted, found.map(|(_, value)| value))
    };
    with(&running.flags, &running.config)
        .or_else(|| with(&running.next_flags, &running.next_config).map(after_a_restart))
}

fn after_a_restart(observed: String) -> String {
    format!("{observed} after a restart")
}

/// The flag that decides the setting `name`, if one does, and the value that it gives.
///
/// A flag beats the files. One for a table replaces all of that table, except for the gates.
/// Source: kubernetes/kubernetes, `kubeletConfigFlagPrecedence` in `cmd/kubelet/app/server.go`.
fn by_flags<'a>(flags: &'a [Flag], name: &str, is_list: bool) -> Option<(&'a str, Option<String>)> {
    let (flag, key) = flags
        .iter()
        .find_map(|flag| Some((flag.name.as_str(), overridden_part(&flag.name, name)?)))?;
    let given = flags.iter().filter(|other| other.name == flag);
    let mut values: Vec<&str> = given.map(|flag| flag.value.as_str()).collect();
    let value = if !key.is_empty() {
        let mut pairs = values.iter().flat_map(|value| pairs(value));
        let pair = pairs.rfind(|(other, _)| *other == key);
        pair.map(|(_, value)| value.to_owned())
    } else if is_list {
        Some(values.join(","))
    } else {
        values.pop().map(Into::into)
    };
    (value.is_some() || flag != GATES).then_some((flag, value))
}

/// Those of `a=1,b=2`, or of thresholds such as `memory.available<5%`.
fn pairs(value: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    value.split(',').filter_map(|it| it.split_once(['=', '<']))
}

/// One of `ours` holds if kubelet has it, and nobody else's flag comes later with another value.
fn flag_difference(flags: &[Flag], wanted: &Flag, ours: &[Flag]) -> Option<String> {
    let Some(place) = flags.iter().rposition(|flag| flag == wanted) else {
        let found = Flag::last_value(flags, &wanted.name).map(Value::from);
        return Some(shown(found.as_ref()));
    };
    let overrides = |later: &&Flag| {
        if later.name != wanted.name || ours.contains(later) {
            return false;
        }
        wanted.name != GATES
            || pairs(&later.value).any(|(gate, value)| {
                pairs(&wanted.value).any(|ours| ours.0 == gate && ours.1 != value)
            })
    };
    let later = flags[place..].iter().rfind(overrides)?;
    let found = Value::from(later.value.as_str());
    Some(format!("{}, by a later flag", shown(Some(&found))))
}

/// What was found, unless it means what is wanted. Karpenter writes `1m` as `1m0s`.
fn difference(wanted: &Value, found: Option<&Value>) -> Option<String> {
    let is_same = |found: &Value| {
        let [one, other] = [wanted, found].map(as_in_a_flag);
        let readings = [go_values::duration, go_values::quantity];
        wanted == found
            || one == other
            || readings
                .iter()
                .any(|read| read(&one).is_some() && read(&one) == read(&other))
    };
    match found {
        Some(found) if is_same(found) => None,
        _ => Some(shown(found)),
    }
}

fn as_in_a_flag(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_in_a_flag).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Only a short word or a number is shown, since a list or a URL may hold a secret.
fn shown(found: Option<&Value>) -> String {
    let Some(found) = found.filter(|found| !found.is_null()) else {
        return "not set".into();
    };
    let text = as_in_a_flag(found);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".%-".contains(c);
    if !found.is_array() && (1..=16).contains(&text.len()) && text.chars().all(is_plain) {
        text
    } else {
        "another value".into()
    }
}
