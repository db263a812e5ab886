"""The node that both the agent and the baseline prepare."""

from pathlib import Path

from rig.pki import Authority

HERE = Path(__file__).parent
REGISTRIES = ("docker.io", "quay.io", "registry.k8s.io")
MIRRORS = "".join(
    f'node.mirrors."{name}".endpoints = ["https://mirror.corp"]\n' for name in REGISTRIES
)
DISKS = 'node.disks.scratch.bind = ["kubelet", "containerd", "pod-logs"]\n'


def authorities(folder: Path, count: int = 3) -> dict[str, str]:
    """New CAs, as PEM by name."""
    names = [f"corp-{number}" for number in range(count)]
    return {name: Authority(folder, name).certificate.read_text() for name in names}


def certs(pems: dict[str, str]) -> str:
    return "".join(f"node.certs.{name}.pem = '''{pem}'''\n" for name, pem in pems.items())


def script(name: str) -> str:
    return (HERE / name).read_text()
