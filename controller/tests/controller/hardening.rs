//! The keys for what a node must not have or allow.

use serde_json::json;

use crate::folder::{AMI, Folder, finds};

/// A piece of the message, and a line that must be refused with it.
const MISTAKES: &str = r#"
a node needs it | node.packages_absent = ["containerd"]
a node needs it | node.packages_absent = ["kernel"]
no version | node.packages_absent = ["telnet*"]
also in `packages_absent` | node = { packages = ["jq"], packages_absent = ["jq"] }
a node needs it | node.services_masked = ["containerd.service"]
kubelet | node.services_masked = ["kubelet"]
also in `services_masked` | node = { services = ["rpcbind.service"], services_masked = ["rpcbind"] }
/var/lib/containerd | node.mount_options."/var" = ["noexec"]
nodev | node.mount_options."/tmp" = ["nodevs"]
a directory below | node.mount_options."/" = ["nodev"]
has no `run` | node.checks.a.timeout = "5s"
`absent` | node.files."/etc/a" = { absent = true, mode = "0600" }
beyond its `max_mode` | node.files."/etc/a" = { mode = "0644", max_mode = "0600" }
is a pattern | node.files."/etc/*.conf".settings.a = 1
one line | node.files."/etc/a".settings.a = "1\nb 2"
no content | node.files."/etc/a" = { mode = "0600", keep_mode = true }
beyond its `max_mode` | node.files = { "/etc/shad*".mode = "0644", "/etc/shadow".max_mode = "0000" }
takes away | node.files = { "/etc/cron.d/*".max_mode = "0600", "/etc/cron.d/a".content = "a" }
"#;

fn with(line: &str) -> Folder {
    Folder::with(&format!("groups.web.ami = '{AMI}'\n{line}"))
}

#[test]
fn what_cannot_work_is_refused_at_its_line() {
    let mut wrong = Vec::new();
    for (piece, line) in MISTAKES.lines().filter_map(|line| line.split_once(" | ")) {
        let answer = with(line).run("validate");
        let is_named = answer.stderr.contains(piece) && answer.stderr.contains("nodeprep.toml:3");
        if answer.status != Some(2) || !is_named {
            wrong.push(format!("{line}: {}", answer.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_setting_about_passwords_is_no_secret_and_a_password_is() {
    let folder = with(
        "node.files.'/etc/login.defs'.settings = { PASS_MAX_DAYS = 365, ENCRYPT_METHOD = 'SHA512' }\n\
         node.files.'/etc/ssh/sshd_config'.settings.PasswordAuthentication = 'no'",
    );
    finds(&folder.warnings(), &[]);
    folder.build();
    assert_eq!(
        folder.payload("web")["file_edits"]["/etc/login.defs"],
        json!({ "settings": { "PASS_MAX_DAYS": "365", "ENCRYPT_METHOD": "SHA512" } })
    );
    let leaky =
        with("node.files.'/etc/dnf/dnf.conf'.settings.main.proxy_password = 'Xk29fjq0Lm3v'");
    let mistakes = leaky.mistakes();
    finds(&mistakes, &[&[":3:"]]);
    assert!(!leaky.run("validate").stderr.contains("Xk29fjq0Lm3v"));
}

#[test]
fn images_without_the_agent_or_past_their_life_refuse_each_key_by_name() {
    for (key, value) in [
        ("packages_absent", "['telnet']"),
        ("services_masked", "['rpcbind']"),
        ("mount_options", "{ '/tmp' = ['nodev'] }"),
        ("checks", "{ a.run = 'true' }"),
        ("fips", "true"),
        ("files", "{ '/etc/crontab'.mode = '0600' }"),
    ] {
        for os in ["al2", "bottlerocket"] {
            let folder = with(&format!("node.{key} = {value}\ndefaults.os = '{os}'"));
            finds(&folder.mistakes(), &[&[key]]);
        }
    }
}

#[test]
fn in_a_live_group_only_fips_replaces_nodes() {
    for (line, effect) in [
        ("node.packages_absent = ['telnet']", "live"),
        ("node.services_masked = ['rpcbind']", "live"),
        ("node.mount_options.'/tmp' = ['nodev']", "live"),
        ("node.checks.a.run = 'true'", "live"),
        ("node.files.'/etc/crontab'.mode = '0600'", "live"),
        ("node.fips = true", "rolled"),
    ] {
        let folder = with("node.live = true");
        folder.edit("agent = 'baked'", "agent = 'baked'\nstore = 's3://nodes'");
        folder.write("old.toml", folder.read("nodeprep.toml"));
        folder.edit("node.live = true", &format!("node.live = true\n{line}"));
        let answer = folder.run("diff old.toml --json").exits(0).json();
        assert_eq!(answer["groups"][0]["effect"], effect, "{line}: {answer}");
    }
}
