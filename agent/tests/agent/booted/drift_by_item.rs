//! The Node's record names the items that differ, and so proves the others.

use std::collections::BTreeSet;

use nodeprep_manifest::{
    Manifest,
    proof::{MAX_BYTES, Record, State},
    sections::{modules, sysctl},
};
use serde_json::{Value, json};

use super::{Booted, running::MAP_COUNT};
use crate::node::ca;

const FASTOPEN_KEY: &str = "/proc/sys/net/ipv4/tcp_fastopen_key";

fn fields() -> Value {
    json!({
        "sysctl": { "vm.max_map_count": "262144", "net.ipv4.tcp_fastopen_key": "0-0" },
        "modules": { "sctp": { "blocked": true }, "dccp": { "blocked": true } },
        "mirrors": {
            "Docker.io": { "endpoints": ["https://mirror.corp"] },
            "quay.io": { "endpoints": ["https://mirror.corp"] },
        },
        "hugepages": { "2Mi": 4, "1Gi": 0 },
        "services": ["aide", "auditd"],
        "certs": { "one": ca(), "two": ca() },
    })
}

fn joined() -> Booted {
    let node = Booted::with(fields());
    node.write(FASTOPEN_KEY, "0-0\n");
    node.joins();
    let node = node.in_cluster();
    assert!(node.watch().differs.is_empty());
    node
}

/// Each as `step/item: observed`. Every one is an item of the manifest's.
fn differences(record: &Record) -> Vec<String> {
    let mut manifest = json!({ "version": 1, "cluster": "prod", "group": "web", "os": "al2023" });
    nodeprep_manifest::json::merge(&mut manifest, &fields());
    let manifest: Manifest = serde_json::from_value(manifest).unwrap();
    let items = manifest.items().into_iter();
    let items: BTreeSet<_> = items.map(|item| (item.step, item.name)).collect();
    let mut all = Vec::new();
    for (step, differing) in &record.differs {
        for (item, observed) in differing {
            assert!(items.contains(&(step.clone(), item.clone())), "{item}");
            all.push(format!("{step}/{item}: {observed}"));
        }
    }
    all
}

#[test]
fn one_change_names_one_item_and_no_text_that_may_be_a_secret() {
    let node = joined();
    node.write(FASTOPEN_KEY, "5ec2e7-5ec2e7\n");
    let without_dccp = node.read(modules::SETTINGS).replace("blacklist dccp\n", "");
    node.write(modules::SETTINGS, &without_dccp);
    node.remove("/etc/containerd/certs.d/docker.io/hosts.toml");
    node.write(
        "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
        "1\n",
    );
    node.system.state().enabled.remove("aide");
    let anchors = node
        .path("/etc/pki/ca-trust/source/anchors")
        .read_dir()
        .unwrap();
    for anchor in anchors.map(Result::unwrap) {
        if anchor
            .file_name()
            .to_string_lossy()
            .starts_with("nodeprep-two")
        {
            std::fs::remove_file(anchor.path()).unwrap();
        }
    }
    assert_eq!(
        differences(&node.watch()),
        [
            "certs/two: its file is missing or changed",
            "hugepages/2Mi: 1 pages",
            "mirrors/Docker.io: its files are missing or changed",
            &format!("modules/dccp: not so in {}", modules::SETTINGS),
            "services/aide: not enabled",
            "sysctl/net.ipv4.tcp_fastopen_key: another value",
        ]
    );
}

#[test]
fn what_bears_on_every_item_leaves_none_proven() {
    let node = joined();
    node.remove(sysctl::FILE);
    node.write(MAP_COUNT, "1\n");
    node.remove("/etc/containerd/certs.d/quay.io/hosts.toml");
    node.remove(&nodeprep_manifest::layout::units::drop_in(
        "containerd.service",
        "mirrors",
    ));
    let record = node.watch();
    assert_eq!(record.steps_in(State::Drifted), ["mirrors", "sysctl"]);
    assert_eq!(
        differences(&record),
        [
            &format!(
                "sysctl/net.ipv4.tcp_fastopen_key: not so in {}",
                sysctl::FILE
            ),
            "sysctl/vm.max_map_count: 1",
        ]
    );
}

#[test]
fn a_record_with_much_drift_is_shortened_and_proves_no_more_for_it() {
    for (count, length, kept) in [(3, 5000, 3), (100, 100, 100), (1000, 10, 0)] {
        let mut record = Record::default();
        let items = (0..count).map(|n| (format!("/etc/file-{n}"), "é".repeat(length)));
        record.differs.insert("files".into(), items.collect());
        let one = [("vm.swappiness".into(), "60".into())];
        record.differs.insert("sysctl".into(), one.into());
        record.shorten();
        assert!(json!(record).to_string().len() < MAX_BYTES);
        assert_eq!(record.differs.get("files").map_or(0, |it| it.len()), kept);
        assert_eq!(record.differs["sysctl"].len(), 1);
    }
}
