"""The user data that Karpenter and eksctl make of their own objects, by the rules in their source.

`cluster` has a name, endpoint, certificate_authority, service_cidr and dns_address.
"""

import email
import gzip
import shlex

import yaml

NODE_CONFIG = "application/node.eks.aws"
SHELL = 'text/x-shellscript; charset="us-ascii"'
UNREGISTERED = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}
#: Karpenter always tells kubelet the pod limit that it schedules by.
KARPENTER_MAX_PODS = 29


def _multipart(parts, boundary):
    """As Go's mime/multipart writes it. A part is its header lines and its text."""
    body = "".join(f"--{boundary}\r\n{head}\r\n\r\n{text}\r\n" for head, text in parts)
    top = f'MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary="{boundary}"\r\n\r\n'
    return f"{top}{body}--{boundary}--\r\n"


def _node_config(spec):
    document = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
    return f"Content-Type: {NODE_CONFIG}", yaml.safe_dump(document)


def _details(cluster):
    return {
        "name": cluster.name,
        "apiServerEndpoint": cluster.endpoint,
        "certificateAuthority": cluster.certificate_authority,
        "cidr": cluster.service_cidr,
    }


def _labels(labels):
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def _taints(taints):
    return ",".join(f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in taints)


def karpenter(node_class, node_pool, cluster):
    spec, template = node_class["spec"], node_pool["spec"]["template"]
    family, theirs = spec["amiFamily"], spec["userData"]
    if family == "Custom":
        return theirs.encode()
    if not theirs.strip().startswith(("MIME-Version:", "Content-Type:")):
        raise ValueError("Karpenter would take this for one script or one NodeConfig")
    labels = template["metadata"]["labels"] | {
        "karpenter.sh/nodepool": node_pool["metadata"]["name"]
    }
    taints = [*template["spec"].get("taints", []), UNREGISTERED]
    kubelet = {"maxPods": KARPENTER_MAX_PODS, "clusterDNS": [cluster.dns_address]}
    kubelet |= spec.get("kubelet", {})
    is_raid = spec.get("instanceStorePolicy") == "RAID0"

    def head(part):
        kept = part.items() if family == "AL2" else [("Content-Type", part["Content-Type"])]
        return "\r\n".join(f"{name}: {value}" for name, value in kept)

    parts = [(head(p), p.get_payload()) for p in email.message_from_string(theirs).get_payload()]
    if family == "AL2023":
        own = {
            "cluster": _details(cluster),
            "instance": {"localStorage": {"strategy": "RAID0"} if is_raid else {}},
            "kubelet": {
                "config": kubelet | {"registerWithTaints": taints},
                "flags": [f'--node-labels="{_labels(labels)}"'],
            },
        }
        parts.append(_node_config(own))
    else:
        flags = f'--node-labels="{_labels(labels)}" --register-with-taints="{_taints(taints)}"'
        call = [
            *("/etc/eks/bootstrap.sh", cluster.name, "--apiserver-endpoint", cluster.endpoint),
            *("--b64-cluster-ca", cluster.certificate_authority, "--use-max-pods", "false"),
            *("--dns-cluster-ip", kubelet["clusterDNS"][0]),
            *("--kubelet-extra-args", f"{flags} --max-pods={kubelet['maxPods']}"),
            *(("--local-disks", "raid0") if is_raid else ()),
        ]
        parts.append((f"Content-Type: {SHELL}", f"#!/bin/bash -xe\n{shlex.join(call)}"))
    return _multipart(parts, "//").replace("\r", "").encode()


def eksctl(group, cluster, managed=True):
    """For a managed group without `ami`, EKS then adds its user data."""
    family, commands = group["amiFamily"], group["preBootstrapCommands"]
    override = group.get("overrideBootstrapCommand")
    if family != "AmazonLinux2023" and managed and bool(override) != ("ami" in group):
        raise ValueError("eksctl wants overrideBootstrapCommand exactly when there is an ami")
    if family.startswith("Ubuntu") or (family == "AmazonLinux2" and not managed):
        runcmd = [["/bin/bash", "-c", command] for command in (*commands, override)]
        return gzip.compress(("#cloud-config\n" + yaml.safe_dump({"runcmd": runcmd})).encode())

    head = 'Content-Type: text/x-shellscript\r\nContent-Type: charset="us-ascii"'
    if family == "AmazonLinux2":
        parts = [(head, command) for command in (*commands, override) if command]
    else:
        parts = [(head, f"#!/bin/bash\n{command}") for command in commands]
        if "ami" in group or not managed:
            labels = group.get("labels", {}) | {"alpha.eksctl.io/nodegroup-name": group["name"]}
            flags = [f"--node-labels={_labels(labels)}"]
            if "taints" in group:
                flags.append(f"--register-with-taints={_taints(group['taints'])}")
            kubelet = {"config": {"clusterDNS": [cluster.dns_address]}, "flags": flags}
            parts.append(_node_config({"cluster": _details(cluster), "kubelet": kubelet}))
        if override:
            parts.append(_node_config(yaml.safe_load(override)["spec"]))
    return _multipart(parts, "4f1c0de5a7b2").encode()
