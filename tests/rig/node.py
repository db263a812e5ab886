"""What a guest can tell about the agent, kubelet and its mounts."""

import json
import re

from rig.host import wait_for

KUBELET_UNITS = {
    "al2023": "kubelet.service",
    "al2": "kubelet.service",
    "ubuntu": "snap.kubelet-eks.daemon.service",
}
#: The cluster's administrator's certificate and key, for kubelet's own API.
KUBELET_CLIENT = "/root/kubelet-client.pem"
#: A node has these until a controller takes them away, and none runs here.
PASSING_TAINTS = ("node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized")


def report(guest):
    return json.loads(guest.sh("cat /var/lib/nodeprep/report.json"))


def statuses(report):
    """Each step's status, by the step's name."""
    return {step["name"]: step["status"] for step in report["steps"]}


def step(report, name):
    [found] = [step for step in report["steps"] if step["name"] == name]
    return found


def summary(guest):
    """The fields of the last summary line that the serial console has shown in this boot."""
    lines = re.findall(r"nodeprep: (result=.*)", guest.console())
    if not lines:
        raise AssertionError("the console shows no summary line")
    pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|\S*)', lines[-1])
    return {key: json.loads(value) if value.startswith('"') else value for key, value in pairs}


def wait_joined(guest):
    """The Node's name, once the serial console has this boot's `joined` line."""
    pattern = re.compile(r"nodeprep: joined node=(\S+) after_ms=\d+\n")
    return wait_for("the joined line", lambda: pattern.search(guest.console()))[1]


def stop_watch(guest):
    """Lets the agent end its work after the join, and then stops the node's regular check."""
    state = "systemctl show --value --property SubState nodeprep"
    wait_for("the agent to exit", lambda: guest.sh(state) == "exited")
    guest.settle()
    guest.sh("systemctl stop nodeprep-watch.timer nodeprep-watch.service")


def gate_is_open(guest):
    return guest.exists("/run/nodeprep/ready")


def kubelet_has_run(guest):
    """Whether a kubelet process runs now, or has logged anything in this boot."""
    return bool(guest.sh("pgrep -x kubelet || true; journalctl --boot --quiet -n1 _COMM=kubelet"))


def kubelet_config(guest):
    """The configuration that the running kubelet has made of its files and flags."""
    answer = guest.sh(f"curl -fsSk --cert {KUBELET_CLIENT} https://127.0.0.1:10250/configz")
    return json.loads(answer)["kubeletconfig"]


def taints(node):
    """The taints that a Node object would keep in a real cluster."""
    return [taint for taint in node["spec"].get("taints", []) if taint["key"] not in PASSING_TAINTS]


def environment(guest, unit):
    """The variables of a unit's running process."""
    return variables(guest, f"/proc/$(systemctl show --value --property MainPID {unit})/environ")


def variables(guest, file):
    return dict(entry.split("=", 1) for entry in guest.sh(f"cat {file}").split("\0") if entry)


def empty_dir(pod):
    """Where kubelet keeps the /scratch of a pod from `Cluster.pod`."""
    return f"/var/lib/kubelet/pods/{pod['metadata']['uid']}/volumes/kubernetes.io~empty-dir/scratch"


def device_under(guest, path):
    """The block device that holds `path`, such as /dev/md127."""
    number = guest.sh(f"stat --format %Hd:%Ld {path}")
    return guest.sh(f"readlink -e /dev/block/{number}")


def array(guest, device):
    """An md array's level, its name, and the serials of its members."""
    detail = dict(re.findall(r"(\w+)=(.*)", guest.sh(f"mdadm --detail --export {device}")))
    members = [value for key, value in detail.items() if key.endswith("_DEV")]
    serials = guest.sh(f"lsblk --nodeps --noheadings --output SERIAL {' '.join(members)}")
    return detail["MD_LEVEL"], detail["MD_NAME"].rpartition(":")[2], set(serials.split())
