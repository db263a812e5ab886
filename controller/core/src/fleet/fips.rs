//! What cannot be reached at a FIPS endpoint.

use nodeprep_manifest::{
    Problem,
    ecr::Registry,
    region::{has_fips, has_fips_for_secrets},
    sections::images,
    store::{Address, Location},
};

use super::{
    Group,
    field::Field,
    keys::{FileKeys, GroupKeys},
};
use crate::diagnostics::Diagnostics;

/// Whether a cluster in `region` can have `cluster.fips`.
pub fn check_region(region: &str) -> Result<(), Problem> {
    if has_fips(region) {
        return Ok(());
    }
    Err(Problem::new(
        format!("AWS has no FIPS endpoints in {region} for EKS and STS"),
        "remove `cluster.fips`, or use a region in the United States",
    ))
}

/// The agent gets a registry's token in the registry's own region.
fn check_registries(group: &Group, tree: Field<GroupKeys>, found: &mut Diagnostics) {
    let manifest = &group.manifest;
    let mut check = |at, registry: Registry| {
        let is_asked_for = registry.is_fips || (manifest.fips && group.runs_agent());
        if is_asked_for && !has_fips(&registry.region) {
            let problem = Problem::new(
                format!("AWS has no FIPS endpoints in {} for ECR", registry.region),
                "use a registry in the United States; or its ordinary host, without `cluster.fips`",
            );
            found.error(at, problem);
        }
    };
    for mirror in manifest.mirrors.values() {
        for (_, registry) in mirror.ecr_endpoints() {
            check(tree.node().mirrors().at(), registry);
        }
    }
    for image in manifest.images.keys() {
        if let Some(registry) = Registry::at(images::registry(image)) {
            check(tree.node().images().at(), registry);
        }
    }
}

pub(super) fn check(
    group: &Group,
    tree: Field<GroupKeys>,
    top: Field<FileKeys>,
    found: &mut Diagnostics,
) {
    let manifest = &group.manifest;
    check_registries(group, tree, found);
    if !manifest.fips {
        return;
    }
    if let Some(region) = &manifest.region {
        found.check(top.cluster().fips().at(), check_region(region));
    }
    for secret in manifest.secrets() {
        if let Some(region) = secret.region().filter(|it| !has_fips_for_secrets(it)) {
            let problem = Problem::new(
                format!(
                    "AWS has no FIPS endpoints in {region} for the secret {}",
                    secret.id
                ),
                "remove `cluster.fips`, or keep the secret in the United States or Canada",
            );
            found.error(top.cluster().fips().at(), problem);
        }
    }
    let store = top.delivery().store().get();
    let store = store
        .as_ref()
        .and_then(Address::s3)
        .map(|place| (top.delivery().store().at(), place.clone()));
    let files = manifest
        .download_urls()
        .filter_map(|url| Some((tree.node().files().at(), url.parse::<Location>().ok()?)));
    for (at, place) in store
        .into_iter()
        .chain(files)
        .filter(|(_, place)| !place.has_own_host())
    {
        let what = format!(
            "S3's FIPS endpoints cannot serve the bucket {}, since its name has a dot",
            place.bucket
        );
        found.error(
            at,
            Problem::new(what, "use a bucket with no dot in its name"),
        );
    }
}
