//! Lets a baked agent start before cloud-init, by reading its files from the user data itself.

use nodeprep_manifest::{layout::paths, text, user_data};

use super::cloud_init;
use crate::{
    Result,
    platform::{Host, stages::Stage},
    sys::{FetchError, yaml},
};

/// Runs just before the agent. Unless the boot holds nothing but nodeprep's and EKS's own, it waits for cloud-init.
pub fn start(host: &Host) -> Result<()> {
    Stage::Network.reach(host)?;
    let has_nodeadm = host.root.exists(paths::NODEADM);
    let is_sealed = host.root.exists(paths::SEALED);

    // The other images have no second stage to overlap with: their bootstrap is the agent's, or comes after it.
    if has_nodeadm && !cloud_init::has_work(&host.root)? {
        if is_sealed {
            // The hook before nodeadm has delivered the files, and nothing else of the user data counts.
            return host.root.touch(paths::EARLY);
        }
        // Without the metadata service, cloud-init may still have the user data from an earlier boot.
        let parts = user_data_parts(host).unwrap_or_default();
        if user_data::are_plain(&parts)
            && !parts.iter().any(may_set_variables)
            && let Some(boothook) = user_data::boothook(&parts)
        {
            deliver(host, boothook)?;
            return host.root.touch(paths::EARLY);
        }
    }

    Stage::Booted.reach(host)?;
    // A sealed image's cloud-init ignores user data, and without nodeadm no other unit reads it.
    if is_sealed && !has_nodeadm {
        deliver_from_user_data(host)?;
    }
    Ok(())
}

/// Writes the files of nodeprep's boothook, if the user data has one.
///
/// A reboot needs no network, and goes on with the files of the boot before. So the metadata service's
/// failure is only noted, for a run that then has no manifest.
pub fn deliver_from_user_data(host: &Host) -> Result<()> {
    let parts = match user_data_parts(host) {
        Ok(parts) => parts,
        Err(error) => {
            let why = error.to_string();
            return host
                .root
                .write(paths::USER_DATA_ERROR, why.as_bytes(), 0o644);
        }
    };
    host.root.remove(paths::USER_DATA_ERROR)?;
    if let Some(boothook) = user_data::boothook(&parts) {
        deliver(host, boothook)?;
    }
    Ok(())
}

/// Writes the files of nodeprep's boothook, as cloud-init would. Nothing of the user data is run.
fn deliver(host: &Host, boothook: &str) -> Result<()> {
    for path in [
        paths::DELIVERED_KEYS,
        paths::FETCH_CA,
        paths::DELIVERED_MANIFEST,
        paths::SETTINGS,
    ] {
        let Some(content) = user_data::delivered(boothook, path) else {
            continue;
        };
        if host.root.peek(path).as_ref() != Some(&content) {
            host.root.write(path, content.as_bytes(), 0o644)?;
        }
    }
    Ok(())
}

/// The parts of the instance's user data. What is not text has none.
fn user_data_parts(host: &Host) -> Result<Vec<(String, String)>, FetchError> {
    let Some(bytes) = host.user_data()? else {
        return Ok(Vec::new());
    };
    Ok(match text::decode(&user_data::unwrapped(&bytes)) {
        Ok(source) => user_data::parts(&source),
        Err(_) => Vec::new(),
    })
}

/// Whether a part is a NodeConfig that gives the units variables, or that cannot be read.
fn may_set_variables((kind, body): &(String, String)) -> bool {
    if kind != user_data::NODE_CONFIG_TYPE {
        return false;
    }
    match yaml::parse(&user_data::unwrapped(body.as_bytes())) {
        Some(config) => cloud_init::is_set(&config["spec"]["instance"]["environment"]),
        None => true,
    }
}
