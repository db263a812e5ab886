//! The rules of kubelet's CPU, topology and memory managers, which it checks only as it builds them.
//!
//! Source: kubernetes/kubernetes, `pkg/kubelet/cm`.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::image::Join;
use serde_json::Value;

use super::{
    checker::{
        Checker,
        Outcome::{Doubt, Exit},
    },
    facts::{NAMES, NameKind, RULES, Stage},
    syntax,
};
use crate::diagnostics::suggest;

const CPU_OPTIONS: &str = "cpuManagerPolicyOptions";
const TOPOLOGY_OPTIONS: &str = "topologyManagerPolicyOptions";
const MAX_NUMA_NODES: &str = "max-allowable-numa-nodes";
/// The CPU manager's options that rule each other out.
const RIVALS: [[&str; 2]; 4] = [
    ["distribute-cpus-across-cores", "full-pcpus-only"],
    [
        "distribute-cpus-across-cores",
        "distribute-cpus-across-numa",
    ],
    [
        "prefer-align-cpus-by-uncorecache",
        "distribute-cpus-across-cores",
    ],
    [
        "prefer-align-cpus-by-uncorecache",
        "distribute-cpus-across-numa",
    ],
];

const MEBIBYTE: f64 = 1_048_576.0;
/// Amazon's bootstraps reserve this much memory for kubelet, and more for each pod that the node can take.
///
/// Source: awslabs/amazon-eks-ami, `nodeadm/internal/kubelet/config.go`.
const BASE_MIB: f64 = 255.0;
const MIB_PER_POD: f64 = 11.0;
const SUM: &str =
    "`kubeReserved.memory`, `systemReserved.memory` and the `memory.available` of `evictionHard`";

pub fn check(checker: &mut Checker) {
    checker.cpu_manager();
    checker.topology_manager();
    checker.reserved_memory();
    checker.quality_of_service();
}

impl Checker<'_> {
    fn cpu_manager(&mut self) {
        let merged = self.merged;
        if merged.text("cpuManagerPolicy") != "static" {
            self.report(
                Exit,
                self.entries(CPU_OPTIONS).next().is_some(),
                &[CPU_OPTIONS],
                format!("only the CPU manager's `static` policy takes `{CPU_OPTIONS}`"),
                "set `cpuManagerPolicy = \"static\"`",
            );
            return;
        }
        let reserves = |field: &str| {
            let amount = merged.get(field)["cpu"].as_str();
            amount.is_some_and(|amount| syntax::quantity(amount) != Some(0.0))
        };
        let has_reserved = reserves("kubeReserved")
            || reserves("systemReserved")
            || !merged.text("reservedSystemCPUs").is_empty();
        self.report(
            Exit,
            !has_reserved,
            &["kubeReserved.cpu", "kubeReserved"],
            "the CPU manager's `static` policy needs reserved CPU, and this takes away the bootstrap's",
            "give it a `cpu` above 0, or set `reservedSystemCPUs`",
        );

        self.policy_options(CPU_OPTIONS, "CPUManagerPolicy");
        let is_on = |name: &str| {
            let text = merged.get(CPU_OPTIONS)[name].as_str();
            text.and_then(syntax::boolean) == Some(true)
        };
        for [one, other] in RIVALS {
            if is_on(one) && is_on(other) {
                let what = format!("`{one}` rules out `{other}`");
                self.report_entry(Exit, CPU_OPTIONS, one, what, "keep one of them");
            }
        }
        if is_on("align-by-socket") && merged.text("topologyManagerPolicy") == "single-numa-node" {
            let what = "`align-by-socket` rules out the topology manager's `single-numa-node`";
            self.report_entry(
                Exit,
                CPU_OPTIONS,
                "align-by-socket",
                what.into(),
                "keep one of them",
            );
        }
    }

    fn topology_manager(&mut self) {
        // Without a policy it does not read its options.
        if !matches!(self.merged.text("topologyManagerPolicy"), "" | "none") {
            self.policy_options(TOPOLOGY_OPTIONS, "TopologyManagerPolicy");
        }
    }

    /// `gates` is how the names of the gates for its alpha and beta options start.
    fn policy_options(&mut self, field: &str, gates: &str) {
        let merged = self.merged;
        let options = &RULES.options[field];
        let is_certain =
            !merged.is_version_known || NAMES.read_for(NameKind::Flag).contains(&merged.minor);
        for (name, value) in self.entries(field) {
            let stage = options.get(name).and_then(|it| it.stage_on(merged.minor));
            let gate = match stage {
                Some(Stage::Alpha) => Some(format!("{gates}AlphaOptions")),
                Some(Stage::Beta) => Some(format!("{gates}BetaOptions")),
                Some(Stage::Stable) => None,
                None => {
                    let known = options
                        .iter()
                        .filter(|(_, it)| it.stage_on(merged.minor).is_some());
                    let known: Vec<&str> = known.map(|(name, _)| name.as_str()).collect();
                    if is_certain {
                        let what = format!("`{field}` cannot have `{name}`");
                        self.report_entry(Exit, field, name, what, &suggest(name, &known));
                    } else {
                        let what = format!(
                            "nodeprep does not know whether kubelet 1.{} has the option `{name}`",
                            merged.minor
                        );
                        self.report_entry(Doubt, field, name, what, &suggest(name, &known));
                    }
                    continue;
                }
            };
            if let Some(gate) = gate.filter(|gate| merged.is_off(gate)) {
                let what = format!("`{name}` needs the feature gate `{gate}`");
                let remedy = format!("set `featureGates.{gate} = true`");
                if is_certain {
                    self.report_entry(Exit, field, name, what, &remedy);
                } else {
                    self.report_entry(
                        Doubt,
                        field,
                        name,
                        format!("{what}, unless it has matured since"),
                        &remedy,
                    );
                }
            }
            let (is_sound, remedy) = if name == MAX_NUMA_NODES {
                (
                    value.parse::<i64>().is_ok_and(|count| count >= 8),
                    "give a number of at least 8",
                )
            } else {
                (
                    syntax::boolean(value).is_some(),
                    "write \"true\" or \"false\"",
                )
            };
            if !is_sound {
                self.report_entry(
                    Exit,
                    field,
                    name,
                    format!("`{name}` cannot be {value:?}"),
                    remedy,
                );
            }
        }
    }

    fn reserved_memory(&mut self) {
        let merged = self.merged;
        let field = "reservedMemory";
        let reservations = merged.get(field).as_array().map_or(&[][..], Vec::as_slice);
        let totals = match totals(reservations) {
            Ok(totals) => totals,
            Err(what) => {
                let remedy = "write it like `[{ numaNode = 0, limits.memory = \"1Gi\" }]`, or as a flag like `0:memory=1Gi`";
                return self.report(Exit, true, &[field], what, remedy);
            }
        };
        // Bottlerocket has a setting of its own for it, which only `raw` gives.
        let is_elsewhere = match merged.os.image().join {
            Join::Settings => true,
            Join::Nodeadm | Join::BootstrapSh => false,
        };
        if merged.text("memoryManagerPolicy") != "Static" || is_elsewhere {
            return;
        }
        let Some(&total) = totals.get("memory") else {
            return self.report(
                Exit,
                true,
                &[field, "memoryManagerPolicy"],
                "the memory manager's `Static` policy needs `memory` in `reservedMemory`",
                &format!("set that to the sum of {SUM}"),
            );
        };
        self.report(
            Exit,
            reservations
                .iter()
                .any(|it| it["numaNode"].as_f64() < Some(0.0) && !it["numaNode"].is_null()),
            &[field],
            "no NUMA node has a negative number",
            "the first is 0",
        );
        self.report(
            Exit,
            totals.len() > 1,
            &[field],
            "`reservedMemory` must match the other reservations, and those have no huge pages",
            "reserve only `memory`",
        );
        self.memory_sum(total);
    }

    /// The memory manager wants exactly what the other settings keep from pods.
    fn memory_sum(&mut self, total: f64) {
        let merged = self.merged;
        let fields = ["reservedMemory"];
        let amount = |value: &Value| value.as_str().and_then(syntax::quantity).unwrap_or(0.0);
        let mut expected = amount(&merged.get("systemReserved")["memory"]);
        if merged.get("--experimental-allocatable-ignore-eviction") != true {
            let threshold = &merged.get("evictionHard")["memory.available"];
            if threshold
                .as_str()
                .is_some_and(|it| it.ends_with('%') && !syntax::is_no_threshold(it))
            {
                let what = "with a percentage in `evictionHard`, `reservedMemory` can be right for only one size of memory, and kubelet exits on any other";
                return self.report(
                    Doubt,
                    true,
                    &fields,
                    what,
                    "give `memory.available` as an amount",
                );
            }
            expected += amount(threshold);
        }
        let is_bootstraps = !merged.get("kubeReserved.memory").is_null()
            && merged.source("kubeReserved.memory").is_none();
        if !is_bootstraps {
            expected += amount(merged.get("kubeReserved.memory"));
        } else if let Some(pods) = merged.pods_reserved_for {
            expected += (BASE_MIB + MIB_PER_POD * f64::from(pods)) * MEBIBYTE;
        } else {
            let remedy = format!("set `kubeReserved.memory`, and make this the sum of {SUM}");
            let pods = ((total - expected) / MEBIBYTE - BASE_MIB) / MIB_PER_POD;
            if merged.os.image().has_eks_settings && (pods < 1.0 || pods.fract() != 0.0) {
                let what = "`reservedMemory` must match the other reservations, and on no instance type does the bootstrap's `kubeReserved.memory` give this sum";
                return self.report(Exit, true, &fields, what, &remedy);
            }
            let what = "`reservedMemory` must match the other reservations or kubelet exits, and the bootstrap's `kubeReserved.memory` differs by instance type";
            return self.report(Doubt, true, &fields, what, &remedy);
        }
        self.report(
            Exit,
            total != expected,
            &fields,
            format!(
                "`reservedMemory` adds up to {}, and must be {}",
                written(total),
                written(expected)
            ),
            &format!("make it the sum of {SUM}"),
        );
    }

    fn quality_of_service(&mut self) {
        let field = "qosReserved";
        for (resource, share) in self.entries(field) {
            let percent = share
                .strip_suffix('%')
                .and_then(|it| it.parse::<i64>().ok());
            if resource != "memory" || percent.is_none_or(|it| !(0..=100).contains(&it)) {
                let what = format!("`{field}` takes only a percentage of `memory`");
                self.report_entry(
                    Exit,
                    field,
                    resource,
                    what,
                    "write it like `memory = \"50%\"`",
                );
            }
        }
    }
}

/// The bytes of each kind of memory, over all NUMA nodes. The error is what kubelet refuses under any policy.
fn totals(reservations: &[Value]) -> Result<BTreeMap<&str, f64>, String> {
    let mut totals = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for reservation in reservations {
        let node = reservation["numaNode"].as_i64().unwrap_or(0);
        let limits = &reservation["limits"];
        if !limits.is_null() && !limits.is_object() {
            return Err("the `limits` of `reservedMemory` must be a table".into());
        }
        for (kind, limit) in limits.as_object().into_iter().flatten() {
            if kind != "memory" && !kind.starts_with("hugepages-") {
                return Err(format!("`reservedMemory` cannot limit `{kind}`"));
            }
            let bytes = limit.as_f64().or_else(|| syntax::quantity(limit.as_str()?));
            let Some(bytes) = bytes.filter(|bytes| *bytes != 0.0) else {
                return Err(format!("`reservedMemory` cannot have {limit} of `{kind}`"));
            };
            if !seen.insert((node, kind)) {
                return Err(format!(
                    "`reservedMemory` has `{kind}` twice for the NUMA node {node}"
                ));
            }
            *totals.entry(kind.as_str()).or_default() += bytes;
        }
    }
    Ok(totals)
}

fn written(bytes: f64) -> String {
    if bytes % MEBIBYTE == 0.0 {
        format!("{}Mi", bytes / MEBIBYTE)
    } else {
        bytes.to_string()
    }
}
