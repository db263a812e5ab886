//! Which of AWS's images suits a group's instance types, and where it is published.

use nodeprep_manifest::{Os, Problem};

use crate::{fleet::Group, processors::Processors};

/// The Ubuntu release whose EKS image is looked up.
const UBUNTU: &str = "24.04";

/// A volume that an image boots from although it is not the `root_volume`. The fleet file has no key for it.
#[derive(Debug, Clone, Copy)]
pub struct SystemVolume {
    pub device: &'static str,
    pub size_gib: i32,
}

const BOTTLEROCKET_SYSTEM: SystemVolume = SystemVolume {
    device: "/dev/xvda",
    size_gib: 4,
};

pub fn system_volume(os: Os) -> Option<SystemVolume> {
    match os {
        Os::Bottlerocket => Some(BOTTLEROCKET_SYSTEM),
        Os::Al2023 | Os::Al2 | Os::Ubuntu => None,
    }
}

/// The folder of SSM's public parameters that names its images. The policy for nodeprep allows each of these.
pub fn parameter_folder(os: Os) -> &'static str {
    match os {
        Os::Al2023 | Os::Al2 => "/aws/service/eks",
        Os::Ubuntu => "/aws/service/canonical",
        Os::Bottlerocket => "/aws/service/bottlerocket",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Accelerator {
    None,
    Nvidia,
    Neuron,
}

/// What the instance types need of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hardware {
    os: Os,
    is_arm: bool,
    accelerator: Accelerator,
}

impl Hardware {
    /// Instance types without an accelerator run on any variant of their architecture.
    pub fn of(group: &Group, machines: &[Processors]) -> Result<Self, Problem> {
        let types = || machines.iter();
        let is_arm = types().any(|found| found.is_arm);
        if is_arm && types().any(|found| !found.is_arm) {
            return Err(Problem::new(
                "`instance_types` mixes arm64 and x86_64, and one image cannot run on both",
                "make a group for each",
            ));
        }
        let accelerator = match (
            types().any(|found| found.has_nvidia),
            types().any(|found| found.has_neuron),
        ) {
            (true, true) if group.ami.is_none() => {
                return Err(Problem::new(
                    "`instance_types` mixes NVIDIA and Neuron, which need different images",
                    "make a group for each",
                ));
            }
            (true, _) => Accelerator::Nvidia,
            (_, true) => Accelerator::Neuron,
            _ => Accelerator::None,
        };
        Ok(Self {
            os: group.manifest.os,
            is_arm,
            accelerator,
        })
    }

    pub fn architecture(self) -> &'static str {
        if self.is_arm { "arm64" } else { "x86_64" }
    }

    fn variant(self) -> &'static str {
        match self.accelerator {
            Accelerator::None => "standard",
            Accelerator::Nvidia => "nvidia",
            Accelerator::Neuron => "neuron",
        }
    }

    /// EKS's name for the image; for Ubuntu, which it lacks, a name of ours.
    pub fn ami_type(self) -> String {
        let architecture = if self.is_arm { "ARM_64" } else { "x86_64" };
        match self.os {
            Os::Al2023 => format!("AL2023_{architecture}_{}", self.variant().to_uppercase()),
            Os::Al2 if !self.is_arm && self.accelerator != Accelerator::None => {
                "AL2_x86_64_GPU".into()
            }
            Os::Al2 => format!("AL2_{architecture}"),
            Os::Ubuntu => format!("UBUNTU_{architecture}"),
            // Its standard variant has the Neuron driver.
            Os::Bottlerocket if self.accelerator == Accelerator::Nvidia => {
                format!("BOTTLEROCKET_{architecture}_NVIDIA")
            }
            Os::Bottlerocket => format!("BOTTLEROCKET_{architecture}"),
        }
    }

    /// The Kubernetes version of a release. Bottlerocket's releases serve every version, so it is the `usual` one.
    pub fn kubernetes_of<'a>(self, release: &'a str, usual: &'a str) -> &'a str {
        if self.os.image().release_names_kubernetes {
            minor_version(release)
        } else {
            usual
        }
    }

    /// The parameter with the release of the image in `image_parameter`.
    pub fn release_parameter(self, image_parameter: &str) -> String {
        let name = match self.os {
            Os::Al2023 | Os::Al2 | Os::Ubuntu => "/release_version",
            Os::Bottlerocket => "/image_version",
        };
        image_parameter.replace("/image_id", name)
    }

    /// The parameter with the AMI's id: of `release`, or else the newest for Kubernetes `version`.
    pub fn parameter(self, version: &str, release: Option<&str>) -> String {
        let version = release.map_or(version, |release| self.kubernetes_of(release, version));
        let top = parameter_folder(self.os);
        let (folder, image) = match self.os {
            Os::Bottlerocket => {
                let flavour = if self.accelerator == Accelerator::Nvidia {
                    "-nvidia"
                } else {
                    ""
                };
                // Its folders are named for the version alone, without the commit.
                let which = release
                    .and_then(|release| release.split('-').next())
                    .unwrap_or("latest");
                let architecture = self.architecture();
                return format!("{top}/aws-k8s-{version}{flavour}/{architecture}/{which}/image_id");
            }
            Os::Ubuntu => {
                let architecture = if self.is_arm { "arm64" } else { "amd64" };
                return format!(
                    "{top}/ubuntu/eks/{UBUNTU}/{version}/stable/current/{architecture}/hvm/ebs-gp3/ami-id"
                );
            }
            Os::Al2023 => (
                format!(
                    "amazon-linux-2023/{}/{}",
                    self.architecture(),
                    self.variant()
                ),
                format!("node-al2023-{}-{}", self.architecture(), self.variant()),
            ),
            Os::Al2 if self.is_arm => ("amazon-linux-2-arm64".into(), "arm64-node".into()),
            Os::Al2 if self.accelerator != Accelerator::None => {
                ("amazon-linux-2-gpu".into(), "gpu-node".into())
            }
            Os::Al2 => ("amazon-linux-2".into(), "node".into()),
        };
        let which = release
            .and_then(|release| release.rsplit('-').next())
            .map_or("recommended".into(), |day| {
                format!("amazon-eks-{image}-{version}-v{day}")
            });
        format!("{top}/optimized-ami/{version}/{folder}/{which}/image_id")
    }
}

/// `1.33` of `1.33.0-20260101`.
pub fn minor_version(release: &str) -> &str {
    release.rsplit_once('.').map_or(release, |(minor, _)| minor)
}

/// The group's `release`, unless it is the latest.
pub fn dated(group: &Group) -> Option<&str> {
    group
        .compute
        .release
        .as_deref()
        .filter(|release| *release != "latest")
}

/// The OS of one of EKS's AMI types, such as `AL2023_x86_64_STANDARD`.
pub fn os_of_ami_type(ami_type: &str) -> Option<Os> {
    let (family, _) = ami_type.split_once('_')?;
    let is_of_family = |os: &Os| match os {
        Os::Al2023 => family == "AL2023",
        Os::Al2 => family == "AL2",
        Os::Ubuntu => family == "UBUNTU",
        Os::Bottlerocket => family == "BOTTLEROCKET",
    };
    Os::ALL.iter().copied().find(is_of_family)
}

/// Whether the releases of an AMI type serve every version of Kubernetes, and so name none.
pub fn has_own_versions(ami_type: &str) -> bool {
    os_of_ami_type(ami_type).is_some_and(|os| !os.image().release_names_kubernetes)
}
