"""Exports of the rig's fleet, as the user data that another tool makes of them."""

import json

import yaml
from exports import merges
from rig.fleet import GROUP

from boot.held import FAILING

INSTANCES = """
    [defaults]
    node_role = "arn:aws:iam::111122223333:role/node"
    subnets = ["subnet-0a1b2c3d"]
    instance_types = ["m6id.large"]
"""

STIG = f"""
    [[node.scripts]]
    name = "stig"
    when = "once"
    run = {json.dumps(FAILING)}
"""


def _export(fleet, name, tool, file):
    out = fleet.folder / f"{name}-{tool}"
    fleet.nodeprep(name, "export", tool, "--out", out)
    return list(yaml.safe_load_all((out / file).read_text()))


def by_karpenter(fleet, name, cluster):
    """From the fleet file of the build `name`."""
    return merges.karpenter(*_export(fleet, name, "karpenter", f"{GROUP}.yaml"), cluster)


def by_eksctl(fleet, name, cluster):
    """From the fleet file of the build `name`."""
    [config] = _export(fleet, name, "eksctl", "cluster.yaml")
    return merges.eksctl(config["managedNodeGroups"][0], cluster)
