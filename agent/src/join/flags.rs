//! Edits the flags that a bootstrap wrote for kubelet. What is not edited keeps its spelling.

use nodeprep_manifest::{
    Kubelet, MaxPods, kubelet_flags::overridden_part, sections::kubelet::leaves,
};
use serde_json::Value;

const TAINTS: &str = "register-with-taints";
const GATES: &str = "feature-gates";

/// One flag, as `--name`, `--name=value` or `--name value`.
#[derive(Default)]
struct Flag {
    name: String,
    /// Without its quotes.
    value: String,
    /// As it was written, with the space after it.
    text: String,
}

impl Flag {
    fn all(text: &str) -> Vec<Self> {
        let mut quote = None;
        let ends_word = move |c: char| {
            if quote == Some(c) {
                quote = None;
            } else if quote.is_none() && "\"'".contains(c) {
                quote = Some(c);
            }
            quote.is_none() && c.is_whitespace()
        };
        let mut flags: Vec<Self> = Vec::new();
        for written in text.split_inclusive(ends_word) {
            let word = written.trim().replace(['"', '\''], "");
            match (word.strip_prefix("--"), flags.last_mut()) {
                (None, Some(last)) => {
                    last.value += &word;
                    last.text += written;
                }
                (flag, _) => {
                    let flag = flag.unwrap_or_default();
                    let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
                    flags.push(Self {
                        name: name.into(),
                        value: value.into(),
                        text: written.into(),
                    });
                }
            }
        }
        flags
    }
}

/// `theirs` without what would win over the manifest: a flag beats any configuration file, and a later flag an earlier one.
pub fn without_overridden(theirs: &str, settings: &Kubelet) -> String {
    let mut ours = Flag::all(&settings.flags.join(" "));
    if let Some(MaxPods::Count(count)) = settings.max_pods {
        ours.extend(Flag::all(&format!("--max-pods={count}")));
    }
    let config = Value::from(settings.config.clone());
    let configured = leaves(&settings.config);
    let is_configured = |name: &str| {
        let flag = format!("--{name}");
        let mut names = settings
            .config
            .keys()
            .chain(configured.iter().map(|it| &it.0));
        names.any(|setting| overridden_part(&flag, setting).is_some())
    };
    let mut kept = String::new();
    for flag in Flag::all(theirs) {
        let same_name = || ours.iter().filter(|our| our.name == flag.name);
        if flag.name == TAINTS || same_name().any(|our| our.value == flag.value) {
            kept += &flag.text;
        } else if flag.name == GATES {
            // Gates add up, so only those go that the manifest names.
            // Source: kubernetes/kubernetes, `kubeletConfigFlagPrecedence` in `cmd/kubelet/app/server.go`.
            let gate = |pair: &str| pair.split('=').next().unwrap_or_default().to_owned();
            let is_ours = |name: String| {
                config["featureGates"].get(&name).is_some()
                    || same_name().any(|our| our.value.split(',').any(|it| gate(it) == name))
            };
            let others: Vec<&str> = flag
                .value
                .split(',')
                .filter(|pair| !is_ours(gate(pair)))
                .collect();
            if !others.is_empty() {
                kept += &flag.text.replace(&flag.value, &others.join(","));
            }
        } else if same_name().next().is_none() && !is_configured(&flag.name) {
            kept += &flag.text;
        }
    }
    kept.trim_end().into()
}

/// Appends `ours` to `theirs`, once. Repeated labels add up, but a later list of taints replaces
/// an earlier one, so ours takes theirs in.
pub fn extend(theirs: &str, ours: &[String]) -> String {
    let their_flags = Flag::all(theirs);
    if their_flags
        .iter()
        .any(|flag| ours.first() == Some(&format!("--{}={}", flag.name, flag.value)))
    {
        return theirs.into();
    }
    let their_taints = their_flags
        .iter()
        .rfind(|flag| flag.name == TAINTS)
        .map_or("", |flag| &flag.value);
    // A node holds one taint for each key and effect.
    let key = |taint: &str| taint.split(['=', ':']).next().map(str::to_owned);
    let effect = |taint: &str| taint.rsplit(':').next().map(str::to_owned);
    let clashes = |one: &str, other: &str| key(one) == key(other) && effect(one) == effect(other);
    let mut all = theirs.to_owned();
    for flag in ours {
        all += &format!(" {flag}");
        let Some(taints) = flag.strip_prefix(&format!("--{TAINTS}=")) else {
            continue;
        };
        for their in their_taints.split(',').filter(|their| !their.is_empty()) {
            if !taints.split(',').any(|our| clashes(our, their)) {
                all += &format!(",{their}");
            }
        }
    }
    all.trim_start().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{extend, without_overridden};

    #[test]
    fn our_flags_follow_theirs_once_and_no_taint_is_lost() {
        let ours = [
            "--node-labels=a=1".to_owned(),
            "--register-with-taints=x=new:NoSchedule".to_owned(),
        ];
        let theirs = "--node-labels=eks=1 --register-with-taints=x=old:NoSchedule,y:NoExecute";
        let once = extend(theirs, &ours);
        assert_eq!(
            once,
            format!(
                "{theirs} --node-labels=a=1 --register-with-taints=x=new:NoSchedule,y:NoExecute"
            )
        );
        assert_eq!(extend(&once, &ours), once);
        assert_eq!(extend("", &ours), ours.join(" "));
    }

    #[test]
    fn no_flag_of_the_bootstraps_wins_over_the_manifest() {
        for (settings, theirs, kept) in [
            (json!({}), "--a=\"b c\"\n--d e", "--a=\"b c\"\n--d e"),
            (
                json!({ "config": { "clusterDNS": [] } }),
                "--cluster-dns=\"10.0.0.10\"\n--a=1",
                "--a=1",
            ),
            (
                json!({ "config": { "maxPods": 9 } }),
                "--a --max-pods 17 --b='--max-pods x'",
                "--a --b='--max-pods x'",
            ),
            (
                json!({ "config": { "authorization": { "webhook": {} } } }),
                "--authorization-mode=W",
                "--authorization-mode=W",
            ),
            (
                json!({ "config": { "authorization": { "mode": "A" } } }),
                "--authorization-mode=W",
                "",
            ),
            (
                json!({ "config": { "featureGates": { "A": false } } }),
                "--feature-gates=\"A=true,B=true\"",
                "--feature-gates=\"B=true\"",
            ),
            (
                json!({ "flags": ["--feature-gates=B=true"] }),
                "--feature-gates=A=true",
                "--feature-gates=A=true",
            ),
            (
                json!({ "flags": ["--cluster-dns=a"] }),
                "--cluster-dns=a\n--cluster-dns=\"b\"",
                "--cluster-dns=a",
            ),
            (
                json!({ "max_pods": 9, "config": { "maxPods": 5 } }),
                "--max-pods=9 --max-pods=\"17\"",
                "--max-pods=9",
            ),
        ] {
            assert_eq!(
                without_overridden(theirs, &serde_json::from_value(settings).unwrap()),
                kept
            );
        }
    }
}
