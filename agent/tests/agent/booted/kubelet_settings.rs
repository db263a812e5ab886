//! kubelet's settings are proven from the kubelet that runs.

use std::{collections::BTreeMap, time::Duration};

use nodeprep_manifest::{proof::State, report::Status};
use serde_json::{Value, json};

use super::{Booted, step};

const MAIN: &str = "/etc/kubernetes/kubelet/config.json";
const DIR: &str = "/etc/kubernetes/kubelet/config.json.d";
const NODEADMS: &str = "/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf";
const ANONYMOUS: &str = "authentication.anonymous.enabled";
const OUR_FLAGS: &str = "--max-pods=20 --read-only-port=0 --feature-gates=B=true";

fn config() -> Value {
    json!({
        "authentication": { "anonymous": { "enabled": false } },
        "authorization": { "mode": "Webhook" },
        "eventRecordQPS": 5,
        "evictionHard": { "memory.available": "1Gi" },
        "featureGates": { "A": true },
        "streamingConnectionIdleTimeout": "4h",
        "tlsCipherSuites": ["one", "two"],
    })
}

fn anonymous(is_enabled: bool) -> String {
    json!({ "authentication": { "anonymous": { "enabled": is_enabled } } }).to_string()
}

/// As nodeadm leaves it: its defaults in the main file, and the manifest's settings in a drop-in.
fn joined() -> Booted {
    let node = Booted::with(json!({
        "kubelet": { "max_pods": 20, "config": config(), "flags": ["--read-only-port=0", "--feature-gates=B=true"] },
    }));
    node.joins();
    node.write(MAIN, &anonymous(true));
    node.write(NODEADMS, &config().to_string());
    node.start_kubelet(OUR_FLAGS);
    node.in_cluster()
}

impl Booted {
    pub fn start_kubelet(&self, flags: &str) {
        let line = format!("/usr/bin/kubelet --config {MAIN} --config-dir={DIR} {flags} ");
        self.write("/proc/42/cmdline", &line.replace(' ', "\0"));
        let mut state = self.system.state();
        state.now += Duration::from_secs(1);
        let now = state.now;
        state
            .units
            .insert("kubelet.service".into(), ("active", now));
    }

    fn an_hour_passes(&self) {
        self.system.state().now += Duration::from_secs(3600);
    }

    #[track_caller]
    fn kubelet_differs(&self, expected: &[(&str, &str)]) {
        let record = self.watch();
        let found = record.differs.get("kubelet").cloned().unwrap_or_default();
        let expected = expected
            .iter()
            .map(|(item, seen)| (item.to_string(), seen.to_string()));
        assert_eq!(found, expected.collect::<BTreeMap<_, _>>());
        assert_eq!(record.steps["kubelet"] == State::Proven, found.is_empty());
    }
}

#[test]
fn a_flag_beats_the_files() {
    let node = joined();
    node.kubelet_differs(&[]);
    for (flags, item, observed) in [
        (
            "--anonymous-auth",
            ANONYMOUS,
            "true, by the flag --anonymous-auth",
        ),
        (
            "--anonymous_auth=true",
            ANONYMOUS,
            "true, by the flag --anonymous-auth",
        ),
        (
            "--authorization-mode AlwaysAllow",
            "authorization.mode",
            "AlwaysAllow, by the flag --authorization-mode",
        ),
        (
            "--event-qps=0",
            "eventRecordQPS",
            "0, by the flag --event-qps",
        ),
        (
            "--eviction-hard=nodefs.available<5%",
            "evictionHard.memory.available",
            "not set, by the flag --eviction-hard",
        ),
        (
            "--feature-gates=A=false",
            "featureGates.A",
            "false, by the flag --feature-gates",
        ),
        (
            "--feature-gates=B=false",
            "--feature-gates=B=true",
            "another value, by a later flag",
        ),
        (
            "--tls-cipher-suites=one,three",
            "tlsCipherSuites",
            "another value, by the flag --tls-cipher-suites",
        ),
        (
            "--read-only-port=10255",
            "--read-only-port=0",
            "10255, by a later flag",
        ),
        ("--max-pods=110", "max_pods", "110, by the flag --max-pods"),
    ] {
        node.start_kubelet(&format!("{OUR_FLAGS} {flags}"));
        node.kubelet_differs(&[(item, observed)]);
    }
    node.start_kubelet("--max-pods=20 --feature-gates=B=true");
    node.kubelet_differs(&[("--read-only-port=0", "not set")]);
}

#[test]
fn another_spelling_of_the_same_value_is_no_drift() {
    let node = joined();
    node.write(
        &format!("{DIR}/45-other.conf"),
        "streamingConnectionIdleTimeout: 4h0m0s\n",
    );
    node.write(&format!("{DIR}/99-ignored.bak"), &anonymous(true));
    let same = "--anonymous-auth=false --eviction-hard=memory.available<1024Mi --feature-gates=C=true \
                --tls-cipher-suites=one --tls-cipher-suites=two";
    node.start_kubelet(&format!("{OUR_FLAGS} {same}"));
    node.kubelet_differs(&[]);
}

#[test]
fn a_later_drop_in_is_drift_from_when_it_is_written_until_kubelet_has_started_without_it() {
    let node = joined();
    node.kubelet_differs(&[]);
    node.an_hour_passes();
    let later = format!("{DIR}/zz/debug.conf");
    node.write(&later, &anonymous(true));
    node.kubelet_differs(&[(ANONYMOUS, "true after a restart")]);
    node.start_kubelet(OUR_FLAGS);
    node.kubelet_differs(&[(ANONYMOUS, "true")]);
    assert_eq!(step(&node.check(), "kubelet").status, Status::Failed);
    node.an_hour_passes();
    node.remove(&later);
    node.kubelet_differs(&[(ANONYMOUS, "true")]);
    node.start_kubelet(OUR_FLAGS);
    node.kubelet_differs(&[]);
}

#[test]
fn a_flag_that_is_added_for_the_next_start_is_drift() {
    let node = joined();
    node.kubelet_differs(&[]);
    node.an_hour_passes();
    let variable = format!("NODEADM_KUBELET_ARGS=\"{OUR_FLAGS} --anonymous-auth=true\"\n");
    node.write("/etc/eks/kubelet/environment", &variable);
    let observed = "true, by the flag --anonymous-auth after a restart";
    node.kubelet_differs(&[(ANONYMOUS, observed)]);
}

#[test]
fn a_new_mode_on_its_files_leaves_a_kubelet_proven_that_was_seen_before() {
    let node = joined();
    node.kubelet_differs(&[]);
    node.an_hour_passes();
    node.set_mode(MAIN, 0o600);
    node.kubelet_differs(&[]);
}

#[test]
fn nothing_is_proven_of_a_kubelet_that_cannot_be_seen() {
    let changed_before_any_look = |node: &Booted| node.an_hour_passes();
    let stopped = |node: &Booted| node.system.state().units.clear();
    let other_program = |node: &Booted| node.write("/proc/42/cmdline", "/bin/sleep\0");
    let damaged = |node: &Booted| node.write(NODEADMS, "{");
    for alter in [changed_before_any_look, stopped, other_program, damaged] {
        let node = joined();
        alter(&node);
        let record = node.watch();
        assert_eq!(record.steps["kubelet"], State::Drifted);
        assert!(record.differs.is_empty());
    }
}

#[test]
fn kubelet_is_found_behind_a_wrapper() {
    let node = joined();
    node.write("/proc/43/cmdline", &node.read("/proc/42/cmdline"));
    node.write("/proc/42/cmdline", "/bin/bash\0run-kubelet\0");
    node.write("/proc/42/task/42/children", "43 ");
    node.kubelet_differs(&[]);
}
