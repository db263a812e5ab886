//! Edits of the image's own files: what they change, what they leave, and the way back.

use std::{fs, os::unix::fs::MetadataExt, time::Duration};

use nodeprep_manifest::report::{Code, Status};
use serde_json::{Value, json};

use super::{Booted, step};
use crate::node::Node;

const STEP: &str = "file-edits";
const DEFS: &str = "/etc/login.defs";
const ORIGINAL: &str = "# Passwords\nPASS_MAX_DAYS\t99999\nUMASK\t022\n";
const LEDGER: &str = "/var/lib/nodeprep/file-edits.json";

fn node() -> Booted {
    let node = Booted::with(json!({}));
    put(&node, DEFS, ORIGINAL, 0o644);
    node
}

fn put(node: &Booted, path: &str, text: &str, mode: u32) {
    node.write(path, text);
    node.set_mode(path, mode);
}

/// A directory in which any user can make links.
fn users_directory(node: &Booted, path: &str) {
    fs::create_dir_all(node.path(path)).unwrap();
    node.set_mode(path, 0o777);
}

fn deliver(node: &Booted, edits: Value) {
    node.deliver(json!({ "file_edits": edits }));
}

/// Boots on a manifest, after which the node must pass its check, and a second run must write nothing.
#[track_caller]
fn boots_on(node: &Booted, fields: Value) {
    node.deliver(fields);
    node.reboot();
    node.joins();
    assert_eq!(node.check().failure(), None);
    let mut written = node.changes(|| node.run());
    written.retain(|path| !path.starts_with("/run/") && path != "/dev/console");
    assert_eq!(written, [""; 0]);
}

#[track_caller]
fn takes(node: &Booted, edits: Value) {
    boots_on(node, json!({ "file_edits": edits }));
}

fn days(value: &str) -> Value {
    json!({ DEFS: { "settings": { "PASS_MAX_DAYS": value } } })
}

#[test]
fn a_file_gets_its_settings_and_its_mode_and_has_its_own_back_when_they_go() {
    let node = node();
    let settings = json!({ "PASS_MAX_DAYS": "365", "PASS_MIN_DAYS": "1" });
    takes(
        &node,
        json!({ DEFS: { "settings": settings, "mode": 0o600 } }),
    );
    let edited = "# Passwords\nPASS_MAX_DAYS\t365\nUMASK\t022\nPASS_MIN_DAYS\t1\n";
    assert_eq!((&*node.read(DEFS), node.mode(DEFS)), (edited, 0o600));

    takes(&node, days("90"));
    assert_eq!(
        (node.read(DEFS), node.mode(DEFS)),
        (ORIGINAL.replace("99999", "90"), 0o644)
    );
    takes(&node, json!({}));
    assert_eq!((&*node.read(DEFS), &*node.read(LEDGER)), (ORIGINAL, "{}"));
}

#[test]
fn going_back_gives_what_the_image_had_and_not_what_was_repaired() {
    let node = node();
    let edits = json!({ DEFS: { "settings": { "UMASK": "022" }, "max_mode": 0o644 } });
    takes(&node, edits.clone());
    put(&node, DEFS, &ORIGINAL.replace("022", "000"), 0o666);
    assert_eq!(step(&node.check(), STEP).code, Some(Code::Differs));
    takes(&node, edits);
    takes(&node, json!({}));
    assert_eq!((&*node.read(DEFS), node.mode(DEFS)), (ORIGINAL, 0o644));
}

#[test]
fn a_looser_limit_gives_back_what_a_stricter_took_and_someone_elses_mode_stays() {
    let node = node();
    for (most, mode) in [(0o600, 0o600), (0o660, 0o640), (0o777, 0o644)] {
        takes(&node, json!({ DEFS: { "max_mode": most } }));
        assert_eq!(node.mode(DEFS), mode);
    }
    node.set_mode(DEFS, 0o400);
    takes(&node, json!({}));
    assert_eq!(node.mode(DEFS), 0o400);
}

#[test]
fn a_set_id_bit_comes_back_only_where_no_user_could_swap_the_program() {
    let node = node();
    users_directory(&node, "/srv");
    for path in ["/opt/tool", "/srv/tool"] {
        put(&node, path, "", 0o4755);
    }
    takes(&node, json!({ "/*/tool": { "max_mode": 0o755 } }));
    assert_eq!(node.mode("/opt/tool"), 0o755);
    takes(&node, json!({}));
    assert_eq!(
        (node.mode("/opt/tool"), node.mode("/srv/tool")),
        (0o4755, 0o755)
    );
}

#[test]
fn a_missing_file_fails_or_is_skipped_or_is_created_until_its_entry_goes() {
    const NEW: &str = "/etc/new.d/a.conf";
    let node = node();
    let edit = |if_missing| json!({ NEW: { "settings": { "a": "1" }, "if_missing": if_missing } });
    deliver(&node, edit("fail"));
    assert!(
        node.fails(STEP, Code::Io)
            .contains("this node has no /etc/new.d/a.conf")
    );
    deliver(&node, json!({ "/etc/none/*": { "mode": 0o600 } }));
    assert!(node.fails(STEP, Code::Io).contains("no file matches"));
    takes(&node, edit("skip"));
    assert!(!node.has(NEW));
    takes(&node, edit("create"));
    assert_eq!((&*node.read(NEW), node.mode(NEW)), ("a=1\n", 0o644));
    takes(&node, json!({}));
    assert!(!node.has(NEW));

    takes(&node, edit("create"));
    node.append(NEW, "theirs=2\n");
    takes(&node, json!({}));
    assert_eq!(node.read(NEW), "theirs=2\n");
}

#[test]
fn what_was_removed_comes_back_but_not_what_appeared_meanwhile() {
    let node = node();
    node.set_mode(DEFS, 0o640);
    node.link("/etc/link", "login.defs");
    let absent = json!({ "absent": true });
    let edits = json!({ DEFS: absent, "/etc/link": absent, "/etc/later": absent });
    takes(&node, edits.clone());
    assert!(!node.has(DEFS) && !node.has("/etc/link"));
    node.write("/etc/later", "");
    node.write(DEFS, "planted");
    takes(&node, edits);

    takes(&node, days("90"));
    assert_eq!(node.read("/etc/link"), ORIGINAL.replace("99999", "90"));
    assert_eq!((node.mode(DEFS), node.has("/etc/later")), (0o640, false));
    assert_eq!(
        fs::read_dir(node.path("/var/lib/nodeprep/removed"))
            .unwrap()
            .count(),
        0
    );

    node.write("/srv/data/a", "");
    deliver(&node, json!({ "/srv/data": absent }));
    node.reboot();
    assert!(node.fails(STEP, Code::Io).contains("is a directory"));
}

#[test]
fn a_file_that_is_written_whole_for_a_time_ends_as_the_image_had_it() {
    for edits in [days("90"), json!({ DEFS: { "absent": true } })] {
        let node = node();
        takes(&node, edits);
        let whole = json!({ "source": { "text": "PASS_MAX_DAYS\t90\n" }, "mode": 0o644 });
        boots_on(&node, json!({ "files": { DEFS: whole } }));
        assert_eq!(node.read(DEFS), "PASS_MAX_DAYS\t90\n");
        takes(&node, json!({}));
        assert_eq!(node.read(DEFS), ORIGINAL);
    }
}

#[test]
fn the_images_own_link_is_followed_and_stays_a_link() {
    let node = node();
    node.link("/etc/sysconfig/defs", "../login.defs");
    let through_link = json!({ "settings": { "UMASK": "027" }, "mode": 0o600 });
    takes(
        &node,
        json!({ "/etc/sysconfig/defs": through_link, DEFS: days("90")[DEFS] }),
    );
    assert!(node.path("/etc/sysconfig/defs").is_symlink());
    assert_eq!(
        node.read(DEFS),
        "# Passwords\nPASS_MAX_DAYS\t90\nUMASK\t027\n"
    );
    assert_eq!(node.mode(DEFS), 0o600);

    let other_value = json!({ "settings": { "UMASK": "077" } });
    deliver(
        &node,
        json!({ "/etc/sysconfig/defs": through_link, DEFS: other_value }),
    );
    node.reboot();
    assert!(node.fails(STEP, Code::NotProven).contains("no other entry"));
    takes(&node, json!({}));
    assert_eq!((&*node.read(DEFS), node.mode(DEFS)), (ORIGINAL, 0o644));
}

#[test]
fn a_users_link_leads_nowhere() {
    let node = node();
    for home in ["/home/a", "/home/b", "/home/c"] {
        users_directory(&node, home);
    }
    put(&node, "/home/a/.ssh/login.defs", "", 0o644);
    node.link("/home/b/.ssh", "../../etc");
    node.link("/home/c/.ssh/login.defs", "../../../etc/login.defs");
    takes(
        &node,
        json!({ "/home/*/.ssh/login.defs": { "mode": 0o600 }, "/home/*/.ssh/*": { "max_mode": 0o600 } }),
    );
    assert_eq!(node.mode("/home/a/.ssh/login.defs"), 0o600);

    for (path, edit) in [
        ("/home/c/.ssh/login.defs", json!({ "mode": 0o600 })),
        (
            "/home/c/.ssh/login.defs",
            json!({ "settings": { "a": "1" } }),
        ),
        ("/home/b/.ssh/login.defs", json!({ "absent": true })),
        ("/home/b/.ssh/new", json!({ "if_missing": "create" })),
    ] {
        deliver(&node, json!({ path: edit }));
        node.reboot();
        assert!(node.fails(STEP, Code::Io).contains("is not followed"));
    }
    assert_eq!((&*node.read(DEFS), node.mode(DEFS)), (ORIGINAL, 0o644));
    assert!(!node.has("/etc/new"));
}

#[test]
fn nor_does_one_that_takes_the_place_of_a_file_before_its_entry_goes() {
    let node = node();
    node.set_mode(DEFS, 0o600);
    users_directory(&node, "/home/a");
    for name in ["soft", "hard"] {
        put(&node, &format!("/home/a/{name}"), "", 0o666);
    }
    takes(&node, json!({ "/home/a/*": { "max_mode": 0o600 } }));
    node.remove("/home/a/soft");
    node.link("/home/a/soft", "../../etc/login.defs");
    // Without root, the test's files are all the directory's owner's.
    if nix::unistd::geteuid().is_root() {
        node.remove("/home/a/hard");
        fs::hard_link(node.path(DEFS), node.path("/home/a/hard")).unwrap();
    }
    takes(&node, json!({}));
    assert_eq!(node.mode(DEFS), 0o600);
}

#[test]
fn a_pattern_takes_any_name_and_takes_directories_only_if_they_stay_usable() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let node = node();
    put(&node, "/var/log/.hidden", "", 0o666);
    put(&node, "/var/log/pods/a", "", 0o666);
    node.set_mode("/var/log/pods", 0o755);
    node.link("/var/log/README", "../../etc/login.defs");
    let odd = node.path("/var/log").join(OsStr::from_bytes(b"%41\xff\n"));
    fs::copy(node.path("/var/log/.hidden"), &odd).unwrap();
    let modes = || {
        let [hidden, pods, defs] =
            ["/var/log/.hidden", "/var/log/pods", DEFS].map(|it| node.mode(it));
        [odd.metadata().unwrap().mode() & 0o777, hidden, pods, defs]
    };
    takes(&node, json!({ "/var/log/*": { "max_mode": 0o640 } }));
    assert_eq!(modes(), [0o640, 0o640, 0o755, 0o644]);
    takes(&node, json!({ "/var/log/*": { "max_mode": 0o700 } }));
    assert_eq!(modes(), [0o600, 0o600, 0o700, 0o644]);
    takes(&node, json!({}));
    assert_eq!(modes(), [0o666, 0o666, 0o755, 0o644]);
}

#[test]
fn a_new_file_under_a_pattern_is_drift_only_if_it_is_wrong() {
    let node = node();
    let created = json!({ "if_missing": "create" });
    takes(
        &node,
        json!({ "/srv/*": { "max_mode": 0o600 }, "/srv/a": created }),
    );
    assert_eq!(node.mode("/srv/a"), 0o600);
    put(&node, "/srv/b", "", 0o400);
    assert_eq!(node.check().failure(), None);
    node.set_mode("/srv/b", 0o404);
    assert_eq!(step(&node.check(), STEP).code, Some(Code::Differs));
}

#[test]
fn a_unit_is_restarted_when_a_setting_changes_or_goes_back_and_not_for_a_mode() {
    let node = node();
    let restarts = |edits: Value| {
        deliver(&node, edits);
        node.reboot();
        let running = ("active", Duration::ZERO);
        node.system.state().units.insert("chronyd".into(), running);
        node.system.state().calls.clear();
        node.joins();
        node.calls("systemctl restart chronyd")
    };
    let edit =
        |mode| json!({ DEFS: { "settings": { "a": "1" }, "mode": mode, "restart": ["chronyd"] } });
    assert_eq!(restarts(edit(0o644)), 1);
    assert_eq!(restarts(edit(0o600)), 0);
    assert_eq!(restarts(json!({})), 1);
    assert_eq!(restarts(json!({})), 0);
}

#[test]
fn systemd_reloads_only_for_a_file_that_it_reads_itself() {
    let reloads = |path: &str| {
        let node = node();
        deliver(&node, json!({}));
        node.joins();
        let edit = json!({ "sections": { "A": { "b": "c" } }, "if_missing": "create" });
        deliver(&node, json!({ path: edit }));
        node.reboot();
        node.system.state().calls.clear();
        node.joins();
        node.calls("systemctl daemon-reload")
    };
    let without = reloads("/etc/other.conf");
    assert_eq!(reloads("/etc/systemd/journald.conf"), without);
    assert_eq!(reloads("/etc/systemd/system.conf"), without + 1);
    assert_eq!(
        reloads("/etc/systemd/system/a.service.d/b.conf"),
        without + 1
    );
}

#[test]
fn a_setting_that_a_drop_in_of_systemds_overrides_is_not_proven() {
    const CONF: &str = "/etc/systemd/journald.conf";
    let node = node();
    node.write(CONF, "[Journal]\n#Storage=auto\n");
    node.write(
        "/usr/lib/systemd/journald.conf.d/50-a.conf",
        "[Journal]\nStorage=volatile\n",
    );
    let sections = json!({ "Journal": { "Storage": "persistent" } });
    deliver(&node, json!({ CONF: { "sections": sections } }));
    assert!(
        node.fails(STEP, Code::NotProven)
            .contains("50-a.conf is read later")
    );

    let drop_in = |name| {
        let edit = json!({ "sections": sections, "if_missing": "create" });
        json!({ format!("{CONF}.d/{name}.conf"): edit })
    };
    deliver(&node, drop_in("40-b"));
    node.fails(STEP, Code::NotProven);
    takes(&node, drop_in("60-b"));
    node.link(&format!("{CONF}.d/50-a.conf"), "/dev/null");
    takes(&node, json!({ CONF: { "sections": sections } }));
}

#[test]
fn a_scratch_root_gets_the_edits_of_the_files_that_it_has_and_lists_the_others() {
    let edits = json!({ DEFS: days("90")[DEFS], "/etc/other": { "owner": "chrony" } });
    let node = Node::with(json!({ "file_edits": edits }));
    node.write(DEFS, ORIGINAL);
    let answer = node.prepare();
    assert_eq!(node.read(DEFS), ORIGINAL.replace("99999", "90"));
    let detail = answer.step(STEP)["detail"].as_str().unwrap();
    assert!(detail.ends_with("skipped here: edit the image's /etc/other"));
}

#[test]
fn an_image_holds_the_edits_and_a_node_with_another_manifest_undoes_them() {
    let node = node();
    deliver(&node, days("90"));
    assert_eq!(step(&node.bake(), STEP).status, Status::Changed);
    assert_eq!(node.read(DEFS), ORIGINAL.replace("99999", "90"));
    takes(&node, json!({}));
    assert_eq!(node.read(DEFS), ORIGINAL);
}

#[test]
fn a_check_of_many_files_runs_no_more_programs_than_one_of_none() {
    let node = node();
    let calls = |edits: Value| {
        takes(&node, edits);
        node.system.state().calls.clear();
        node.check();
        node.calls("")
    };
    let mut edits = json!({});
    for number in 0..150 {
        let path = format!("/etc/many/{number}");
        node.write(&path, "");
        edits[path] = json!({ "settings": { "a": "1" }, "max_mode": 0o600 });
    }
    assert_eq!(calls(json!({})), calls(edits));
}
