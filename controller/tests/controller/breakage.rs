//! The settings of hardening guides that break Kubernetes are named, under whichever key they are written.

use crate::folder::{AMI, Folder};

/// A word of the message, and a line that must get it.
const HARMFUL: &str = r#"
forwarding: node.sysctl."net.ipv4.ip_forward" = 0
forwarding: node.files."/etc/sysctl.d/60.conf".content = "net.ipv4.conf.all.forwarding=0"
forwarding: node.files."/etc/sysctl.conf".settings."net.ipv4.ip_forward" = 0
IPv6: node.sysctl."net.ipv6.conf.all.forwarding" = 0
accept_ra: node.sysctl."net.ipv6.conf.default.accept_ra" = 0
rp_filter: node.sysctl."net.ipv4.conf.all.rp_filter" = 1
rp_filter: node.scripts = [{ name = "a", when = "once", run = "sysctl -w net.ipv4.conf.all.rp_filter=1" }]
firewalld: node.packages = ["firewalld"]
firewalld: node.services = ["firewalld.service"]
denies: node.scripts = [{ name = "a", when = "once", run = "iptables -P INPUT DROP" }]
denies: node.files."/etc/nftables.conf".content = "type filter hook input priority 0; policy drop;"
container-selinux: node.files."/etc/selinux/config".settings.SELINUX = "enforcing"
container-selinux: node.kernel_args = ["enforcing=1"]
fapolicyd: node.packages = ["fapolicyd"]
umask: node.files."/etc/systemd/system/containerd.service.d/a.conf".content = "[Service]\nUMask=0077"
umask: node.files."/etc/systemd/system/kubelet.service".settings.Service.UMask = "0027"
world-writable: node.scripts = [{ name = "a", when = "once", run = "find / -xdev -type f -perm -0002 -exec chmod o-w {} +" }]
auditd: node.files."/etc/audit/auditd.conf".settings.disk_full_action = "HALT"
EFS: node.packages_absent = ["nfs-utils"]
squashfs: defaults = { os = "ubuntu", node.modules.squashfs.blocked = true }
"#;

const HARMLESS: &str = r##"
node.sysctl."net.ipv4.conf.all.rp_filter" = 2
node.sysctl."net.ipv4.ip_forward" = 1
node.files."/etc/sysctl.d/60.conf".content = "# net.ipv4.ip_forward = 0"
node.files."/etc/login.defs".settings.UMASK = "077"
node.packages_absent = ["firewalld"]
node.modules.squashfs.blocked = true
node = { packages = ["container-selinux"], files."/etc/selinux/config".settings.SELINUX = "enforcing" }
node.scripts = [{ name = "a", when = "once", run = "find /home -perm -0002 -exec chmod o-w {} +" }]
"##;

/// All that `validate` says of the third line.
fn findings(line: &str) -> String {
    let folder = Folder::with(&format!("groups.web.ami = '{AMI}'\n{line}"));
    let answer = folder.run("validate --json").json();
    let all = ["errors", "warnings"].into_iter();
    let all = all.flat_map(|kind| answer[kind].as_array().into_iter().flatten());
    all.filter(|finding| finding["line"] == 3)
        .map(|finding| finding["message"].to_string())
        .collect()
}

#[test]
fn each_is_named_at_its_line() {
    let cases = HARMFUL.lines().filter_map(|line| line.split_once(": "));
    let missed: Vec<_> = cases
        .filter(|(word, line)| !findings(line).contains(word))
        .collect();
    assert_eq!(missed, []);
}

#[test]
fn their_harmless_neighbours_are_not() {
    for line in HARMLESS.trim().lines() {
        assert_eq!(findings(line), "", "{line}");
    }
}
