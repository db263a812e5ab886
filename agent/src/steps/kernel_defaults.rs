//! Names the kernel parameters with which kubelet would exit at once, before it does so unseen.

use nodeprep_manifest::{kubelet, report::Code, rules};

use super::{Context, sysctl};
use crate::{Failure, Plan, Result};

/// kubelet's configuration on AL2023, and on the images with `bootstrap.sh`.
const CONFIGS: [&str; 2] = ["/etc/kubernetes/kubelet/config.json", "/etc/kubernetes/kubelet/kubelet-config.json"];

pub(super) fn plan(context: Context) -> Result<Plan> {
    let root = &context.host.root;
    let image_says = |path: &&str| {
        let config = root.peek(path).and_then(|json| serde_json::from_str::<serde_json::Value>(&json).ok());
        config.is_some_and(|config| config["protectKernelDefaults"] == true)
    };
    let protects = || {
        kubelet::protects_kernel_defaults(&context.manifest().kubelet).unwrap_or_else(|| CONFIGS.iter().any(image_says))
    };
    if !context.host.has_systemd() || !protects() {
        return Ok(Plan::default());
    }
    let wrong = |(name, wanted): (&str, &str)| {
        let found = sysctl::get(root, name).filter(|found| found != wanted)?;
        Some((format!("{name}={found}"), format!("\"{name}\" = {wanted}")))
    };
    let (found, remedies): (Vec<_>, Vec<_>) = rules::KERNEL_DEFAULTS.into_iter().filter_map(wrong).unzip();
    if found.is_empty() {
        return Ok(Plan::default());
    }
    let message = format!(
        "kubelet refuses to start with {}; under [node.sysctl], add {}, and keep scripts from undoing it",
        found.join(", "),
        remedies.join(" and ")
    );
    Err(Failure::new(Code::KernelDefaults, message))
}
