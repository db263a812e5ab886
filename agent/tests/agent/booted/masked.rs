//! `services_masked`, and the way back from it.

use std::fs;

use nodeprep_manifest::report::{Code, Outcome, Status};
use serde_json::json;

use super::{Booted, step};

const STEP: &str = "services-masked";
const OWN_FILE: &str = "/etc/systemd/system/own.service";
const ENTRIES: [&str; 5] = ["rpcbind", "own.service", "absent", "nfs", "theirs"];
const RUNNING: [&str; 4] = [
    "nfs-server.service",
    "portmap.socket",
    "rpcbind.service",
    "rpcbind.socket",
];

impl Booted {
    pub fn add_unit(&self, name: &str, properties: &str, runs: bool) {
        let path = format!("/usr/lib/systemd/system/{name}");
        self.write(&path, &format!("Description={name}\n{properties}"));
        if runs {
            let active = ("active", Default::default());
            self.system.state().units.insert(name.into(), active);
        }
    }

    pub fn masked(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("/etc/systemd/system"));
        let mut names = Vec::new();
        for entry in entries.into_iter().flatten().map(Result::unwrap) {
            if fs::read_link(entry.path()).is_ok_and(|it| it.as_os_str() == "/dev/null") {
                names.push(entry.file_name().into_string().unwrap());
            }
        }
        names.sort();
        names
    }
}

fn node() -> Booted {
    let node = Booted::with(json!({ "services_masked": ENTRIES }));
    node.add_unit("nfs.service", "Id=nfs-server.service\n", false);
    for name in RUNNING {
        node.add_unit(name, "", true);
    }
    let triggers = "TriggeredBy=portmap.socket nightly.timer\n";
    node.add_unit("rpcbind.service", triggers, true);
    node.write(OWN_FILE, "the image's");
    node.link("/etc/systemd/system/theirs.service", "/dev/null");
    node
}

fn running(node: &Booted) -> usize {
    let state = node.system.state();
    let names = RUNNING.iter();
    names.filter(|it| state.units.contains_key(**it)).count()
}

#[track_caller]
fn assert_masked(node: &Booted) {
    assert_eq!(
        node.masked().join(" "),
        "absent.service nfs-server.service nfs.service own.service portmap.socket rpcbind.service rpcbind.socket theirs.service"
    );
    assert_eq!(running(node), 0);
}

#[track_caller]
fn assert_as_before(node: &Booted) {
    assert_eq!(node.masked(), ["theirs.service"]);
    assert_eq!(node.read(OWN_FILE), "the image's");
    assert_eq!(running(node), RUNNING.len());
    assert!(!node.system.state().units.contains_key("own.service"));
}

#[test]
fn a_service_goes_with_its_sockets_and_its_real_name_and_all_comes_back() {
    let node = node();
    assert_eq!(step(&node.joins(), STEP).status, Status::Changed);
    assert_masked(&node);
    node.system.state().calls.clear();
    assert_eq!(step(&node.joins(), STEP).status, Status::Unchanged);
    assert_masked(&node);
    // One call for the step, and one for the last look.
    assert_eq!(node.calls("systemctl show --property=LoadState,Id"), 2);
    node.deliver(json!({}));
    node.joins();
    assert_as_before(&node);
    assert!(node.joins().steps.iter().all(|step| step.name != STEP));
}

#[test]
fn a_run_that_is_cut_off_at_any_call_is_finished_by_the_next() {
    for calls in 0.. {
        let node = node();
        let was_cut_off = node.joins_after_dying_at(calls);
        assert_masked(&node);
        node.deliver(json!({}));
        node.joins_after_dying_at(calls);
        assert_as_before(&node);
        if !was_cut_off {
            assert!(calls > 5);
            break;
        }
    }
}

#[test]
fn what_kubelet_or_containerd_needs_is_refused_before_anything_changes() {
    for (entry, needed) in [
        ("lower", "upper.service, which does not run without lower"),
        ("runtime", "containerd.service, under any name"),
    ] {
        let node = Booted::with(json!({ "services_masked": ["absent", entry] }));
        node.add_unit("kubelet.service", "Requires=upper.service\n", false);
        node.add_unit("upper.service", "BindsTo=lower.service\n", true);
        node.add_unit("lower.service", "", true);
        node.add_unit("runtime.service", "Id=containerd.service\n", false);
        let detail = node.fails(STEP, Code::StillNeeded);
        assert!(detail.contains(needed), "{detail}");
        assert_eq!((node.masked(), node.calls("systemctl stop")), (vec![], 0));
    }
}

#[test]
fn an_alias_of_a_target_is_masked_alone_and_a_queued_start_is_cancelled() {
    let node = Booted::with(json!({ "services_masked": ["ctrl-alt-del.target", "late"] }));
    node.add_unit("ctrl-alt-del.target", "Id=reboot.target\n", false);
    node.add_unit("late.service", "", false);
    let job = ("late.service".into(), std::time::Duration::MAX);
    node.system.state().jobs.extend([job]);
    node.joins();
    assert_eq!(node.masked(), ["ctrl-alt-del.target", "late.service"]);
    assert!(node.system.state().jobs.is_empty());
}

#[test]
fn a_bake_masks_and_stops_nothing_and_a_node_that_drops_the_entry_starts_what_is_enabled() {
    let node = node();
    assert_eq!(node.bake().result, Outcome::Ready);
    assert_eq!(running(&node), RUNNING.len());
    node.reboot();
    assert_eq!(step(&node.joins(), STEP).status, Status::Unchanged);
    assert_masked(&node);
    node.system.state().enabled.insert("rpcbind.socket".into());
    node.deliver(json!({}));
    node.joins();
    assert_eq!(running(&node), 1);
}
