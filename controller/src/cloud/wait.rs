//! Waiting, always within a bound and never in silence.

use std::time::{Duration, Instant};

use crate::{Error, Result, style::DIM};

/// New things show in EC2 and IAM within seconds, now and then within a minute.
pub const CONSISTENCY: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const REMINDER: Duration = Duration::from_secs(30);

/// One look at something that is awaited.
pub enum Look<T> {
    Done(T),
    /// Not yet, and how it stands.
    Still(String),
}

/// Looks until it is done. Says how it stands when that changes, and twice a minute.
pub async fn until<T>(what: &str, limit: Duration, look: impl AsyncFn() -> Result<Look<T>>) -> Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(100));
    let mut said: Option<(String, Instant)> = None;
    loop {
        let state = match look().await? {
            Look::Done(value) => return Ok(value),
            Look::Still(state) => state,
        };
        let elapsed = humantime::format_duration(Duration::from_secs(start.elapsed().as_secs()));
        if start.elapsed() >= limit {
            let remedy =
                "AWS carries on with it; run this again to take it from there, perhaps with a longer `--timeout`";
            return Err(Error::failed(format!("gave up waiting for {what} after {elapsed}: {state}"), remedy));
        }
        if said.as_ref().is_none_or(|(last, when)| *last != state || when.elapsed() >= REMINDER) {
            anstream::eprintln!("  {DIM}waiting for {what} ({elapsed}): {state}{DIM:#}");
            said = Some((state, Instant::now()));
        }
        tokio::time::sleep(pause.min(limit.saturating_sub(start.elapsed()))).await;
        pause = pause.mul_f64(1.5).min(LONGEST_PAUSE);
    }
}

/// Repeats a call while it fails only because AWS has not caught up with an earlier one.
pub async fn patiently<T>(what: &str, limit: Duration, call: impl AsyncFn() -> nodeprep_aws::Result<T>) -> Result<T> {
    let is_lag = |error: &nodeprep_aws::Error| {
        let message = error.message.to_lowercase();
        error.is_not_found()
            || matches!(error.code.as_str(), "InvalidPlacementGroup.InUse" | "ScalingActivityInProgress")
            || ["not found", "not be found", "does not exist", "is unknown", "invalid iam instance profile"]
                .iter()
                .any(|sign| message.contains(sign))
    };
    let start = Instant::now();
    until(what, Duration::MAX, async || match call().await {
        Err(error) if is_lag(&error) && start.elapsed() < limit.min(CONSISTENCY) => Ok(Look::Still(error.message)),
        result => Ok(Look::Done(result?)),
    })
    .await
}
