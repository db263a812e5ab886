"""The tests' closed network, and the few addresses that a guest can reach from inside it."""

import ctypes
import os
import socket
from pathlib import Path

from rig.host import run

CLONE_NEWNET = 0x40000000

GUEST_ADDRESS = "10.0.2.15"
#: A guest reaches the ports below at this address; QEMU relays them to the namespace's loopback.
HOST_ADDRESS = "10.0.2.100"

API_HOST = "api.rig.test"
API_PORT = 6443
MIRROR_PORT = 5000
UPSTREAM_PORT = 443
AWS_PORT = 4566
GUARDED_PORT = 5001
PROXY_HOST = "proxy.rig.test"
PROXY_PORT = 3128
RELAYED_PORTS = (API_PORT, MIRROR_PORT, UPSTREAM_PORT, AWS_PORT, GUARDED_PORT, PROXY_PORT)
#: This one is relayed to a server that is the guest's own: see rig.metadata.
METADATA_PORT = 8169
METADATA_URL = f"http://{HOST_ADDRESS}:{METADATA_PORT}"

#: Only the proxy can resolve these names. It asks for a password on the way to the last.
FAR_HOSTS = tuple(f"{name}.far.test" for name in ("aws", "files", "registry", "members"))

#: One registry answers to all of these, and logs which of them it was asked by.
REGISTRY_HOSTS = tuple(
    f"{name}.rig.test"
    for name in (
        *("mirror", "mirror-a", "mirror-b", "mirror-c", "ecr"),
        *("plain", "prefixed", "ordered", "closed", "open", "unlisted"),
    )
)


def aws_environment():
    """The dummy credentials and loopback endpoints of tests/aws.env."""
    lines = (Path(__file__).parent.parent / "aws.env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if not line.startswith("#"))


def isolate():
    """Moves this process, and all it starts, to a new network namespace with only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace; the suites need root")
    run("ip", "link", "set", "lo", "up")
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(aws_environment())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
