"""What EKS adds to the user data of one of the fake's managed node groups."""

import itertools

import yaml
from aws.kubernetes import EFFECTS
from rig import eks


def with_eks_part(user_data, cluster, group):
    """EKS's user data names the node group, and has its labels and taints."""
    media_type, text = eks.node_config(cluster)
    document = yaml.safe_load(text)
    labels = group.get("labels", {}) | {"eks.amazonaws.com/nodegroup": group["nodegroupName"]}
    taints = [f"{t['key']}={t['value']}:{EFFECTS[t['effect']]}" for t in group.get("taints", [])]
    document["spec"]["kubelet"]["flags"] = [
        "--node-labels=" + ",".join(itertools.starmap("{}={}".format, labels.items())),
        *["--register-with-taints=" + ",".join(taints)] * bool(taints),
    ]
    return eks.merge(user_data, (media_type, yaml.safe_dump(document)))
