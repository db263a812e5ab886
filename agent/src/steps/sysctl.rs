//! Sets kernel parameters.
//!
//! A file in `sysctl.d` can lose to the image's `/etc/sysctl.conf`, so each boot also writes
//! `/proc/sys` and reads it back.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{
    layout::{HEADER, paths},
    report::Code,
    section::Section,
    sections::sysctl::{self, FILE},
    text::count,
};

use crate::{
    Failure, Result,
    engine::{
        Action, Bake, Context, Declaration, Plan, Resource, Spec, Step, UnderPods,
        actions::{Mark, display},
    },
    platform::Host,
    sys::{Access, FileState, kernel},
};

/// EKS's image reserves ports of its own, so the manifest's are added to them.
/// Source: awslabs/amazon-eks-ami, `templates/al2023/runtime/rootfs/etc/sysctl.d/67-eks-reserved-ports.conf`.
const RESERVED_PORTS: &str = "net.ipv4.ip_local_reserved_ports";

pub struct Sysctl<'a> {
    pub spec: Spec<'a>,
    pub section: sysctl::Sysctl<'a>,
}

pub struct Facts {
    file: FileState,
    /// The running kernel's value of each parameter, if there is such a kernel and parameter.
    values: Vec<Option<String>>,
    /// Where updates can drop a parameter: the file of the values from before ours, and those values.
    originals: Option<(String, BTreeMap<String, String>)>,
}

impl Step for Sysctl<'_> {
    type Facts = Facts;

    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::Modules, Resource::FileEdits],
            provides: &[Resource::Sysctl],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named("sysctl")
        }
        .owning(self.section.claims(self.spec.image()), &[])
    }

    fn observe(&self, host: &Host) -> Result<Facts> {
        let read = |name: &String| {
            let path = sysctl::path(name);
            if self.spec.is_baking || !host.is_booted() || !host.root.exists(&path) {
                return Ok(None);
            }
            // Such as `vm.drop_caches`, which can only be written.
            let message =
                format!("{name} cannot be read back, so it cannot be proven; set it from a script");
            kernel::get(&host.root, &path)
                .map(Some)
                .ok_or(Failure::new(Code::NotProven, message))
        };
        let mut originals = None;
        if self.spec.manifest.live.is_some() && host.is_booted() && !self.spec.is_baking {
            let path = format!(
                "{}/{}",
                host.instance_state()?,
                paths::names::SYSCTL_ORIGINALS
            );
            let values = host
                .root
                .read_text(&path)?
                .and_then(|json| serde_json::from_str(&json).ok());
            originals = Some((path, values.unwrap_or_default()));
        }
        Ok(Facts {
            originals,
            file: host.root.observe(FILE)?,
            values: self.section.0.keys().map(read).collect::<Result<_>>()?,
        })
    }

    fn decide(&self, facts: Facts) -> Result<Plan> {
        let wanted = self.section.0;
        let mut plan = Plan::default();
        if let Some((path, before)) = facts.originals {
            let mut originals = before.clone();
            for (name, value) in originals.extract_if(.., |name, _| !wanted.contains_key(name)) {
                plan.push(Set { name, value });
            }
            for (name, found) in wanted.keys().zip(&facts.values) {
                if let Some(found) = found {
                    originals.entry(name.clone()).or_insert(found.clone());
                }
            }
            if originals != before {
                plan.push(Mark::Note(path, serde_json::json!(originals).to_string()));
            }
        }
        if wanted.is_empty() {
            plan.file(&facts.file, None);
            return Ok(plan);
        }
        plan.summary = count(wanted.len(), "kernel parameter");
        let lasting = wanted.iter().filter(|(name, _)| *name != RESERVED_PORTS);
        let mut lines = String::new();
        for (name, value) in lasting {
            let line = format!("{name} = {value}");
            if !facts.file.has_line(&line) {
                plan.differs(name, format!("not so in {FILE}"));
            }
            lines += &format!("{line}\n");
        }
        plan.file(&facts.file, Some(&format!("{HEADER}{lines}")));
        if self.spec.is_baking {
            return Ok(plan);
        }
        for ((name, value), found) in wanted.iter().zip(facts.values) {
            match &found {
                Some(found) if is_satisfied(name, value, found) => continue,
                Some(found) => plan.differs(name, shown(found)),
                None => plan.differs(name, "this kernel has no such parameter"),
            }
            let value = match found {
                Some(found) if name == RESERVED_PORTS && !found.is_empty() => {
                    format!("{found},{value}")
                }
                _ => value.clone(),
            };
            plan.push(Set {
                name: name.clone(),
                value,
            });
        }
        Ok(plan)
    }
}

struct Set {
    name: String,
    value: String,
}

display!(Set, |Self { name, value }| "set {name} = {value}");

impl Action for Set {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let root = &context.host.root;
        let path = sysctl::path(&self.name);
        if !root.exists(&path) {
            let remedy = "check its spelling, or load its module in `[node.modules]`";
            return Err(Failure::new(
                Code::WrongImage,
                format!("this kernel has no {}; {remedy}", self.name),
            ));
        }
        kernel::set(root, &path, &self.name, &self.value)
    }

    fn access(&self) -> Access {
        Access::Booted
    }
}

/// Numbers are shown. Text may be a key, as that of `net.ipv4.tcp_fastopen_key` is.
fn shown(found: &str) -> String {
    let words: Vec<&str> = found.split_whitespace().collect();
    if !words.is_empty() && words.iter().all(|word| word.parse::<i128>().is_ok()) {
        words.join(" ")
    } else {
        "another value".into()
    }
}

fn is_satisfied(name: &str, wanted: &str, found: &str) -> bool {
    if name == RESERVED_PORTS {
        return ports(wanted)
            .zip(ports(found))
            .is_some_and(|(wanted, found)| wanted.is_subset(&found));
    }
    let words = |text: &str| {
        text.split_whitespace()
            .map(kernel::as_kernel_reads)
            .collect::<Vec<_>>()
    };
    let wanted = words(wanted);
    let found = words(found);
    // Writing the first numbers of a vector leaves the others as they are. Text is replaced whole.
    let is_vector = found.iter().all(|word| word.parse::<i128>().is_ok());
    if is_vector {
        found.starts_with(&wanted)
    } else {
        found == wanted
    }
}

/// The ports of a list like `80,8000-8010`.
fn ports(list: &str) -> Option<BTreeSet<u16>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.trim().parse::<u16>().ok()?..=last.trim().parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list
        .split(',')
        .filter(|item| !item.is_empty())
        .map(range)
        .collect();
    Some(ranges?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::{RESERVED_PORTS, is_satisfied};

    #[test]
    fn a_value_counts_as_the_kernel_prints_it() {
        assert!(is_satisfied(
            "net.ipv4.tcp_rmem",
            "4096 87380  0x10",
            "4096\t87380\t16"
        ));
        assert!(!is_satisfied("vm.swappiness", "1", "10"));
        assert!(is_satisfied(RESERVED_PORTS, "81,82", "80-83,10250"));
        assert!(!is_satisfied(RESERVED_PORTS, "81,84", "80-83"));
    }

    #[test]
    fn only_the_given_fields_of_a_vector_are_compared() {
        assert!(is_satisfied("kernel.printk", "3", "3\t4\t1\t7"));
        assert!(is_satisfied(
            "kernel.sem",
            "250 32000",
            "250\t32000\t500\t32000"
        ));
        assert!(!is_satisfied("kernel.printk", "3 5", "3\t4\t1\t7"));
        assert!(!is_satisfied("kernel.printk", "3 4 1 7 9", "3\t4\t1\t7"));
        assert!(!is_satisfied(
            "kernel.core_pattern",
            "|/bin/dump",
            "|/bin/dump %p"
        ));
    }
}
