//! Nebari's `nebari-config.yaml`.
//!
//! Nebari's pods select nodes by EKS's label for the groups `general`, `user` and `worker`, and its
//! own Terraform keeps managed groups of those names. So the new groups are self-managed: only
//! those can stand beside them and carry the same label.
//!
//! Source: nebari-dev/nebari, `src/_nebari/stages/infrastructure` and `src/nebari/schema.py`.

use nodeprep_manifest::{Os, Problem};
use serde_json::{Map, Value, json};

use super::{
    Format, Input,
    bootstrap::JoinSettings,
    document::Document,
    eks_labels::{EksLabels, SetBy},
    fields::{Fields, taint},
    labels,
    script::{self, ONCE},
    table::Table,
};

pub const FORMAT: Format = Format {
    name: "nebari",
    about: "Nebari's nebari-config.yaml, for AWS",
    read,
};

/// The first release that taints every group but `general`.
const TAINTS_SINCE: (u32, u32) = (2025, 4);
/// Earlier releases ran Amazon Linux 2.
const AL2023_SINCE: (u32, u32) = (2026, 3);

/// What `launch_template` and its earlier spellings say.
#[derive(Clone, Default)]
struct Launch {
    scripts: Vec<String>,
    ami: Option<String>,
    ami_type: Option<String>,
}

impl Launch {
    /// That of a group, or of the provider, over what is `inherited`.
    fn take(fields: &mut Fields, inherited: &Self) -> Self {
        let mut all = |names: &[&str]| {
            let places = ["launch_template.", "node_launch_template.", ""];
            let paths = places
                .iter()
                .flat_map(|place| names.iter().map(move |name| format!("{place}{name}")));
            paths
                .filter_map(|path| fields.text(&path))
                .filter(|text| !text.trim().is_empty())
                .collect::<Vec<_>>()
        };
        let mut scripts = all(&["pre_bootstrap_command", "node_prebootstrap_command"]);
        scripts.dedup();
        Self {
            scripts: if scripts.is_empty() {
                inherited.scripts.clone()
            } else {
                scripts
            },
            ami: all(&["ami_id", "custom_ami"])
                .into_iter()
                .chain(inherited.ami.clone())
                .next(),
            ami_type: all(&["ami_type"])
                .into_iter()
                .chain(inherited.ami_type.clone())
                .next(),
        }
    }
}

/// What every group draws on.
struct Provider {
    release: (u32, u32),
    launch: Launch,
    subnets: Vec<Value>,
}

fn read(input: &Input, file: &mut Document) -> Result<(), Problem> {
    let is_for_aws = |config: &Fields| {
        config.peek("amazon_web_services").is_object() || config.peek("provider") == "aws"
    };
    let mut config = Fields::parse(input.bytes)?
        .into_iter()
        .find(is_for_aws)
        .ok_or_else(|| {
            Problem::new(
                "it has no `amazon_web_services`",
                "give the nebari-config.yaml of a deployment on AWS",
            )
        })?;
    let namespace = config.text("namespace").unwrap_or("dev".into());
    let name = config.text("project_name").map(|project| {
        format!(
            "{}{project}-{namespace}",
            if project.starts_with("aws") { "a" } else { "" }
        )
    });
    let version = config.text("nebari_version").unwrap_or_default();
    let mut numbers = version
        .split('.')
        .map(|number| number.parse().unwrap_or(u32::MAX));
    let release = (
        numbers.next().unwrap_or(u32::MAX),
        numbers.next().unwrap_or(u32::MAX),
    );
    let mut aws = Fields::of(config.take("amazon_web_services").unwrap_or_default());

    let defaults = &mut file.defaults;
    defaults.comment("Nebari keeps its own managed groups, and selects nodes by their label. Only self-managed groups can stand beside them and carry that label too.");
    defaults.set("kind", "self-managed");
    defaults.todo(&format!(
        "set `node_role` and, unless they are below, `subnets`, from `aws eks describe-nodegroup --cluster-name {} --nodegroup-name general`",
        name.as_deref().unwrap_or("CLUSTER")
    ));
    let subnets = aws.items("existing_subnet_ids");
    for id in &subnets {
        defaults.push("subnets", id.clone());
    }
    if let Some(id) = aws.text("existing_security_group_id") {
        defaults.push("security_groups", id);
    }
    defaults.set("root_volume", json!({ "size_gib": 50 }));
    defaults.comment("Nebari's autoscaler and storage driver use the node's role, which pods reach only with two hops.");
    defaults.set("metadata", json!({ "hop_limit": 2 }));
    aws.copy_texts("tags", defaults, "tags");

    let provider = Provider {
        release,
        launch: Launch::take(&mut aws, &Launch::default()),
        subnets,
    };
    let groups = match aws.peek("node_groups") {
        Value::Null => default_groups(),
        Value::Object(groups) if !groups.is_empty() => aws.map("node_groups"),
        _ => {
            return Err(Problem::new(
                "`node_groups` holds no groups by name",
                "write it as Nebari does",
            ));
        }
    };
    for (name, fields) in groups {
        file.groups
            .push(group(&name, Fields::of(fields), &provider));
    }
    file.name_cluster(name);
    file.cluster.set("region", aws.text("region"));
    file.cluster
        .set("version", aws.kubernetes_version("kubernetes_version"));
    aws.leave_rest(&mut file.cluster, ", which Nebari goes on managing");
    config.take("provider");
    let others = config
        .rest()
        .keys()
        .map(|key| format!("`{key}`"))
        .collect::<Vec<_>>();
    if !others.is_empty() {
        file.top
            .leave_out(format!("{}, which is not about nodes", others.join(", ")));
    }
    Ok(())
}

fn default_groups() -> Map<String, Value> {
    let groups = [
        ("general", "m5.2xlarge", 1, 1),
        ("user", "m5.xlarge", 0, 5),
        ("worker", "m5.xlarge", 0, 5),
    ];
    let group = |(name, instance, min, max): (&str, &str, i32, i32)| {
        (
            name.to_owned(),
            json!({ "instance": instance, "min_nodes": min, "max_nodes": max }),
        )
    };
    groups.into_iter().map(group).collect()
}

fn group(name: &str, mut fields: Fields, provider: &Provider) -> Table {
    let mut table = Table::group(name);
    match fields.text("instance") {
        Some(instance) => table.push("instance_types", instance),
        None => table.todo("set `instance_types`"),
    }
    if fields.flag("gpu") {
        table.comment("`gpu` needs no key: the NVIDIA image follows from the instance type.");
    }
    table.set(
        "size",
        json!({ "min": fields.number("min_nodes").unwrap_or(0), "max": fields.number("max_nodes").unwrap_or(1) }),
    );
    table.set("capacity", fields.flag("spot").then_some("spot"));
    match (fields.flag("single_subnet"), provider.subnets.first()) {
        (true, Some(first)) => table.push("subnets", first.clone()),
        (true, None) => {
            table.todo("for `single_subnet`, set `subnets` to the one that this group has now")
        }
        (false, _) => {}
    }
    let is_tainted = name != "general" && provider.release >= TAINTS_SINCE;
    match fields.list("taints") {
        Some(taints) => {
            for item in taints {
                table.push("taints", taint(&item));
            }
        }
        None if is_tainted => table.push("taints", "dedicated=nebari:NoSchedule"),
        None => {}
    }

    let launch = Launch::take(&mut fields, &provider.launch);
    let mut join = JoinSettings::default();
    table.set("ami", launch.ami.clone());
    for text in &launch.scripts {
        script::carry(&mut table, &mut join, "pre-bootstrap", text, ONCE);
    }
    EksLabels::take(&mut table).reconcile(&mut table, SetBy::File);
    let own = ["dedicated", "eks.amazonaws.com/nodegroup"].map(|key| (key.into(), name.into()));
    labels::set_own(&mut table, own.into());
    match (launch.ami_type.as_deref().unwrap_or_default(), &launch.ami) {
        (kind, _) if kind.starts_with("AL2023") => {}
        (kind, _) if kind.starts_with("AL2_") => table.set("os", Os::Al2.as_str()),
        (_, Some(_)) => {
            table.comment("Nebari joined a custom image with bootstrap.sh. Change `os` if it is Ubuntu or AL2023.");
            table.set("os", join.os.unwrap_or(Os::Al2).as_str());
        }
        ("", None) if provider.release < AL2023_SINCE && !launch.scripts.is_empty() => {
            table.todo("the script ran on Amazon Linux 2, which gets no more images; check that it suits AL2023")
        }
        ("", None) => {}
        (kind, None) => table.leave_out(format!("`ami_type: {kind}`, which has no `ami_id` with it")),
    }
    fields.leave_rest(&mut table, "");
    table
}
