//! Updates of absent packages, masks, mount options, file edits and checks.

use nodeprep_manifest::{proof::State, report::Code};
use serde_json::{Value, json};

use super::{
    live_sections::LiveNode,
    mount_options::{FSTAB, IMAGES_LINES},
};

fn node() -> LiveNode {
    let node = LiveNode::joined_with(json!({}));
    node.add_mounts();
    node.add_unit("rpcbind.service", "", true);
    for name in ["bash", "telnet"] {
        node.system.state().packages.insert(name.into(), "1".into());
    }
    node
}

fn hardened() -> Value {
    json!({
        "packages_absent": ["telnet", "rsh"],
        "services_masked": ["rpcbind", "cups"],
        "mount_options": { "/dev/shm": ["nodev", "noexec"], "/home": ["nosuid"] },
        "checks": { "clean": check("test ! -e $ROOT/dirt"), "fine": check("true") },
    })
}

fn check(run: &str) -> Value {
    json!({ "run": run, "timeout_seconds": 5 })
}

/// Whether rpcbind runs, the masks, and the options of /dev/shm.
fn looks(node: &LiveNode) -> String {
    let runs = node.system.state().units.contains_key("rpcbind.service");
    let masks = node.masked().join(",");
    format!("{runs} [{masks}] {}", node.mount_options("/dev/shm"))
}

#[test]
fn an_update_makes_every_kind_of_file_edit_and_the_next_takes_them_back() {
    let mut node = node();
    for path in ["/etc/login.defs", "/etc/cron.deny", "/etc/cron.d/a"] {
        node.write(path, "UMASK 022\n");
        node.set_mode(path, 0o644);
    }
    node.takes(json!({ "file_edits": {
        "/etc/cron.allow": { "if_missing": "create", "max_mode": 0o640 },
        "/etc/cron.deny": { "absent": true },
        "/etc/cron.d/*": { "max_mode": 0o600 },
        "/etc/login.defs": { "settings": { "UMASK": "027" } },
    } }));
    let looks = |node: &LiveNode| {
        let present = ["/etc/cron.allow", "/etc/cron.deny"].map(|path| node.has(path));
        (
            present,
            node.mode("/etc/cron.d/a"),
            node.read("/etc/login.defs"),
        )
    };
    assert_eq!(looks(&node), ([true, false], 0o600, "UMASK 027\n".into()));
    assert_eq!(node.mode("/etc/cron.allow"), 0o640);
    node.takes(json!({}));
    assert_eq!(looks(&node), ([false, true], 0o644, "UMASK 022\n".into()));
}

#[test]
fn an_update_applies_them_and_the_record_names_each_item_that_drifts() {
    let mut node = node();
    node.takes(hardened());
    assert_eq!(
        looks(&node),
        "false [cups.service,rpcbind.service] nodev,noexec,nosuid,rw"
    );
    assert_eq!(node.version("telnet"), None);
    assert_eq!(node.watch().steps_in(State::Drifted), [""; 0]);

    let fstab = node.read(FSTAB);
    node.add_mounts();
    node.write(FSTAB, &fstab);
    node.add_unit("rpcbind.service", "", true);
    node.system
        .state()
        .packages
        .insert("rsh".into(), "2".into());
    node.write("/dirt", "");
    assert_eq!(
        json!(node.watch().differs),
        json!({
            "checks": { "clean": "it exited with code 1" },
            "mount-options": {
                "/dev/shm noexec": "it is mounted with nodev,nosuid,rw",
                "/home nosuid": "it is mounted with nodev,rw",
            },
            "packages-absent": { "rsh": "rsh 2 is installed" },
            "services-masked": { "rpcbind": "rpcbind.service is masked, but runs" },
        })
    );
}

#[test]
fn an_update_whose_check_fails_is_undone_but_for_its_removals() {
    let mut node = node();
    node.write("/dirt", "");
    node.refuses(hardened(), Code::CheckFailed);
    assert_eq!(looks(&node), "true [] nodev,nosuid,rw");
    assert_eq!(node.read(FSTAB), IMAGES_LINES);
    assert_eq!(node.version("telnet"), None);
}

#[test]
fn a_check_that_failed_before_or_is_optional_holds_no_update_back_and_a_new_failure_does() {
    let mut node = node();
    let mut sections = hardened();
    node.takes(sections.clone());
    node.write("/dirt", "");
    sections["checks"]["spare"] = check("false");
    sections["checks"]["spare"]["optional"] = true.into();
    node.takes(sections.clone());
    sections["checks"]["fine"] = check("false");
    node.request(&sections);
    node.poll();
    assert_eq!(node.record().refused.unwrap().code, "check-failed");
}

#[test]
fn no_update_mounts_over_the_files_of_pods() {
    let mut node = node();
    let sections = json!({ "mount_options": { "/var": ["nodev"] } });
    node.refuses(sections, Code::NotLive);
    assert_eq!(node.calls("mount"), 0);
    assert_eq!(node.read(FSTAB), IMAGES_LINES);
}
