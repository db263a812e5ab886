//! The units and drop-ins of `systemd/`, and where they go.

use crate::{host::Host, paths};

pub const SERVICE: &str = include_str!("../systemd/nodeprep.service");
pub const GATE: &str = include_str!("../systemd/gate.conf");
pub const CONTAINERD_HOOK: &str = include_str!("../systemd/containerd-hook.conf");
pub const KUBELET_HOOK: &str = include_str!("../systemd/kubelet-hook.conf");
const NEEDS_DISK: &str = include_str!("../systemd/needs-disk.conf");

/// Where we keep units and drop-ins.
pub const DIR: &str = "/etc/systemd/system";

pub const CONTAINERD: &str = "containerd.service";
pub const KUBELET: &str = "kubelet.service";
pub const SNAP_KUBELET: &str = "snap.kubelet-eks.daemon.service";
pub const NODEADM_RUN: &str = "nodeadm-run.service";

/// nodeadm-run is gated too, since it would otherwise wait for kubelet without a limit.
pub const GATED: [&str; 3] = [NODEADM_RUN, KUBELET, SNAP_KUBELET];

/// The path of one of our drop-ins. It sorts last, so that no other drop-in can reset it.
pub fn drop_in(unit: &str, purpose: &str) -> String {
    format!("{DIR}/{unit}.d/zz-nodeprep-{purpose}.conf")
}

/// A unit's name as `systemctl` completes it.
pub fn full_name(unit: &str) -> String {
    const KINDS: [&str; 8] = ["service", "socket", "timer", "path", "mount", "automount", "swap", "target"];
    let is_full = unit.rsplit_once('.').is_some_and(|(_, kind)| KINDS.contains(&kind));
    if is_full { unit.into() } else { format!("{unit}.service") }
}

/// A drop-in that calls the agent, pointed at this very program where none is installed.
pub fn hook(host: &Host, text: &str) -> String {
    let elsewhere = std::env::current_exe().ok().filter(|_| host.is_live() && !host.root.exists(paths::AGENT));
    match elsewhere.as_deref().and_then(|path| path.to_str()) {
        Some(path) => text.replace(paths::AGENT, &format!("\"{}\"", path.replace('%', "%%"))),
        None => text.to_owned(),
    }
}

/// A drop-in that holds a service back until `path` is bound.
pub fn needs_disk(path: &str) -> String {
    let mount_unit = path.trim_start_matches('/').replace('-', "\\x2d").replace('/', "-") + ".mount";
    NEEDS_DISK.replace("@PATH@", path).replace("@MOUNT_UNIT@", &mount_unit)
}
