//! Sends a [`Request`] over the real network. No error repeats a URL, since a signed one is a secret.

use std::{error::Error, io::Write, time::Duration};

use nodeprep_manifest::{report::Code, rules};
use percent_encoding::percent_decode;
use reqwest::{
    Certificate, Client, ClientBuilder, Identity, NoProxy, RequestBuilder, Response,
    redirect::Policy,
};
use time::OffsetDateTime;

use super::{
    fetch_error::FetchError,
    http::{Request, Via},
    redact,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may send nothing.
const SILENCE: Duration = Duration::from_secs(30);
/// How often a request's [`Request::objection`] is asked.
const OBJECTION_INTERVAL: Duration = Duration::from_millis(25);

/// Ends only once there is a reason to break the request off.
pub async fn until_objection(request: &Request<'_>) -> FetchError {
    let Some(objection) = request.objection else {
        return std::future::pending().await;
    };
    loop {
        if let Some(error) = objection() {
            return error;
        }
        tokio::time::sleep(OBJECTION_INTERVAL).await;
    }
}

/// Reads the system's roots afresh, since a step may just have changed them.
pub fn prepare(request: &Request) -> Result<RequestBuilder, FetchError> {
    let client = match request.via {
        Via::Direct => builder(request)?.no_proxy().tls_certs_only([]).build()?,
        // A pull says nothing until it has ended.
        Via::Grpc(socket) => {
            let client = Client::builder()
                .timeout(request.timeout)
                .no_proxy()
                .tls_certs_only([]);
            client.unix_socket(socket).http2_prior_knowledge().build()?
        }
        Via::Cluster {
            authority,
            identity,
            ..
        } => {
            let mut client =
                builder(request)?.tls_certs_only(Certificate::from_pem_bundle(authority)?);
            if let Some(pem) = identity {
                client = client.identity(Identity::from_pem(pem.as_bytes())?);
            }
            client.build()?
        }
        Via::Route { roots, .. } => {
            let roots = Certificate::from_pem_bundle(roots.as_bytes())?;
            // The first fails on an image that has no CA bundle.
            match builder(request)?.tls_certs_merge(roots.clone()).build() {
                Ok(client) => client,
                Err(_) => builder(request)?.tls_certs_only(roots).build()?,
            }
        }
    };
    let mut prepared = client.request(request.method.clone(), &request.url);
    for (name, value) in &request.headers {
        prepared = prepared.header(*name, value);
    }
    Ok(if request.body.is_empty() {
        prepared
    } else {
        prepared.body(request.body.clone())
    })
}

fn builder(request: &Request) -> Result<ClientBuilder, FetchError> {
    let mut builder = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE)
        .timeout(request.timeout)
        .redirect(if request.redirects == 0 {
            Policy::none()
        } else {
            Policy::limited(request.redirects)
        })
        .pool_max_idle_per_host(0);
    if matches!(request.via, Via::Cluster { .. }) {
        builder = builder.no_proxy();
    }
    if let Via::Route {
        proxy: Some(proxy), ..
    }
    | Via::Cluster {
        proxy: Some(proxy), ..
    } = request.via
    {
        let direct = NoProxy::from_string(&proxy.no_proxy.join(","));
        // This drops the environment's proxy.
        builder = builder.no_proxy();
        if let Some(url) = &proxy.https {
            builder = builder.proxy(reqwest::Proxy::https(url)?.no_proxy(direct.clone()));
        }
        if let Some(url) = &proxy.http {
            builder = builder.proxy(reqwest::Proxy::http(url)?.no_proxy(direct));
        }
    }
    Ok(builder)
}

/// Copies the answer's body into `sink`.
pub async fn send(
    request: RequestBuilder,
    limit: u64,
    sink: &mut dyn Write,
) -> Result<(), FetchError> {
    let mut response = request.send().await?;
    if !response.status().is_success() {
        return Err(refusal(response).await);
    }
    // A call that fails has no body, so its status is among the headers.
    let header = |name| {
        response
            .headers()
            .get(name)
            .map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy())
    };
    if header("grpc-status").is_some_and(|status| status != "0") {
        return Err(FetchError::transient(redact::clean(
            &header("grpc-message").unwrap_or_default(),
        )));
    }
    if let Some(length) = response.content_length().filter(|length| *length > limit) {
        return Err(FetchError::too_large(limit, Some(length)));
    }
    let mut size = 0;
    while let Some(chunk) = response.chunk().await? {
        size += chunk.len() as u64;
        if size > limit {
            return Err(FetchError::too_large(limit, None));
        }
        sink.write_all(&chunk).map_err(FetchError::unwritten)?;
    }
    Ok(())
}

/// The status and AWS's name for the error. The rest of such a body can repeat the request's token.
async fn refusal(mut response: Response) -> FetchError {
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let xml = String::from_utf8_lossy(&body);
    let name = json["__type"]
        .as_str()
        .and_then(|name| name.rsplit('#').next());
    let name = name.or_else(|| xml.split_once("<Code>")?.1.split('<').next());
    FetchError::answered(
        response.status().as_u16(),
        name.filter(|name| name.len() < 64 && rules::made_of(name, ".")),
    )
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes: Vec<String> =
            std::iter::successors(Some(&error as &dyn Error), |&error| error.source())
                .map(ToString::to_string)
                .collect();
        // The outer ones only say that a request was being made.
        let why = causes[causes.len().saturating_sub(2)..].join(": ");
        if error.is_timeout() {
            Self::transient("it timed out").coded(Code::FetchTimeout)
        } else if error.is_body() || error.is_decode() {
            Self::transient("the answer was cut short").coded(Code::FetchCutShort)
        } else if error.is_redirect() {
            Self::refused(why).coded(Code::FetchRedirected)
        } else if why.contains("not valid yet") || why.contains("expired") {
            // The time service may be about to set it.
            Self::transient(format!(
                "{why}, and the node's clock says {}",
                OffsetDateTime::now_utc().date()
            ))
        } else if why.contains("invalid peer certificate") {
            Self::refused(why)
        } else {
            Self::transient(why)
        }
    }
}
