//! kubelet's rules for values, and between fields.

use serde_json::json;

use super::{
    checker::{Checker, Outcome::Exit, is_set},
    facts::RULES,
    syntax,
};
use crate::diagnostics::suggest;

const SIGNALS: [&str; 9] = [
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];
/// The sysctls that a pod can have for itself, and how the names of further ones start.
const NAMESPACED: [&str; 10] = [
    "kernel.msg",
    "kernel.msgmax",
    "kernel.msgmnb",
    "kernel.msgmni",
    "kernel.sem",
    "kernel.shm",
    "kernel.shm_rmid_forced",
    "kernel.shmall",
    "kernel.shmmax",
    "kernel.shmmni",
];
const NAMESPACED_PREFIXES: [&str; 2] = ["fs.mqueue.", "net."];
const QUANTITY: &str = "write it like \"500m\" or \"1Gi\"";

pub fn check(checker: &mut Checker) {
    checker.tables();
    checker.unsafe_sysctls();
    checker.amounts();
    checker.evictions();
    checker.images_and_logs();
    checker.shutdown();
    checker.cgroups();
    checker.cgroup_version();
    checker.preloaded_images();
}

impl Checker<'_> {
    fn tables(&mut self) {
        let merged = self.merged;
        for (field, &(least, most)) in &RULES.ranges {
            let unit = if merged.get(field).is_string() {
                " seconds"
            } else {
                ""
            };
            let range = if most.is_finite() {
                format!("from {least} to {most}")
            } else {
                format!("at least {least}")
            };
            let is_outside = self
                .number(field)
                .is_some_and(|number| !(least..=most).contains(&number));
            self.report(
                Exit,
                is_outside,
                &[field],
                format!("`{field}` is out of range"),
                &format!("it must be {range}{unit}"),
            );
        }
        for (field, choices) in &RULES.choices {
            let choices: Vec<_> = choices.iter().map(String::as_str).collect();
            let word = Some(merged.text(field)).filter(|word| !word.is_empty());
            for word in word
                .into_iter()
                .chain(self.items(field))
                .filter(|word| !choices.contains(word))
            {
                self.report(
                    Exit,
                    true,
                    &[field],
                    format!("`{field}` cannot be {word:?}"),
                    &suggest(word, &choices),
                );
            }
            for (key, _) in self
                .entries(field)
                .filter(|(key, _)| !choices.contains(&key.as_str()))
            {
                self.report_entry(
                    Exit,
                    field,
                    key,
                    format!("`{field}` cannot have `{key}`"),
                    &suggest(key, &choices),
                );
            }
        }
        for (field, gate) in &RULES.gates {
            let default = RULES.defaults[field].as_str().and_then(syntax::duration);
            let is_used =
                is_set(merged.get(field)) && (default.is_none() || default != self.number(field));
            let what = format!("`{field}` needs the feature gate `{gate}`");
            let own = format!("featureGates.{gate}");
            self.report(
                Exit,
                is_used && merged.is_off(gate),
                &[field, &own, "featureGates.AllBeta"],
                what,
                &format!("set `{own} = true`"),
            );
        }
        let needs_handler = is_set(merged.get("enableSystemLogQuery"))
            && !is_set(merged.get("enableSystemLogHandler"));
        let what = "`enableSystemLogQuery` needs `enableSystemLogHandler`";
        self.report(
            Exit,
            needs_handler,
            &["enableSystemLogHandler"],
            what,
            "turn both on, or both off",
        );
    }

    fn unsafe_sysctls(&mut self) {
        let field = "allowedUnsafeSysctls";
        for pattern in self.items(field) {
            let dotted = pattern.replace('/', ".");
            let name = dotted.strip_suffix('*').unwrap_or(&dotted);
            let is_plain =
                |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
            self.report(
                Exit,
                !name.chars().all(is_plain) || name.contains("..") || dotted.ends_with('.'),
                &[field],
                format!("{pattern:?} is no pattern for sysctls"),
                "give one name in lower case, which may end in `*`",
            );
            self.report(
                Exit,
                !NAMESPACED.contains(&name) && !NAMESPACED_PREFIXES.iter().any(|start| name.starts_with(start)),
                &[field],
                format!("it takes the sysctl `{pattern}` for the whole node's, so no pod can be allowed to set it"),
                "set it in `[node.sysctl]`",
            );
        }
    }

    fn amounts(&mut self) {
        for field in ["kubeReserved", "systemReserved"] {
            for (key, amount) in self
                .entries(field)
                .filter(|(_, it)| syntax::quantity(it).is_none_or(|it| it < 0.0))
            {
                self.report_entry(
                    Exit,
                    field,
                    key,
                    format!("`{field}.{key}` cannot be {amount:?}"),
                    QUANTITY,
                );
            }
        }
        let field = "containerLogMaxSize";
        let merged = self.merged;
        let is_wrong = is_set(merged.get(field)) && syntax::quantity(merged.text(field)).is_none();
        self.report(
            Exit,
            is_wrong,
            &[field],
            format!("`{field}` is not a quantity"),
            "write it like \"50Mi\"",
        );
        let field = "userNamespaces.idsPerPod";
        self.report(
            Exit,
            self.number(field).is_some_and(|ids| ids % 65536.0 != 0.0),
            &[field],
            format!("`{field}` must be a multiple of 65536"),
            "round it to one",
        );
    }

    fn evictions(&mut self) {
        let merged = self.merged;
        for field in [
            "evictionHard",
            "evictionSoft",
            "evictionMinimumReclaim",
            "evictionSoftGracePeriod",
        ] {
            for (signal, amount) in self.entries(field) {
                let percent = amount
                    .strip_suffix('%')
                    .map(|digits| digits.parse::<f64>().ok());
                let (is_sound, remedy) = match (field, percent) {
                    ("evictionSoftGracePeriod", _) => (
                        syntax::duration(amount).is_some_and(|it| it >= 0.0),
                        "write it like \"90s\"",
                    ),
                    ("evictionMinimumReclaim", Some(percent)) => {
                        (percent.is_some_and(|it| it > 0.0), "use more than 0%")
                    }
                    ("evictionMinimumReclaim", None) => (
                        syntax::quantity(amount).is_some_and(|it| it >= 0.0),
                        QUANTITY,
                    ),
                    (_, Some(percent)) => (
                        percent.is_some_and(|it| (0.0..=100.0).contains(&it)),
                        "use 0% to 100%",
                    ),
                    (_, None) => (
                        syntax::quantity(amount).is_some_and(|it| it > 0.0),
                        "write it like \"200Mi\" or \"5%\"; \"0%\" turns it off",
                    ),
                };
                let is_off = syntax::is_no_threshold(amount);
                if !SIGNALS.contains(&signal.as_str()) {
                    self.report_entry(
                        Exit,
                        field,
                        signal,
                        format!("`{signal}` is no eviction signal"),
                        &suggest(signal, &SIGNALS),
                    );
                } else if !is_sound {
                    self.report_entry(
                        Exit,
                        field,
                        signal,
                        format!("`{field}` cannot be {amount:?} for `{signal}`"),
                        remedy,
                    );
                } else if field == "evictionSoft"
                    && !is_off
                    && merged.get("evictionSoftGracePeriod")[signal].is_null()
                {
                    let what = format!("the soft threshold for `{signal}` has no grace period");
                    self.report_entry(
                        Exit,
                        field,
                        signal,
                        what,
                        "add it to `evictionSoftGracePeriod`",
                    );
                }
            }
        }
    }

    fn images_and_logs(&mut self) {
        let fields @ [high, low] = ["imageGCHighThresholdPercent", "imageGCLowThresholdPercent"];
        if let Some((above, below)) = self.number(high).zip(self.number(low)) {
            let what =
                format!("`{low}` is {below}, and must be less than `{high}`, which is {above}");
            self.report(
                Exit,
                below >= above,
                &fields,
                what,
                "set both; their defaults are 80 and 85",
            );
        }
        let fields @ [most, least] = ["imageMaximumGCAge", "imageMinimumGCAge"];
        let is_less = self
            .number(most)
            .is_some_and(|age| age > 0.0 && Some(age) <= self.number(least));
        let what = format!("`{most}` must be longer than `{least}`");
        self.report(
            Exit,
            is_less,
            &fields,
            what,
            "lengthen it; the minimum is by default 2m",
        );
        let fields @ [serial, parallel] = ["serializeImagePulls", "maxParallelImagePulls"];
        let is_both = is_set(self.merged.get(serial)) && self.number(parallel) > Some(1.0);
        self.report(
            Exit,
            is_both,
            &fields,
            format!("`{serial}` rules out `{parallel}`"),
            "keep one of them",
        );
        let dir = self.merged.text("podLogsDir");
        let is_clean = dir.starts_with('/')
            && dir.is_ascii()
            && dir[1..].split('/').all(|it| !matches!(it, "" | "." | ".."));
        let what = "`podLogsDir` must be an absolute path in ASCII, with no `..` or last `/`";
        self.report(
            Exit,
            !dir.is_empty() && !is_clean,
            &["podLogsDir"],
            what,
            "write it like \"/var/log/pods\"",
        );
    }

    fn cgroup_version(&mut self) {
        let merged = self.merged;
        let image = merged.os.image();
        for (field, needs_v2) in [
            ("failCgroupV1", json!(true)),
            ("memorySwap.swapBehavior", json!("LimitedSwap")),
            ("singleProcessOOMKill", json!(false)),
        ] {
            self.report(
                Exit,
                image.has_cgroup_v1 && *merged.get(field) == needs_v2,
                &[field],
                format!(
                    "`{field} = {needs_v2}` needs cgroup v2, and {} has v1",
                    image.title
                ),
                "remove it, or move to AL2023",
            );
        }
    }

    fn preloaded_images(&mut self) {
        let field = "preloadedImagesVerificationAllowlist";
        let policy = self.merged.text("imagePullCredentialsVerificationPolicy");
        for pattern in self.items(field) {
            self.report(
                Exit,
                policy != "NeverVerifyAllowlistedImages",
                &[field],
                format!("`{field}` needs a policy that reads it"),
                "set `imagePullCredentialsVerificationPolicy = \"NeverVerifyAllowlistedImages\"`",
            );
            let name = pattern.strip_suffix("/*").unwrap_or(pattern);
            let has_tag = pattern
                .rsplit('/')
                .next()
                .is_some_and(|last| last.contains([':', '@']));
            self.report(
                Exit,
                name.is_empty() || name.contains(['*', ' ']) || has_tag,
                &[field],
                format!("{pattern:?} is no pattern for images"),
                "give a name without a tag or digest; it may end in `/*`",
            );
        }
    }

    fn shutdown(&mut self) {
        let fields @ [all, critical] = ["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"];
        let [total, share] = fields.map(|field| self.number(field).unwrap_or(0.0));
        let what = format!("`{critical}` is {share}s, and must fit in `{all}`, which is {total}s");
        self.report(
            Exit,
            share > total,
            &fields,
            what,
            "set both; from 1.34 nodeadm sets them to 30s and 150s",
        );
        for (field, seconds) in [(all, total), (critical, share)] {
            self.report(
                Exit,
                seconds > 0.0 && seconds < 1.0,
                &[field],
                format!("`{field}` is under a second"),
                "use 0s or more than 1s",
            );
        }
        let field = "shutdownGracePeriodByPodPriority";
        let is_both = is_set(self.merged.get(field)) && total + share > 0.0;
        let remedy = format!("set `{all}` and `{critical}` to \"0s\"");
        self.report(
            Exit,
            is_both,
            &[field],
            format!("`{field}` rules out `{all}`, which nodeadm sets from 1.34"),
            &remedy,
        );
    }

    fn cgroups(&mut self) {
        let merged = self.merged;
        let field = "enforceNodeAllocatable";
        let enforced = self.items(field);
        let what = format!("`{field}` has `none` beside something else");
        self.report(
            Exit,
            enforced.contains(&"none") && enforced.len() > 1,
            &[field],
            what,
            "keep one of them",
        );
        self.report(
            Exit,
            enforced.iter().filter(|item| **item == "pods").count() > 1,
            &[field],
            format!("`{field}` has `pods` twice"),
            "keep one of them",
        );
        for (name, amounts, cgroup) in [
            ("system-reserved", "systemReserved", "systemReservedCgroup"),
            ("kube-reserved", "kubeReserved", "kubeReservedCgroup"),
        ] {
            let times = enforced
                .iter()
                .filter(|item| item.starts_with(name))
                .count();
            self.report(
                Exit,
                times > 1,
                &[field],
                format!("`{field}` has `{name}` twice"),
                "keep one of them",
            );
            self.report(
                Exit,
                times > 0 && self.entries(amounts).next().is_none(),
                &[field],
                format!("enforcing `{name}` needs `{amounts}`"),
                "set that, or enforce only `pods`",
            );
            // What Ubuntu's bootstrap sets is not known.
            let what = format!("enforcing `{name}` needs `{cgroup}`, which reserved CPUs rule out");
            self.report(
                Exit,
                times > 0 && merged.get(cgroup) == "",
                &[field],
                what,
                "enforce only `pods`, or name the cgroup",
            );
            let is_both =
                !merged.text("reservedSystemCPUs").is_empty() && !merged.text(cgroup).is_empty();
            self.report(
                Exit,
                is_both,
                &[cgroup],
                format!("`reservedSystemCPUs` rules out `{cgroup}`"),
                "keep one of them",
            );
        }
        let is_enforced =
            enforced.iter().any(|item| *item != "none") && !is_set(merged.get("cgroupsPerQOS"));
        let what = format!("`{field}` needs `cgroupsPerQOS`");
        self.report(
            Exit,
            is_enforced,
            &["cgroupsPerQOS"],
            what,
            &format!("set `{field} = []` too"),
        );
        self.report(
            Exit,
            merged.minor < 32 && enforced.iter().any(|it| it.ends_with("-compressible")),
            &[field],
            "enforcing only what is compressible came with Kubernetes 1.32",
            "leave out `-compressible`",
        );
        let system = merged.text("systemCgroups");
        self.report(
            Exit,
            system == "/" || (!system.is_empty() && merged.text("cgroupRoot").is_empty()),
            &["systemCgroups"],
            "`systemCgroups` needs `cgroupRoot`, and cannot be the root itself",
            "remove it",
        );
        let cpus = merged.text("reservedSystemCPUs");
        let what = format!("{cpus:?} is not a list of CPUs");
        self.report(
            Exit,
            !cpus.is_empty() && !syntax::is_cpu_set(cpus),
            &["reservedSystemCPUs"],
            what,
            "write it like \"0-1,4\"",
        );
    }
}
