//! How a manifest splits into its base and what running nodes can take.

use nodeprep_manifest::{LiveSection, Manifest, Script, sections::packages};
use serde_json::{Value, json};

fn manifest(sections: &[LiveSection], more: Value) -> Manifest {
    let mut fields = json!({
        "version": 1, "cluster": "prod", "group": "web", "os": "al2023",
        "live": "s3://corp/nodes", "live_sections": sections,
    });
    let more = more.as_object().unwrap().clone();
    fields.as_object_mut().unwrap().extend(more);
    serde_json::from_value(fields).unwrap()
}

/// A name in capitals is that of a live script.
fn scripts(names: &str) -> Value {
    let script = |name: char| {
        json!({
            "name": name.to_ascii_lowercase(), "run": "true", "check": "true", "when": "once",
            "timeout_seconds": 5, "live": name.is_uppercase(),
        })
    };
    json!({ "scripts": names.chars().map(script).collect::<Vec<_>>() })
}

fn everything() -> Value {
    json!({
        "modules": { "sctp": { "blocked": true } }, "packages": ["aide"], "services": ["aide"],
        "package_files": { "sensor": {} }, "images": { "r.test/a:1": {} },
        "watch": { "every_seconds": 60, "on_drift": "repair" },
        "packages_absent": ["telnet"], "services_masked": ["rpcbind"], "mount_options": { "/dev/shm": ["nodev"] },
        "file_edits": { "/etc/crontab": { "mode": 0o600 } }, "checks": { "a": { "run": "true", "timeout_seconds": 5 } },
    })
}

#[test]
fn a_base_that_names_no_section_pins_them_all() {
    let whole = manifest(&[], everything());
    assert_eq!(whole.base(), whole);
    assert!(
        !String::from_utf8(whole.payload())
            .unwrap()
            .contains("live_sections")
    );
}

#[test]
fn a_base_lacks_the_sections_that_it_names() {
    let whole = manifest(LiveSection::ALL, everything());
    assert_eq!(whole.base(), manifest(LiveSection::ALL, json!({})));
    assert_eq!(whole.base().with_live_part_of(&whole), whole);
    assert_ne!(whole.base().digest(), manifest(&[], json!({})).digest());
}

#[test]
fn live_scripts_keep_their_places_among_the_pinned_ones() {
    for (own, other, wanted) in [
        ("aBc", "", "ac"),
        ("ac", "XaBcY", "XaBcY"),
        ("aBc", "cDa", "acD"),
        ("aB", "Az", "a"),
        ("aB", "ab", "aB"),
    ] {
        let [own, other, wanted] =
            [own, other, wanted].map(|names| manifest(LiveSection::ALL, scripts(names)));
        let mixed = own.with_live_part_of(&other);
        assert_eq!(mixed, wanted);
        assert_eq!(mixed.base(), own.base());
    }
}

#[test]
fn a_live_script_differs_from_a_pinned_one_with_other_text() {
    let live = manifest(LiveSection::ALL, scripts("A"));
    let mut pinned = manifest(&[], scripts("a"));
    assert!(live.has_live_part_of(&pinned));
    pinned.scripts[0].run = "false".into();
    assert!(!live.has_live_part_of(&pinned));
}

#[test]
fn the_kernel_kubelet_and_containerd_stay_in_the_base() {
    let pinned = "kernel kernel-6.1.115 kernel.x86_64 kernel6.12 kernel6.18-6.18.2-1.amzn2023 kubelet=1.33.0-1.1 \
        containerd containerd-2.1.4 containerd.io containerd:amd64 linux-image-6.8.0-1-aws linux-aws linux-aws-6.8";
    let live = "kernel-devel kernel6.12-devel kernel-livepatch-6.1.1-1 kernel-modules-extra containerd-stress runc \
        linux-aws-headers-6.8 kubelet-helper";
    for entry in pinned.split(' ') {
        assert!(packages::needs_new_node(entry), "{entry}");
    }
    for entry in live.split(' ') {
        assert!(!packages::needs_new_node(entry), "{entry}");
    }
    let sections =
        json!({ "packages": ["a", "kernel", "b"], "package_files": { "containerd": {}, "c": {} } });
    let whole = manifest(LiveSection::ALL, sections);
    let base = json!({ "packages": ["kernel"], "package_files": { "containerd": {} } });
    assert_eq!(whole.base(), manifest(LiveSection::ALL, base));
    assert_eq!(whole.base().with_live_part_of(&whole), whole);
}

#[test]
fn a_script_names_a_file_by_its_path_or_its_folder() {
    let names = |run: &str| {
        let fields = json!({ "name": "a", "run": run, "when": "once", "timeout_seconds": 5 });
        let script: Script = serde_json::from_value(fields).unwrap();
        script.names_file("/opt/vendor/a.rpm")
    };
    for run in [
        "rpm -U /opt/vendor/a.rpm",
        "rpm -U '/opt/vendor/a.rpm';",
        "tool --file=/opt/vendor/a.rpm",
        "tool -f/opt/vendor/a.rpm",
        "curl file:///opt/vendor/a.rpm",
        "cat $ROOT/opt/vendor/a.rpm",
        "rpm -U /opt/vendor/*.rpm",
        "rpm -U /opt/vendor/a-$VERSION.rpm",
        "cd /opt/vendor\nrpm -U a.rpm",
        "cd /opt/vendor/",
    ] {
        assert!(names(run), "{run}");
    }
    for run in [
        "rpm -U /opt/vendor/b.rpm",
        "rpm -U /opt/vendor/a.rpm.old",
        "rpm -U /mnt/opt/vendor/a.rpm",
        "ls /opt/vendors /opt/vendor/bin/*",
    ] {
        assert!(!names(run), "{run}");
    }
}

#[test]
fn a_live_script_needs_a_check_and_may_neither_reboot_nor_be_baked() {
    for (key, value, what) in [
        ("check", json!(null), "has no `check`"),
        ("reboot", json!(true), "would reboot"),
        ("phase", json!("bake"), "belongs to the image"),
    ] {
        let mut fields = scripts("A");
        fields["scripts"][0][key] = value;
        let problems = manifest(LiveSection::ALL, fields).problems();
        assert!(problems.iter().any(|it| it.what.contains(what)), "{key}");
    }
}
