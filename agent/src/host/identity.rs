//! Which instance this is. Local files come first, so that a reboot needs no network.

use nodeprep_manifest::{report::Code, rules};

use super::{Endpoints, Root};
use crate::{Failure, Result};

pub(super) fn instance_id(root: &Root, web: Option<&Endpoints>) -> Result<String> {
    let local = usable(root.peek("/sys/devices/virtual/dmi/id/board_asset_tag"))
        .filter(|tag| tag.starts_with("i-"))
        .or_else(|| usable(root.peek("/run/cloud-init/.instance-id")))
        .or_else(|| from_cloud_init(root, "instance_id"));
    let Some(web) = web else { return Ok(local.unwrap_or_else(|| "scratch".into())) };
    local.or_else(|| usable(web.metadata("instance-id").ok())).or_else(|| usable(root.peek("/etc/machine-id"))).ok_or_else(|| {
        Failure::new(
            Code::NoIdentity,
            "neither the firmware, cloud-init, the metadata service nor /etc/machine-id names this instance; enable the metadata service",
        )
    })
}

pub(super) fn region(root: &Root, web: Option<&Endpoints>) -> Option<String> {
    from_cloud_init(root, "region").or_else(|| usable(web?.metadata("placement/region").ok()))
}

/// The value, if it is fit to name a directory.
fn usable(value: Option<String>) -> Option<String> {
    Some(value?.trim().to_owned()).filter(|value| rules::entry_name(value).is_ok())
}

fn from_cloud_init(root: &Root, key: &str) -> Option<String> {
    let data: serde_json::Value = serde_json::from_str(&root.peek("/run/cloud-init/instance-data.json")?).ok()?;
    usable(data["v1"][key].as_str().map(str::to_owned))
}
