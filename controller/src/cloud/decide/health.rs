//! What a node group's status and health issues mean.

use nodeprep_aws::eks::NodeGroup;

/// Whether EKS is still working on the group, and takes no other request for it.
pub fn is_busy(group: &NodeGroup) -> bool {
    matches!(group.status.as_str(), "CREATING" | "UPDATING" | "DELETING")
}

/// What to do about the first of these issues, each of which starts with EKS's code.
pub fn remedy(issues: &[String]) -> &'static str {
    const REMEDIES: &[(&[&str], &str)] = &[
        (&["NodeCreationFailure"], "nodes did not join; `nodeprep diagnose` reads why from their consoles"),
        (&["PodEvictionFailure"], "a pod could not be evicted; loosen the PodDisruptionBudget that holds it"),
        (
            &["AsgInstanceLaunchFailures", "InstanceLimitExceeded", "LimitExceeded"],
            "EC2 could not launch the instances; add instance types or zones, raise the quota, or let Auto Scaling use the volumes' KMS key",
        ),
        (
            &["InsufficientFreeAddresses", "IpNotAvailable"],
            "a subnet has run out of addresses; give the group larger subnets",
        ),
        (
            &["Ec2LaunchTemplate", "AutoScalingGroup"],
            "someone changed the template or Auto Scaling group that EKS manages; undo that, or replace the group",
        ),
        (
            &["AccessDenied", "Iam"],
            "the nodes' role, instance profile or access entry is gone or was changed; restore it",
        ),
        (
            &["Ec2Subnet", "Ec2SecurityGroup", "AmiIdNotFound"],
            "something that the group refers to is gone or still in use; restore it, or change the fleet file",
        ),
    ];
    let found = issues
        .iter()
        .find_map(|issue| REMEDIES.iter().find(|(codes, _)| codes.iter().any(|code| issue.starts_with(code))));
    found.map_or("mend what EKS names, and run this again", |(_, remedy)| remedy)
}
