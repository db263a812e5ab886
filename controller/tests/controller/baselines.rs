//! Baselines and built-in profiles: what they add, their exceptions, and what may not override them.

use serde_json::{Value, json};

use crate::folder::{AMI, Folder, finds, says};

const BASELINE: &str = r#"
version = 1
[node.baselines.corp]
title = "Our baseline"
os = ["al2023"]
[node.baselines.corp.controls]
sysctl = { title = "t", sysctl."fs.suid_dumpable" = 0 }
module = { title = "t", modules.usb-storage.blocked = true }
setting = { title = "t", files."/etc/ssh/sshd_config".settings.PermitEmptyPasswords = "no" }
sudo = { title = "t", files."/etc/sudoers".settings.use_pty = "" }
mode = { title = "t", files."/etc/crontab".max_mode = "0600" }
content = { title = "t", files."/etc/issue".content = "Authorised use only" }
absent = { title = "t", packages_absent = ["telnet"] }
package = { title = "t", packages = ["aide"] }
masked = { title = "t", services_masked = ["rpcbind"] }
service = { title = "t", services = ["auditd"] }
mount = { title = "t", mount_options."/dev/shm" = ["nodev"] }
argument = { title = "t", kernel_args = ["audit=1"] }
check = { title = "t", checks.shadow.run = "test -e /etc/shadow" }
script = { title = "t", scripts = [{ name = "pam", when = "once", run = "true" }] }
kubelet = { title = "t", kubelet.config.authentication.anonymous.enabled = false }
"#;

/// Each control, and a line of a group's that would undo it.
const OVERRIDES: &str = r#"
sysctl: node.sysctl."fs.suid_dumpable" = 2
sysctl: node.sysctl."fs.suid_dumpable" = false
sysctl: node.sysctl = false
module: node.modules.usb-storage = {}
module: node.modules.usb-storage.blocked = false
setting: node.files."/etc/ssh/sshd_config".settings.PermitEmptyPasswords = "yes"
setting: node.files."/etc/ssh/sshd_config".content = "PermitEmptyPasswords yes"
setting: node.files."/etc/ssh/sshd_config".if_missing = "skip"
setting: node.files."/etc/ssh/sshd_config" = false
setting: node.files."/etc/ssh/sshd_config.d/a.conf".content = "Match User a\n  permitemptypasswords=yes"
setting: node.files."/etc/ssh/sshd_config.d/a.conf".settings.PermitEmptyPasswords = "yes"
sudo: node.files."/etc/sudoers.d/ops".content = "Defaults:ops env_reset, !use_pty"
kubelet: node.files."/etc/kubernetes/kubelet/config.json.d/99.conf".content = "authentication: {anonymous: {enabled: true}}"
mode: node.files."/etc/crontab".mode = "0644"
mode: node.files."/etc/crontab".max_mode = "0644"
content: node.files."/etc/issue".content = "Welcome"
content: node.files."/etc/issue".base64 = "AAA="
absent: node.packages = ["telnet"]
absent: node.packages_absent = { remove = ["telnet"] }
package: node.packages_absent = ["aide"]
package: node.packages = { remove = ["aide"] }
masked: node.services = ["rpcbind.service"]
service: node.services_masked = ["auditd"]
argument: node.kernel_args = ["audit=0"]
check: node.checks.shadow.run = "true"
check: node.checks.shadow.required = false
script: node.scripts = [{ name = "pam", when = "once", run = "exit 0" }]
kubelet: node.kubelet.config.authentication.anonymous.enabled = true
kubelet: node.kubelet.flags = ["--anonymous-auth=true"]
kubelet: raw.node_config.kubelet.config.authentication.anonymous.enabled = true
"#;

/// A group `web`, whose lines start at the fleet file's fifth.
fn with_baseline(group: &str) -> Folder {
    let body = format!("include = ['corp.toml']\ndefaults.ami = '{AMI}'\n[groups.web]\n{group}");
    let folder = Folder::with(&body);
    folder.write("corp.toml", BASELINE);
    folder
}

fn payload(folder: &Folder) -> Value {
    folder.build();
    folder.payload("web")
}

#[test]
fn a_baselines_entries_join_the_groups_own() {
    let folder = with_baseline(
        "node.files.'/etc/ssh/sshd_config.d/a.conf'.content = 'PermitEmptyPasswords no # yes'\n\
         node.packages_absent = ['ftp']\nnode.mount_options.'/dev/shm' = ['nosuid']\n\
         node.files.'/etc/ssh/sshd_config'.settings.MaxAuthTries = 4\nnode.sysctl.'fs.suid_dumpable' = '0'",
    );
    finds(&folder.warnings(), &[]);
    let payload = payload(&folder);
    assert_eq!(payload["packages_absent"], json!(["ftp", "telnet"]));
    assert_eq!(
        payload["mount_options"]["/dev/shm"],
        json!(["nodev", "nosuid"])
    );
    assert_eq!(
        payload["file_edits"]["/etc/ssh/sshd_config"]["settings"],
        json!({ "MaxAuthTries": "4", "PermitEmptyPasswords": "no" })
    );
    assert!(!payload.to_string().contains("Our baseline"));
}

#[test]
fn an_override_is_refused_at_its_line_until_the_control_has_an_exception() {
    let mut wrong = Vec::new();
    for (control, line) in OVERRIDES.lines().filter_map(|line| line.split_once(": ")) {
        let refused = with_baseline(line).run("validate");
        let remedy = format!("node.exceptions.\"corp:{control}\"");
        if !refused.stderr.contains(&remedy) || !refused.stderr.contains("nodeprep.toml:5") {
            wrong.push(format!("{line} is not refused: {}", refused.stderr));
        }
        let excepted = with_baseline(&format!("{line}\n{remedy} = 'this group is for debugging'"));
        let answer = excepted.run("validate");
        if answer.stderr.contains("overrides an entry") {
            wrong.push(format!("{line} is still refused: {}", answer.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn another_spelling_of_a_baselines_entry_is_refused_too() {
    for line in [
        "node.modules.usb_storage = {}",
        "node.files.'/etc/ssh/sshd_config'.settings.permitemptypasswords = 'yes'",
    ] {
        says(&with_baseline(line).mistakes().join("\n"), &["spel"]);
    }
}

#[test]
fn an_exception_takes_off_its_control_alone_and_needs_a_reason() {
    let mut expected = payload(&with_baseline(""));
    expected.as_object_mut().unwrap().remove("services_masked");
    let excepted = with_baseline("node.exceptions.'corp:masked' = 'these nodes mount NFS'");
    assert_eq!(payload(&excepted), expected);
    for reason in ["''", "'  '", "true"] {
        let folder = with_baseline(&format!("node.exceptions.'corp:masked' = {reason}"));
        finds(&folder.mistakes(), &[&[":5:"]]);
    }
    let misspelt = with_baseline("node.exceptions.'corp:maskd' = 'these nodes mount NFS'");
    finds(
        &misspelt.warnings(),
        &[&[":5:", "did you mean `corp:masked`"]],
    );
    assert_eq!(payload(&misspelt)["services_masked"], json!(["rpcbind"]));
}

#[test]
fn a_group_on_another_image_must_except_the_whole_baseline() {
    let folder = with_baseline("os = 'ubuntu'");
    says(
        &folder.mistakes().join("\n"),
        &["is not for Ubuntu", "node.exceptions.\"corp\""],
    );
    let folder = with_baseline("os = 'ubuntu'\nnode.exceptions.corp = 'it has its own'");
    assert!(payload(&folder)["sysctl"].is_null());
}

#[test]
fn no_later_layer_rewrites_a_baseline() {
    for line in [
        "node.baselines.corp.controls.sysctl = false",
        "node.baselines.corp.controls.sysctl.sysctl.'fs.suid_dumpable' = 2",
        "node.baselines.corp = false",
        "node.baselines = false",
    ] {
        says(
            &with_baseline(line).mistakes()[0],
            &[":5:", "changes the baseline `corp`"],
        );
    }
}

#[test]
fn a_control_that_asks_for_nothing_is_refused() {
    let folder = Folder::with("[node.baselines.a]\ntitle = 'A'\ncontrols.1.title = 'One'");
    finds(&folder.mistakes(), &[&["`a:1` has no entry"]]);
}

#[test]
fn a_printed_profile_is_an_ordinary_fleet_file_that_gives_the_same_nodes() {
    let listed = Folder::empty().run("profile --json").exits(0).json();
    let names = listed["profiles"].as_array().unwrap().iter();
    let names: Vec<&str> = names.map(|it| it["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["cis-al2023-l1", "cis-eks"]);
    for name in names {
        let body = |include: &str| format!("include = ['{include}']\n[groups.web]\nami = '{AMI}'");
        let folder = Folder::with(&body(&format!("builtin:{name}")));
        let with_store = || folder.edit("[delivery]", "[delivery]\nstore = 'https://store.corp'");
        with_store();
        let built_in = payload(&folder);
        folder.write(
            "copy.toml",
            folder.run(&format!("profile {name}")).exits(0).stdout,
        );
        folder.set(&body("copy.toml"));
        with_store();
        assert_eq!(payload(&folder), built_in);
    }
    let misspelt = Folder::with("include = ['builtin:cis-al2023']");
    finds(&misspelt.mistakes(), &[&[":2:", "cis-al2023-l1"]]);
}
