//! How much of containerd's file system must stay free, so that kubelet neither collects images nor evicts pods.

use std::path::PathBuf;

use nodeprep_manifest::{Manifest, sections::disks::CONTAINERD_DIR};
use serde_json::Value;

use super::{host::Host, kubelet::Setting};
use crate::{Failure, Result, sys::containerd::Config};

const GC_THRESHOLD: Setting = Setting {
    flag: "--image-gc-high-threshold",
    key: "imageGCHighThresholdPercent",
};
const EVICTIONS: [Setting; 2] = [
    Setting {
        flag: "--eviction-hard",
        key: "evictionHard",
    },
    Setting {
        flag: "--eviction-soft",
        key: "evictionSoft",
    },
];
/// kubelet's default. It leaves as much free as its default for `imagefs.available`.
/// Source: kubernetes/kubelet, `ImageGCHighThresholdPercent` in `config/v1beta1/types.go`.
const USUAL_GC_PERCENT: f64 = 85.0;
/// containerd writes on for a moment after a pull is ended. This is about a second of the fastest disks.
const MOST_MARGIN: f64 = (1u64 << 30) as f64;
const MARGIN_SHARE: f64 = 0.02;

/// The least that a pull leaves free.
pub struct Floor {
    path: PathBuf,
    bytes: u64,
}

impl Floor {
    pub fn of(host: &Host, manifest: &Manifest) -> Result<Self> {
        let config = Config::read(&host.root)?;
        let root = config.main().get(&["root"]).and_then(|it| it.as_str());
        let dir = root.filter(|it| !it.is_empty()).unwrap_or(CONTAINERD_DIR);
        let path = host.root.make_dirs(dir)?;
        let total = host
            .space(&path)
            .map_err(Failure::io("measure", dir))?
            .total as f64;

        let gc_percent = GC_THRESHOLD.value(&host.root, manifest)?;
        let gc_percent = gc_percent.and_then(|it| it.parse().ok());
        let mut bytes = total * (1.0 - gc_percent.unwrap_or(USUAL_GC_PERCENT) / 100.0);
        for setting in EVICTIONS {
            let signals = setting.value(&host.root, manifest)?;
            for amount in signals.iter().flat_map(|it| disk_thresholds(it)) {
                bytes = bytes.max(as_bytes(&amount, total).unwrap_or(0.0));
            }
        }
        bytes += (total * MARGIN_SHARE).min(MOST_MARGIN);
        Ok(Self {
            path,
            bytes: bytes as u64,
        })
    }

    /// Why no more may be pulled, if that is so.
    pub fn objection(&self, host: &Host) -> Option<String> {
        match host.space(&self.path) {
            Ok(space) if space.free > self.bytes => None,
            Ok(_) => Some(format!(
                "it would fill the disk past kubelet's threshold, which needs {} MiB free",
                self.bytes >> 20
            )),
            Err(error) => Some(format!("the disk cannot be measured: {error}")),
        }
    }
}

/// From a flag such as `nodefs.available<10%,memory.available<1Gi`, or the same as a JSON object.
fn disk_thresholds(signals: &str) -> Vec<String> {
    let in_json: Value = serde_json::from_str(signals).unwrap_or_default();
    let mut amounts = Vec::new();
    for signal in ["imagefs.available", "nodefs.available"] {
        let mut in_flag = signals.split(',');
        let amount = in_json[signal]
            .as_str()
            .or_else(|| in_flag.find_map(|it| it.strip_prefix(signal)?.strip_prefix('<')));
        amounts.extend(amount.map(String::from));
    }
    amounts
}

/// `100%` turns a signal off. Source: kubernetes/kubernetes, `pkg/kubelet/eviction/helpers.go`.
fn as_bytes(amount: &str, total: f64) -> Option<f64> {
    if amount == "100%" {
        return None;
    }
    let number = amount.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let unit = match &amount[number.len()..] {
        "%" => total / 100.0,
        "" => 1.0,
        suffix => {
            let power = "KMGTP".find(suffix.get(..1)?.to_uppercase().as_str())? + 1;
            let base: f64 = if suffix.ends_with('i') {
                1024.0
            } else {
                1000.0
            };
            base.powi(power as i32)
        }
    };
    Some(number.parse::<f64>().ok()? * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_read_from_a_flag_or_a_file_in_any_unit() {
        for (signals, wanted) in [
            ("memory.available<9Gi,nodefs.available<2Gi", 2147483648.0),
            (r#"{"imagefs.available":"25%"}"#, 250.0),
            ("imagefs.available<1.5M", 1500000.0),
            ("nodefs.available<7", 7.0),
        ] {
            let [amount] = &disk_thresholds(signals)[..] else {
                panic!("{signals}");
            };
            assert_eq!(as_bytes(amount, 1000.0), Some(wanted), "{signals}");
        }
        assert_eq!(as_bytes("100%", 1000.0), None);
    }
}
