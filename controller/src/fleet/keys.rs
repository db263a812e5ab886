//! Every key of the fleet file. This one description drives the checks, the suggestions and the JSON Schema.

use nodeprep_manifest::{Filesystem, Os, Phase, When, rules};

use super::{
    Capacity, Delivery, Kind,
    shape::{Key, Shape, Shape::*, key, later},
    values,
};

const PATH: Shape = Word(values::not_empty);
const AGENT: Key = key("agent", Choice(Delivery::WORDS, &["pulled"]), "How the agent gets onto a node");

pub const FILE: Shape = Table(&[
    key("version", Integer(1, 1), "The fleet file's format"),
    key("include", List(&PATH), "Fleet files whose settings this one builds on"),
    key("cluster", CLUSTER, "The EKS cluster"),
    key("signing", SIGNING, "Who signs manifests, and whom nodes trust"),
    key("delivery", Table(&[AGENT, later("agent_dir"), later("store")]), "How nodes get the agent and the manifest"),
    key("node", NODE, "What every node gets"),
    key("defaults", GROUP, "Settings for every group"),
    key("groups", Named(rules::group_name, &GROUP), "The node groups; without any there is one, `default`"),
]);

const CLUSTER: Shape = Table(&[
    key("name", Word(rules::cluster_name), "The cluster's name"),
    key("region", Word(rules::region), "Its AWS region"),
    key("endpoint", Word(rules::cluster_endpoint), "Its API server's URL"),
    key("certificate_authority", Word(rules::cluster_ca), "Its CA in base64, as DescribeCluster gives it"),
    key("service_cidr", Word(rules::service_cidr), "Its range of service addresses"),
    later("auto_mode"),
]);

const SIGNING: Shape = Table(&[
    key("key", Word(values::signing_key), "The private key's file"),
    key("trust", List(&PATH), "Public keys that nodes accept; by default the signer's"),
    key("expires", Day, "The last day on which a new node accepts the manifest"),
]);

const GROUP: Shape = Table(&[
    key("kind", Choice(Kind::WORDS, &[]), "Who manages the group's instances"),
    key("os", Choice(Os::WORDS, &["bottlerocket"]), "The image's family"),
    key("ami", Word(values::ami), "A custom image; by default EKS's own"),
    AGENT.instead_of("delivery"),
    key("delivery", Table(&[AGENT]), "The same as `agent`").instead_of("agent"),
    key("capacity", Choice(Capacity::WORDS, &[]), "How instances are bought"),
    key("labels", Named(rules::label_key, &Word(rules::label_value)), "Node labels"),
    key("taints", List(&Word(values::taint)), "Node taints, each `key=value:Effect`"),
    key("node", NODE, "What this group's nodes get"),
    later("node_role"),
    later("subnets"),
    later("security_groups"),
    later("instance_types"),
    later("size"),
    later("root_volume"),
    later("volumes"),
    later("metadata"),
    later("tags"),
    later("placement"),
    later("rollout"),
    later("raw"),
]);

const NODE: Shape = Table(&[
    key("on_failure", Choice(&["hold"], &["poweroff"]), "What a node does when a step fails: stay up, unjoined"),
    key("certs", Named(rules::entry_name, &CERT), "Certificates to trust"),
    key("mirrors", Named(rules::registry, &MIRROR), "containerd mirrors, by registry or `_default`"),
    key("disks", Named(rules::entry_name, &DISK), "A file system on the instance-store disks"),
    key("kubelet", KUBELET, "kubelet's settings"),
    key("scripts", Sequence(&SCRIPT), "Scripts, run in order"),
    later("packages"),
    later("services"),
    later("proxy"),
    later("files"),
    later("modules"),
    later("sysctl"),
    later("containerd"),
]);

const CERT: Shape = Table(&[
    key("file", PATH, "A file of PEM, DER or PKCS#7, with one certificate or many").instead_of("pem"),
    key("pem", Text(values::not_empty), "The same, inline").instead_of("file"),
]);

const MIRROR: Shape = Table(&[
    key("endpoints", List(&Word(rules::mirror_endpoint)), "URLs, tried in order; a path is a pull-through prefix"),
    key("fallback", Flag, "Whether the registry itself is tried last; by default not"),
]);

const DISK: Shape = Table(&[
    key("source", Choice(&["instance-store"], &["volume:"]), "Which disks; several become RAID 0"),
    key("mount", Word(values::mount_point), "Where it is mounted; by default /mnt/k8s-disks/0"),
    key("filesystem", Choice(Filesystem::WORDS, &[]), "By default xfs"),
    key(
        "bind",
        List(&Word(values::bind)),
        "Directories that move onto it; by default kubelet, containerd and pod-logs",
    ),
    key("required", Flag, "Whether a node without such disks stays out; by default yes"),
    later("format"),
]);

const KUBELET: Shape = Table(&[
    key("max_pods", Either(&[Integer(1, 10_000), Word(values::not_empty)]), "A number, or on AL2023 a CEL expression"),
    key("config", Free, "Part of a KubeletConfiguration"),
    key("flags", List(&Word(rules::kubelet_flag)), "Flags, each `--name=value`"),
]);

const SCRIPT: Shape = Table(&[
    key("name", Word(rules::entry_name), "Names it in the report; a later script of the same name takes its place"),
    key("run", Text(rules::script_text), "Its text; without a #! line it runs in `bash -eo pipefail`")
        .instead_of("file"),
    key("file", PATH, "A file with its text").instead_of("run"),
    key("when", Choice(When::WORDS, &[]), "Once for each instance and content, or on every boot"),
    key("phase", Choice(Phase::WORDS, &["joined", "bake"]), "Before the other steps, or after them; by default main"),
    key("check", Text(rules::script_text), "A script that proves it worked, run on every boot"),
    key("timeout", Word(values::timeout), "The limit for one attempt; by default 5m"),
    key("retries", Integer(0, rules::MAX_RETRIES as i64), "Further attempts after a failure; by default none"),
    key("required", Flag, "Whether a failure keeps the node out; by default yes"),
    key("env", Named(rules::env_name, &Either(&[Text(rules::plain_text), Later])), "Environment variables"),
    later("reboot"),
]);
