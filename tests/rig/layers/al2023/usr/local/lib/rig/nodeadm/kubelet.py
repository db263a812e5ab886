"""kubelet's config, flags and kubeconfig."""

import base64
import json
import sys

import cel
import imds
from common import RIG, write

FOLDER = "/etc/kubernetes/kubelet"
CA = "/etc/kubernetes/pki/ca.crt"
#: Those of a t3.medium, which is what the metadata stand-in says that a guest is.
INTERFACES, ADDRESSES = 3, 6


def max_pods(expression):
    standard = INTERFACES * (ADDRESSES - 1) + 2
    if not expression:
        return standard
    variables = {"default_enis": INTERFACES, "ips_per_eni": ADDRESSES, "max_pods": standard}
    try:
        if 0 < (value := cel.evaluate(expression, variables)) < 2**31:
            return value
        problem = f"{value} is out of range"
    except ValueError as error:
        problem = error
    print(f"nodeadm: maxPodsExpression is passed over: {problem}", file=sys.stderr)
    return standard


def _config(spec, identity):
    prefix = spec["cluster"]["cidr"].partition("/")[0]
    pods = max_pods(spec["kubelet"].get("maxPodsExpression"))
    return json.loads((RIG / "kubelet-config.json").read_text()) | {
        "address": "0.0.0.0",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": CA},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupRoot": "/",
        "clusterDNS": [prefix + "a" if ":" in prefix else prefix.rpartition(".")[0] + ".10"],
        "evictionHard": {
            "memory.available": "100Mi",
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
        },
        # For one core. The memory follows the expression, but not a `maxPods` in `kubelet.config`.
        "kubeReserved": {
            "cpu": "60m",
            "ephemeral-storage": "1Gi",
            "memory": f"{255 + 11 * pods}Mi",
        },
        "kubeReservedCgroup": "/runtime",
        "maxPods": pods,
        "providerID": f"aws:///{identity['availabilityZone']}/{identity['instanceId']}",
        "systemReservedCgroup": "/system",
    }


def configure(spec):
    cluster = spec["cluster"]
    write(CA, base64.b64decode(cluster["certificateAuthority"]).decode())
    kubeconfig = (RIG / "kubeconfig").read_text().replace("CLUSTER_NAME", cluster["name"])
    kubeconfig = kubeconfig.replace("MASTER_ENDPOINT", cluster["apiServerEndpoint"])
    write("/var/lib/kubelet/kubeconfig", kubeconfig)

    identity = json.loads(imds.get("dynamic/instance-identity/document"))
    config = _config(spec, identity)
    write(f"{FOLDER}/config.json", json.dumps(config))

    name = "instance-id" if spec["featureGates"].get("InstanceIdNodeName") else "local-hostname"
    flags = [
        "--cloud-provider=external",
        f"--config={FOLDER}/config.json",
        "--hostname-override=" + imds.get(f"meta-data/{name}").decode(),
        "--kubeconfig=/var/lib/kubelet/kubeconfig",
        "--node-ip=" + imds.get("meta-data/local-ipv4").decode(),
        "--runtime-cgroups=/runtime.slice/containerd.service",
    ]
    if given := spec["kubelet"].get("config"):
        header = {key: config[key] for key in ("apiVersion", "kind")}
        write(f"{FOLDER}/config.json.d/40-nodeadm.conf", json.dumps(header | given))
        flags.append(f"--config-dir={FOLDER}/config.json.d")
    flags += spec["kubelet"]["flags"]
    write("/etc/eks/kubelet/environment", "NODEADM_KUBELET_ARGS=" + " ".join(flags))
