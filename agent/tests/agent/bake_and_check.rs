//! `bake` does ahead what belongs to no instance, and `check` only looks.

use serde_json::{Value, json};

use crate::{
    files::file,
    node::{MANIFEST, Node, READY, REPORT, mirror},
    system::system,
};

fn fields() -> Value {
    let mut fields = system();
    fields["files"] = file("/etc/motd", "ours")["files"].clone();
    fields["mirrors"] = mirror()["mirrors"].clone();
    fields
}

#[test]
fn a_boot_finds_the_baked_steps_unchanged() {
    let node = Node::with(fields());
    let baked = node.changes(|| node.agent(&["bake"]).succeeds());
    let is_of_a_boot = |path: &&String| {
        ["/run/", "proxy", "manifest.json", "/instances/"]
            .iter()
            .any(|part| path.contains(part))
    };
    assert_eq!(baked.iter().find(is_of_a_boot), None);
    assert!(!node.has(REPORT) && !node.has(READY));
    let booted = node.prepare();
    for (step, status) in [
        ("mirrors", "unchanged"),
        ("files", "unchanged"),
        ("modules", "unchanged"),
        ("proxy", "changed"),
    ] {
        assert_eq!(booted.step(step)["status"], status, "{step}");
    }
}

#[test]
fn bake_verifies_first() {
    let node = Node::with(fields());
    assert_eq!(
        node.changes(|| assert_eq!(node.agent(&["bake", "--cluster", "other"]).status, 3)),
        [""; 0]
    );
}

#[test]
fn check_names_each_step_that_differs_and_mends_nothing() {
    let node = Node::with(fields());
    node.prepare();
    assert_eq!(
        node.agent(&["check"]).succeeds().step("files")["status"],
        "unchanged"
    );
    node.set_mode("/etc/motd", 0o666);
    node.remove("/etc/containerd/certs.d/docker.io/hosts.toml");
    let before = node.snapshot();
    let answer = node.agent(&["check"]);
    let differing = answer
        .steps()
        .iter()
        .filter(|step| step["code"] == "differs")
        .map(|step| &step["name"]);
    assert_eq!(
        (answer.status, json!(Vec::from_iter(differing))),
        (4, json!(["mirrors", "files"]))
    );
    assert_eq!(node.snapshot(), before);
    node.prepare();
    node.agent(&["check"]).succeeds();
}

#[test]
fn a_baked_file_does_not_stand_in_the_way_of_its_own_disk() {
    let mut fields = file("/data/app/conf", "ours");
    fields["disks"] = json!({ "a": { "mount": "/data", "filesystem": "xfs", "volume": "sdf", "never_format": true } });
    let node = Node::with(fields);
    node.agent(&["bake"]).succeeds();
    node.prepare();
    node.write("/data/app/other", "the image's");
    assert!(
        node.refuses(&[], "disk-in-use", 1)
            .contains("would hide /data/app/other")
    );
}

#[test]
fn a_live_groups_base_is_baked_only_with_the_rest_of_its_manifest() {
    let live = json!({ "live": "https://store.test", "live_sections": ["modules"] });
    let node = Node::with(json!({}));
    let deliver_with_rest = |kernel_args: Value| {
        let mut fields = live.clone();
        fields["modules"] = json!({ "sctp": { "blocked": true } });
        fields["kernel_args"] = kernel_args;
        node.deliver(fields);
        node.write("/etc/nodeprep/whole-manifest.json", &node.read(MANIFEST));
        node.deliver(live.clone());
    };
    let path = node.path(MANIFEST);
    let bake = || node.agent(&["bake", "--manifest", path.to_str().unwrap()]);
    let is_refused_since = |why: &str| {
        let answer = bake();
        answer.status == 2 && answer.json.to_string().contains(why)
    };
    node.deliver(live.clone());
    assert!(is_refused_since("the rest is missing"));
    deliver_with_rest(json!(["audit=1"]));
    assert!(is_refused_since("another base's"));
    deliver_with_rest(json!([]));
    bake().succeeds();
    assert!(node.read("/etc/modprobe.d/nodeprep.conf").contains("sctp"));
}
