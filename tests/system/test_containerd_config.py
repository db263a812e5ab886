"""The configuration that the agent leaves, as the guest's own containerd reads it."""

import tomllib

import pytest

CONFIG = "/etc/containerd/config.toml"
CRI = "io.containerd.grpc.v1.cri"
DIR = "/etc/containerd/certs.d"
NVIDIA = f"[plugins.'{CRI}'.containerd]\ndefault_runtime_name = 'nvidia'\n"
LIST = f"[plugins.'{CRI}'.registry]\nconfig_path = '{DIR}:/etc/docker/certs.d'\n"


@pytest.mark.parametrize(
    ("config", "path"),
    [
        (f"version = 2\n{NVIDIA}", DIR),
        (f"version = 2\n{NVIDIA}{LIST}", f"{DIR}:/etc/docker/certs.d"),
        (f"version = 2\nimports = ['/etc/containerd/config.d/*.toml']\n{LIST}", DIR),
    ],
    ids=["unset", "list", "import"],
)
def test_containerd_looks_at_the_mirrors_and_keeps_its_runtime(node, config, path):
    node.write(CONFIG, config)
    node.write("/etc/containerd/config.d/gpu.toml", f"version = 2\n{NVIDIA}")
    node.deliver("node.mirrors.'a.io'.endpoints = ['https://m']")
    node.prepare()
    cri = tomllib.loads(node.sh("containerd config dump").stdout)["plugins"][CRI]
    assert cri["registry"]["config_path"] == path
    assert cri["containerd"]["default_runtime_name"] == "nvidia"
    assert node.path(f"{DIR}/a.io/hosts.toml").exists()
