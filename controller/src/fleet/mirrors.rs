//! Reads one `[node.mirrors]` entry.

use nodeprep_manifest::{Mirror, Problem, sections};

use super::{
    diagnostics::Diagnostics,
    tree::{Node, Value},
};

pub fn read(
    registry: &str,
    entry: &Node,
    ca: Option<String>,
    client_cert: Option<String>,
    found: &mut Diagnostics,
) -> Mirror {
    if entry.get("endpoints").is_none_or(|list| matches!(&list.value, Value::List(items) if items.is_empty())) {
        let problem = Problem::new(
            format!("the mirror of `{registry}` has no `endpoints`"),
            "list at least one URL: endpoints = [\"https://...\"]",
        );
        found.error(entry.place_of("endpoints"), problem);
    }
    let mirror = Mirror {
        endpoints: entry.strings("endpoints").iter().map(|url| url.trim_end_matches('/').to_owned()).collect(),
        fallback: entry.flag("fallback").unwrap_or(false),
        ca,
        client_cert,
        client_key: super::secret(entry, "client_key", found),
        credentials: super::secret(entry, "credentials", found),
    };
    for (item, url) in entry.items("endpoints").iter().filter_map(|item| Some((item, item.as_text()?))) {
        if url.starts_with("http://") {
            found.warn(
                item.at,
                Problem::new("images from this mirror can be read and replaced on the way", "use https"),
            );
        }
        if is_ecr(url) && !is_ecr(registry) {
            let what = format!(
                "ECR will refuse these pulls: kubelet has credentials only for images that name ECR, not `{registry}`, and a stored token lasts 12 hours"
            );
            found.warn(item.at, Problem::new(what, "name the ECR path in the pods' images, or mirror elsewhere"));
        }
    }
    // A value that was given but could not be read has its own message.
    let is_read = entry.get("client_cert").is_some() == mirror.client_cert.is_some()
        && entry.get("client_key").is_some() == mirror.client_key.is_some();
    if is_read {
        found.check(entry.at, sections::mirrors::access(&mirror));
    }
    mirror
}

fn is_ecr(address: &str) -> bool {
    address.contains(".dkr.ecr") || address.contains(".dkr-ecr")
}
