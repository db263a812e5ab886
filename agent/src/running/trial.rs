//! Tries a verified update on a running node: applies it, proves it, and otherwise goes back.

use std::time::Duration;

use nodeprep_manifest::{
    Manifest, layout::units, proof::State, report::Code, sections::checks, update::Checked,
};

use super::survey::{Survey, drifted, repair, survey};
use crate::{
    Failure, Result,
    boot::{
        Accepted, timers,
        updates::{UpdateState, UpdateStore},
    },
    engine::Importance,
    platform::{Host, kubernetes::Api, secrets},
    sys::{pending::Pending, systemd},
};

/// How long an updated node may be without its API server before it goes back.
const API_PATIENCE: Duration = Duration::from_secs(45);
/// The API server must answer twice, this far apart, since a restarted service may act late.
const SETTLING: Duration = Duration::from_secs(3);

/// Gives the updated node, and the survey that proves it. After a failure, the trial is left for [`recover`].
pub fn run(host: &Host, current: &Accepted, next: Checked) -> Result<(Accepted, Survey)> {
    let store = UpdateStore::open(host, next.update.base)?;
    let before = survey(host, current);
    tracing::info!(
        "trying update {}, with manifest {}",
        next.update.serial,
        next.update.manifest
    );
    store.begin_trial(&next)?;
    let updated = current.with_update(next);
    change_manifest(host, current.verified.manifest(), &updated)?;
    // A script's secrets, and any that no step has needed, must be there for a reboot without the network.
    for secret in updated.verified.manifest().secrets() {
        secrets::fetch(host, &updated.route, &secret)?;
    }
    let after = survey(host, &updated);
    check_no_new_drift(&before, &after)?;
    check_still_serves(host, &updated)?;
    // The check may have another interval, and a new mirror may need its tokens renewed.
    timers::start(host, updated.spec(), false)?;
    store.commit()?;
    Ok((updated, after))
}

/// Goes back from an update that has failed or was cut off, if there is one. The caller holds the lock.
pub fn recover(host: &Host, current: &Accepted) -> Result<()> {
    let Some(live) = &current.live else {
        return Ok(());
    };
    if Pending::WayBack.is_noted(&host.root) {
        if let Err(failure) = repair(host, current) {
            tracing::warn!("{failure}");
        }
        host.root.remove(&Pending::WayBack.path())?;
    }
    let store = UpdateStore::open(host, live.base.digest())?;
    let trial = match store.state(&live.update.update)? {
        UpdateState::OnTrial(trial) => trial,
        UpdateState::New | UpdateState::Running | UpdateState::Refused(_) => return Ok(()),
    };
    tracing::warn!("going back to manifest {}", current.verified.digest());
    host.end_orphan();
    store.restore_secrets()?;
    // The trial ends even so, and the next check reports whatever could not be put back.
    if let Err(failure) = change_manifest(host, &trial.manifest.unverified_manifest()?, current) {
        tracing::warn!("{failure}");
    }
    store.abandon()?;
    // This comes last, since it may stop the very check that has found the trial.
    timers::start(host, current.spec(), false)
}

/// Takes the node from one manifest to another.
fn change_manifest(host: &Host, from: &Manifest, to: &Accepted) -> Result<()> {
    // Only the old manifest knows which services read a file that the new one drops.
    for (path, file) in &from.files {
        if to.verified.manifest().files.contains_key(path) {
            continue;
        }
        for unit in &file.restart {
            host.root
                .touch(&Pending::ServiceRestart(unit.clone()).path())?;
        }
    }
    // A pull in the background goes by the earlier list, and would pin what is dropped.
    if from.images != to.verified.manifest().images
        && systemd::unit(host, units::IMAGES.name)?.running()
    {
        host.succeed(&systemd::systemctl(["stop", units::IMAGES.name]), None)?;
    }
    repair(host, to)?;
    Ok(())
}

/// What had drifted before, and no update has to put back, is not this update's doing.
///
/// Nor does a blocked module that is in use fail it. The block is still worth having, and the record names the module.
/// The same holds for a check that is not required.
fn check_no_new_drift(before: &Survey, after: &Survey) -> Result<()> {
    for finding in drifted(after).filter(|it| it.report.name != checks::OPTIONAL_STEP) {
        let had_drifted = before.get(&finding.report.name).is_some_and(|earlier| {
            // A step that names no item may have drifted in any.
            let is_known = |item| earlier.differences.contains_key(item);
            earlier.state == State::Drifted
                && (earlier.differences.is_empty() || finding.differences.keys().all(is_known))
        });
        let must_hold = finding.can_repair && finding.importance == Importance::Required;
        let is_exposed = finding.report.code == Some(Code::StillExposed);
        if (must_hold || !had_drifted) && !is_exposed {
            return Err(Failure::of_step(&finding.report));
        }
    }
    Ok(())
}

/// Fails unless kubelet and containerd run, and the API server takes a new connection with a new credential.
fn check_still_serves(host: &Host, node: &Accepted) -> Result<()> {
    let attempt = || {
        Api::forget_credential(host)?;
        check_daemons_and_api(host, node)?;
        host.sleep(SETTLING);
        check_daemons_and_api(host, node)
    };
    host.retry(
        "the updated node",
        Duration::from_millis(500),
        attempt,
        |_, attempts| attempts.since_start < API_PATIENCE,
    )
}

fn check_daemons_and_api(host: &Host, node: &Accepted) -> Result<()> {
    let daemons = [
        (units::CONTAINERD, Code::ContainerdFailed),
        (node.spec().image().kubelet_unit, Code::KubeletFailed),
    ];
    for (name, code) in daemons {
        if !systemd::unit(host, name)?.active() {
            return Err(Failure::new(code, format!("{name} does not run")));
        }
    }
    Api::connect(host, &node.route)?.node()?;
    Ok(())
}
