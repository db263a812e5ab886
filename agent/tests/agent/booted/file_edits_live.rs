//! Files and their edits under pods: drift by item, repairs, updates and the way back.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use nodeprep_manifest::{proof::State, report::Code};
use serde_json::{Value, json};

use super::{Booted, live_sections::LiveNode};

const CONF: &str = "/etc/app.conf";
const ORIGINAL: &str = "days = 9\ntoken = first\n";

fn drifted_node(on_drift: &str) -> Booted {
    let text = json!({ "source": { "text": "ours" }, "mode": 0o600 });
    let settings = json!({ "days": "1", "token": "none", "gone": "1", "kept": "1" });
    let node = Booted::with(json!({
        "watch": { "every_seconds": 60, "on_drift": on_drift },
        "files": { "/opt/a": text, "/opt/b": text, "/opt/c": text, "/opt/kept": text },
        "file_edits": {
            CONF: { "settings": settings, "mode": 0o600 },
            "/srv/*": { "max_mode": 0o644 },
            "/etc/deny": { "absent": true },
            "/etc/needed": { "mode": 0o600, "sections": { "main": { "a": "1" } } },
        },
    }));
    for path in [CONF, "/srv/a", "/srv/b", "/srv/c", "/etc/needed"] {
        node.write(path, ORIGINAL);
    }
    node.joins();
    node.write("/opt/a", "hunter2");
    node.remove("/opt/c");
    for path in ["/opt/b", "/srv/b", "/srv/c"] {
        node.set_mode(path, 0o666);
    }
    node.write(CONF, "days = 99999\ntoken = 4711\nkept = 1\n");
    node.write("/etc/deny", "");
    node.remove("/etc/needed");
    node.in_cluster()
}

#[test]
fn the_record_names_each_item_that_differs_and_quotes_nothing_that_could_be_a_secret() {
    let expected = json!({
        "files": { "/opt/a": "content differs", "/opt/b": "mode 0666", "/opt/c": "missing" },
        "file-edits": {
            "/etc/app.conf days": "set to 99999",
            "/etc/app.conf gone": "not set",
            "/etc/app.conf token": "set to another value",
            "/etc/deny": "present",
            "/etc/needed": "missing",
            "/etc/needed [main] a": "missing",
            "/srv/*": "/srv/b: mode 0666; and 1 other file",
        },
    });
    assert_eq!(json!(drifted_node("report").watch().differs), expected);
}

#[test]
fn a_repair_puts_right_all_that_it_can() {
    let left = json!({ "/etc/needed": "missing", "/etc/needed [main] a": "missing" });
    let record = drifted_node("repair").watch();
    assert_eq!(json!(record.differs), json!({ "file-edits": left }));
}

fn live_node() -> LiveNode {
    let node = LiveNode::joined_with(json!({}));
    node.write(CONF, ORIGINAL);
    node.set_mode(CONF, 0o644);
    node.write("/etc/deny", "all");
    let running = ("active", Duration::ZERO);
    node.system.state().units.insert("app".into(), running);
    node
}

fn edits(days: &str) -> Value {
    let restart = ["app", "containerd.service"];
    json!({ "file_edits": {
        CONF: { "settings": { "days": days, "new": "1" }, "mode": 0o600, "restart": restart },
        "/etc/deny": { "absent": true },
        "/etc/allow": { "if_missing": "create" },
    } })
}

fn looks(node: &Booted) -> String {
    let [deny, allow] =
        ["/etc/deny", "/etc/allow"].map(|path| fs::read_to_string(node.path(path)).ok());
    format!(
        "{:o} {deny:?} {allow:?} {}",
        node.mode(CONF),
        node.read(CONF)
    )
}

const UNEDITED: &str = "644 Some(\"all\") None days = 9\ntoken = first\n";
const EDITED: &str = "600 None Some(\"\") days = 1\ntoken = first\nnew = 1\n";

#[test]
fn an_update_and_its_rollback_restart_the_unit_and_never_containerd() {
    let mut node = live_node();
    node.takes(edits("1"));
    assert_eq!(looks(&node), EDITED);
    node.takes(json!({}));
    assert_eq!(looks(&node), UNEDITED);
    let calls = node.system.state().calls.clone();
    let restarts = calls.iter().filter(|call| call.contains("restart"));
    assert_eq!(
        restarts.collect::<Vec<_>>(),
        ["systemctl restart --job-mode=ignore-requirements app"; 2]
    );
}

#[test]
fn an_update_that_cannot_be_met_in_full_is_undone() {
    let mut node = live_node();
    node.takes(edits("1"));
    let mut update = edits("2");
    update["file_edits"]["/etc/nowhere"] = json!({ "mode": 0o600 });
    assert!(
        node.refuses(update, Code::Io)
            .contains("has no /etc/nowhere")
    );
    assert_eq!(looks(&node), EDITED);
}

/// A directory in the place of a draft makes that write fail, which ends the run between any two of its writes.
#[test]
fn a_run_that_ends_at_any_write_is_finished_or_undone_by_the_next() {
    let drafts = [
        "/etc/.allow",
        "/etc/.app.conf",
        "/etc/.deny",
        "/var/lib/nodeprep/.file-edits.json",
    ];
    let states = [(json!({}), UNEDITED), (edits("1"), EDITED)];
    let mut failures = 0;
    for draft in drafts.map(|name| format!("{name}.nodeprep-draft")) {
        for (from, next) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let node = Booted::with(states[from].0.clone());
            node.write(CONF, ORIGINAL);
            node.set_mode(CONF, 0o644);
            node.write("/etc/deny", "all");
            node.joins();
            fs::create_dir(node.path(&draft)).unwrap();
            node.deliver(states[1 - from].0.clone());
            node.reboot();
            failures += usize::from(node.run().failure().is_some());
            fs::remove_dir(node.path(&draft)).unwrap();
            node.deliver(states[next].0.clone());
            node.reboot();
            node.joins();
            assert_eq!(looks(&node), states[next].1, "{draft} {from} {next}");
        }
    }
    // Only one way round writes /etc/allow, and only the other /etc/deny.
    assert_eq!(failures, 12);
}

#[test]
fn killed_at_any_call_an_update_ends_wholly_old_or_wholly_new() {
    let mut endings = [0, 0];
    for calls in 0.. {
        let mut node = live_node();
        node.request(&edits("1"));
        node.system.state().calls.clear();
        node.system.state().dies_at = Some(calls);
        if catch_unwind(AssertUnwindSafe(|| node.poll())).is_ok() {
            break;
        }
        node.system.state().dies_at = None;
        node.poll();
        let record = node.watch();
        let is_new = record.update == Some(11);
        assert_eq!(
            looks(&node),
            if is_new { EDITED } else { UNEDITED },
            "{calls}"
        );
        assert_eq!(record.steps_in(State::Drifted), [""; 0], "{calls}");
        endings[usize::from(is_new)] += 1;
    }
    assert!(endings.iter().all(|count| *count > 0), "{endings:?}");
}
