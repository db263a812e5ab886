//! What to do about each of the agent's error codes, for someone who has no shell on the node.

const UNKNOWN: &str =
    "this nodeprep does not know that code, so the agent is newer: go by its message, and upgrade";

const REMEDIES: &[(&[&str], &str)] = &[
    (
        &["agent-missing"],
        "set `ami` to an image that has the agent, or set `agent = \"pulled\"`",
    ),
    (
        &["agent-altered"],
        "find out who changed the agent in the store, delete it there, and run `nodeprep publish`",
    ),
    (
        &["fetch-failed"],
        "check the nodes' route to that address, their proxy, and that their role has the policy from `nodeprep iam`",
    ),
    (
        &["fetch-timeout", "fetch-cut-short"],
        "that server, or a proxy on the way, is slow or hangs up; check both",
    ),
    (
        &["fetch-server-error"],
        "that server has failed; read its log",
    ),
    (
        &["fetch-redirected"],
        "give the final address; for S3, use a bucket in the cluster's region",
    ),
    (
        &["fetch-too-large"],
        "something else than expected is at that address; check the server and any proxy",
    ),
    (
        &["metadata-failed"],
        "give the instance a role, and leave its metadata service enabled",
    ),
    (
        &["wrong-hash"],
        "the download is not the file that the fleet file names; correct its `url` or its `sha256`",
    ),
    (
        &["secret-failed"],
        "check that the secret exists, and that the nodes' role has the policy from `nodeprep iam`",
    ),
    (
        &["no-manifest"],
        "the instance did not get nodeprep's user data; launch it from the group's own template",
    ),
    (
        &["bad-settings"],
        "the user data or a key in the image is damaged; ship the group anew, or bake the image again",
    ),
    (
        &["manifest-invalid"],
        "the agent is older than the manifest; bake a newer one, or set `agent = \"pulled\"`",
    ),
    (
        &["bad-envelope", "bad-signature", "wrong-digest"],
        "the manifest was damaged or altered after it was signed; find out by whom, and ship the group anew",
    ),
    (
        &["no-trusted-key", "untrusted-signer"],
        "sign with a key that the node trusts: one baked into the image, or else one of `signing.trust`",
    ),
    (
        &["wrong-cluster", "wrong-group"],
        "the manifest was signed for something else; use the group's own user data",
    ),
    (
        &["not-newer", "wrong-base"],
        "that update is old, or for other user data; find out who asked for it, and push again",
    ),
    (&["expired"], "move `signing.expires`, and ship the change"),
    (
        &["wrong-image"],
        "make `os` and `ami` agree, and use an image that is made for EKS",
    ),
    (
        &["io"],
        "the disk may be full or read-only at that path; raise `root_volume.size_gib`, or fix the image",
    ),
    (
        &["tool-missing"],
        "add that program to the image, or install it from an `early` script",
    ),
    (
        &["tool-failed"],
        "go by the program's own output; for a package, check its name and the route to its mirror",
    ),
    (
        &["not-proven"],
        "something on the image, or a script, undoes or overrides that step; remove it",
    ),
    (
        &["undone"],
        "a later step, or a service that it started, undoes that one; make the two agree",
    ),
    (
        &["containerd-config"],
        "fix the containerd setting that it names, in the fleet file or in the image",
    ),
    (
        &["no-disk"],
        "choose an instance type that has such a disk, add the volume, or set `required = false`",
    ),
    (
        &["disk-in-use"],
        "the image or a script took that disk or directory first; leave it to one of them",
    ),
    (
        &["array-incomplete"],
        "a disk of the instance is missing; terminate the instance, so that another is launched",
    ),
    (
        &["pull-failed"],
        "check the image's name, its mirror and its CA, or set `required = false`",
    ),
    (
        &["still-exposed"],
        "end what uses the module; for one that is built in, use another image, or `kernel_args` with `initcall_blacklist=`",
    ),
    (
        &["not-live"],
        "give that change to new nodes: with another image, or a script that is not `live`",
    ),
    (
        &["still-needed"],
        "take that entry out of `packages_absent` or `services_masked`, or also list the packages that need it",
    ),
    (
        &["script-failed"],
        "fix the script by its output above, and ship the change",
    ),
    (
        &["script-timeout"],
        "find what the script waits for, or raise its `timeout`",
    ),
    (
        &["check-failed"],
        "the node is not as that check asks; fix the check, or the script or setting that should make it pass",
    ),
    (
        &["bad-label"],
        "have the script write only lines of `key=value` to $NODEPREP_LABELS",
    ),
    (
        &["service-failed"],
        "check the unit's name, that a package provides it, and the files that configure it",
    ),
    (
        &["kernel-defaults"],
        "add the `[node.sysctl]` line that it names",
    ),
    (
        &["unfit"],
        "undo what it names; if that is meant, say so in `[node.sysctl]`, or with kubelet's `failSwapOn` or `resolvConf`",
    ),
    (
        &["rebooting"],
        "nothing is wrong: a script or `kernel_args` needs a reboot, and the agent carries on after it",
    ),
    (
        &["cloud-init-busy"],
        "find the part of the user data that does not end; one that needs kubelet must come after nodeprep's",
    ),
    (
        &["differs"],
        "something changed the node after it was prepared; run `systemctl restart nodeprep` on it, or replace it",
    ),
    (
        &["no-identity"],
        "leave the metadata service enabled in `raw.launch_template` and in the image",
    ),
    (
        &["bootstrap-failed"],
        "go by the output of EKS's bootstrap; check the kubelet settings and the route to EC2's API",
    ),
    (
        &["no-memory"],
        "ask for fewer `hugepages`, reserve them with `kernel_args`, or choose a larger instance type",
    ),
    (
        &["containerd-failed"],
        "go by containerd's own error; fix `containerd.config`, or the file that it names",
    ),
    (
        &["kubelet-failed"],
        "go by kubelet's own error; fix `kubelet.flags` or `kubelet.config`",
    ),
    (
        &["api-unreachable"],
        "check the cluster's endpoint and CA, the nodes' route to it, `no_proxy`, and the security groups",
    ),
    (
        &["api-refused"],
        "give the nodes' role an access entry of the type EC2_LINUX, and check the labels that it names",
    ),
    (
        &["join-timeout"],
        "go by the daemon's last output; check the route to EC2's API and to ECR",
    ),
    (
        &["busy"],
        "two runs of the agent met; remove the one that a script or the image starts",
    ),
    (
        &["interrupted"],
        "the agent was killed, perhaps for lack of memory or by a script's reboot; use `reboot = true`",
    ),
];

/// The remedy for a code, also for one that is not known.
pub fn remedy(code: &str) -> &'static str {
    REMEDIES
        .iter()
        .find(|(codes, _)| codes.contains(&code))
        .map_or(UNKNOWN, |(_, remedy)| remedy)
}

#[cfg(test)]
mod tests {
    use nodeprep_manifest::report::Code;

    use super::*;

    #[test]
    fn every_code_has_a_remedy_of_its_own() {
        let missing: Vec<_> = Code::SPELLINGS
            .iter()
            .filter(|code| remedy(code) == remedy("from-the-future"))
            .collect();
        assert_eq!(missing, [&""; 0]);
    }
}
