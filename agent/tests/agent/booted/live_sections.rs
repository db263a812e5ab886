//! Updates of modules, packages, services, images, the regular check and scripts, and the way back from each.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nodeprep_agent::{boot::Moment, running};
use nodeprep_manifest::{
    Digest, LiveSection, Manifest,
    envelope::Envelope,
    proof::State,
    report::Code,
    update::{self, REQUEST},
};
use serde_json::{Value, json};

use super::{Booted, containerd::PINNED, running::TODAY, script, updates::signed};
use crate::node::MANIFEST;

const TIMER: &str = "/run/systemd/system/nodeprep-watch.timer";
const BLOCKS: &str = "/etc/modprobe.d/nodeprep.conf";

fn manifest(sections: &Value) -> Manifest {
    let mut fields = json!({
        "version": 1, "cluster": "prod", "group": "general", "os": "al2023", "region": "eu-south-1",
        "live": "https://store.test", "live_sections": LiveSection::ALL,
    });
    for (section, entries) in sections.as_object().unwrap() {
        fields[section] = entries.clone();
    }
    serde_json::from_value(fields).unwrap()
}

fn url(content: &str) -> String {
    format!("https://store.test/{}.rpm", Digest::of(content).short())
}

/// The section with one package file.
fn sensor(content: &str) -> Value {
    let download = json!({ "url": url(content), "sha256": Digest::of(content) });
    json!({ "sensor": { "x86_64": download, "aarch64": download } })
}

const FIRST: &str = "sensor 1\n/opt/sensor";
const SECOND: &str = "sensor 2\n/opt/sensor";
const FAILING: &str = "sensor 3\n/opt/fails";
const WITH_KUBELET: &str = "sensor 4\n/usr/bin/kubelet";
const KERNEL: &str = "kernel6.12 9\n/lib/modules/9";

/// It counts its runs, and its check wants its last word.
fn live_script(word: &str, more: Value) -> Value {
    let run = format!("echo {word} >>$ROOT/runs; cat $ROOT/etc/rules 2>/dev/null || true");
    let mut fields = json!({ "live": true, "check": format!("tail -1 $ROOT/runs | grep {word}") });
    let extra = more.as_object().unwrap().clone();
    fields.as_object_mut().unwrap().extend(extra);
    json!([script("fix", &run, fields)])
}

pub struct LiveNode {
    node: Booted,
    serial: u64,
}

impl std::ops::Deref for LiveNode {
    type Target = Booted;

    fn deref(&self) -> &Booted {
        &self.node
    }
}

impl LiveNode {
    pub fn joined_with(sections: Value) -> Self {
        let node = Booted::with(json!({})).in_cluster();
        let base = manifest(&sections).base();
        let envelope = Envelope::sign(base.payload(), &node.key).unwrap();
        node.write(MANIFEST, &envelope.to_json());
        for content in [FIRST, SECOND, FAILING, WITH_KUBELET, KERNEL] {
            let mut state = node.system.state();
            state.store.insert(url(content), content.into());
        }
        let live = Self { node, serial: 10 };
        live.store(None, &sections);
        live.joins();
        live
    }

    fn store(&self, place: Option<u64>, sections: &Value) {
        let whole = manifest(sections);
        let base = whole.base();
        let package = signed(self.serial, &whole, &self.key, |it| it.base = base.digest());
        let place = update::address(&base, place).unwrap().to_string();
        self.system.state().store.insert(place, package.to_text());
    }

    pub fn request(&mut self, sections: &Value) {
        self.serial += 1;
        self.store(Some(self.serial), sections);
        let annotations = &mut self.node.system.state().cluster.node["metadata"]["annotations"];
        annotations[REQUEST] = self.serial.to_string().into();
    }

    pub fn poll(&self) {
        running::poll(&self.host(), TODAY).unwrap();
    }

    #[track_caller]
    pub fn takes(&mut self, sections: Value) {
        self.request(&sections);
        self.poll();
        let record = self.record();
        assert_eq!((record.update, record.refused), (Some(self.serial), None));
    }

    /// Returns its reason. Nothing may have drifted on the way back.
    #[track_caller]
    pub fn refuses(&mut self, sections: Value, code: Code) -> String {
        self.request(&sections);
        self.poll();
        let record = self.record();
        assert_eq!(record.steps_in(State::Drifted), [""; 0]);
        let refused = record.refused.unwrap();
        assert_eq!(
            (refused.serial, &*refused.code),
            (self.serial, code.as_str()),
            "{}",
            refused.detail
        );
        refused.detail
    }

    pub fn version(&self, package: &str) -> Option<String> {
        self.system.state().packages.get(package).cloned()
    }

    fn has_module(&self, name: &str) -> bool {
        self.has(&format!("/sys/module/{name}"))
    }

    /// Whether it is enabled, and whether it runs.
    fn service(&self, name: &str) -> (bool, bool) {
        let state = self.system.state();
        (state.enabled.contains(name), state.units.contains_key(name))
    }

    fn pinned(&self) -> String {
        self.system.state().images.pinned().join(" ")
    }
}

fn before() -> Value {
    json!({
        "package_files": sensor(FIRST),
        "images": { "r.test/old:1": { "required": true } },
        "scripts": live_script("old", json!({})),
    })
}

fn after() -> Value {
    json!({
        "modules": { "rxrpc": { "blocked": true }, "nbd": {} },
        "packages": ["aide"],
        "package_files": sensor(SECOND),
        "services": ["aide.service"],
        "images": { "r.test/new:1": { "required": true } },
        "watch": { "every_seconds": 60, "on_drift": "report" },
        "scripts": live_script("new", json!({})),
    })
}

/// All that the two differ in, as one line. Of an image, only its lasting pin counts.
fn looks(node: &LiveNode) -> String {
    format!(
        "{:?} {:?} {:?} {} {:?} {}",
        [node.version("sensor"), node.version("aide")],
        node.service("aide.service"),
        node.has(BLOCKS),
        node.read(TIMER).contains("=60\n"),
        node.read("/runs").lines().last(),
        node.pinned()
            .replace("r.test/old:1 ", "")
            .replace("r.test/new:1 ", ""),
    )
}

const LOOKS_BEFORE: &str =
    r#"[Some("1"), None] (false, false) false false Some("old") r.test/old_nodeprep"#;
const LOOKS_AFTER: &str =
    r#"[Some("2"), Some("1")] (true, true) true true Some("new") r.test/new_nodeprep"#;

#[test]
fn one_update_changes_every_section_and_the_next_takes_all_of_it_back() {
    let mut node = LiveNode::joined_with(before());
    node.write("/sys/module/rxrpc/refcnt", "0\n");
    node.write("/proc/sys/kernel/osrelease", "6.12.1\n");
    node.takes(after());
    assert_eq!(looks(&node), LOOKS_AFTER);
    assert_eq!(node.pinned(), "r.test/new:1 r.test/new_nodeprep");
    assert!(!node.has_module("rxrpc") && node.has_module("nbd"));
    let record = node.record();
    assert_eq!(record.steps_in(State::Drifted), [""; 0]);
    assert_eq!(
        json!([record.kernel, record.packages, record.every_seconds]),
        json!(["6.12.1", { "aide": "1", "sensor": "2" }, 60])
    );

    node.system.state().store.remove(&url(FIRST));
    node.takes(before());
    assert_eq!(looks(&node), LOOKS_BEFORE);
    assert!(node.has_module("rxrpc") && !node.has_module("nbd"));
    assert!(node.system.state().images.leases.is_empty());
    let calls = node.system.state().calls.join("\n");
    assert!(!calls.contains("reboot") && !calls.contains("stop kubelet"));
}

#[test]
fn a_reboot_after_an_update_needs_no_network_and_repeats_nothing() {
    let mut node = LiveNode::joined_with(before());
    node.takes(after());
    node.reboot();
    node.system.state().calls.clear();
    node.joins();
    assert_eq!(node.calls("GET https") + node.calls("rpm --upgrade"), 0);
    assert_eq!(node.read("/runs"), "old\nnew\n");
}

#[test]
fn killed_at_any_call_the_node_ends_wholly_old_or_wholly_new() {
    let mut endings = [0, 0];
    for (calls, reboots) in (0..).flat_map(|calls| [(calls, false), (calls, true)]) {
        let mut node = LiveNode::joined_with(before());
        node.write("/sys/module/rxrpc/refcnt", "0\n");
        node.request(&after());
        node.system.state().calls.clear();
        node.system.state().dies_at = Some(calls);
        if catch_unwind(AssertUnwindSafe(|| node.poll())).is_ok() {
            break;
        }
        node.system.state().dies_at = None;
        if reboots {
            node.reboot();
            node.joins();
        }
        node.poll();
        let record = node.watch();
        let is_new = record.update == Some(11);
        let wanted = if is_new { LOOKS_AFTER } else { LOOKS_BEFORE };
        assert_eq!(looks(&node), wanted, "{calls} {reboots}");
        assert_eq!(record.steps_in(State::Drifted), [""; 0], "{calls}");
        endings[usize::from(is_new)] += 1;
    }
    assert!(endings.iter().all(|count| *count > 5), "{endings:?}");
}

#[test]
fn a_module_in_use_leaves_the_node_exposed_and_never_proven_until_it_is_free() {
    let mut node = LiveNode::joined_with(json!({}));
    node.write("/sys/module/rxrpc/refcnt", "1\n");
    node.write("/sys/module/rxrpc/holders/kafs", "");
    node.takes(json!({ "modules": { "rxrpc": { "blocked": true } }, "services": ["a.service"] }));
    assert!(node.read(BLOCKS).contains("install rxrpc /bin/false"));
    assert_eq!(node.service("a.service"), (true, true));
    for record in [node.record(), node.watch()] {
        assert_eq!(record.exposed, ["rxrpc"]);
        assert_eq!(record.steps_in(State::Drifted), ["modules"]);
    }
    let condition = node.system.state().cluster.node["status"]["conditions"][0].to_string();
    assert!(condition.contains("rxrpc is in use by kafs, so the node is still exposed"));

    node.write("/sys/module/rxrpc/refcnt", "0\n");
    node.poll();
    assert!(!node.has_module("rxrpc") && node.record().exposed.is_empty());
    assert_eq!(node.record().steps["modules"], State::Proven);
}

#[test]
fn a_module_that_is_built_in_refuses_the_update_with_which_the_node_could_not_reboot() {
    let mut node = LiveNode::joined_with(json!({}));
    node.write("/proc/sys/kernel/osrelease", "6.12.1\n");
    node.write(
        "/lib/modules/6.12.1/modules.builtin",
        "kernel/algif_aead.ko\n",
    );
    let blocked = json!({ "modules": { "algif-aead": { "blocked": true } } });
    assert!(
        node.refuses(blocked, Code::StillExposed)
            .contains("still exposed")
    );
    assert!(!node.has(BLOCKS));
}

#[test]
fn a_package_that_fails_half_way_is_not_proven_and_the_earlier_one_returns() {
    let failing = json!({ "package_files": sensor(FAILING) });
    for (first, version) in [
        (json!({ "package_files": sensor(FIRST) }), Some("1")),
        (json!({}), None),
    ] {
        let mut node = LiveNode::joined_with(first);
        for _ in 0..2 {
            let why = node.refuses(failing.clone(), Code::ToolFailed);
            assert!(why.contains("own script failed"), "{why}");
            assert_eq!(node.version("sensor").as_deref(), version);
        }
    }
}

#[test]
fn a_package_that_will_not_go_fails_the_update_that_drops_it_and_no_later_one() {
    let refusals = vec![("rpm --erase", 1, "error: %preun(aide) scriptlet failed"); 9];
    let listed = json!({ "packages": ["aide"] });
    let mut node = LiveNode::joined_with(listed.clone());
    node.system.state().answers.extend(refusals.clone());
    let why = node.refuses(json!({}), Code::Differs);
    assert!(why.contains("rpm --erase"), "{why}");

    // Here it is left by the way back from an update that has failed.
    let mut node = LiveNode::joined_with(json!({}));
    node.system.state().answers.extend(refusals);
    let mut failing = listed;
    failing["scripts"] = live_script("new", json!({ "check": "false" }));
    node.request(&failing);
    node.poll();
    node.takes(json!({ "modules": { "rxrpc": { "blocked": true } } }));
    assert_eq!(node.record().steps_in(State::Drifted), ["dropped-packages"]);
}

#[test]
fn dnf_is_tried_again_also_after_the_download() {
    let mut node = LiveNode::joined_with(json!({}));
    let lost = "[Errno 2] No such file or directory: '/var/cache/dnf/amazonlinux'";
    let answers = [("dnf", 0, ""), ("dnf", 1, lost)];
    node.system.state().answers.extend(answers);
    node.takes(json!({ "packages": ["aide"] }));
    assert_eq!(node.calls("dnf install"), 3);
}

#[test]
fn the_record_names_each_package_that_differs_and_what_the_node_has() {
    let sections = json!({ "packages": ["aide-2", "jq", "zip"], "package_files": sensor(FIRST) });
    let node = LiveNode::joined_with(sections);
    let mut state = node.system.state();
    state.packages.insert("aide".into(), "1".into());
    state.packages.insert("sensor".into(), "7".into());
    state.packages.remove("zip");
    drop(state);
    let expected = json!({
        "packages": { "aide-2": "aide 1", "zip": "not installed" },
        "package-files": { "sensor": "sensor 7" },
    });
    assert_eq!(json!(node.watch().differs), expected);
}

#[test]
fn no_update_replaces_the_kernel_or_kubelet_or_ends_the_boot() {
    let mut node = LiveNode::joined_with(json!({}));
    for sections in [
        json!({ "package_files": sensor(WITH_KUBELET) }),
        json!({ "package_files": sensor(KERNEL) }),
        json!({ "services": ["reboot.target"] }),
    ] {
        node.refuses(sections, Code::NotLive);
    }
    assert!(node.system.state().packages.is_empty());
    assert_eq!(node.service("reboot.target"), (false, false));
    node.takes(json!({ "packages": ["runc"] }));
    let mut calls = node.system.state().calls.clone();
    calls.retain(|call| call.starts_with("dnf install -y runc"));
    assert_eq!(calls.len(), 2, "one downloads, and one installs");
    assert!(calls.iter().all(|call| call.contains("--exclude=kernel,")));
}

#[test]
fn what_the_image_had_stays_when_its_entry_goes() {
    let mut node = LiveNode::joined_with(json!({ "modules": { "br_netfilter": {} } }));
    let mut state = node.system.state();
    state.packages.insert("runc".into(), "1".into());
    state.enabled.insert("chronyd.service".into());
    let since = state.now;
    state
        .units
        .insert("chronyd.service".into(), ("active", since));
    let pinned = [(PINNED.into(), "pinned".into())].into();
    state.images.records.insert("r.test/pause:3".into(), pinned);
    drop(state);
    node.takes(json!({
        "packages": ["runc-2", "aide-1"],
        "services": ["chronyd.service", "containerd.service"],
        "images": { "r.test/pause:3": { "required": true } },
    }));
    node.takes(json!({ "packages": ["aide-2"] }));
    assert_eq!(node.version("aide").as_deref(), Some("2"));
    node.takes(json!({}));
    assert_eq!(
        [node.version("runc"), node.version("aide")],
        [Some("2".into()), None]
    );
    assert_eq!(node.service("chronyd.service"), (true, true));
    assert!(node.service("containerd.service").1 && node.has_module("br_netfilter"));
    assert_eq!(node.pinned(), "r.test/pause:3");
}

#[test]
fn a_live_script_runs_again_only_when_what_it_is_given_changes_or_its_check_fails() {
    let with = |rules: &str, other: &str, more: Value| {
        let file = |text| json!({ "source": { "text": text }, "mode": 0o644 });
        let files = json!({ "/etc/rules": file(rules), "/etc/rules.old": file(other) });
        json!({ "files": files, "scripts": live_script("a", more) })
    };
    let token = json!({ "secret_env": { "TOKEN": "ssm:/token" } });
    let mut node = LiveNode::joined_with(with("1", "1", json!({})));
    for (sections, runs) in [
        (with("1", "2", json!({ "timeout_seconds": 9 })), 1),
        (with("2", "2", json!({})), 2),
        (with("1", "2", json!({})), 3),
        (with("1", "2", json!({ "env": { "A": "b" } })), 4),
        (with("1", "2", token.clone()), 5),
        (with("1", "2", token.clone()), 5),
    ] {
        node.takes(sections);
        assert_eq!(node.read("/runs").lines().count(), runs);
    }
    node.system.state().secret = Some("rotated");
    node.takes(with("1", "2", token.clone()));
    assert_eq!(node.read("/runs").lines().count(), 6);

    node.write("/runs", "");
    assert_eq!(node.watch().steps["script:fix"], State::Drifted);
    node.takes(with("1", "2", token));
    assert_eq!(node.read("/runs"), "a\n");
}

#[test]
fn a_live_script_that_fails_is_followed_by_its_earlier_text() {
    let mut node = LiveNode::joined_with(before());
    let mut failing = before();
    failing["scripts"] = live_script("new", json!({ "check": "false", "phase": "joined" }));
    node.refuses(failing, Code::CheckFailed);
    assert_eq!(node.read("/runs"), "old\nnew\nold\n");
}

#[test]
fn no_pull_takes_the_disk_past_kubelets_threshold() {
    let mut node = LiveNode::joined_with(json!({}));
    node.system.state().free_space = (1 << 40) / 100 * 15;
    let required = json!({ "images": { "r.test/big:1": { "required": true } } });
    let why = node.refuses(required, Code::PullFailed);
    assert!(why.contains("past kubelet's threshold"), "{why}");

    node.takes(json!({ "images": { "r.test/big:1": {} } }));
    assert_eq!(node.record().steps["other-images"], State::Unchecked);
    assert!(nodeprep_agent::boot::hook(&node.host(), Moment::Images, TODAY).is_err());
    assert_eq!(node.pinned(), "");
    node.system.state().free_space = (1 << 40) / 100 * 20;
    node.hook(Moment::Images);
    assert_eq!(node.pinned(), "r.test/big:1 r.test/big_nodeprep");
}
