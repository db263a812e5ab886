//! Signed updates, and what someone can do who writes to the store or to the Node.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nodeprep_agent::running;
use nodeprep_manifest::{
    Manifest,
    envelope::Envelope,
    keys::SigningKey,
    layout::paths,
    proof::State,
    report::Code,
    update::{self, Package, REQUEST, Update},
};
use serde_json::{Value, json};

use super::{
    Booted, cluster,
    running::{MAP_COUNT, TODAY},
};
use crate::node::{MANIFEST, READY, ca, key, mirror};

fn manifest(motd: &str, more: Value) -> Manifest {
    let mut fields = json!({
        "version": 1, "cluster": "prod", "group": "general", "os": "al2023", "region": "eu-south-1", "live": "https://store.test",
        "files": {
            "/etc/motd": { "source": { "text": motd }, "mode": 0o644 },
            "/etc/token": { "source": { "secret": "ssm:/token" }, "mode": 0o600 },
        },
    });
    for (section, entries) in more.as_object().unwrap() {
        match entries.as_object() {
            Some(entries) => entries
                .iter()
                .for_each(|(name, entry)| fields[section][name] = entry.clone()),
            None => fields[section] = entries.clone(),
        }
    }
    serde_json::from_value(fields).unwrap()
}

fn plain(motd: &str) -> Manifest {
    manifest(motd, json!({}))
}

fn large() -> Manifest {
    let sysctl = json!({ "vm.max_map_count": "262144" });
    manifest(
        "new",
        json!({ "certs": { "corp": ca() }, "mirrors": mirror()["mirrors"], "sysctl": sysctl }),
    )
}

pub fn signed(
    serial: u64,
    manifest: &Manifest,
    key: &SigningKey,
    edit: impl FnOnce(&mut Update),
) -> Package {
    let mut update = Update {
        cluster: "prod".into(),
        group: "general".into(),
        base: plain("").base().digest(),
        serial,
        previous: None,
        manifest: manifest.digest(),
        trust: vec![key.public().pem()],
        replaces: vec![key.public().id()],
        undoes: None,
        is_held: false,
    };
    edit(&mut update);
    let (update, manifest) = (
        update.unsigned().signed(key).unwrap(),
        Envelope::sign(manifest.payload(), key).unwrap(),
    );
    Package {
        chain: Vec::new(),
        update,
        manifest,
    }
}

fn trusts(from: &[&SigningKey], to: &[&SigningKey]) -> impl FnOnce(&mut Update) + use<> {
    let [from, to] = [from, to].map(|keys| Vec::from_iter(keys.iter().map(|key| key.public())));
    move |update| {
        (update.replaces, update.trust) =
            (update::ids(&from), to.iter().map(|key| key.pem()).collect())
    }
}

impl Booted {
    fn live() -> Self {
        let node = Self::with(json!({})).in_cluster();
        node.write(
            MANIFEST,
            &Envelope::sign(plain("").base().payload(), &node.key)
                .unwrap()
                .to_json(),
        );
        node
    }

    /// One that has joined with update 10.
    fn updated_once() -> Self {
        let node = Self::live();
        node.put(None, &signed(10, &plain("old"), &node.key, |_| {}));
        node.joins();
        node
    }

    fn put(&self, serial: Option<u64>, package: &Package) {
        let place = update::address(&plain("").base(), serial).unwrap();
        self.system
            .state()
            .store
            .insert(place.to_string(), package.to_text());
    }

    fn ask(&self, serial: u64, package: &Package) {
        self.put(Some(serial), package);
        self.system.state().cluster.node["metadata"]["annotations"][REQUEST] =
            serial.to_string().into();
    }

    /// The code of its refusal, if any.
    fn offer(&self, serial: u64, package: &Package) -> Option<String> {
        self.ask(serial, package);
        running::poll(&self.host(), TODAY).unwrap();
        self.record().refused.map(|refused| refused.code)
    }

    fn has_values(&self, [motd, token, map_count]: [&str; 3]) -> bool {
        [
            self.read("/etc/motd"),
            self.read("/etc/token"),
            self.read(MAP_COUNT).trim().into(),
        ] == [motd, token, map_count]
    }
}

const OLD: [&str; 3] = ["old", "robot:opensesame", "65530"];
const NEW: [&str; 3] = ["new", "robot:rotated", "262144"];

#[test]
fn a_new_node_without_an_update_stays_out() {
    Booted::live().fails("verify", Code::FetchFailed);
}

#[test]
fn an_update_is_applied_with_new_secrets_and_outlives_a_reboot_without_the_network() {
    let (node, next) = (Booted::updated_once(), large());
    node.system.state().secret = Some(NEW[1]);
    assert_eq!(node.offer(11, &signed(11, &next, &node.key, |_| {})), None);
    assert!(node.has_values(NEW));
    assert_eq!(
        (node.record().update, node.record().manifest),
        (Some(11), Some(next.digest()))
    );
    assert_eq!(
        node.system.state().cluster.node["metadata"]["labels"]["nodeprep/manifest"],
        next.digest().short()
    );
    assert_eq!(
        node.calls("systemctl restart --job-mode=ignore-requirements containerd"),
        1
    );
    node.reboot();
    node.system.state().calls.clear();
    assert_eq!(node.joins().manifest, Some(next.digest()));
    assert_eq!(node.calls("GET https") + node.calls("POST https"), 0);
    // A parameter that is dropped gets the image's value back.
    assert_eq!(
        node.offer(12, &signed(12, &plain("old"), &node.key, |_| {})),
        None
    );
    assert!(node.has_values(["old", NEW[1], OLD[2]]));
}

#[test]
fn nothing_is_taken_but_a_newer_update_signed_for_this_group() {
    let node = Booted::updated_once();
    let (own, evil) = (&node.key, plain("evil"));
    let script = json!({ "scripts": [super::script("a", "touch $ROOT/ran", json!({}))] });
    let swapped = Package {
        manifest: signed(1, &evil, own, |_| {}).manifest,
        ..signed(16, &plain("good"), own, |_| {})
    };
    let as_update = Package {
        update: swapped.manifest.clone(),
        ..swapped.clone()
    };
    for (serial, package, code) in [
        (9, signed(9, &evil, own, |_| {}), Code::NotNewer),
        (11, signed(10, &evil, own, |_| {}), Code::NotNewer),
        (12, signed(12, &evil, &key(), |_| {}), Code::UntrustedSigner),
        (
            13,
            signed(13, &evil, own, |it| it.group = "other".into()),
            Code::WrongGroup,
        ),
        (
            14,
            signed(14, &evil, own, |it| it.cluster = "other".into()),
            Code::WrongCluster,
        ),
        (
            15,
            signed(15, &manifest("evil", script), own, |_| {}),
            Code::WrongBase,
        ),
        (16, swapped, Code::WrongDigest),
        (17, as_update, Code::BadEnvelope),
        (
            18,
            signed(
                18,
                &manifest("evil", json!({ "expires": "2025-01-01" })),
                own,
                |_| {},
            ),
            Code::Expired,
        ),
        (u64::MAX, signed(19, &evil, own, |_| {}), Code::BadEnvelope),
    ] {
        assert_eq!(
            node.offer(serial, &package),
            Some(code.to_string()),
            "{serial}"
        );
        assert!(node.has_values(OLD) && !node.has("/ran"));
    }
    // Nor does the store's update for new nodes move it, and no refusal has used up a serial.
    node.put(None, &signed(9, &evil, own, |_| {}));
    node.reboot();
    node.joins();
    assert!(node.has_values(OLD));
    assert_eq!(
        node.offer(11, &signed(11, &plain("old"), own, |_| {})),
        None
    );
}

#[test]
fn a_node_goes_back_from_an_update_that_fails_or_cuts_it_off_and_does_not_try_it_again() {
    let sysctl = json!({ "vm.max_map_count": "262144" });
    let cuts_off = json!({ "sysctl": sysctl, "files": { cluster::CA: { "source": { "text": "wrong" }, "mode": 0o644 } } });
    for (more, code) in [
        (cuts_off, Code::ApiUnreachable),
        (json!({ "sysctl": { "vm.none": "1" } }), Code::WrongImage),
    ] {
        let node = Booted::updated_once();
        node.system.state().secret = Some(NEW[1]);
        let bad = signed(12, &manifest("new", more), &node.key, |_| {});
        assert_eq!(node.offer(12, &bad), Some(code.to_string()));
        assert!(node.has_values(OLD) && node.has(READY));
        assert_eq!(
            (
                node.record().update,
                node.record().steps_in(State::Drifted).len()
            ),
            (Some(10), 0)
        );
        assert_eq!(
            node.offer(11, &signed(11, &large(), &node.key, |_| {})),
            Some(Code::NotNewer.to_string())
        );
        assert_eq!(node.offer(12, &bad), Some(Code::NotNewer.to_string()));
    }
}

#[test]
fn killed_at_any_call_the_node_ends_wholly_old_or_wholly_new() {
    let (next, mut endings) = (large(), [0, 0]);
    for (calls, reboots) in (0..).flat_map(|calls| [(calls, false), (calls, true)]) {
        let node = Booted::updated_once();
        node.ask(11, &signed(11, &next, &node.key, |_| {}));
        let mut state = node.system.state();
        (state.calls, state.dies_at, state.secret) = (Vec::new(), Some(calls), Some(NEW[1]));
        drop(state);
        if catch_unwind(AssertUnwindSafe(|| {
            running::poll(&node.host(), TODAY).unwrap()
        }))
        .is_ok()
        {
            break;
        }
        node.system.state().dies_at = None;
        if reboots {
            node.reboot();
            node.joins();
        }
        running::poll(&node.host(), TODAY).unwrap();
        let record = node.watch();
        let is_new = record.update == Some(11);
        assert!(
            node.has_values(if is_new { NEW } else { OLD }),
            "{calls} {record:?}"
        );
        assert_eq!(
            (
                record.steps_in(State::Drifted).len(),
                record.refused.is_none()
            ),
            (0, is_new),
            "{calls}"
        );
        endings[usize::from(is_new)] += 1;
    }
    assert!(endings.iter().all(|count| *count > 5), "{endings:?}");
}

#[test]
fn keys_rotate_for_running_and_new_nodes_and_a_dropped_key_stays_dropped() {
    let (node, new) = (Booted::updated_once(), &key());
    let old = &node.key;
    let added = signed(11, &plain("old"), old, trusts(&[old], &[old, new]));
    let switched = signed(12, &plain("old"), new, trusts(&[old, new], &[old, new]));
    let dropped = signed(13, &plain("new"), new, trusts(&[old, new], &[new]));
    for (serial, package) in [(11, &added), (12, &switched), (13, &dropped)] {
        assert_eq!(node.offer(serial, package), None);
    }
    let leaked = Package {
        chain: vec![switched.update.clone()],
        ..signed(14, &plain("evil"), old, |_| {})
    };
    for _ in 0..2 {
        assert_eq!(
            node.offer(14, &leaked),
            Some(Code::UntrustedSigner.to_string())
        );
        node.reboot();
        node.joins();
        assert_eq!(node.read("/etc/motd"), "new");
    }

    let launched = |signer: &SigningKey, path: &str, package: &Package| {
        let node = Booted::live();
        node.write(
            MANIFEST,
            &Envelope::sign(plain("").base().payload(), signer)
                .unwrap()
                .to_json(),
        );
        node.write(path, &signer.public().pem());
        node.put(None, package);
        node.run().joined.is_some()
    };
    let (latest, delivered) = (
        Package {
            chain: vec![added.update],
            ..dropped
        },
        "/etc/nodeprep/signers.pub",
    );
    assert!(launched(old, delivered, &latest) && launched(new, delivered, &latest));
    assert!(!launched(new, delivered, &leaked));
    assert!(!launched(old, "/etc/nodeprep/trust.d/old.pub", &latest));
}

#[test]
fn a_node_says_whether_kubelet_still_has_the_old_proxy_password() {
    let proxy = json!({ "https": "http://proxy:3128", "credentials": "ssm:/login" });
    let proxied = manifest("old", json!({ "proxy": proxy }));
    let base = proxied.base();
    let node = Booted::with(json!({})).in_cluster();
    let envelope = Envelope::sign(base.payload(), &node.key).unwrap();
    node.write(MANIFEST, &envelope.to_json());
    let store = |place: Option<u64>, serial: u64| {
        let package = signed(serial, &proxied, &node.key, |it| it.base = base.digest());
        let place = update::address(&base, place).unwrap().to_string();
        node.system.state().store.insert(place, package.to_text());
    };
    let start_kubelet = || {
        let environment = node.read(paths::PROXY_ENV).replace('"', "");
        node.write("/proc/42/environ", &environment.replace('\n', "\0"));
    };
    let poll = || {
        running::poll(&node.host(), TODAY).unwrap();
        node.record().has_old_proxy_password
    };
    store(None, 10);
    node.joins();
    assert_eq!(poll(), None, "kubelet's environment cannot be read");
    start_kubelet();
    assert_eq!(poll(), Some(false));

    node.system.state().secret = Some("robot:rotated");
    store(Some(11), 11);
    node.system.state().cluster.node["metadata"]["annotations"][REQUEST] = "11".into();
    assert_eq!((poll(), node.record().update), (Some(true), Some(11)));
    start_kubelet();
    assert_eq!(poll(), Some(false));
}
