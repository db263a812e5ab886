//! Arranges the help by task, with an example for each command, and only the flags that apply to it.

use clap::{Arg, Command};

const FILE: &[&str] = &["file", "vars", "groups"];
/// For a command that may look the cluster up, or use KMS.
const AWS: &[&str] = &["file", "vars", "groups", "verbose"];
const CLUSTER: &[&str] = &["file", "vars", "groups", "verbose", "kubeconfig"];

/// A command, the common flags that it reads, and its example's arguments.
type Entry = (&'static str, &'static [&'static str], &'static str);

/// Every command, under its task.
pub const TASKS: &[(&str, &[Entry])] = &[
    (
        "Start",
        &[
            ("init", &["file", "verbose"], "--cluster prod"),
            ("plan", CLUSTER, "--group web --exit-code"),
            ("apply", CLUSTER, "--yes"),
        ],
    ),
    (
        "Check a change",
        &[
            ("validate", FILE, "-f fleets/prod.toml"),
            ("diff", FILE, "--base origin/main"),
            ("try", FILE, "--group web --out tried"),
            ("rehearse", FILE, "--group web --image al2023.qcow2"),
            ("canary", CLUSTER, "--group web"),
        ],
    ),
    (
        "Look at nodes",
        &[
            ("status", CLUSTER, "--group web"),
            ("diagnose", CLUSTER, "i-0f3c9a1b2d4e5f607"),
            ("audit", CLUSTER, "--format html"),
            ("history", AWS, "--group web --limit 5"),
        ],
    ),
    (
        "Change or remove nodes",
        &[
            ("push", CLUSTER, "--group web"),
            ("rollback", CLUSTER, "--group web --to 3"),
            ("destroy", CLUSTER, "--group web"),
            ("unlock", &["file", "vars", "verbose"], "--yes"),
        ],
    ),
    (
        "Work with other tools",
        &[
            ("export", AWS, "karpenter --out deploy"),
            ("import", &["file", "verbose"], "eksctl cluster.yaml"),
            ("build", AWS, "--out out"),
            ("publish", AWS, "--out to-carry"),
            (
                "inspect",
                &["groups"],
                "out/web/user-data --trust keys/fleet.pub",
            ),
        ],
    ),
    (
        "Set up",
        &[
            ("keygen", &[], "keys/next --algorithm p256"),
            ("iam", FILE, "--json"),
            ("profile", &[], "cis-eks"),
            ("schema", &[], "> nodeprep.schema.json"),
            ("completions", &[], "bash"),
        ],
    ),
];

/// Every command still takes every common flag, so that one line of flags serves them all in a script.
pub fn arranged(mut root: Command) -> Command {
    let common: Vec<Arg> = root
        .get_arguments()
        .filter(|flag| flag.get_id() != "json")
        .cloned()
        .collect();
    let heading = *root.get_styles().get_header();
    let literal = *root.get_styles().get_literal();
    let mut list = String::new();
    for (task, entries) in TASKS {
        let mut rows = String::new();
        for &(name, flags, example) in *entries {
            // A build without the AWS SDK lacks some.
            let Some(command) = root.find_subcommand(name) else {
                continue;
            };
            rows += &format!(
                "  {literal}{name:<13}{literal:#}{}\n",
                command.get_about().cloned().unwrap_or_default()
            );
            let own = common
                .iter()
                .map(|flag| flag.clone().hide(!flags.contains(&flag.get_id().as_str())));
            root = root.mut_subcommand(name, |command| {
                command.args(own).after_help(format!(
                    "{heading}Example:{heading:#}\n  nodeprep {name} {example}"
                ))
            });
        }
        if !rows.is_empty() {
            list += &format!("{heading}{task}:{heading:#}\n{rows}\n");
        }
    }
    root.help_template(format!(
        "{{about}}\n\n{{usage-heading}} nodeprep COMMAND [OPTIONS]\n\n{list}\
         `nodeprep help COMMAND` shows its options and an example. `--version` shows the version.{{after-help}}"
    ))
}
