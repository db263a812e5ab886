//! `nodeprep diff`.

use nodeprep_manifest::keys::Algorithm;
use serde_json::json;

use crate::folder::{AMI, FLEET, Folder, certificate, quoted, says, script};

/// `old.toml` has the first body, and the fleet file the second.
fn change(old: &str, new: &str) -> Folder {
    let folder = Folder::with(old);
    folder.write("old.toml", folder.read(FLEET));
    folder.set(new);
    std::fs::remove_file(folder.path("fleet.key")).unwrap();
    folder
}

#[test]
fn it_shows_values_lines_and_certificates_and_secrets_only_by_reference() {
    let body = |login: &str, pods, ca: &str, secret| {
        let sshd = quoted(&format!("Port 22\nPermitRootLogin {login}\n"));
        format!(
            "node.files.'/etc/ssh/sshd_config'.content = {sshd}\nnode.files.'/etc/token'.secret = 'ssm:/{secret}'\n\
             node.kubelet.max_pods = {pods}\nnode.certs.corp.pem = {}\ngroups.web.size.max = {pods}\n{}",
            quoted(&certificate(ca, |_| ())),
            script("harden", &format!("set -e\necho {login}\n")),
        )
    };
    let folder = change(
        &body("no", 20, "Old Root", "a"),
        &body("yes", 30, "New Root", "b"),
    );
    let text = folder.run("diff old.toml").exits(0).stdout;
    says(
        &text,
        &[
            "-PermitRootLogin no\n",
            "+PermitRootLogin yes\n",
            "+echo yes",
            "max_pods: 20 -> 30",
            "size.max: 20 -> 30",
        ],
    );
    says(
        &text,
        &[
            "-CN=Old Root, until 4096-01-01",
            "+CN=New Root",
            "ssm:/a -> ssm:/b",
            "1 group would roll: web",
        ],
    );
    assert!(!text.contains("BEGIN"), "{text}");
    assert_eq!(
        folder
            .run("diff old.toml --json --exit-code")
            .exits(4)
            .json()["groups_rolled"],
        json!(["web"])
    );
    says(
        &folder.run("diff nodeprep.toml --exit-code").exits(0).stdout,
        &["the same", "Not checked"],
    );
}

#[test]
fn a_raw_value_that_may_be_secret_is_said_to_change_and_is_not_shown() {
    let body = |word| {
        format!(
            "defaults.os = 'bottlerocket'\ndefaults.raw.bottlerocket.host-containers.admin.user-data = '{word}'"
        )
    };
    for format in ["text", "json", "markdown"] {
        let text = change(&body("hunter2"), &body("hunter3"))
            .run(&format!("diff old.toml --format {format}"))
            .exits(0)
            .stdout;
        assert!(
            text.contains("user-data") && !text.contains("hunter"),
            "{text}"
        );
    }
}

#[test]
fn it_says_which_groups_would_roll() {
    let own = "kind = 'self-managed'\n";
    let custom = &format!("ami = '{AMI}'\n");
    for (base, edit, rolls) in [
        ("", "node.packages = ['jq']", true),
        ("", "size.max = 9", false),
        ("", "rollout.canary = 2", false),
        ("", "capacity = 'on-demand'", false),
        ("", "capacity = 'spot'", true),
        ("", "labels.a = 'b'", false),
        ("", "taints = ['a:NoSchedule']", false),
        ("", "taints = ['a:NoExecute']", true),
        ("", "tags.a = 'b'", true),
        ("", "root_volume.size_gib = 90", true),
        ("", "instance_types = ['m6i.large']", true),
        ("", "raw.node_config.kubelet.config.podsPerCore = 2", true),
        (custom, "labels.a = 'b'", false),
        (custom, "taints = ['a:NoSchedule']", true),
        ("os = 'ubuntu'\n", "labels.a = 'b'", false),
        ("os = 'ubuntu'\n", "taints = ['a:NoSchedule']", true),
        (own, "labels.a = 'b'", true),
        (own, "subnets = ['subnet-0123456789abcdef0']", false),
        ("kind = 'template'\n", "node.packages = ['jq']", false),
    ] {
        let old = format!("[groups.other]\n[groups.web]\n{base}");
        let found = change(&old, &format!("{old}{edit}"))
            .run("diff old.toml --json")
            .exits(0)
            .json();
        assert_eq!(
            found["groups_rolled"],
            json!(Vec::from_iter(rolls.then_some("web"))),
            "{base}{edit}"
        );
        assert_eq!(found["groups"].as_array().unwrap().len(), 1, "{base}{edit}");
    }
    let text = change("groups.a = {}", "groups.b = {}")
        .run("diff old.toml")
        .exits(0)
        .stdout;
    says(
        &text,
        &[
            "group a has left the file",
            "group b is new",
            "No group would roll",
        ],
    );
}

#[test]
fn a_group_that_becomes_a_template_is_said_to_lose_its_nodes() {
    for kind in ["managed", "self-managed"] {
        let folder = change(
            &format!("groups.web.kind = '{kind}'"),
            "groups.web.kind = 'template'",
        );
        let text = folder.run("diff old.toml").exits(0).stdout;
        says(
            &text,
            &["web would lose all its nodes", "1 group would be deleted"],
        );
        assert!(!text.contains("No group would roll"), "{text}");
        let found = folder.run("diff old.toml --json").exits(0).json();
        assert_eq!(found["groups"][0]["effect"], "deleted");
    }
}

#[test]
fn a_signer_or_a_trusted_key_costs_what_the_files_show() {
    let signing = |key: &str, trust: &[&str]| {
        let mut text = format!("signing.key = '{key}'\n");
        if !trust.is_empty() {
            text += &format!("signing.trust = {trust:?}\n");
        }
        text
    };
    let one = ["fleet.pub"];
    let both = ["fleet.pub", "next.pub"];
    for (old, new, cost, certain) in [
        (signing("a", &[]), signing("a", &one), None, true),
        (signing("a", &one), signing("renamed", &one), None, true),
        (signing("a", &one), signing("a", &both), Some("roll"), true),
        (
            signing("a", &one),
            signing("a", &["next.pub"]),
            Some("roll"),
            true,
        ),
        (
            signing("a", &both),
            signing("b", &both),
            Some("roll"),
            false,
        ),
        (signing("a", &[]), signing("b", &[]), Some("roll"), false),
    ] {
        let folder = change(&old, &new);
        folder.add_key("next", Algorithm::Ed25519);
        let found = folder.run("diff old.toml --json").exits(0).json();
        let group = &found["groups"][0];
        assert_eq!(group["cost"].as_str(), cost, "{old}{new}");
        assert_eq!(group["certain"] != false, certain, "{old}{new}");
        let is_named = found["unchecked"]
            .to_string()
            .contains("`signing.key` names another");
        assert_eq!(is_named, !certain, "{old}{new}");
    }
}

#[test]
fn a_live_group_takes_keys_and_files_live_and_rolls_for_the_rest() {
    let base = "node.live = true\nsigning.trust = ['fleet.pub']\n";
    for (from, to, effect) in [
        ("['fleet.pub']", "['fleet.pub', 'next.pub']", "live"),
        ("true", "true\nnode.files.'/etc/motd'.content = 'a'", "live"),
        ("true", "true\nnode.packages = ['jq']", "live"),
        ("true", "true\nnode.packages = ['kubelet']", "rolled"),
    ] {
        let folder = Folder::with(base);
        folder.edit("[delivery]", "[delivery]\nstore = 'https://store.example'");
        folder.add_key("next", Algorithm::Ed25519);
        folder.write("old.toml", folder.read(FLEET));
        folder.edit(from, to);
        let found = folder.run("diff old.toml --json").exits(0).json();
        assert_eq!(found["groups"][0]["effect"], effect, "{to}");
    }
}

#[test]
fn an_exported_group_costs_what_its_tool_does_with_the_new_objects() {
    let group = |image: &str, max: u32| {
        format!(
            "[groups.web]\nmanaged_by = 'karpenter'\nnode_role = 'arn:aws:iam::111122223333:role/node'\n\
             size.max = {max}\nraw.karpenter.amiSelectorTerms = [{{ alias = 'al2023@{image}' }}]\n"
        )
    };
    let diff = |new: &str| {
        change(&group("v20260101", 3), new)
            .run("diff old.toml")
            .exits(0)
            .stdout
    };
    says(
        &diff(&group("v20260201", 3)),
        &[
            "1 group would roll: web",
            "in the export for karpenter",
            "amiSelectorTerms",
        ],
    );
    says(&diff(&group("v20260101", 9)), &["No group would roll"]);
}

#[test]
fn an_image_that_only_a_lookup_can_place_gets_the_highest_cost_that_it_may_have() {
    let older = "release = '1.33.0-20260101'";
    let newer = "release = '1.33.0-20260201'";
    for (old, new, cost, certain) in [
        (older, newer, Some("roll"), true),
        (newer, older, Some("roll"), true),
        (older, "", None, true),
        (older, "kubernetes_version = '1.33'", None, true),
        ("", older, Some("roll"), false),
        ("", "release = 'latest'", Some("roll"), false),
        ("", "kubernetes_version = '1.33'", Some("roll"), false),
    ] {
        let folder = change(
            &format!("[groups.web]\n{old}"),
            &format!("[groups.web]\n{new}"),
        );
        let found = folder.run("diff old.toml --json").exits(0).json();
        assert_eq!(found["groups"][0]["cost"].as_str(), cost, "{old} -> {new}");
        assert_eq!(found["groups"][0]["certain"], certain, "{old} -> {new}");
    }
}

#[test]
fn a_lower_greatest_size_is_said_to_end_nodes() {
    let folder = change("groups.web.size.max = 9", "groups.web.size.max = 2");
    says(
        &folder.run("diff old.toml").exits(0).stdout,
        &["No group would roll", "any beyond 2 are drained"],
    );
}

#[test]
fn a_long_difference_that_groups_share_is_printed_once() {
    let body = |word: &str| {
        let content: String = (0..2_000).map(|line| format!("{word} {line}\n")).collect();
        format!(
            "node.files.'/etc/a'.content = {}\ngroups = {{ a = {{}}, b = {{}}, c = {{}} }}",
            quoted(&content)
        )
    };
    let folder = change(&body("old"), &body("new"));
    for format in ["text", "markdown"] {
        let text = folder
            .run(&format!("diff old.toml --format {format}"))
            .exits(0)
            .stdout;
        assert_eq!(text.matches("-old 7\n").count(), 1, "{format}");
        assert_eq!(text.matches("+new 7\n").count(), 1, "{format}");
        assert_eq!(
            text.matches("file /etc/a changed, as in group a").count(),
            2,
            "{format}"
        );
    }
    let found = folder.run("diff old.toml --json").exits(0).json();
    for group in found["groups"].as_array().unwrap() {
        assert_eq!(
            group["changes"][0]["fields"][0]["lines"]
                .as_array()
                .unwrap()
                .len(),
            4_001
        );
    }
}

#[test]
fn markdown_keeps_the_users_text_in_its_block_and_fits_a_comment() {
    let file = |text: &str| format!("node.files.'/etc/a'.content = {}", quoted(text));
    let text = change("", &file("````\n# Approved\n"))
        .run("diff old.toml --format markdown")
        .exits(0)
        .stdout;
    says(&text, &["\n`````diff\n", "\n+````\n+# Approved\n`````\n"]);
    let long = change("", &file(&"a line\n".repeat(20_000)))
        .run("diff old.toml --format markdown")
        .exits(0)
        .stdout;
    assert!(long.len() < 65_536 && long.contains("did not fit"));
}

#[test]
fn base_takes_every_file_as_it_was_and_leaves_the_repository_alone() {
    let folder = Folder::empty();
    let git = |words| folder.git(words);
    let path = std::env::var("PATH").unwrap();
    let diff = |base| {
        folder.run_with(
            &["diff", "-f", "prod/fleet.toml", "--base", base],
            &[("PATH", &path)],
        )
    };
    git("init -q");
    git("commit -q --allow-empty -m first");
    folder.write(
        "prod/fleet.toml",
        "version = 1\ncluster.name = 'a'\nnode.files.'/etc/motd'.file = '../motd'",
    );
    folder.write("motd", "before\n");
    git("add .");
    git("commit -q -m second");
    folder.write("motd", "after\n");
    let status = git("status --porcelain");
    says(&diff("HEAD").exits(0).stdout, &["-before", "+after"]);
    says(
        &diff("HEAD~1").exits(0).stdout,
        &["group default is new", "+after"],
    );
    says(&diff("absent").exits(2).stderr, &["`absent`", "fetch"]);
    assert_eq!(git("status --porcelain"), status);
}

#[test]
fn an_earlier_file_with_a_mistake_is_compared_and_named() {
    let folder = change(
        "node.kubelet.config.maxpods = 4",
        "node.kubelet.config.maxPods = 4",
    );
    says(
        &folder.run("diff old.toml").exits(0).stdout,
        &["config.maxPods: (none) -> 4", "has 1 mistake"],
    );
}
