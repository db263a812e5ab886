//! What the image's own configuration has cloud-init do.

use nodeprep_manifest::layout::paths;
use serde_json::Value;

use crate::{
    Result,
    sys::{Root, yaml},
};

/// The keys whose modules a step or kubelet may depend on, or collide with.
/// Source: canonical/cloud-init, `cloudinit/config/schemas/schema-cloud-config-v1.json`. `selinux` is Amazon's.
const WORK_KEYS: [&str; 32] = [
    "ansible",
    "bootcmd",
    "ca-certs",
    "ca_certs",
    "chef",
    "disable_ec2_metadata",
    "disk_setup",
    "drivers",
    "fqdn",
    "fs_setup",
    "hostname",
    "lxd",
    "manage_resolv_conf",
    "mcollective",
    "mounts",
    "ntp",
    "package_update",
    "package_upgrade",
    "packages",
    "power_state",
    "puppet",
    "rh_subscription",
    "runcmd",
    "salt_minion",
    "selinux",
    "snap",
    "spacewalk",
    "swap",
    "timezone",
    "wireguard",
    "write_files",
    "yum_repos",
];
/// The folders in `/var/lib/cloud/scripts` from which cloud-init runs an image's own scripts.
const SCRIPT_DIRS: [&str; 4] = ["per-boot", "per-instance", "per-once", "vendor"];

/// One file of its configuration.
pub struct ConfigFile {
    pub path: String,
    /// `None` if it is not plain YAML, as a template is not.
    pub settings: Option<Value>,
}

/// In the order in which a later one wins.
pub fn config_files(root: &Root) -> Result<Vec<ConfigFile>> {
    let mut paths = vec!["/etc/cloud/cloud.cfg".to_owned()];
    for name in root.list("/etc/cloud/cloud.cfg.d")? {
        if name.ends_with(".cfg") {
            paths.push(format!("/etc/cloud/cloud.cfg.d/{name}"));
        }
    }
    let mut files = Vec::new();
    for path in paths {
        if let Some(bytes) = root.read(&path)? {
            let settings = yaml::parse(&bytes);
            files.push(ConfigFile { path, settings });
        }
    }
    Ok(files)
}

/// Whether the image has configuration or scripts of its own for cloud-init to run, or may have.
pub fn has_work(root: &Root) -> Result<bool> {
    for file in config_files(root)? {
        if file.settings.as_ref().is_none_or(asks_for_work) {
            return Ok(true);
        }
    }
    for dir in SCRIPT_DIRS {
        if !root
            .list(&format!("/var/lib/cloud/scripts/{dir}"))?
            .is_empty()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn asks_for_work(settings: &Value) -> bool {
    // Every AL2023 image has this one, and the hand-over looks for its file.
    let is_stock_reboot =
        settings["power_state"]["condition"] == format!("test -f {}", paths::SELINUX_REBOOT);
    WORK_KEYS
        .into_iter()
        .filter(|key| !(is_stock_reboot && *key == "power_state"))
        .any(|key| is_set(&settings[key]))
}

/// Whether a setting is there, and is neither off nor empty.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        // cloud-init reads YAML 1.1, in which these words are false too.
        Value::String(word) => !["no", "off"].contains(&word.to_lowercase().as_str()),
        Value::Number(_) => true,
    }
}
