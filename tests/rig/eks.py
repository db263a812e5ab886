"""What EKS adds to the user data of a managed group that names no AMI."""

import email

import yaml

from rig.fleet import GROUP

LABELS = {
    "eks.amazonaws.com/nodegroup": GROUP,
    "eks.amazonaws.com/nodegroup-image": "ami-0e0e0e0e0e0e0e0e0",
    "eks.amazonaws.com/capacityType": "ON_DEMAND",
}
_LABELS_FLAG = "--node-labels=" + ",".join(f"{key}={value}" for key, value in LABELS.items())
#: EKS sets this from the instance type, whatever the rest of the user data says.
MAX_PODS = 17

EMPTY = b'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="//"\n\n--//--\n'


def node_config(cluster):
    """EKS's user data on AL2023, as its media type and text."""
    document = {
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": cluster.name,
                "apiServerEndpoint": cluster.endpoint,
                "certificateAuthority": cluster.certificate_authority,
                "cidr": cluster.service_cidr,
            },
            "kubelet": {
                "config": {"maxPods": MAX_PODS, "clusterDNS": [cluster.dns_address]},
                "flags": [_LABELS_FLAG],
            },
        },
    }
    return "application/node.eks.aws", yaml.safe_dump(document)


def bootstrap_script(cluster):
    """EKS's user data on AL2, as its media type and text."""
    return "text/x-shellscript", (
        "#!/bin/bash\n"
        "set -ex\n"
        f"/etc/eks/bootstrap.sh {cluster.name}"
        f" --kubelet-extra-args '{_LABELS_FLAG} --max-pods={MAX_PODS}'"
        f" --b64-cluster-ca {cluster.certificate_authority}"
        f" --apiserver-endpoint {cluster.endpoint}"
        f" --dns-cluster-ip {cluster.dns_address} --use-max-pods false\n"
    )


def merge(user_data, part, first=False):
    """Adds a part, last unless `first`, and leaves the others byte for byte as they are."""
    boundary = email.message_from_bytes(user_data).get_boundary()
    if not boundary:
        raise ValueError("EKS refuses user data that is not MIME multipart")
    delimiter = f"\n--{boundary}".encode()
    media_type, text = part
    at = user_data.index(delimiter) if first else user_data.rindex(delimiter + b"--")
    added = delimiter + f"\nContent-Type: {media_type}\n\n{text}".encode()
    return user_data[:at] + added + user_data[at:]
