//! Every key of the fleet file. This one description drives the checks, the suggestions and the JSON Schema.

use nodeprep_manifest::{
    Filesystem, OnFailure, Os, Phase, When, rules,
    sections::{files, hugepages, kernel_args, kubelet, mirrors, modules, packages, proxy, scripts, sysctl},
};

use super::{
    Capacity, Delivery, Kind,
    shape::{Key, Shape, Shape::*, key},
    values,
};

const PATH: Shape = Word(values::not_empty);
const AGENT: Key = key("agent", Choice(Delivery::WORDS), "How the agent gets onto a node");

pub const FILE: Shape = Table(&[
    key("version", Integer(1, 1), "The fleet file's format"),
    key("include", List(&PATH), "Fleet files whose settings this one builds on"),
    key("cluster", CLUSTER, "The EKS cluster"),
    key("signing", SIGNING, "Who signs manifests, and whom nodes trust"),
    key("delivery", DELIVERY, "How nodes get the agent and the manifest"),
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
    key("private_endpoint", Flag, "Whether nodes reach the endpoint inside the VPC, and so around any proxy"),
    key("auto_mode", AUTO_MODE, "EKS Auto Mode; if absent, it is left as it is"),
]);

const AUTO_MODE: Shape = Table(&[
    key("enabled", Flag, "Compute, block storage and load balancing, together"),
    key("node_pools", List(&Choice(&["general-purpose", "system"])), "The built-in node pools"),
    key("node_role", Word(values::role), "The role of those pools' nodes, which no other node may use"),
]);

const DELIVERY: Shape = Table(&[
    AGENT,
    key("agent_dir", PATH, "The folder of the binaries that nodes pull; by default nodeprep's own"),
    key("store", Word(values::store), "`s3://bucket/prefix` or an https URL, for a pulled agent and large manifests"),
    key("certs", List(&Word(rules::entry_name)), "Which of `node.certs` the way to the store needs; by default all"),
]);

const SIGNING: Shape = Table(&[
    key("key", Word(values::signing_key), "The private key's file, or `kms:ARN`"),
    key("trust", List(&PATH), "Public keys that nodes accept; by default the signer's"),
    key("expires", Day, "The last day on which a new node accepts the manifest"),
]);

const GROUP: Shape = Table(&[
    key("kind", Choice(Kind::WORDS), "Who manages the group's instances"),
    key("os", Choice(Os::WORDS), "The image's family"),
    key("ami", Word(values::ami), "A custom image; by default EKS's own"),
    AGENT.instead_of("delivery"),
    key("delivery", Table(&[AGENT]), "The same as `agent`").instead_of("agent"),
    key("capacity", Choice(Capacity::WORDS), "How instances are bought"),
    key("labels", Named(rules::label_key, &Word(rules::label_value)), "Node labels"),
    key("taints", List(&Word(values::taint)), "Node taints, each `key=value:Effect`"),
    key("node", NODE, "What this group's nodes get"),
    key("node_role", Word(values::role), "The nodes' role"),
    key(
        "instance_profile",
        Word(values::profile),
        "An existing instance profile, for a group that EKS does not manage",
    ),
    key("subnets", List(&Word(values::subnet)), "Where nodes are launched"),
    key("security_groups", List(&Word(values::security_group)), "Security groups, besides the cluster's own"),
    key(
        "instance_types",
        List(&Word(values::instance_type)),
        "Instance types of one architecture, in order of preference",
    ),
    key("size", SIZE, "How many nodes"),
    key("release", Word(values::release), "A release of EKS's image, or `latest`; by default the image never moves"),
    key("root_volume", Table(&[SIZE_GIB, IOPS, THROUGHPUT, KMS_KEY]), "The root volume: encrypted gp3"),
    key("volumes", Named(rules::entry_name, &VOLUME), "Further volumes: encrypted gp3"),
    key(
        "metadata",
        Table(&[key("hop_limit", Integer(1, 64), "By default 1; pods need 2")]),
        "The metadata service, always IMDSv2",
    ),
    key("key_pair", Word(values::not_empty), "An EC2 key pair"),
    key("efa", Flag, "Whether every network card gets an EFA interface"),
    key("capacity_reservation", Word(values::reservation), "A capacity reservation or Capacity Block"),
    key(
        "tags",
        Named(values::own_tag_key, &Text(values::tag_value)),
        "Tags for the group, its instances, volumes and interfaces",
    ),
    key("placement", PLACEMENT, "A placement group"),
    key("rollout", ROLLOUT, "How nodes are replaced"),
    key("raw", RAW, "Escape hatches, merged last"),
]);

const SIZE: Shape = Table(&[
    key("min", Integer(0, 100_000), "By default 1"),
    key("max", Integer(1, 100_000), "By default the least that the others allow"),
    key("desired", Integer(0, 100_000), "Counts at creation only; by default `min`"),
]);

const SIZE_GIB: Key = key("size_gib", Integer(1, 65_536), "Its size; by default the snapshot's");
const IOPS: Key = key("iops", Integer(3_000, 80_000), "By default 3,000");
const THROUGHPUT: Key = key("throughput", Integer(125, 2_000), "In MiB/s; by default 125");
const KMS_KEY: Key = key("kms_key", Word(values::kms_key), "The key that encrypts it; by default the account's");
const VOLUME: Shape =
    Table(&[SIZE_GIB, IOPS, THROUGHPUT, KMS_KEY, key("snapshot", Word(values::snapshot), "What it starts as")]);

const PLACEMENT: Shape = Table(&[
    key("strategy", Choice(&["cluster", "partition", "spread"]), "Makes a placement group that goes with this group"),
    key("partitions", Integer(1, 7), "For `partition`; by default 2"),
    key("level", Choice(&["rack", "host"]), "For `spread`; by default rack"),
    key("name", Word(values::not_empty), "Selects an existing placement group"),
    key("tags", Named(values::tag_key, &Text(values::tag_value)), "Selects an existing placement group by its tags"),
]);

const ROLLOUT: Shape = Table(&[
    key("max_unavailable", Integer(1, 100), "How many nodes are replaced at a time; by default 1"),
    key("canary", Integer(0, 100), "How many nodes prove a change before any other gets it; by default 1"),
    key("soak", Word(values::soak), "How long they must stay Ready; by default 1m"),
    key("judge", Text(scripts::text), "A shell command, run where nodeprep runs, that must pass for them too"),
]);

const RAW: Shape = Table(&[
    key("launch_template", Free, "Part of a LaunchTemplateData, spelt as in the EC2 API"),
    key("node_config", Free, "Part of the `spec` of nodeadm's NodeConfig"),
    key("bottlerocket", Free, "Part of Bottlerocket's `settings`"),
    key("karpenter", Free, "What `export karpenter` merges into its objects"),
]);

const NODE: Shape = Table(&[
    key("on_failure", Choice(OnFailure::WORDS), "What a node does when a step fails; by default it stays up, unjoined"),
    key("certs", Named(rules::entry_name, &CERT), "Certificates to trust"),
    key("mirrors", Named(mirrors::registry, &MIRROR), "containerd mirrors, by registry or `_default`"),
    key("disks", Named(rules::entry_name, &DISK), "File systems on the instance store or on volumes"),
    key("kubelet", KUBELET, "kubelet's settings"),
    key("scripts", Sequence(&SCRIPT), "Scripts, run in order"),
    key("proxy", PROXY, "The proxy for containerd, kubelet, the bootstrap, packages and scripts"),
    key(
        "containerd",
        Table(&[key("config", Text(rules::plain_text), "TOML, merged over the image's own")]),
        "containerd's settings",
    ),
    key("files", Named(files::path, &NODE_FILE), "Files, by path"),
    key("packages", List(&Word(packages::name)), "Packages for dnf, yum or apt"),
    key("modules", Named(modules::word, &MODULE), "Kernel modules to load, or to block"),
    key("sysctl", Named(sysctl::name, &Either(&[ANY_INTEGER, Word(sysctl::value)])), "Kernel parameters"),
    key("kernel_args", List(&Word(kernel_args::argument)), "Arguments for the kernel; the node reboots once for them"),
    key(
        "hugepages",
        Named(hugepages::size, &Integer(0, u32::MAX as i64)),
        "Numbers of huge pages by size, such as `2Mi`",
    ),
    key("services", List(&Word(rules::service)), "Units that are enabled, started, and seen to be active"),
]);

const ANY_INTEGER: Shape = Integer(i64::MIN, i64::MAX);
const SECRET: Key =
    key("secret", Word(values::secret), "`ssm:/NAME` or `secretsmanager:NAME`, with an optional `#FIELD`");
const REFERENCE: Shape = Table(&[SECRET]);

const PROXY: Shape = Table(&[
    key("https", Word(proxy::url), "The proxy's URL, for HTTPS"),
    key("http", Word(proxy::url), "The same, for plain HTTP"),
    key("no_proxy", List(&Word(proxy::no_proxy)), "What is reached directly, beside what an EKS node always needs"),
    key("credentials", REFERENCE, "A secret that holds `user:password`"),
]);

const NODE_FILE: Shape = Table(&[
    key("content", Exact(rules::plain_text), "Its text"),
    key("file", PATH, "A file to copy"),
    key("verbatim", Flag, "Whether text keeps its CRLF and byte-order mark; by default not"),
    key("url", Word(files::download_url), "Where the node fetches it: https, http or s3"),
    key("sha256", Word(values::sha256), "The hash of what is at `url`"),
    SECRET,
    key("mode", Word(values::mode), "By default that of the file that it replaces, or else one that suits its source"),
    key("owner", Word(files::owner), "`user` or `user:group`; by default that of the file that it replaces, or root"),
    key("restart", List(&Word(rules::service)), "Units to restart, if they run, when it changes"),
]);

const MODULE: Shape = Table(&[
    key("options", Named(modules::word, &Either(&[ANY_INTEGER, Word(modules::option)])), "Its parameters"),
    key("blocked", Flag, "Whether it is kept from loading"),
]);

const CERT: Shape = Table(&[
    key("file", PATH, "A file of PEM, DER or PKCS#7, with one certificate or many").instead_of("pem"),
    key("pem", Text(values::not_empty), "The same, inline").instead_of("file"),
]);

const MIRROR: Shape = Table(&[
    key("endpoints", List(&Word(mirrors::endpoint)), "URLs, tried in order; a path is a pull-through prefix"),
    key("fallback", Flag, "Whether the registry itself is tried last; by default not"),
    key("ca", PATH, "A file with the endpoints' CA, which only these pulls trust"),
    key("client_cert", PATH, "A file with the certificate that containerd shows to them"),
    key("client_key", REFERENCE, "A secret that holds that certificate's key, in PEM"),
    key("credentials", REFERENCE, "A secret that holds `user:password`"),
]);

const DISK: Shape = Table(&[
    key("source", Word(values::disk_source), "`instance-store`, the default, as RAID 0 if several; or `volume:NAME`"),
    key(
        "mount",
        Word(values::mount_point),
        "Where it is mounted; by default /mnt/k8s-disks/0, or /mnt/NAME for a volume",
    ),
    key("filesystem", Choice(Filesystem::WORDS), "By default xfs"),
    key(
        "bind",
        List(&Word(values::bind)),
        "Directories that move onto it; by default kubelet, containerd and pod-logs, or none for a volume",
    ),
    key("required", Flag, "Whether a node without such disks stays out; by default yes"),
    key("format", Choice(&["if-blank", "never"]), "`never` mounts the file system of a volume's snapshot"),
]);

const KUBELET: Shape = Table(&[
    key("max_pods", Either(&[Integer(1, 10_000), Word(values::not_empty)]), "A number, or on AL2023 a CEL expression"),
    key("config", Free, "Part of a KubeletConfiguration"),
    key("flags", List(&Word(kubelet::flag)), "Flags, each `--name=value`"),
]);

const SCRIPT: Shape = Table(&[
    key("name", Word(rules::entry_name), "Names it in the report; a later script of the same name takes its place"),
    key("run", Text(scripts::text), "Its text; without a #! line it runs in `bash -eo pipefail`").instead_of("file"),
    key("file", PATH, "A file with its text").instead_of("run"),
    key("when", Choice(When::WORDS), "Once for each instance and content, or on every boot"),
    key("phase", Choice(Phase::WORDS), "When in the boot it runs; by default main"),
    key("check", Text(scripts::text), "A script that proves it worked, run on every boot"),
    key("timeout", Word(values::timeout), "The limit for one attempt; by default 5m"),
    key("retries", Integer(0, scripts::MAX_RETRIES as i64), "Further attempts after a failure; by default none"),
    key("required", Flag, "Whether a failure keeps the node out; by default yes"),
    key("env", Named(scripts::env_name, &Either(&[Text(rules::plain_text), REFERENCE])), "Environment variables"),
    key("reboot", Flag, "Whether the node reboots after it, once, with the gate shut"),
]);
