//! One registry's `hosts.toml`, in the form that containerd 1.6 to 2.x all read alike.

use nodeprep_manifest::{Mirror, report::Code, rules};

use super::access::Access;
use crate::{Failure, Result, steps::HEADER};

pub(super) fn is_ours(content: &[u8]) -> bool {
    content.starts_with(HEADER.as_bytes())
}

/// containerd only logs a file that it cannot parse, and then pulls from upstream. The rules
/// admit no character in a URL that TOML would need escaped.
pub(super) fn render(mirror: &Mirror, access: &Access) -> Result<String> {
    let shared: String = [
        access.ca.as_ref().map(|path| format!("ca = \"{path}\"\n")),
        access.client.as_ref().map(|[certificate, key]| format!("client = [[\"{certificate}\", \"{key}\"]]\n")),
        access.authorization.as_ref().map(|value| format!("header = {{ authorization = \"{value}\" }}\n")),
    ]
    .into_iter()
    .flatten()
    .collect();
    let mut hosts = Vec::new();
    for endpoint in &mirror.endpoints {
        let host = host(endpoint)?;
        // A repeated table is a parse error.
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    let mut text = HEADER.to_owned();
    // `server` is tried last and defaults to upstream. It takes its options from the top level.
    if let Some((url, options)) = hosts.last().filter(|_| !mirror.fallback) {
        text += &format!("server = \"{url}\"\n{options}{shared}");
    }
    // Real table headers, in order: 2.x does not see inline tables, and 1.7 needs at least one.
    for (url, options) in &hosts {
        text += &format!("\n[host.\"{url}\"]\n{options}{shared}");
    }
    Ok(text)
}

/// An endpoint's URL and options. With a prefix, containerd is to ask for `/v2/PREFIX/IMAGE/...`.
fn host(endpoint: &str) -> Result<(String, String)> {
    let url = rules::web_url(endpoint).map_err(Failure::rule(Code::ManifestInvalid, "mirrors"))?;
    let origin = url.origin().ascii_serialization();
    let parts: Vec<&str> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    let options = "capabilities = [\"pull\", \"resolve\"]\n";
    let path = match parts.as_slice() {
        [] | ["v2"] => return Ok((origin, options.into())),
        // A path that has its own `v2` is the whole API root.
        _ if parts.contains(&"v2") => parts.join("/"),
        _ => format!("v2/{}", parts.join("/")),
    };
    Ok((format!("{origin}/{path}"), format!("{options}override_path = true\n")))
}
