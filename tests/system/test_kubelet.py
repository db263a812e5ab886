"""The real kubelet starts exactly when `validate` accepts its settings."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from aws.project import toml
from aws.views import node_config
from rig.host import run, tool, write

from system import kubelet, kubelet_table

SIGNALS = "memory.available", "nodefs.available", "pid.available", "imagefs.inodesFree", "memory"
AMOUNTS = "200Mi", "5%", "0%", "100%", "101%", "0", "-1Mi", "1GB", "x%", 5
TIMES = "0s", "500ms", "1s", "20s", "90s", "10m", "-1s", "1d", "30", 30
COUNTS = -2, -1, 0, 1, 2, 50, "2", 1.5, 2**31
SWITCHES = True, False, True, False, "true"
RESERVED = [
    *({"cpu": amount} for amount in ("100m", "0.5", 1, "-1", "one")),
    *({key: "200Mi"} for key in ("memory", "ephemeral-storage", "storage")),
    {"pid": "100"},
]
CIPHERS = ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384"]
#: Good and bad values for each field. Those that a rule joins are in one table.
FIELDS = [
    dict.fromkeys(
        ["imageGCHighThresholdPercent", "imageGCLowThresholdPercent"],
        (0, 65, 80, 85, 90, 101, "70"),
    ),
    dict.fromkeys(["imageMinimumGCAge", "imageMaximumGCAge"], TIMES),
    {
        **dict.fromkeys(["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"], TIMES),
        "shutdownGracePeriodByPodPriority": [
            [{"priority": 0, "shutdownGracePeriodSeconds": n}] for n in (30, "30")
        ],
    },
    {"serializeImagePulls": SWITCHES, "maxParallelImagePulls": COUNTS},
    {
        **dict.fromkeys(
            ["evictionHard", "evictionSoft", "evictionMinimumReclaim"],
            [{SIGNALS[0]: amount} for amount in AMOUNTS] + [{name: "5%"} for name in SIGNALS],
        ),
        "evictionSoftGracePeriod": [{SIGNALS[0]: time} for time in TIMES],
    },
    {"kubeReserved": RESERVED, "systemReserved": RESERVED},
    {
        "reservedSystemCPUs": ("0", "0-0", "1-0", "first", 0),
        "cpuManagerPolicy": ("none", "static", "Static"),
        "kubeReservedCgroup": ("", "/runtime"),
        "enforceNodeAllocatable": (
            ["pods"],
            [],
            ["none"],
            ["none", "pods"],
            ["pods", "kube-reserved"],
            ["all"],
            "pods",
        ),
    },
    {
        "containerLogMaxSize": ("50Mi", "50MB", "1G", 50),
        "containerLogMaxFiles": COUNTS,
        "containerLogMaxWorkers": COUNTS,
    },
    {
        "containerLogMonitorInterval": TIMES,
        "cpuCFSQuotaPeriod": ("100ms", "50ms", "2s"),
        "syncFrequency": TIMES,
    },
    dict.fromkeys(
        ["kubeAPIQPS", "kubeAPIBurst", "eventBurst", "registryPullQPS", "podsPerCore"], COUNTS
    ),
    dict.fromkeys(
        ["nodeStatusMaxImages", "nodeLeaseDurationSeconds", "podPidsLimit", "maxOpenFiles"], COUNTS
    ),
    {
        "oomScoreAdj": (-1001, 0, 500),
        "readOnlyPort": (0, 10255, 70000),
        "memoryThrottlingFactor": (0.5, 1, 0, 1.1),
    },
    {
        "tlsMinVersion": ("VersionTLS12", "TLS12"),
        "tlsCipherSuites": (CIPHERS, ["AES128"], CIPHERS[0]),
    },
    {"allowedUnsafeSysctls": (["net.core.*"], ["kernel.msg*"], ["vm.swappiness"], ["kernel.*"])},
    {"topologyManagerPolicy": ("restricted", "strict"), "topologyManagerScope": ("pod", "node")},
    {"hairpinMode": ("none", "veth"), "memoryManagerPolicy": ("None", "none", "Static")},
    {
        "podLogsDir": ("/var/log/x", "logs", "/var/log/x/"),
        "clusterDNS": (["10.0.0.10"], "10.0.0.10"),
    },
    {
        "enableSystemLogQuery": SWITCHES,
        "enableSystemLogHandler": SWITCHES,
        "seccompDefault": SWITCHES,
    },
    {"memorySwap": [{"swapBehavior": word} for word in ("NoSwap", "UnlimitedSwap")]},
    {
        "logging": ({"verbosity": 1}, {"verbosity": "1"}, {"format": "xml"}),
        "authorization": ({"mode": "RBAC"},),
    },
]
GATES = (
    *("NodeLogQuery", "CustomCPUCFSQuotaPeriod", "GracefulNodeShutdown", "ImageMaximumGCAge"),
    *("RotateKubeletServerCertificate", "NodeSwap", "MemoryManager", "ExecProbeTimeout"),
    *("InstanceIdNodeName", "DynamicKubeletConfig", "SidecarContainers", "nodeswap", "ImageVolume"),
)
FLAGS = (
    *("--v=2", "--v=high", "--max-pods=20", "--max-pods=-1", "--max-pods=many", "--max-pods"),
    *(
        "--container-runtime=remote",
        "--network-plugin=cni",
        "--register-schedulable=true",
        "--nothing",
    ),
    *(
        "--image-gc-high-threshold=70",
        "--image-gc-high-threshold=95",
        "--image-gc-low-threshold=50",
    ),
    *("--eviction-hard=memory.available<5%", "--eviction-hard=memory.available=5%"),
    *("--eviction-soft=memory.available<9%", "--eviction-soft-grace-period=memory.available=1m"),
    *("--kube-reserved=cpu=100m,memory=1Gi", "--kube-reserved=cpu", "--system-reserved=gpu=1"),
    *("--serialize-image-pulls", "--serialize-image-pulls=no", "--reserved-cpus=0"),
    *(
        "--feature-gates=NodeLogQuery=true",
        "--feature-gates=NodeLogQuery",
        "--feature-gates=Absent=true",
    ),
    *("--runtime-request-timeout=5m", "--runtime-request-timeout=5", "--healthz-bind-address=here"),
)


def settings(seed):
    dice = random.Random(seed)
    related = dice.choice(FIELDS)
    names = dice.sample(list(related), min(len(related), dice.choice([0, 1, 1, 1, 2])))
    config = {name: dice.choice(related[name]) for name in names}
    if dice.random() < 0.25:
        config["featureGates"] = {dice.choice(GATES): dice.choice([True, True, False])}
    return config, dice.sample(FLAGS, dice.choice([0, 0, 0, 1] if config else [1, 2]))


@pytest.fixture(scope="module")
def real():
    """NODEPREP_KUBELET names another version's binary."""
    with kubelet.runtime() as folder:
        yield kubelet.Kubelet(os.environ.get("NODEPREP_KUBELET") or tool("kubelet"), folder)


def judge(project, nodeprep, real, name, config, flags):
    """Whether `validate` accepts them. kubelet, given what `build` makes of them, must agree."""
    folder = project.folder / str(name)
    cluster = {"name": "prod", "version": f"1.{real.minor}"}
    node = {"kubelet": {"config": config, "flags": flags}}
    text = (
        f"version = 1\ndelivery.agent = 'baked'\ncluster = {toml(cluster)}\nnode = {toml(node)}\n"
    )
    write(folder / "nodeprep.toml", text)
    built = run(nodeprep, "build", "--key", "../fleet.key", "--out", ".", check=False, cwd=folder)
    assert built.returncode in (0, 2), built.stderr
    if is_valid := built.returncode == 0:
        given = node_config((folder / "default/user-data").read_bytes())["kubelet"]
        config, flags = given.get("config", {}), given["flags"]
    elif "reservedSystemCPUs" in config or "--reserved-cpus=0" in flags:
        config = {"kubeReservedCgroup": "", "systemReservedCgroup": ""} | config
    refusal = real.refusal(config, flags)
    return is_valid, None if is_valid == (refusal is None) else f"{node}: {refusal or built.stderr}"


@pytest.mark.parametrize(
    "first",
    [0, 150, pytest.param(300, marks=pytest.mark.slow), pytest.param(450, marks=pytest.mark.slow)],
)
def test_seeded_settings(project, nodeprep, real, first):
    with ThreadPoolExecutor(2) as pool:
        seeds = range(first, first + 150)
        found = list(pool.map(lambda n: judge(project, nodeprep, real, n, *settings(n)), seeds))
    differences = [difference for _, difference in found if difference]
    assert not differences, "\n".join(differences)
    # Each verdict has at least a fifth of the samples, or agreement would show little.
    assert 30 <= sum(is_valid for is_valid, _ in found) <= 120


def test_reserved_cpus_work_although_nodeadm_names_cgroups(project, nodeprep, real):
    config = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    assert "kubeReservedCgroup" in real.refusal(config)
    assert judge(project, nodeprep, real, "cpus", config, []) == (True, None)


def test_the_table_has_this_kubelets_flags_and_gates(real):
    head, *rows = (line.split() for line in Path(kubelet_table.TABLE).read_text().splitlines()[2:])
    column = head.index(f"1.{real.minor}")
    flags, gates = kubelet_table.of_binary(real.program, real.folder)
    kept = {row[1]: row[column] for row in rows if row[0] != "field" and row[column] != "-"}
    assert kept == flags | gates
