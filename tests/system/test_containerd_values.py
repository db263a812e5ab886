"""Values that have the right type. `validate` takes one exactly when the real containerd does."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from system.containerd import CRI, IMAGES, RUNTIME, dumps, nested, overlay
from system.test_containerd_keys import GROUPS, SLOW, real, template, validate

PLUGINS = Path(__file__).parents[2] / "controller/core/src/containerd/plugins.txt"
OVERLAYFS = "io.containerd.snapshotter.v1.overlayfs"
VERSIONS = [
    ("2", 3),
    pytest.param("2", 2, marks=SLOW),
    pytest.param("1.7", 2, marks=SLOW),
]


def samples(form):
    images = ("plugins", IMAGES if form == 3 else CRI)
    snapshotter = (*images, "snapshotter") if form == 3 else (*images, "containerd", "snapshotter")
    unpacking = ("plugins", "io.containerd.transfer.v1.local", "unpack_config")
    natively = [{"platform": "linux", "snapshotter": "native"}]
    values = {
        snapshotter: ["native", "", "aufs", "soci", "devmapper", "blockfile", "btrfs", "zfs"],
        (*images, "stats_collect_period"): [1, 0],
        ("state",): ["/run/other", "/var/lib/containerd"],
        ("metrics", "address"): [":1338", "1338", "127.0.0.1:99999", "http://127.0.0.1:1338"],
        ("grpc", "tcp_address"): ["1338"],
        ("debug", "address"): ["/run/debug.sock", "debug.sock"],
        ("required_plugins",): [
            [CRI, OVERLAYFS],
            ["io.containerd.grpc.v1.cry"],
            ["io.containerd.snapshotter.v1.devmapper"],
        ],
        ("disabled_plugins",): [[OVERLAYFS], ["io.containerd.metadata.v1.bolt"]],
        ("proxy_plugins", "a"): [
            {"type": kind, "address": "/run/a.sock"}
            for kind in ("snapshot", "sandbox", "content", "io.containerd.other.v1")
        ],
        ("plugins", "io.containerd.metadata.v1.bolt", "content_sharing_policy"): ["isolated", "no"],
        ("plugins", "io.containerd.service.v1.diff-service", "default"): [["walking"], ["other"]],
        unpacking: [natively, [{"snapshotter": "native"}], [natively[0] | {"differ": "other"}]],
        ("plugins", CRI, "x509_key_pair_streaming", "tls_cert_file"): ["/run/a.pem"],
    }
    found = [nested(keys, value) for keys, each in values.items() for value in each]
    without_overlayfs = nested(snapshotter, "native") | {"disabled_plugins": [OVERLAYFS]}
    nri = ["io.containerd.nri.v1.nri"]
    return [
        *found,
        without_overlayfs,
        overlay(without_overlayfs, nested(unpacking, natively)),
        {"disabled_plugins": nri, "required_plugins": nri},
    ]


def differences(project, nodeprep, version, form, all_settings):
    containerd = real(version)
    # A name of version 3 is what makes nodeadm take the text for that version.
    base = nested(("plugins", RUNTIME, "enable_cdi"), True) if form == 3 else {}

    def judge(number, settings):
        ours = overlay(base, settings)
        done = validate(project, nodeprep, number, GROUPS[version], dumps(ours))
        said = containerd.complaint(overlay(template(form), ours))
        if done.returncode != (0 if said is None else 2):
            return f"{settings}: exit {done.returncode}: {done.stderr}; containerd: {said}"
        return None

    with ThreadPoolExecutor(2) as pool:
        return list(filter(None, pool.map(judge, range(len(all_settings)), all_settings)))


@pytest.mark.parametrize(("version", "form"), VERSIONS)
def test_values(project, nodeprep, version, form):
    found = differences(project, nodeprep, version, form, samples(form))
    assert not found, "\n".join(found)


@SLOW
@pytest.mark.parametrize(("version", "form"), [("2", 3), ("1.7", 2)])
def test_each_plugin_can_be_disabled_or_not(project, nodeprep, version, form):
    rows = PLUGINS.read_text().splitlines()
    names = [row.split()[0] for row in rows if row.startswith("io.")]
    # containerd has no complaint about a CRI that it is told to leave out.
    settings = [{"disabled_plugins": [it]} for it in names if it not in (CRI, IMAGES, RUNTIME)]
    found = differences(project, nodeprep, version, form, settings)
    assert not found, "\n".join(found)
