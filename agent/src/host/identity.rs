//! Which instance this is. Local files come first, so that a reboot needs no network.

use std::time::Duration;

use nodeprep_manifest::{report::Code, rules};

use super::Root;
use crate::{Failure, Result};

/// The service is on the instance's own host: it answers in milliseconds or not at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const METADATA_ATTEMPTS: usize = 3;
/// An id or a region is a few dozen bytes, and a token not many more.
const METADATA_BYTES: usize = 4096;

pub(super) fn instance_id(root: &Root, metadata_url: Option<&str>) -> Result<String> {
    let local = usable(root.peek("/sys/devices/virtual/dmi/id/board_asset_tag"))
        .filter(|tag| tag.starts_with("i-"))
        .or_else(|| usable(root.peek("/run/cloud-init/.instance-id")))
        .or_else(|| from_cloud_init(root, "instance_id"));
    let Some(url) = metadata_url else { return Ok(local.unwrap_or_else(|| "scratch".into())) };
    local.or_else(|| from_metadata(url, "instance-id")).or_else(|| usable(root.peek("/etc/machine-id"))).ok_or_else(|| {
        Failure::new(
            Code::NoIdentity,
            "neither the firmware, cloud-init, the metadata service nor /etc/machine-id names this instance; enable the metadata service",
        )
    })
}

pub(super) fn region(root: &Root, metadata_url: Option<&str>) -> Option<String> {
    from_cloud_init(root, "region").or_else(|| from_metadata(metadata_url?, "placement/region"))
}

/// The value, if it is fit to name a directory.
fn usable(value: Option<String>) -> Option<String> {
    Some(value?.trim().to_owned()).filter(|value| rules::entry_name(value).is_ok())
}

fn from_cloud_init(root: &Root, key: &str) -> Option<String> {
    let data: serde_json::Value = serde_json::from_str(&root.peek("/run/cloud-init/instance-data.json")?).ok()?;
    usable(data["v1"][key].as_str().map(str::to_owned))
}

/// Asks IMDSv2, never through a proxy.
fn from_metadata(url: &str, item: &str) -> Option<String> {
    let url = url.trim_end_matches('/');
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(METADATA_TIMEOUT)
        .build()
        .ok()?;
    let ask = || async {
        let token =
            body(client.put(format!("{url}/latest/api/token")).header("X-aws-ec2-metadata-token-ttl-seconds", "60"))
                .await?;
        body(client.get(format!("{url}/latest/meta-data/{item}")).header("X-aws-ec2-metadata-token", token.trim()))
            .await
    };
    usable((0..METADATA_ATTEMPTS).find_map(|_| runtime.block_on(ask())))
}

async fn body(request: reqwest::RequestBuilder) -> Option<String> {
    let mut response = request.send().await.ok().filter(|response| response.status().is_success())?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.ok()? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > METADATA_BYTES {
            return None;
        }
    }
    String::from_utf8(bytes).ok()
}
