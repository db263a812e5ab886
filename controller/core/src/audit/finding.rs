//! One machine's verdict, from its own record.

use nodeprep_manifest::{
    Manifest,
    proof::{self, Record, State},
};

use super::{Expected, Verdict};
use crate::inventory::Host;

/// For clocks that differ, and a check that takes its time.
const GRACE_SECONDS: i64 = 300;

/// A verdict, and why it is not "proven".
pub struct Finding {
    pub verdict: Verdict,
    pub detail: String,
    /// Whether the record is a recent check of the file's manifest, and so can prove a control.
    pub is_evidence: bool,
}

impl Verdict {
    fn since(self, detail: impl Into<String>) -> Finding {
        Finding {
            verdict: self,
            detail: detail.into(),
            is_evidence: false,
        }
    }

    fn by_evidence(self, detail: impl Into<String>) -> Finding {
        Finding {
            is_evidence: true,
            ..self.since(detail)
        }
    }
}

/// `expected` is absent if the fleet file does not have the machine's group.
pub fn of(host: &Host, record: Option<&Record>, expected: Option<&Expected>, now: i64) -> Finding {
    if host.node.is_none() {
        return Verdict::Stale.since("it has not joined; see `nodeprep diagnose`");
    }
    match record {
        Some(record) => with_exposure(by_record(record, expected, now), record),
        None => by_label(host, expected),
    }
}

/// Whatever its steps say, a node that has a blocked module is not proven.
fn with_exposure(finding: Finding, record: &Record) -> Finding {
    if record.exposed.is_empty() {
        return finding;
    }
    let exposure = format!("still exposed by the module {}", record.exposed.join(", "));
    let (verdict, detail) = match finding.verdict {
        Verdict::Proven => (Verdict::Drifted, exposure),
        Verdict::Drifted | Verdict::Stale | Verdict::OtherManifest | Verdict::WithoutNodeprep => {
            (finding.verdict, format!("{}; {exposure}", finding.detail))
        }
    };
    Finding {
        verdict,
        detail,
        ..finding
    }
}

fn by_label(host: &Host, expected: Option<&Expected>) -> Finding {
    if expected.is_some_and(|expected| !expected.group.runs_agent()) {
        return Verdict::WithoutNodeprep.since("its image runs no agent");
    }
    let Some(label) = host.manifest() else {
        return Verdict::WithoutNodeprep.since(format!("launched by {}", host.launcher()));
    };
    let mut manifests = expected.into_iter().flat_map(|it| &it.manifests);
    if manifests.any(|(digest, _)| digest.short() == label) {
        Verdict::Stale.since("it has reported no check: `watch` is off, or its agent is too old")
    } else {
        Verdict::OtherManifest.since("by its label; it has reported no check")
    }
}

fn by_record(record: &Record, expected: Option<&Expected>, now: i64) -> Finding {
    let matching = expected.and_then(|expected| {
        let mut manifests = expected.manifests.iter();
        manifests.find(|(digest, _)| record.manifest == Some(*digest))
    });
    // The file says how often a node with its manifest checks, so a record cannot extend its own life.
    let every_seconds = match (expected, matching) {
        (Some(expected), Some(_)) => expected.group.manifest.watch.every_seconds,
        _ => record.every_seconds,
    };
    let age = now.saturating_sub(record.checked);
    if age < -GRACE_SECONDS {
        return Verdict::Stale.since("its last check is dated in the future");
    }
    if age > 2 * i64::from(every_seconds.unwrap_or(0)) + GRACE_SECONDS {
        return Verdict::Stale.since("it has missed its checks");
    }
    if record.manifest.is_none() {
        return Verdict::Drifted.since("it cannot verify its manifest");
    }
    let Some(expected) = expected else {
        return Verdict::OtherManifest.since("the fleet file does not have its group");
    };
    let Some((_, latest_update)) = matching else {
        return match expected.manifests.first() {
            Some((wanted, _)) => {
                Verdict::OtherManifest.since(format!("the fleet file has {}", wanted.short()))
            }
            None => Verdict::OtherManifest.since("the fleet file gives no manifest for it"),
        };
    };
    if let Some(latest) = latest_update
        && record.update < Some(*latest)
    {
        return Verdict::OtherManifest.since(format!("it has not taken update {latest}"));
    }
    if let Some(signers) = expected.signers {
        let Some(signer) = &record.signer else {
            return Verdict::Stale.since("its last check names no signer");
        };
        if !signers.contains(signer) {
            return Verdict::OtherManifest.since("the fleet file does not trust its signer");
        }
    }
    by_steps(record, &expected.group.manifest)
}

fn by_steps(record: &Record, manifest: &Manifest) -> Finding {
    let drifted = record.steps_in(State::Drifted);
    if !drifted.is_empty() {
        let mut reason = drifted.join(", ");
        if record.unfit_by().is_some() {
            reason += "; it is unfit for pods";
        }
        return Verdict::Drifted.by_evidence(reason);
    }
    if record.steps.is_empty() {
        return Verdict::Stale.since("its last check names no step");
    }
    let lacking: Vec<String> = proof::steps(manifest)
        .into_iter()
        .filter(|step| !record.steps.contains_key(step))
        .collect();
    if !lacking.is_empty() {
        return Verdict::Stale.since(format!("its last check lacks {}", lacking.join(", ")));
    }
    Verdict::Proven.by_evidence("")
}
