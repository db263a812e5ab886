//! What is known of each image. Code asks this table for a fact, and does not compare with an OS's name.

use crate::layout::{
    paths,
    units::{
        AMAZON_SSM, CONTAINERD, DOCKER, KUBELET, NODEADM_CONFIG, NODEADM_RUN, SNAP_KUBELET, SOCI,
    },
};

crate::string_enum! {
    /// An EKS image family.
    #[derive(Default)]
    Os {
        /// Amazon Linux 2023, which joins through nodeadm.
        #[default]
        Al2023 = "al2023",
        /// Amazon Linux 2, which joins through `bootstrap.sh`.
        Al2 = "al2",
        /// Ubuntu's EKS image, which joins through `bootstrap.sh` and runs kubelet as a snap.
        Ubuntu = "ubuntu",
        /// Bottlerocket, which runs no agent and takes settings as TOML.
        Bottlerocket = "bottlerocket",
    }
}

impl Os {
    /// Its row of the table.
    pub fn image(self) -> &'static Image {
        match self {
            Self::Al2023 => &AL2023,
            Self::Al2 => &AL2,
            Self::Ubuntu => &UBUNTU,
            Self::Bottlerocket => &BOTTLEROCKET,
        }
    }
}

/// How an image joins its cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Join {
    /// nodeadm's units read a NodeConfig on every boot.
    Nodeadm,
    /// `/etc/eks/bootstrap.sh` is called once.
    BootstrapSh,
    /// The image reads TOML settings, and runs no agent.
    Settings,
}

impl Join {
    /// The variable from which kubelet's unit takes the flags that can be added to.
    pub fn kubelet_variable(self) -> &'static str {
        match self {
            Self::Nodeadm => "NODEADM_KUBELET_ARGS",
            Self::BootstrapSh | Self::Settings => "KUBELET_EXTRA_ARGS",
        }
    }
}

/// The facts of one OS. Each row names every field, so that no OS takes on another's fact unseen.
#[derive(Debug)]
pub struct Image {
    /// Its name.
    pub os: Os,
    /// What a message calls it.
    pub title: &'static str,
    /// Who makes its images.
    pub publisher: &'static str,
    /// How it joins.
    pub join: Join,
    /// Its family. The agent goes by the node's own os-release, since a custom image may be of another.
    pub family: &'static Family,
    /// Whether EKS publishes it, so that a managed group needs no `ami`.
    pub is_from_eks: bool,
    /// Whether it has the settings of EKS's own images: cgroups for kubelet's reservations, and containerd's `config_path`.
    pub has_eks_settings: bool,
    /// Whether a release is spelt like `1.33.0-20260101`. Bottlerocket's has its own version and a commit instead.
    pub release_names_kubernetes: bool,
    /// The minor version of the last Kubernetes for which it was made, if it is made no more.
    pub last_kubernetes: Option<u32>,
    /// The major version of its containerd, if all of its images have the same.
    pub containerd_major: Option<u32>,
    /// The file that its `bootstrap.sh` copies over containerd's configuration.
    pub containerd_template: Option<&'static str>,
    /// Whether it boots with the first version of cgroups.
    pub has_cgroup_v1: bool,
    /// Whether its `/etc/resolv.conf` names systemd-resolved's loopback address.
    pub has_stub_resolver: bool,
    /// The packages that it has at a locked version.
    pub locked_packages: &'static [&'static str],
    /// Whether its instances answer only IMDSv2, unless their template says otherwise.
    pub requires_imdsv2: bool,
    /// The device of the volume that holds the images and the pods' data.
    pub root_device: &'static str,
    /// Whether it boots from another volume than that, which holds only its system.
    pub has_system_volume: bool,
    /// The unit that runs kubelet.
    pub kubelet_unit: &'static str,
    /// The configuration file that its bootstrap gives kubelet.
    pub kubelet_config: &'static str,
    /// The directory of kubelet's configuration drop-ins.
    pub kubelet_config_dir: &'static str,
    /// The file in which its bootstrap leaves the flags that it was given for kubelet.
    pub kubelet_flags_file: &'static str,
    /// The resolver's file that its bootstrap names to kubelet in a flag, if it does.
    pub kubelet_resolv_conf: Option<&'static str>,
    /// The characters that its bootstrap cannot carry in a kubelet flag.
    pub unsafe_in_flags: &'static str,
    /// The units of its bootstrap, which reach the network and end.
    pub bootstrap_units: &'static [&'static str],
    /// The daemons beside kubelet that reach the network. Each reads its roots and its proxy once.
    pub daemons: &'static [&'static str],
    /// Whether its `bootstrap.sh` knows `--service-ipv4-cidr`.
    pub takes_service_ipv4_cidr: bool,
    /// Whether its bootstrap uses snaps, which are not there until snapd has seeded them.
    pub has_snaps: bool,
}

impl Image {
    /// Whether it is made no more. What works there stays, and new keys are refused.
    pub fn is_past_end_of_life(&self) -> bool {
        self.last_kubernetes.is_some()
    }

    /// Whether its nodes run the agent.
    pub fn runs_agent(&self) -> bool {
        match self.join {
            Join::Nodeadm | Join::BootstrapSh => true,
            Join::Settings => false,
        }
    }
}

const AL2023: Image = Image {
    os: Os::Al2023,
    title: "Amazon Linux 2023",
    publisher: "Amazon",
    join: Join::Nodeadm,
    family: &RPM,
    is_from_eks: true,
    has_eks_settings: true,
    release_names_kubernetes: true,
    last_kubernetes: None,
    containerd_major: Some(2),
    containerd_template: None,
    has_cgroup_v1: false,
    has_stub_resolver: false,
    // Source: awslabs/amazon-eks-ami, each image's `provisioners/install-worker.sh`.
    locked_packages: &[
        "kernel",
        "kernel6.12",
        "kernel6.18",
        "containerd",
        "amazon-ec2-net-utils",
    ],
    requires_imdsv2: true,
    root_device: "/dev/xvda",
    has_system_volume: false,
    kubelet_unit: KUBELET,
    kubelet_config: "/etc/kubernetes/kubelet/config.json",
    kubelet_config_dir: "/etc/kubernetes/kubelet/config.json.d",
    kubelet_flags_file: paths::NODEADM_KUBELET_ENV,
    kubelet_resolv_conf: None,
    unsafe_in_flags: "",
    bootstrap_units: &[NODEADM_CONFIG, NODEADM_RUN],
    daemons: &[CONTAINERD, DOCKER, SOCI, AMAZON_SSM],
    takes_service_ipv4_cidr: false,
    has_snaps: false,
};

const AL2: Image = Image {
    os: Os::Al2,
    title: "Amazon Linux 2",
    publisher: "Amazon",
    join: Join::BootstrapSh,
    family: &RPM,
    is_from_eks: true,
    has_eks_settings: true,
    release_names_kubernetes: true,
    last_kubernetes: Some(32),
    containerd_major: Some(1),
    containerd_template: Some("/etc/eks/containerd/containerd-config.toml"),
    has_cgroup_v1: true,
    has_stub_resolver: false,
    locked_packages: &["kernel", "containerd", "runc"],
    requires_imdsv2: false,
    root_device: "/dev/xvda",
    has_system_volume: false,
    kubelet_unit: KUBELET,
    kubelet_config: "/etc/kubernetes/kubelet/kubelet-config.json",
    kubelet_config_dir: "/etc/nodeprep/kubelet.d",
    kubelet_flags_file: "/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf",
    kubelet_resolv_conf: None,
    // The flags go into a unit file.
    // Source: awslabs/amazon-eks-ami, `templates/al2/runtime/bootstrap.sh`, until b2289030 removed it.
    unsafe_in_flags: "%",
    bootstrap_units: &["sandbox-image.service"],
    daemons: &[CONTAINERD, DOCKER, SOCI, AMAZON_SSM],
    takes_service_ipv4_cidr: true,
    has_snaps: false,
};

const UBUNTU: Image = Image {
    os: Os::Ubuntu,
    title: "Ubuntu",
    publisher: "Canonical",
    join: Join::BootstrapSh,
    family: &DEBIAN,
    is_from_eks: false,
    has_eks_settings: false,
    release_names_kubernetes: true,
    last_kubernetes: None,
    containerd_major: None,
    containerd_template: Some("/usr/local/share/eks/containerd-config.toml"),
    has_cgroup_v1: false,
    has_stub_resolver: true,
    locked_packages: &[],
    requires_imdsv2: false,
    root_device: "/dev/sda1",
    has_system_volume: false,
    kubelet_unit: SNAP_KUBELET,
    kubelet_config: "/etc/kubernetes/kubelet/kubelet-config.json",
    kubelet_config_dir: "/etc/nodeprep/kubelet.d",
    kubelet_flags_file: paths::SNAP_ARGS,
    // Its /etc/resolv.conf names systemd-resolved's stub. Source: eksctl-io/eksctl, issue 2757.
    kubelet_resolv_conf: Some("/run/systemd/resolve/resolv.conf"),
    // The snap reads the flags into a shell array.
    unsafe_in_flags: "%<>|&;()[]{}*?!#~",
    bootstrap_units: &[],
    daemons: &[
        CONTAINERD,
        DOCKER,
        SOCI,
        AMAZON_SSM,
        "snap.amazon-ssm-agent.amazon-ssm-agent.service",
        "snapd.service",
    ],
    takes_service_ipv4_cidr: false,
    has_snaps: true,
};

/// It runs no agent, so nothing asks it for a unit or a path.
const BOTTLEROCKET: Image = Image {
    os: Os::Bottlerocket,
    title: "Bottlerocket",
    publisher: "Amazon",
    join: Join::Settings,
    family: &RPM,
    is_from_eks: true,
    has_eks_settings: true,
    release_names_kubernetes: false,
    last_kubernetes: None,
    containerd_major: None,
    containerd_template: None,
    has_cgroup_v1: false,
    has_stub_resolver: false,
    locked_packages: &[],
    requires_imdsv2: false,
    root_device: "/dev/xvdb",
    has_system_volume: true,
    kubelet_unit: KUBELET,
    kubelet_config: "/etc/kubernetes/kubelet/config.json",
    kubelet_config_dir: "/etc/kubernetes/kubelet/config.json.d",
    kubelet_flags_file: paths::NODEADM_KUBELET_ENV,
    kubelet_resolv_conf: None,
    unsafe_in_flags: "",
    bootstrap_units: &[NODEADM_CONFIG, NODEADM_RUN],
    daemons: &[CONTAINERD, DOCKER, SOCI, AMAZON_SSM],
    takes_service_ipv4_cidr: false,
    has_snaps: false,
};

/// What the distributions of one family share.
#[derive(Debug)]
pub struct Family {
    /// The values of `ID` or `ID_LIKE` in os-release.
    pub ids: &'static [&'static str],
    /// Its trust store.
    pub trust_store: TrustStore,
    /// Its package manager.
    pub packages: PackageManager,
    /// How its kernel's arguments are set.
    pub boot_loader: BootLoader,
}

/// Where a family keeps its roots.
#[derive(Debug)]
pub struct TrustStore {
    /// The directory of added roots.
    pub anchors: &'static str,
    /// The command that rebuilds the bundle.
    pub tool: &'static [&'static str],
    /// Added to it after a removal, which would otherwise leave dangling links.
    pub after_removal: &'static [&'static str],
    /// The file that holds all roots.
    pub bundle: &'static str,
    /// Other names of that file, which not every release has.
    pub bundle_links: &'static [&'static str],
    /// Whether the tool leaves out of the bundle what cannot vouch for a TLS server.
    pub filters: bool,
}

/// What installs packages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackageManager {
    /// dnf, or yum where there is none.
    Dnf,
    /// apt.
    Apt,
}

/// What edits GRUB's entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BootLoader {
    /// `grubby`, in place.
    Grubby,
    /// `update-grub`, from the files in `/etc/default/grub.d`.
    UpdateGrub,
}

/// Amazon Linux and its relatives.
pub const RPM: Family = Family {
    ids: &["amzn", "fedora", "rhel", "centos"],
    trust_store: TrustStore {
        anchors: "/etc/pki/ca-trust/source/anchors",
        tool: &["update-ca-trust", "extract"],
        after_removal: &[],
        bundle: "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        bundle_links: &["/etc/pki/tls/certs/ca-bundle.crt"],
        filters: true,
    },
    packages: PackageManager::Dnf,
    boot_loader: BootLoader::Grubby,
};

/// Ubuntu and Debian.
pub const DEBIAN: Family = Family {
    ids: &["ubuntu", "debian"],
    trust_store: TrustStore {
        anchors: "/usr/local/share/ca-certificates",
        tool: &["update-ca-certificates"],
        after_removal: &["--fresh"],
        bundle: "/etc/ssl/certs/ca-certificates.crt",
        bundle_links: &[],
        filters: false,
    },
    packages: PackageManager::Apt,
    boot_loader: BootLoader::UpdateGrub,
};

impl Family {
    /// The family of the distribution with this `ID`.
    pub fn of(id: &str) -> Option<&'static Self> {
        [&RPM, &DEBIAN]
            .into_iter()
            .find(|family| family.ids.contains(&id))
    }
}
