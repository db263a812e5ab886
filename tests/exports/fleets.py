"""Groups that between them use every key of a group."""

from exports.project import AMI, KMS_KEY, SECURITY_GROUP, SUBNETS

VOLUME = {"size_gib": 200, "iops": 4000, "throughput": 250, "kms_key": KMS_KEY}
RESERVATION = "cr-0123456789abcdef0"
SCRIPT = {"scripts": [{"name": "hello", "when": "once", "run": "echo ${HOME} %{x}"}]}

#: What every format that takes user data can carry.
COMMON = {
    "ami": AMI,
    "size": {"min": 0, "max": 5, "desired": 2},
    "security_groups": [SECURITY_GROUP],
    "root_volume": VOLUME,
    "volumes": {"data": VOLUME},
    "metadata": {"hop_limit": 2},
    "labels": {"team": "data", "example.com/on": "true", "number": "1.10"},
    "taints": ["a=b:NoSchedule", "c:NoExecute", "d=0:PreferNoSchedule"],
    "tags": {"owner": "platform", "cost center": "007"},
    "rollout": {"max_unavailable": 2},
    "node": SCRIPT | {"disks": {"scratch": {}}, "kubelet": {"max_pods": 58}},
}

VARIED = {
    "full": COMMON,
    "stock": {},
    "arm": {"instance_types": ["m7g.large", "c7gn.large"], "capacity": "spot"},
    "pinned": {"instance_types": ["g5.xlarge"], "release": "1.33.0-20260101"},
    "latest": {"release": "latest", "placement": {"name": "theirs"}},
    "spread": {"placement": {"strategy": "spread"}, "size": {"min": 0, "max": 14}},
    "2-al2": {"os": "al2", "placement": {"strategy": "partition", "partitions": 3}},
    "al2-own": {
        "os": "al2",
        "ami": AMI,
        "volumes": {"old": {"snapshot": "snap-0123abcd", "size_gib": 9}},
    },
    "ubuntu": {"os": "ubuntu", "ami": AMI, "node": SCRIPT},
    "rocket": {"os": "bottlerocket", "node": {"disks": {"a": {"required": False}}}},
    "self": {"kind": "self-managed", "instance_profile": "theirs"},
    "self-spot": {"kind": "self-managed", "capacity": "spot", "os": "al2"},
    "block": {
        "capacity": "capacity-block",
        "capacity_reservation": RESERVATION,
        "instance_types": ["p5.48xlarge"],
        "subnets": SUBNETS[:1],
    },
}

#: A field of each structure that `apply` can send, and every field that the provider spells apart.
RAW_TEMPLATE = {
    "BlockDeviceMappings": [
        {"DeviceName": "/dev/xvda", "Ebs": {"VolumeInitializationRate": 100, "Encrypted": True}},
        {"DeviceName": "/dev/sdb", "NoDevice": "", "VirtualName": "ephemeral0"},
    ],
    "CapacityReservationSpecification": {"CapacityReservationPreference": "open"},
    "CpuOptions": {"AmdSevSnp": "disabled", "CoreCount": 1, "ThreadsPerCore": 1},
    "CreditSpecification": {"CpuCredits": "standard"},
    "DisableApiStop": False,
    "DisableApiTermination": False,
    "EbsOptimized": True,
    "EnclaveOptions": {"Enabled": True},
    "HibernationOptions": {"Configured": False},
    "InstanceInitiatedShutdownBehavior": "terminate",
    "InstanceMarketOptions": {
        "MarketType": "spot",
        "SpotOptions": {
            "InstanceInterruptionBehavior": "terminate",
            "MaxPrice": "1.5",
            "SpotInstanceType": "one-time",
        },
    },
    "LicenseSpecifications": [
        {"LicenseConfigurationArn": "arn:aws:license-manager:us-east-1:111122223333:license/a"}
    ],
    "MaintenanceOptions": {"AutoRecovery": "default"},
    "MetadataOptions": {"HttpProtocolIpv6": "enabled", "InstanceMetadataTags": "disabled"},
    "Monitoring": {"Enabled": True},
    "NetworkInterfaces": [
        {
            "AssociateCarrierIpAddress": False,
            "AssociatePublicIpAddress": False,
            "DeleteOnTermination": True,
            "Description": "first",
            "DeviceIndex": 0,
            "InterfaceType": "interface",
            "Ipv4PrefixCount": 1,
            "Ipv6AddressCount": 1,
            "NetworkCardIndex": 0,
            "PrimaryIpv6": True,
            "SubnetId": SUBNETS[0],
        },
        {"DeviceIndex": 1, "Ipv6PrefixCount": 1, "SecondaryPrivateIpAddressCount": 2},
    ],
    "NetworkPerformanceOptions": {"BandwidthWeighting": "vpc-1"},
    "Placement": {
        "Affinity": "host",
        "AvailabilityZone": "us-east-1a",
        "GroupId": "pg-0123456789abcdef0",
        "HostId": "h-0123456789abcdef0",
        "PartitionNumber": 1,
        "Tenancy": "host",
    },
    "PrivateDnsNameOptions": {
        "EnableResourceNameDnsARecord": True,
        "EnableResourceNameDnsAAAARecord": False,
        "HostnameType": "resource-name",
    },
    "TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "a", "Value": "b"}]}],
}

#: For the two formats that describe launch templates themselves.
PROVIDER = VARIED | {
    "raw": {"kind": "template", "raw": {"launch_template": RAW_TEMPLATE}},
    "efa": {"efa": True, "key_pair": "ops", "placement": {"strategy": "cluster"}},
    "own-role": {"kind": "self-managed", "node_role": "arn:aws:iam::111122223333:role/a@b"},
}
