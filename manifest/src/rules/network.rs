//! Regions, URLs, registries and address ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use url::Url;

use super::{Verdict, expect, is_word, made_of};
use crate::{Problem, certs, store::Location, text};

/// An AWS region.
pub fn region(name: &str) -> Verdict {
    let holds = is_word(name, "-", 32)
        && name == name.to_lowercase()
        && name.split('-').count() >= 3
        && name.rsplit('-').next().is_some_and(|last| last.parse::<u8>().is_ok());
    expect(holds, name, "an AWS region", "write it like `us-east-1`")
}

/// A web address with no password, query or fragment.
pub fn web_url(address: &str) -> Result<Url, Problem> {
    // Checked first, and without repeating the address, so that no password is printed.
    if address.contains('@') {
        return Err(Problem::new(
            "the URL carries a user name or password, and anyone on the node can read user data",
            "remove it from the URL, and give `credentials = { secret = \"ssm:/NAME\" }` where there is such a key",
        ));
    }
    let remedy = if address.contains("://") {
        "write `https://HOST`, with an optional port and path".to_owned()
    } else {
        format!("did you mean `https://{address}`?")
    };
    Url::parse(address)
        .ok()
        .filter(|url| matches!(url.scheme(), "https" | "http") && url.query().is_none() && url.fragment().is_none())
        .filter(|_| address.contains("://") && made_of(address, "-._:/[]"))
        .ok_or_else(|| Problem::new(format!("`{}` is not a URL", address.escape_debug()), remedy))
}

/// A mirror's URL.
pub fn mirror_endpoint(address: &str) -> Verdict {
    web_url(address).map(drop)
}

/// A proxy's URL. It may name a user, but no password.
pub fn proxy_url(address: &str) -> Verdict {
    let (scheme, rest) = address.split_once("://").unwrap_or(("", address));
    let (user, host) = rest.rsplit_once('@').unwrap_or(("", rest));
    if user.contains(':') {
        return Err(Problem::new(
            "the proxy's URL carries a password, and anyone on the node can read user data",
            "keep `user:password` in a secret, and give `credentials = { secret = \"ssm:/NAME\" }`",
        ));
    }
    let bare = format!("{scheme}://{host}");
    let holds = made_of(user, "%._~-") && web_url(&bare).is_ok_and(|url| url.path() == "/");
    expect(holds, host, "a proxy's URL", "write it like `http://proxy.corp:3128`, with `@` in a user's name as `%40`")
}

/// One entry of `no_proxy`.
pub fn no_proxy(entry: &str) -> Verdict {
    let holds = entry == "*"
        || entry.parse::<IpNet>().is_ok()
        || (!entry.is_empty() && entry.len() <= 253 && made_of(entry, "-_.:[]"));
    let remedy = "give one host, `.domain`, address or CIDR range in each entry, with no `*.` or scheme before it";
    expect(holds, entry, "something that can go around a proxy", remedy)
}

/// Where a file is fetched from.
pub fn download_url(address: &str) -> Verdict {
    if address.starts_with("s3://") {
        let holds = !address.parse::<Location>()?.key.is_empty();
        return expect(holds, address, "an object in S3", "write `s3://bucket/key`");
    }
    let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    let has_secret = |url: &Url| {
        let is_telling = |name: String| ["signature", "token", "password"].iter().any(|word| name.contains(word));
        !url.username().is_empty()
            || url.password().is_some()
            || url.query_pairs().any(|(name, _)| is_telling(name.to_lowercase()))
    };
    if url.as_ref().map_or(address.contains('@'), has_secret) {
        return Err(Problem::new(
            "the URL carries a password or a token, and anyone on the node can read user data",
            "use `s3://bucket/key`, which the node fetches with its role",
        ));
    }
    let holds = url.is_some() && address.chars().all(|c| c.is_ascii_graphic());
    expect(holds, address, "a URL", "write `https://HOST/PATH` or `s3://bucket/key`")
}

/// An API server's URL.
pub fn cluster_endpoint(address: &str) -> Verdict {
    let holds = web_url(address)?.scheme() == "https";
    expect(holds, address, "an https URL", "copy `endpoint` from `aws eks describe-cluster`")
}

/// A cluster's CA: base64 of PEM certificates.
pub fn cluster_ca(encoded: &str) -> Verdict {
    let remedy = "copy `certificateAuthority.data` from `aws eks describe-cluster`";
    let pem = text::from_base64(encoded)
        .filter(|bytes| bytes.trim_ascii_start().starts_with(b"-----BEGIN"))
        .ok_or_else(|| Problem::new("the cluster's CA is not base64 of PEM", remedy))?;
    certs::read(&pem).map(drop).map_err(|problem| Problem::new(format!("the cluster's CA: {}", problem.what), remedy))
}

/// A registry as image names spell it, or `_default`. It becomes a directory's name.
pub fn registry(name: &str) -> Verdict {
    if ["registry-1.docker.io", "index.docker.io"].contains(&name) {
        return Err(Problem::new(
            format!("containerd never looks up `{name}` for Docker Hub's images"),
            "write `docker.io`",
        ));
    }
    let (host, port) = name.split_once(':').unwrap_or((name, "443"));
    let holds = name == "_default"
        || (host.len() <= 240
            && host.split('.').all(|part| is_word(part, "-", 63))
            && made_of(port, "")
            && port.parse::<u16>().is_ok()
            && (name.contains(['.', ':']) || host == "localhost"));
    let remedy = "write the host as it stands in image names, such as `docker.io` or `registry.corp:5000`, or `_default` for all";
    expect(holds, name, "a registry", remedy)
}

/// The address of the cluster's DNS service: the tenth of the service range.
pub fn cluster_dns(service_cidr: &str) -> Result<IpAddr, Problem> {
    let range: IpNet = service_cidr.parse().map_err(|_| {
        Problem::new(
            format!("`{service_cidr}` is not a CIDR range"),
            "write an address and a prefix length, like `10.100.0.0/16`",
        )
    })?;
    if range != range.trunc() {
        return Err(Problem::new(
            format!("`{service_cidr}` is not the start of its range"),
            format!("did you mean `{}`?", range.trunc()),
        ));
    }
    // nodeadm sets the last byte to 10, which is inside the range only if it spans that byte.
    let holds = range.max_prefix_len() - range.prefix_len() >= 8;
    expect(holds, service_cidr, "large enough for a service range", "copy it from `aws eks describe-cluster`")?;
    Ok(match range.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits() + 10).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits() + 10).into(),
    })
}

/// A cluster's service range.
pub fn service_cidr(range: &str) -> Verdict {
    cluster_dns(range).map(drop)
}
