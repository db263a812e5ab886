//! Settings with which kubelet starts, and that do not do what was most likely meant.

use std::net::IpAddr;

use super::{
    checker::{
        Checker,
        Outcome::{Doubt, Useless},
    },
    syntax,
};

/// It names systemd-resolved's listener, 127.0.0.53.
const STUB_RESOLV_CONF: [&str; 3] = [
    "/run/systemd/resolve/stub-resolv.conf",
    "/var/run/systemd/resolve/stub-resolv.conf",
    "/usr/lib/systemd/resolv.conf",
];
/// Less than this of memory or disk has lost its unit, or has `m` for `Mi`.
const FEWEST_BYTES: f64 = 100_000.0;
/// Whoever reserves this many CPUs has most likely left out the `m`.
const MOST_CPUS: f64 = 50.0;
/// And whoever reserves this much memory has `Gi` for `Mi`.
const MOST_MEMORY: f64 = 100e9;

/// With `has_scripts`, something else than kubelet may register the Node.
pub fn check(checker: &mut Checker, has_scripts: bool) {
    checker.joining(has_scripts);
    checker.thresholds();
    checker.units();
    checker.resolvers();
    checker.identity();
}

/// The number of a percentage.
fn percent(threshold: &str) -> Option<f64> {
    threshold.strip_suffix('%')?.parse().ok()
}

impl Checker<'_> {
    fn joining(&mut self, has_scripts: bool) {
        let merged = self.merged;
        self.report(
            if has_scripts { Doubt } else { Useless },
            merged.get("registerNode") == false,
            &["registerNode"],
            "kubelet would not register its Node, so the machine would never join",
            "remove it, unless a script makes the Node",
        );
        // Source: kubernetes/kubernetes, `initialNode` in `pkg/kubelet/kubelet_node_status.go`.
        self.report(
            Useless,
            merged.get("--cloud-provider") == "",
            &["--cloud-provider"],
            "without a cloud provider, EKS would not give the Node its zone, region and instance type",
            "remove it; the bootstrap passes `--cloud-provider=external`",
        );
    }

    fn thresholds(&mut self) {
        let hard = self.merged.get("evictionHard");
        let hard_of = |signal: &str| {
            hard[signal]
                .as_str()
                .filter(|it| !syntax::is_no_threshold(it))
        };
        for (signal, soft) in self.entries("evictionSoft") {
            let Some(hard) = hard_of(signal).filter(|_| !syntax::is_no_threshold(soft)) else {
                continue;
            };
            let as_amounts = syntax::quantity(soft).zip(syntax::quantity(hard));
            let both = percent(soft).zip(percent(hard)).or(as_amounts);
            if both.is_some_and(|(soft, hard)| soft <= hard) {
                let what = format!(
                    "the soft threshold for `{signal}`, {soft}, is not above the hard one, {hard}, so pods are evicted without its grace period"
                );
                self.report_entry(
                    Doubt,
                    "evictionSoft",
                    signal,
                    what,
                    "raise it, or lower the one in `evictionHard`",
                );
            }
        }
        let field = "imageGCHighThresholdPercent";
        let free = ["nodefs.available", "imagefs.available"]
            .into_iter()
            .filter_map(|signal| percent(hard_of(signal)?));
        let evicts_at = 100.0 - free.fold(0.0, f64::max);
        if let Some(collects_at) = self.number(field) {
            self.report(
                Doubt,
                // 100 turns the collection off.
                collects_at > evicts_at && collects_at < 100.0,
                &[field],
                format!("the disk is under pressure when it is {evicts_at}% full, before images are collected at {collects_at}%"),
                "lower it, or the disk's threshold in `evictionHard`",
            );
        }
    }

    fn units(&mut self) {
        let is_tiny =
            |amount: &str| syntax::quantity(amount).is_some_and(|it| it > 0.0 && it < FEWEST_BYTES);
        let remedy = "give it a unit, like \"500Mi\"; `m` means thousandths";
        for field in [
            "kubeReserved",
            "systemReserved",
            "evictionHard",
            "evictionSoft",
        ] {
            for (key, amount) in self.entries(field) {
                let is_bytes = [
                    "memory",
                    "ephemeral-storage",
                    "memory.available",
                    "nodefs.available",
                    "imagefs.available",
                ]
                .contains(&key.as_str());
                if is_bytes && is_tiny(amount) {
                    let what =
                        format!("{amount:?} of `{key}` is next to nothing, since it counts bytes");
                    self.report_entry(Doubt, field, key, what, remedy);
                }
                if key.starts_with("memory") && syntax::quantity(amount) >= Some(MOST_MEMORY) {
                    let what = format!(
                        "this keeps {amount} of memory from pods, and kubelet exits on a node that has less"
                    );
                    self.report_entry(Doubt, field, key, what, "check its unit");
                }
                if key == "cpu" && syntax::quantity(amount) >= Some(MOST_CPUS) {
                    let what = format!(
                        "this reserves {amount} whole CPUs, and kubelet exits on a node that has fewer"
                    );
                    self.report_entry(
                        Doubt,
                        field,
                        key,
                        what,
                        "for thousandths, write it like \"100m\"",
                    );
                }
            }
        }
        let field = "containerLogMaxSize";
        let what = format!("`{field}` is next to nothing, since it counts bytes");
        self.report(
            Doubt,
            is_tiny(self.merged.text(field)),
            &[field],
            what,
            remedy,
        );
    }

    fn resolvers(&mut self) {
        let merged = self.merged;
        let file = merged.text("resolvConf");
        let is_link_to_stub = file == "/etc/resolv.conf" && merged.os.image().has_stub_resolver;
        self.report(
            Doubt,
            STUB_RESOLV_CONF.contains(&file) || is_link_to_stub,
            &["resolvConf"],
            format!("{file} names a loopback address, which in a pod is the pod itself, so CoreDNS would forward to itself"),
            "use \"/run/systemd/resolve/resolv.conf\"",
        );
        for field in ["clusterDNS", "--cluster-dns"] {
            for server in self.items(field) {
                self.report(
                Doubt,
                !server.parse::<IpAddr>().is_ok_and(|it| !it.is_loopback()),
                &[field],
                format!("pods cannot ask {server:?} for names"),
                "give the IP address of the cluster's DNS service, or of a cache that pods can reach",
            );
            }
        }
    }

    fn identity(&mut self) {
        let merged = self.merged;
        for field in ["--hostname-override", "--node-ip", "providerID"] {
            self.report(
                Doubt,
                !matches!(merged.text(field), "" | "0.0.0.0" | "::"),
                &[field],
                format!("every node of the group would have this `{field}`, where the bootstrap gives each its own"),
                "remove it",
            );
        }
        let address = merged.text("address");
        self.report(
            Doubt,
            address.parse::<IpAddr>().is_ok_and(|it| !it.is_unspecified()),
            &["address"],
            format!("kubelet would listen only on {address}, and the control plane asks for logs at each node's own address"),
            "remove it",
        );
        self.report(
            Doubt,
            merged.os.image().has_eks_settings && !matches!(merged.text("cgroupDriver"), "" | "systemd"),
            &["cgroupDriver"],
            "the image's containerd leaves cgroups to systemd, so kubelet either ignores this or starts no pod",
            "remove it",
        );
        self.report(
            Doubt,
            merged.get("authentication.anonymous.enabled") == true && merged.text("authorization.mode") == "AlwaysAllow",
            &["authorization.mode"],
            "with anonymous requests too, whoever reaches kubelet's port can run commands in every pod",
            "use `Webhook`",
        );
    }
}
