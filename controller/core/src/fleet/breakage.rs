//! Warns of the settings of hardening guides that break a Kubernetes node, under whichever key they are written.

use std::{collections::BTreeMap, sync::LazyLock};

use nodeprep_manifest::{Manifest, Problem, Source};
use regex_lite::Regex;

use super::{field::Field, keys::NodeKeys};
use crate::diagnostics::{Diagnostics, Place};

const EXEMPT: &str = "leave it out; hardening guides exempt Kubernetes nodes";

/// What a line of text is part of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// A file, a script, a kernel parameter or a kernel argument.
    Text,
    Package,
    AbsentPackage,
    Service,
    BlockedModule,
}

struct Rule {
    origin: Origin,
    /// It is matched against one line, in any case. A file's line has the file's path and a space before it.
    pattern: &'static str,
    applies: fn(&Manifest) -> bool,
    what: &'static str,
    remedy: &'static str,
}

const fn rule(origin: Origin, pattern: &'static str, what: &'static str) -> Rule {
    Rule {
        origin,
        pattern,
        applies: |_| true,
        what,
        remedy: EXEMPT,
    }
}

const FIREWALLD: &str = "firewalld fights kube-proxy's rules, and blocks kubelet's port 10250";
const FAPOLICYD: &str = "under fapolicyd, image pulls and containers fail, and no log says why";

/// Sources: the exceptions of awslabs/security-hardened-amis-for-eks; aws/amazon-vpc-cni-k8s, issues 212 and 1464;
/// awslabs/amazon-eks-ami, issues 1855 and 2006; linux-application-whitelisting/fapolicyd, issue 310;
/// rancher/rke2, issue 4313; auditd.conf(5).
const RULES: [Rule; 16] = [
    rule(
        Origin::Text,
        r#"net[./]ipv4[./](ip_forward|conf[./](all|default)[./]forwarding)\s*=\s*["']?0\b"#,
        "without forwarding, pods have no network",
    ),
    rule(
        Origin::Text,
        r#"net[./]ipv6[./]conf[./](all|default)[./]forwarding\s*=\s*["']?0\b"#,
        "without IPv6 forwarding, the pods of an IPv6 cluster have no network",
    ),
    rule(
        Origin::Text,
        r#"net[./]ipv6[./]conf[./]\S+[./]accept_ra\s*=\s*["']?0\b"#,
        "with `accept_ra` off, a node of an IPv6 cluster may lose its route",
    ),
    Rule {
        remedy: "set it to 2, which is loose, or leave it out",
        ..rule(
            Origin::Text,
            r#"net[./]ipv4[./]conf[./]\S+[./]rp_filter\s*=\s*["']?1\b"#,
            "a strict `rp_filter` makes Services unreachable from a node with several interfaces",
        )
    },
    rule(Origin::Package, r"^firewalld(-\d|=|$)", FIREWALLD),
    rule(Origin::Service, r"^firewalld(\.service)?$", FIREWALLD),
    rule(
        Origin::Text,
        r"systemctl\s.*\b(enable|start)\s.*\bfirewalld\b",
        FIREWALLD,
    ),
    Rule {
        remedy: "filter with security groups and network policies",
        ..rule(
            Origin::Text,
            r"(-P\s+|--policy\s+|:)(INPUT|FORWARD|OUTPUT)\s+DROP\b|\bpolicy\s+drop\b|ufw\s+default\s+(deny|reject)",
            "a firewall that denies by default blocks the pods' traffic, and kubelet's port 10250",
        )
    },
    Rule {
        applies: |manifest| {
            let mut packages = manifest.packages.iter();
            !packages.any(|entry| entry.starts_with("container-selinux"))
        },
        remedy: "add `container-selinux` to `packages`, also if the image has it, or stay permissive",
        ..rule(
            Origin::Text,
            r#"\bSELINUX\s*=\s*["']?enforcing|\bsetenforce\s+(1|enforcing)|\benforcing=1\b"#,
            "with SELinux enforcing and no `container-selinux`, nodeadm fails",
        )
    },
    rule(Origin::Package, r"^fapolicyd(-\d|=|$)", FAPOLICYD),
    rule(Origin::Service, r"^fapolicyd(\.service)?$", FAPOLICYD),
    Rule {
        remedy: "keep the daemons at 022; a umask for logins does no harm",
        ..rule(
            Origin::Text,
            r"(/systemd/|/sysconfig/init).*\bumask[\s=]+0?0?[0-7][0-7]7\b",
            "under this umask for daemons, containers that are not root cannot read their own files",
        )
    },
    Rule {
        remedy: "prune /var/lib/containerd and /var/lib/kubelet, or only look, with `checks`",
        ..rule(
            Origin::Text,
            r"\bfind\s+/(var(/lib)?/?)?\s+(-xdev\s+|-mount\s+)?(-type\s+\w\s+)?(\\\(\s+)?(-perm\s+[-/](0*[0-7]{0,2}2|o[+=]w)|-nouser|-nogroup).*\b(chmod|chown|chgrp|rm|delete)\b",
            "to fix world-writable or unowned files everywhere changes the files of containerd's images",
        )
    },
    Rule {
        remedy: "use `rotate` or `syslog`, and ship the log elsewhere",
        ..rule(
            Origin::Text,
            r"\b(space_left|admin_space_left|disk_full|disk_error)_action\s*=\s*(halt|single)\b",
            "auditd would then stop the node, and its pods, when the disk fills",
        )
    },
    Rule {
        remedy: "keep it, unless no pod uses EFS or NFS",
        ..rule(
            Origin::AbsentPackage,
            r"^nfs-(utils|common)$",
            "without the NFS client, pods may not be able to mount EFS",
        )
    },
    Rule {
        applies: |manifest| manifest.os.image().has_snaps,
        ..rule(
            Origin::BlockedModule,
            r"^squashfs$",
            "this image runs kubelet as a snap, which needs `squashfs`",
        )
    },
];

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile = |rule: &Rule| Regex::new(&format!("(?i){}", rule.pattern));
    let all: Result<_, _> = RULES.iter().map(compile).collect();
    all.expect("the rules' patterns are valid")
});

/// Remembers which rules match at each place, since many groups inherit the same entries.
#[derive(Default)]
pub struct Breakage(BTreeMap<(Place, Origin), Vec<usize>>);

impl Breakage {
    pub fn check(&mut self, node: Field<NodeKeys>, manifest: &Manifest, found: &mut Diagnostics) {
        let mut look = |origin: Origin, at: Place, prefix: &str, text: &str| {
            let matching = self.0.entry((at, origin));
            for &index in matching
                .or_insert_with(|| rules_in(origin, prefix, text))
                .iter()
            {
                let rule = &RULES[index];
                if (rule.applies)(manifest) {
                    found.warn(at, Problem::new(rule.what, rule.remedy));
                }
            }
        };
        let lists = [
            (Origin::Package, node.packages()),
            (Origin::AbsentPackage, node.packages_absent()),
            (Origin::Service, node.services()),
            (Origin::Text, node.kernel_args()),
        ];
        for (origin, list) in lists {
            for (text, at) in list.texts() {
                look(origin, at, "", text);
            }
        }
        for (name, entry) in node.modules().entries() {
            if entry.blocked().value() {
                look(Origin::BlockedModule, entry.at(), "", name);
            }
        }
        for (name, entry) in node.sysctl().entries() {
            let line = format!("{name} = {}", entry.get().unwrap_or_default());
            look(Origin::Text, entry.at(), "", &line);
        }
        for (path, entry) in node.files().entries() {
            let source = manifest.files.get(path).map(|file| &file.source);
            if let Some(Source::Text(text)) = source {
                let at = entry.content().place().unwrap_or(entry.file().at());
                look(Origin::Text, at, path, text);
            }
            let top = entry.settings().given().into_iter();
            let top = top.flat_map(|settings| settings.raw_entries());
            for (name, setting) in top.flat_map(|it| it.1.raw_entries().chain([it])) {
                if let Some(value) = setting.as_word() {
                    look(Origin::Text, setting.at, path, &format!("{name} = {value}"));
                }
            }
        }
        for entry in node.scripts().items() {
            let mut scripts = manifest.scripts.iter();
            if let Some(script) = scripts.find(|it| Some(&*it.name) == entry.name().text()) {
                let at = entry.run().place().unwrap_or(entry.file().at());
                look(Origin::Text, at, "", &script.run);
            }
        }
    }
}

/// The places in [`RULES`] of those that match a line of `text` which is no comment.
fn rules_in(origin: Origin, prefix: &str, text: &str) -> Vec<usize> {
    let mut matching = Vec::new();
    for line in text.lines().map(str::trim) {
        if line.starts_with(['#', ';']) || !may_match(origin, line) {
            continue;
        }
        let line = format!("{prefix} {line}");
        for (index, rule) in RULES.iter().enumerate() {
            if rule.origin == origin && PATTERNS[index].is_match(line.trim_start()) {
                matching.push(index);
            }
        }
    }
    matching
}

/// Spares the patterns nearly every line of a large file.
fn may_match(origin: Origin, line: &str) -> bool {
    const WORDS: [&str; 10] = [
        "net.",
        "net/",
        "firewalld",
        "drop",
        "ufw",
        "enforc",
        "umask",
        "find",
        "_action",
        "policy",
    ];
    match origin {
        Origin::Text => {
            let line = line.to_lowercase();
            WORDS.iter().any(|word| line.contains(word))
        }
        Origin::Package | Origin::AbsentPackage | Origin::Service | Origin::BlockedModule => true,
    }
}
