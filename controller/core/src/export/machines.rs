//! Which architectures a NodePool's requirements allow.

use serde_json::Value;

use crate::{fleet::Group, processors::Processors};

/// The architectures that a pool without `instance_types` may launch, as `uname -m` spells them.
///
/// One that says nothing of them launches what its images allow: EKS's have both, and one `ami` may have either.
pub fn of_pool(group: &Group) -> Vec<&'static str> {
    let raw = group.compute.raw_karpenter.as_ref();
    let requirements = raw.and_then(|(raw, _)| raw["requirements"].as_array());
    let mut machines = vec!["x86_64", "aarch64"];
    let mut is_known = group.ami.is_none();
    for requirement in requirements.into_iter().flatten() {
        let key = requirement["key"].as_str().unwrap_or_default();
        let is_arch = key == "kubernetes.io/arch";
        let names_types = key.ends_with("/instance-type") || key.ends_with("/instance-family");
        let values = requirement["values"].as_array().into_iter().flatten();
        let named: Vec<&str> = values
            .filter_map(Value::as_str)
            .map(|value| match value {
                "arm64" if is_arch => "aarch64",
                _ if is_arch => "x86_64",
                _ => Processors::named(value).machine(),
            })
            .collect();
        match requirement["operator"].as_str() {
            Some("In") if is_arch || names_types => machines.retain(|it| named.contains(it)),
            Some("NotIn") if is_arch => machines.retain(|it| !named.contains(it)),
            _ => continue,
        }
        is_known = true;
    }
    machines.retain(|_| is_known);
    machines
}
