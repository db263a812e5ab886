//! Puts the agent, its unit, the gate and the trusted keys into an image.

use nodeprep_manifest::{keys::PublicKey, text::count};

use crate::{Failure, Plan, Result, action::Action, host::Host, paths, units};

const UNIT: &str = "/etc/systemd/system/nodeprep.service";
/// The link that starts the unit on every boot.
pub const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/nodeprep.service";

/// The drop-in that gates a unit.
pub const GATE: &str = units::GATE;

/// The drop-in that gives the proxy to EKS's own part of the user data, which cloud-init runs.
pub const EKS_PART_PROXY: &str = include_str!("../systemd/eks-part-proxy.conf");

/// The paths of the gate's drop-ins.
pub fn gate_paths() -> [String; 3] {
    units::GATED.map(|unit| units::drop_in(unit, "gate"))
}

/// What installing takes. Nothing is started: the unit runs on the next boot.
pub(crate) fn plan(host: &Host, keys: &[PublicKey]) -> Result<Plan> {
    let root = &host.root;
    let program = std::env::current_exe().and_then(std::fs::read).map_err(Failure::io("read", "the running agent"))?;
    let mut plan = Plan::about(format!("the agent, its unit, the gate and {}", count(keys.len(), "trusted key")));
    // The gate comes first, so that an install that is cut off fails closed.
    for path in gate_paths() {
        plan.own_file(root, &path, Some(GATE.into()))?;
    }
    for key in keys {
        plan.own_file(root, &format!("{}/{}.pub", paths::BAKED_KEYS, key.id()), Some(key.pem()))?;
    }
    let copy = plan.need_file(root, paths::AGENT, program, 0o755)?;
    plan.actions.extend(copy);
    plan.own_file(root, UNIT, Some(units::SERVICE.into()))?;
    if root.read_link(ENABLED).is_none_or(|target| target.as_os_str() != UNIT) {
        plan.push(Action::Link { path: ENABLED.into(), target: UNIT.into() });
    }
    if !plan.actions.is_empty() {
        plan.push(Action::Reload);
    }
    Ok(plan)
}
