//! Sets kernel parameters.
//!
//! A file in `sysctl.d` can lose to the image's `/etc/sysctl.conf`, so each boot also writes
//! `/proc/sys` and reads it back.

use std::{collections::BTreeSet, fs};

use nodeprep_manifest::{report::Code, text::count};

use super::Context;
use crate::{Failure, Plan, Result, action::Action, host::Root};

const FILE: &str = "/etc/sysctl.d/99-zz-nodeprep.conf";
/// EKS's image reserves ports of its own, so the manifest's are added to them.
const RESERVED_PORTS: &str = "net.ipv4.ip_local_reserved_ports";

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, wanted) = (context.host, &context.manifest().sysctl);
    let mut plan = Plan::about(if wanted.is_empty() { String::new() } else { count(wanted.len(), "kernel parameter") });
    let lines =
        wanted.iter().filter(|(name, _)| *name != RESERVED_PORTS).map(|(name, value)| format!("{name} = {value}\n"));
    let file = (!wanted.is_empty()).then(|| super::HEADER.to_owned() + &lines.collect::<String>());
    plan.own_file(&host.root, FILE, file)?;
    for (name, value) in wanted.iter().filter(|_| !context.is_baking) {
        let found = if host.has_systemd() { get(&host.root, name) } else { None };
        let value = match found {
            Some(found) if is_satisfied(name, value, &found) => continue,
            Some(found) if name == RESERVED_PORTS && !found.is_empty() => format!("{found},{value}"),
            // Such as `vm.drop_caches`, which can only be written.
            None if host.has_systemd() && host.root.exists(&path(name)) => {
                let message = format!("{name} cannot be read back, so it cannot be proven; set it from a script");
                return Err(Failure::new(Code::NotProven, message));
            }
            _ => value.clone(),
        };
        plan.push(Action::Tune(name.clone(), value));
    }
    Ok(plan)
}

fn path(name: &str) -> String {
    let swapped: String = name
        .chars()
        .map(|c| {
            if c == '.' {
                '/'
            } else if c == '/' {
                '.'
            } else {
                c
            }
        })
        .collect();
    format!("/proc/sys/{swapped}")
}

/// The running kernel's value.
pub(super) fn get(root: &Root, name: &str) -> Option<String> {
    Some(root.peek(&path(name))?.trim().into())
}

pub(crate) fn set(root: &Root, name: &str, value: &str) -> Result<()> {
    if !root.exists(&path(name)) {
        let message = format!("this kernel has no {name}; check its spelling, or load its module in `[node.modules]`");
        return Err(Failure::new(Code::WrongImage, message));
    }
    fs::write(root.resolve(&path(name))?, format!("{value}\n")).map_err(|error| {
        Failure::new(Code::Io, format!("the kernel refuses {name} = {value}: {error}; check the value"))
    })
}

fn is_satisfied(name: &str, wanted: &str, found: &str) -> bool {
    if name == RESERVED_PORTS {
        return ports(wanted).zip(ports(found)).is_some_and(|(wanted, found)| wanted.is_subset(&found));
    }
    let words = |text: &str| text.split_whitespace().map(as_kernel_reads).collect::<Vec<_>>();
    words(wanted) == words(found)
}

/// A number in decimal, however it was written; any other word as it is.
pub(super) fn as_kernel_reads(word: &str) -> String {
    let number = match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 }),
    };
    number.map_or_else(|_| word.into(), |number| number.to_string())
}

/// The ports of a list like `80,8000-8010`.
fn ports(list: &str) -> Option<BTreeSet<u16>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.trim().parse::<u16>().ok()?..=last.trim().parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.split(',').filter(|item| !item.is_empty()).map(range).collect();
    Some(ranges?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::{RESERVED_PORTS, is_satisfied, path};

    #[test]
    fn a_value_counts_as_the_kernel_prints_it() {
        assert!(is_satisfied("net.ipv4.tcp_rmem", "4096 87380  0x10", "4096\t87380\t16"));
        assert!(!is_satisfied("vm.swappiness", "1", "10"));
        assert!(is_satisfied(RESERVED_PORTS, "81,82", "80-83,10250"));
        assert!(!is_satisfied(RESERVED_PORTS, "81,84", "80-83"));
        assert_eq!(path("net.ipv4.conf.eth0/100.rp_filter"), "/proc/sys/net/ipv4/conf/eth0.100/rp_filter");
    }
}
