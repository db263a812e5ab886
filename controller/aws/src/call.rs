//! Makes one call: waits its turn, rides out throttling, and names what failed.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};

use crate::Aws;

/// Other controllers share the account's rate limits, and can drain them for a while.
const THROTTLE_PATIENCE: Duration = Duration::from_secs(120);

const THROTTLES: &[&str] =
    &["RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException", "SlowDown"];

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// A call that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The call, as IAM names it: `eks:CreateNodegroup`.
    pub action: &'static str,
    /// What it was about.
    pub resource: String,
    /// AWS's error code. Empty if there was no answer.
    pub code: String,
    /// AWS's words, or why there was no answer.
    pub message: String,
}

impl Error {
    /// Whether AWS was refusing calls for their rate.
    pub fn is_throttle(&self) -> bool {
        THROTTLES.contains(&self.code.as_str())
    }

    /// Whether the resource does not exist, in any service's spelling.
    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound")
            || matches!(self.code.as_str(), "NoSuchEntity" | "NoSuchKey" | "InvalidPlacementGroup.Unknown")
    }

    /// Whether a resource of that name exists already.
    pub fn is_duplicate(&self) -> bool {
        self.code.contains("AlreadyExists") || self.code.ends_with(".Duplicate")
    }

    /// Whether IAM refused it.
    pub fn is_denied(&self) -> bool {
        self.code.starts_with("AccessDenied")
            || self.code == "UnauthorizedOperation"
            || self.message.contains("not authorized")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = if self.code.is_empty() { String::new() } else { format!("{}: ", self.code) };
        write!(f, "{} on {} failed: {code}{}", self.action, self.resource, self.message)
    }
}

impl std::error::Error for Error {}

/// Turns "there is no such thing" into `None`.
pub(crate) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

impl Aws {
    /// The SDK retries with one idempotency token. Only a throttled call, which did nothing, is made afresh.
    pub(crate) async fn call<T, E, F>(&self, action: &'static str, resource: &str, send: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let _turn = self.permits.acquire().await;
        let (start, mut pause) = (Instant::now(), Duration::from_millis(500));
        loop {
            let failure = match Box::pin(send()).await {
                Ok(output) => return Ok(output),
                Err(failure) => failure,
            };
            // An answer to HEAD has no body, so only its status tells.
            let by_status = failure.raw_response().map(|response| match response.status().as_u16() {
                403 => "AccessDenied".into(),
                status => format!("HTTP {status}"),
            });
            let code = failure.code().map(str::to_owned).or(by_status).unwrap_or_default();
            let message = failure.message().map_or_else(|| causes(&failure), str::to_owned);
            let error = Error { action, resource: resource.into(), code, message };
            if !error.is_throttle() || start.elapsed() > THROTTLE_PATIENCE {
                return Err(error);
            }
            let jitter = (RandomState::new().hash_one(0) % 100) as f64 / 100.0;
            tokio::time::sleep(pause.mul_f64(0.5 + jitter)).await;
            pause = (pause * 2).min(Duration::from_secs(10));
        }
    }
}

pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut chain: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    chain.dedup();
    chain.join(": ")
}

/// Sends a request.
macro_rules! call {
    ($aws:expr, $action:literal, $resource:expr, $request:expr) => {{
        let request = $request;
        $aws.call($action, $resource, || request.clone().send()).await
    }};
}

/// Gathers one field of every page. A short or empty page is not the end; only a missing token is.
macro_rules! pages {
    ($aws:expr, $action:literal, $resource:expr, $request:expr, $field:ident) => {
        async {
            let (first, mut token, mut items) = ($request, None, Vec::new());
            loop {
                let page = call!($aws, $action, $resource, first.clone().set_next_token(token.clone()))?;
                items.extend(page.$field.unwrap_or_default());
                let next = page.next_token.filter(|next| !next.is_empty());
                if next.is_none() {
                    return Ok::<_, $crate::Error>(items);
                }
                if next == token {
                    let message = "the listing repeats its own page token".into();
                    return Err($crate::Error {
                        action: $action,
                        resource: $resource.to_string(),
                        code: "EndlessListing".into(),
                        message,
                    });
                }
                token = next;
            }
        }
        .await
    };
}
