//! Why a request failed, and how long it is worth trying again. No error repeats a URL, since a signed one is a secret.

use std::{
    error::Error,
    fmt, io,
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::{report::Code, rules};
use reqwest::{Response, StatusCode};
use time::OffsetDateTime;

use crate::Failure;

/// Rides out a slow network start and a role whose credentials come late, well inside EKS's 15 minutes.
const PATIENCE: Duration = Duration::from_secs(90);
/// A refusal seldom mends itself, but a new IAM policy can take this long to reach a service.
const PATIENCE_WITH_REFUSAL: Duration = Duration::from_secs(10);

/// Why a request failed.
#[derive(Debug, Clone)]
pub(crate) struct Miss {
    pub code: Code,
    why: String,
    /// How long after the first attempt another may start.
    patience: Duration,
}

impl Miss {
    /// One that may mend itself.
    pub fn passing(why: impl ToString) -> Self {
        Self { code: Code::FetchFailed, why: why.to_string(), patience: PATIENCE }
    }

    /// One that is unlikely to.
    pub fn lasting(why: impl ToString) -> Self {
        Self { patience: PATIENCE_WITH_REFUSAL, ..Self::passing(why) }
    }

    /// What arrived could not be written down.
    pub fn unwritten(error: io::Error) -> Self {
        Self { code: Code::Io, why: Failure::io("write", "it down")(error).message, patience: Duration::ZERO }
    }

    pub fn coded(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// The status and AWS's name for the error. The rest of such a body can repeat the request's token.
    pub(super) async fn refusal(mut response: Response) -> Self {
        let status = response.status();
        let body = response.chunk().await.ok().flatten().unwrap_or_default();
        let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let xml = String::from_utf8_lossy(&body);
        let name = json["__type"].as_str().and_then(|name| name.rsplit('#').next());
        let name = name.or_else(|| xml.split_once("<Code>")?.1.split('<').next());
        let name = name.filter(|name| name.len() < 64 && rules::made_of(name, "."));
        let why = format!("it answered {status}{}", name.map(|name| format!(" ({name})")).unwrap_or_default());
        match status {
            StatusCode::INTERNAL_SERVER_ERROR => Self::passing(why).coded(Code::FetchServerError),
            // The other errors of that class are how a proxy says that the server is out of reach.
            _ if status.is_server_error() || name.is_some_and(|name| name.starts_with("Throttl")) => Self::passing(why),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Self::passing(why),
            _ if status.is_redirection() => Self::lasting(why).coded(Code::FetchRedirected),
            _ => Self::lasting(why),
        }
    }

    /// The failure to fetch what is at `url`, with its remedy.
    pub fn failure(&self, url: &str) -> Failure {
        let is_s3 = url.starts_with("s3://");
        let remedy = match self.code {
            Code::Io => "",
            Code::MetadataFailed => "; check that the instance has a role, and that its metadata service is on",
            Code::FetchRedirected if is_s3 => "; the bucket must be in the cluster's region",
            Code::FetchServerError | Code::FetchCutShort | Code::FetchTooLarge => "; check that server, and any proxy",
            _ if is_s3 => "; check the route to S3, and that the node's role may `s3:GetObject` it",
            _ => "; check the address, the route to it, the proxy and its CA",
        };
        Failure::new(self.code, format!("cannot fetch {url}: {self}{remedy}"))
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes: Vec<String> = std::iter::successors(Some(&error as &dyn Error), |&error| error.source())
            .map(ToString::to_string)
            .collect();
        // The outer ones only say that a request was being made.
        let why = causes[causes.len().saturating_sub(2)..].join(": ");
        if error.is_timeout() {
            Self::passing("it timed out").coded(Code::FetchTimeout)
        } else if error.is_body() || error.is_decode() {
            Self::passing("the answer was cut short").coded(Code::FetchCutShort)
        } else if error.is_redirect() {
            Self::lasting(why).coded(Code::FetchRedirected)
        } else if why.contains("not valid yet") || why.contains("expired") {
            // The time service may be about to set it.
            Self::passing(format!("{why}, and the node's clock says {}", OffsetDateTime::now_utc().date()))
        } else if why.contains("invalid peer certificate") {
            Self::lasting(why)
        } else {
            Self::passing(why)
        }
    }
}

/// Tries until it works or patience ends. `what` names the thing in the log.
pub(crate) fn patiently<T>(what: &str, mut attempt: impl FnMut() -> Result<T, Miss>) -> Result<T, Miss> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
    loop {
        match attempt() {
            Err(miss) if start.elapsed() + pause < miss.patience => tracing::warn!("cannot fetch {what} yet: {miss}"),
            result => return result,
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(8));
    }
}
