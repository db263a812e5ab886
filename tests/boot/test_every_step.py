"""A guest with every step boots through GRUB, reboots once, joins and runs a pod."""

import json

import pytest
from fake_aws.instance import VPC_RANGES
from rig import eks, grub, node, repository
from rig.fleet import AMI, GROUP
from rig.guest import EBS_VOLUME, instance_store, volume
from rig.host import run, write
from rig.image import Image, attached
from rig.registry import mirror_url

pytestmark = pytest.mark.slow

DATA = volume(1)
DNS = "169.254.20.10"
ARGUMENTS = ["audit=1", "transparent_hugepage=never"]
UNIT = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
#: As on Amazon's GPU images, it takes a while, and nothing that is ours to order waits for it.
DRIVER = """\
[Unit]
After=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'sleep 15; touch /run/driver'
[Install]
WantedBy=multi-user.target
"""
STEPS = f"""
    private_endpoint = true

    [node]
    kernel_args = {json.dumps(ARGUMENTS)}
    hugepages = {{ "2Mi" = 32 }}
    services = ["app"]
    sysctl."kernel.printk" = 3
    modules.nbd.options.nbds_max = 1
    certs.private.file = "private-ca.crt"
    mirrors."Plain.rig.test".endpoints = ["{mirror_url()}"]
    proxy = {{ https = "http://proxy.rig.test:3128", no_proxy = [".rig.test"] }}
    containerd.config = "plugins.'io.containerd.grpc.v1.cri'.max_container_log_line_size = 4321"
    kubelet.config.clusterDNS = ["{DNS}"]
    files."/etc/systemd/system/app.service".content = {json.dumps(UNIT)}
    disks.scratch = {{}}
    disks.opt = {{ source = "volume:data", mount = "/opt" }}

    [[node.scripts]]
    name = "gpu"
    when = "every-boot"
    phase = "early"
    run = "test -e /run/driver"

    [[node.scripts]]
    name = "fips"
    when = "once"
    reboot = true
    run = 'echo example.com/fips=on >> "$NODEPREP_LABELS"'
    check = "grep -w audit=1 /proc/cmdline"

    [groups.{GROUP}]
    volumes.data.size_gib = 4
"""
#: Only the Ubuntu guest has a package manager. On AL2023, EKS adds a part that must lose.
OWN = {
    "ubuntu": f"""
        os = "ubuntu"
        ami = "{AMI}"
        node.packages = ["tool"]
        node.files."/etc/apt/sources.list".content = "deb [trusted=yes] file:/srv/debs ./"
        node.kubelet.config.maxPods = 15
    """,
    "al2023": 'node.kubelet.max_pods = "max_pods - 2"',
}


def furnish(tree):
    repository.debs(tree / "srv/debs", {"tool": {}})
    write(tree / "etc/systemd/system/nvidia-kmod-load.service", DRIVER)
    run("systemctl", f"--root={tree}", "enable", "nvidia-kmod-load")


@pytest.fixture(scope="module", params=["ubuntu", "al2023"])
def flavour(request):
    return request.param


@pytest.fixture(scope="module")
def guest(site, fleet, baked, flavour):
    user_data = fleet.build(f"every-{flavour}", STEPS + OWN[flavour]).user_data
    if flavour == "al2023":
        user_data = eks.merge(user_data, eks.node_config(site.cluster))
    image = Image(flavour, (grub.bootloader, furnish, attached(sdf=DATA), baked))
    disks = [EBS_VOLUME, DATA, *instance_store(2)]
    with site.launch(f"every-{flavour}", image, user_data, disks, settle=False) as guest:
        assert guest.wait_until_off() == "reboot"
        guest.start()
        guest.settle()
        yield guest


class TestAfterItsReboot:
    def test_it_rebooted_once_with_the_gate_shut_and_then_joined(self, guest):
        assert node.wait_joined(guest) == guest.name
        console = guest.console(all_boots=True)
        assert console.count("nodeprep: rebooting") == console.count("nodeprep: result=") == 1
        assert guest.sh("journalctl --boot=-1 --quiet _COMM=kubelet") == ""

    def test_every_step_is_in_the_report_and_check_agrees(self, guest, flavour):
        node.wait_joined(guest)
        expected = {
            *("containerd", "certs", "proxy", "mirrors", "disks", "disk:opt", "kubelet", "files"),
            *("modules", "sysctl", "kernel_args", "hugepages", "labels", "services", "join"),
            *(
                "containerd-check",
                "fitness",
                "forwarding",
                "script:gpu",
                "script:fips",
                *["packages"] * (flavour == "ubuntu"),
            ),
        }
        assert node.statuses(node.report(guest)).keys() >= expected
        checked = node.statuses(json.loads(guest.sh("nodeprep-agent check --json")))
        assert checked == dict.fromkeys({"verify", *expected}, "unchanged")

    def test_kernel_has_its_arguments_after_the_images_own(self, guest):
        words = guest.sh("cat /proc/cmdline").split()
        assert words[-2:] == ARGUMENTS and any(word.startswith("console=") for word in words)
        assert "[never]" in guest.sh("cat /sys/kernel/mm/transparent_hugepage/enabled")

    def test_node_has_the_huge_pages_and_the_scripts_label(self, ready):
        assert ready["status"]["capacity"]["hugepages-2Mi"] == "64Mi"
        assert ready["metadata"]["labels"]["example.com/fips"] == "on"

    def test_settings_win_over_the_bootstraps_own(self, guest, ready):
        assert node.kubelet_config(guest)["clusterDNS"] == [DNS]
        assert ready["status"]["capacity"]["pods"] == "15"

    def test_pod_runs_with_an_image_from_the_mirror(self, guest, pod, registry):
        name = f"app-{guest.boot_id}"
        assert registry.lookups(name) == [("mirror.rig.test", name)]

    def test_volume_hides_nothing_of_opt(self, guest):
        assert node.device_under(guest, "/opt") == guest.sh(f"readlink -e {DATA.link}")
        assert guest.exists("/opt/cni/bin/loopback")

    def test_vpc_goes_around_the_proxy(self, guest, ready):
        assert set(node.environment(guest, "containerd")["NO_PROXY"].split(",")) >= set(VPC_RANGES)

    def test_no_unit_failed_and_no_order_was_broken(self, guest, ready):
        assert guest.sh("systemctl --failed --no-legend") == ""
        assert "ordering cycle" not in guest.sh("journalctl --output cat _PID=1")
