"""What AWS itself offers: instance types, images, and the parameters that name them."""

import hashlib

#: vCPUs, GiB, architecture, instance-store (count, GB), accelerator (maker, name, count), EFA cards
TYPES = {
    "t3.medium": (2, 4, "x86_64", None, None, 0),
    "t3.large": (2, 8, "x86_64", None, None, 0),
    "m6i.large": (2, 8, "x86_64", None, None, 0),
    "m6i.xlarge": (4, 16, "x86_64", None, None, 0),
    "m6i.2xlarge": (8, 32, "x86_64", None, None, 0),
    "m6id.large": (2, 8, "x86_64", (1, 118), None, 0),
    "m6id.2xlarge": (8, 32, "x86_64", (1, 474), None, 0),
    "m6id.32xlarge": (128, 512, "x86_64", (4, 1900), None, 1),
    "m7g.large": (2, 8, "arm64", None, None, 0),
    "m7g.xlarge": (4, 16, "arm64", None, None, 0),
    "g5.xlarge": (4, 16, "x86_64", (1, 250), ("NVIDIA", "A10G", 1), 0),
    "g5.2xlarge": (8, 32, "x86_64", (1, 450), ("NVIDIA", "A10G", 1), 0),
    "g5g.xlarge": (4, 8, "arm64", None, ("NVIDIA", "T4g", 1), 0),
    "p5.48xlarge": (192, 2048, "x86_64", (8, 3800), ("NVIDIA", "H100", 8), 32),
    "p6-b300.48xlarge": (192, 4096, "x86_64", (8, 3800), ("NVIDIA", "B300", 8), 16),
    "inf2.xlarge": (4, 16, "x86_64", None, ("AWS", "Inferentia2", 1), 0),
}
#: Their first network card takes no EFA, and is one more than those that do.
PLAIN_FIRST_CARD = {"p6-b300.48xlarge"}
ARCHES = {"x86_64": "x86_64", "arm64": "ARM_64"}
AL2 = {"AL2_x86_64": "", "AL2_ARM_64": "-arm64", "AL2_x86_64_GPU": "-gpu"}


def instance_type(name, cpus, gib, arch, disks, accelerator, efa_cards):
    burstable, cards = name.startswith("t"), (efa_cards or 1) + (name in PLAIN_FIRST_CARD)
    found = {
        "InstanceType": name,
        "CurrentGeneration": True,
        "Hypervisor": "nitro",
        "BurstablePerformanceSupported": burstable,
        "SupportedUsageClasses": ["on-demand", "spot"] + ["capacity-block"] * name.startswith("p"),
        "ProcessorInfo": {"SupportedArchitectures": [arch]},
        "VCpuInfo": {"DefaultVCpus": cpus},
        "MemoryInfo": {"SizeInMiB": gib * 1024},
        "InstanceStorageSupported": bool(disks),
        "PlacementGroupInfo": {
            "SupportedStrategies": ["cluster", "partition", "spread"][burstable:]
        },
        "NetworkInfo": {
            "MaximumNetworkInterfaces": max(3 if cpus == 2 else 4, 2 * cards),
            "MaximumNetworkCards": cards,
            "NetworkCards": [{"NetworkCardIndex": index} for index in range(cards)],
            "Ipv4AddressesPerInterface": 10 if cpus == 2 else 15,
            "EfaSupported": bool(efa_cards),
        },
    }
    if efa_cards:
        found["NetworkInfo"]["EfaInfo"] = {"MaximumEfaInterfaces": efa_cards}
    if disks:
        found["InstanceStorageInfo"] = {
            "TotalSizeInGB": disks[0] * disks[1],
            "Disks": [{"Count": disks[0], "SizeInGB": disks[1], "Type": "ssd"}],
            "NvmeSupport": "required",
        }
    if accelerator:
        device = dict(zip(("Manufacturer", "Name", "Count"), accelerator, strict=True))
        if device["Manufacturer"] == "NVIDIA":
            found["GpuInfo"] = {"Gpus": [device]}
        else:
            found["NeuronInfo"] = {"NeuronDevices": [device]}
            found["InferenceAcceleratorInfo"] = {"Accelerators": [device]}
    return found


def add_image(state, name, arch="x86_64", root="/dev/xvda", disks=(20,), **private):
    image_id = "ami-0" + hashlib.sha256(f"{state.region} {name}".encode()).hexdigest()[:16]
    state.images[image_id] = private | {
        "ImageId": image_id,
        "Name": name,
        "Architecture": arch,
        "State": "available",
        "OwnerId": state.account,
        "Public": bool(private),
        "CreationDate": "2025-01-01T00:00:00.000Z",
        "PlatformDetails": "Linux/UNIX",
        "RootDeviceName": root,
        "RootDeviceType": "ebs",
        "BlockDeviceMappings": [
            {"DeviceName": device, "Ebs": {"VolumeSize": size, "VolumeType": "gp3"}}
            for device, size in zip((root, "/dev/xvdb"), disks, strict=False)
        ],
    }
    return image_id


def releases(state, ami_type, version):
    """Oldest first."""
    return [image for image in state.images.values() if image.get("_line") == (ami_type, version)]


def publish(state, version, date, bottlerocket):
    """Makes a release of every image for one Kubernetes version the recommended one."""

    def offer(ami_type, name, arch, release, folders, release_key, **shape):
        image = add_image(state, name, arch, _line=(ami_type, version), _release=release, **shape)
        for folder in folders:
            state.parameters[f"{folder}/image_id"] = image
            state.parameters[f"{folder}/{release_key}"] = release

    def amazon(ami_type, family, name, arch):
        base, name = (
            f"/aws/service/eks/optimized-ami/{version}/{family}",
            f"{name}-{version}-v{date}",
        )
        folders = f"{base}/recommended", f"{base}/{name}"
        offer(ami_type, name, arch, f"{version}.0-{date}", folders, "release_version")

    for arch, spelt in ARCHES.items():
        for variant in ["standard", "nvidia"] + ["neuron"] * (arch == "x86_64"):
            name = f"amazon-eks-node-al2023-{arch}-{variant}"
            family = f"amazon-linux-2023/{arch}/{variant}"
            amazon(f"AL2023_{spelt}_{variant.upper()}", family, name, arch)
        for variant in ("", "-nvidia", "-fips", "-nvidia-fips"):
            base = f"/aws/service/bottlerocket/aws-k8s-{version}{variant}/{arch}"
            name = f"bottlerocket-aws-k8s-{version}{variant}-{arch}-v{bottlerocket}"
            ami_type = f"BOTTLEROCKET_{spelt}{variant.upper().replace('-', '_')}"
            folders, release = (
                (f"{base}/latest", f"{base}/{bottlerocket}"),
                f"{bottlerocket}-0a1b2c3d",
            )
            offer(ami_type, name, arch, release, folders, "image_version", disks=(2, 20))
        debian = "amd64" if arch == "x86_64" else arch
        for product in ("eks", "eks-pro"):
            for ubuntu, disk in ("22.04", "gp2"), ("24.04", "gp3"), ("26.04", "gp3"):
                name = f"ubuntu-{product}/k8s_{version}/ubuntu-{ubuntu}-{debian}-server-{date}"
                image = add_image(state, name, arch, "/dev/sda1", _release=date)
                base = f"/aws/service/canonical/ubuntu/{product}/{ubuntu}/{version}/stable"
                for serial in ("current", date):
                    state.parameters[f"{base}/{serial}/{debian}/hvm/ebs-{disk}/ami-id"] = image
    for ami_type, suffix in AL2.items() if int(version.split(".")[1]) < 33 else ():
        arch = "arm64" if "ARM" in ami_type else "x86_64"
        amazon(ami_type, f"amazon-linux-2{suffix}", f"amazon-eks{suffix}-node", arch)
