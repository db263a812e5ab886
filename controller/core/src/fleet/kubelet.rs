//! Reads `[node.kubelet]`, and says where each thing is written that kubelet would refuse.

use std::collections::BTreeMap;

use nodeprep_manifest::{Kubelet, MaxPods, Os, Problem, sections};
use serde_json::{Value, json};

use super::{
    Group,
    field::Field,
    keys::{GroupKeys, KubeletKeys},
    tree::Setting,
};
use crate::{
    diagnostics::{Diagnostics, Place, suggest},
    json::merge,
    kubelet::{self, Finding, Subject},
    redact::redacted,
    user_data::bottlerocket::{kubelet_field, kubelet_setting},
};

/// What nodeadm gives a `max_pods` expression.
const VARIABLES: [&str; 3] = ["max_pods", "default_enis", "ips_per_eni"];

pub fn read(entry: Field<KubeletKeys>, os: Os, found: &mut Diagnostics) -> Kubelet {
    let max_pods = entry.max_pods().get().map(|text| match text.parse() {
        Ok(count @ 1..) => MaxPods::Count(count),
        _ => MaxPods::Expression(text),
    });
    if let Some(MaxPods::Expression(text)) = &max_pods {
        let verdict = if text.parse::<f64>().is_ok() {
            Err(Problem::new(
                "`max_pods` is out of range",
                "give a whole number above 0",
            ))
        } else {
            sections::kubelet::max_pods_expression_on(os.image()).and_then(|()| expression(text))
        };
        found.check(entry.max_pods().at(), verdict);
    }
    for (flag, at) in entry.flags().texts() {
        found.check(at, sections::kubelet::flag_on(os.image(), flag));
    }
    let config = || {
        entry
            .config()
            .given()
            .into_iter()
            .flat_map(Setting::raw_entries)
    };
    let field = |name: &str| {
        config()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.at)
    };
    let flag = entry
        .flags()
        .texts()
        .find(|(flag, _)| flag.starts_with("--max-pods"))
        .map(|(_, at)| at);
    if let Some(at) = field("maxPods").or(flag).filter(|_| max_pods.is_some()) {
        found.error(
            at,
            Problem::new(
                "this sets the pod limit, and so does `max_pods`",
                "keep `max_pods`",
            ),
        );
    }
    if let Some(at) = field("registerWithTaints") {
        found.error(
            at,
            Problem::new(
                "nodeprep sets the taints itself",
                format!("use {}", sections::kubelet::WHERE_TAINTS_GO),
            ),
        );
    }
    let config = config()
        .map(|(key, value)| (key.clone(), value.json()))
        .collect();
    Kubelet {
        max_pods,
        config,
        flags: entry.flags().get().unwrap_or_default(),
    }
}

/// nodeadm passes over an expression that it cannot compile. This finds a stray name or sign, and does not evaluate it.
/// Source: awslabs/amazon-eks-ami, `CalcMaxPods` in `nodeadm/internal/kubelet/eni_max_pods.go`.
pub fn expression(text: &str) -> Result<(), Problem> {
    let refuse = |what: String, remedy: String| {
        Err(Problem::new(
            format!("nodeadm would ignore this limit: {what}"),
            remedy,
        ))
    };
    if let Some(stray) = text
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !" \t\n_.,()[]+-*/%<>=!&|?:".contains(*c))
    {
        let remedy = format!(
            "give a number, or a CEL expression of {}",
            VARIABLES.join(", ")
        );
        return refuse(format!("an expression cannot have `{stray}`"), remedy);
    }
    if text.matches('(').count() != text.matches(')').count() {
        return refuse(
            "its parentheses do not match".into(),
            "add the missing one".into(),
        );
    }
    if text
        .trim_end()
        .ends_with(|c: char| !c.is_ascii_alphanumeric() && !")]".contains(c))
    {
        return refuse("it ends with an operator".into(), "complete it".into());
    }
    let words = text
        .split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|it| !it.ends_with('('));
    let mut names = words.map(|word| word.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()));
    let is_stray = |name: &&str| {
        name.starts_with(char::is_alphabetic)
            && !VARIABLES.contains(name)
            && !["true", "false", "in"].contains(name)
    };
    names.find(is_stray).map_or(Ok(()), |name| {
        refuse(
            format!("it has no variable `{name}`"),
            suggest(name, &VARIABLES),
        )
    })
}

/// Lays those of Bottlerocket's raw `settings` that it hands to kubelet over the file's own.
fn add_bottlerockets(kubelet: &mut Kubelet, settings: &Value) {
    for (setting, value) in settings["kubernetes"].as_object().into_iter().flatten() {
        let Some(field) = kubelet_field(setting) else {
            continue;
        };
        // It takes one address without its list, and a percentage as text too.
        let value = match value.as_str() {
            Some(address) if field == "clusterDNS" => json!([address]),
            Some(digits) if field.ends_with("Percent") => {
                digits.parse::<i64>().map_or(value.clone(), Value::from)
            }
            Some(_) | None => value.clone(),
        };
        merge(kubelet.config.entry(field).or_insert(Value::Null), &value);
    }
}

/// Where `raw.bottlerocket` sets the field that has these keys.
fn place_in_bottlerockets(tree: Field<GroupKeys>, keys: &[String]) -> Option<Place> {
    let raw = tree.raw().bottlerocket().given()?;
    let (field, inner) = keys.split_first()?;
    let settings = raw.get("settings").unwrap_or(raw);
    let setting = settings.get("kubernetes")?.raw(kubelet_setting(field)?)?;
    Some(
        inner
            .iter()
            .try_fold(setting, |table, key| table.raw(key))?
            .at,
    )
}

/// Makes room for reserved CPUs, and checks all that kubelet is told.
pub fn check(
    group: &mut Group,
    tree: Field<GroupKeys>,
    version: Option<u32>,
    found: &mut Diagnostics,
) {
    let os = group.manifest.os;
    for cgroup in kubelet::cgroups_in_the_way(&group.kubelet(), os) {
        group
            .manifest
            .kubelet
            .config
            .insert(cgroup.into(), "".into());
    }
    let mut settings = group.kubelet();
    if let Some(raw) = &group.raw_bottlerocket {
        add_bottlerockets(&mut settings, raw);
    }
    found
        .unchecked
        .extend(kubelet::unchecked(&settings, version));
    for (field, value) in kubelet::needs_of_node(&settings, os) {
        if !group.manifest.files.contains_key(&value) {
            found.unchecked.insert(redacted(&format!(
                "whether the nodes have `{value}`, which kubelet's `{field}` names"
            )));
        }
    }
    let raw = tree
        .raw()
        .node_config()
        .given()
        .map(|raw| raw.get("spec").unwrap_or(raw));
    let layers = [
        raw.and_then(|spec| spec.raw("kubelet")),
        tree.node().kubelet().given(),
    ];
    let mut flags = BTreeMap::new();
    for list in layers
        .into_iter()
        .flatten()
        .filter_map(|layer| layer.raw("flags"))
    {
        for item in list.as_items() {
            flags.entry(item.as_text()).or_insert(item.at);
        }
    }
    let mut findings = kubelet::check(&settings, os, version);
    let has_scripts = !group.manifest.scripts.is_empty();
    findings.extend(kubelet::advise(&settings, os, version, has_scripts));
    for Finding {
        subject,
        problem,
        is_certain,
    } in findings
    {
        let place = match &subject {
            Subject::Field(keys) => place_in_bottlerockets(tree, keys).or_else(|| {
                layers.into_iter().flatten().find_map(|layer| {
                    let config = layer.raw("config")?;
                    let field = keys.iter().try_fold(config, |table, key| table.raw(key))?;
                    Some(field.at)
                })
            }),
            Subject::Flag(flag) => flags.get(&Some(flag.as_str())).copied(),
        };
        let at = place.unwrap_or(tree.node().kubelet().at());
        if found.has_error_at(at) {
            continue;
        }
        if is_certain {
            found.error(at, problem)
        } else {
            found.warn(at, problem)
        }
    }
}
