"""A hardened AL2023 image with no agent, behind a proxy that inspects TLS.

The agent, the manifest and the secrets all come through the proxy, with the role's signature.
"""

import hashlib
import json

import pytest
import rig.registry
from fake_aws.instance import ROLE
from rig import node, planted
from rig.fleet import BULK
from rig.guest import EBS_VOLUME, volume
from rig.host import write
from rig.image import attached, with_layer
from rig.outside import S3_STORE

from boot import proxied
from boot.proxied import Proxied

pytestmark = pytest.mark.slow

DATA = volume(1)
UNIT = """
[Service]
ExecStart=/bin/sh -c 'mountpoint /mnt/data >>/root/app-saw; exec sleep infinity'
[Install]
WantedBy=multi-user.target
"""
STEPS = f"""
    [node.mirrors."closed.rig.test"]
    endpoints = ["{rig.registry.GUARDED_URL}"]
    ca = "guarded-ca.crt"
    client_cert = "client.crt"
    client_key.secret = "secretsmanager:client-key"
    credentials.secret = "secretsmanager:mirror"

    [node.disks.data]
    source = "volume:data"

    [node.files."/etc/systemd/system/app.service"]
    content = {json.dumps(UNIT)}

    [node.modules.nbd]
    options = {{ nbds_max = 1 }}

    [node.sysctl]
    "vm.max_map_count" = 262145

    [groups.workers.node]
    services = ["app"]

    [groups.workers.raw.node_config.kubelet.config]
    containerLogMaxFiles = 9
"""


@pytest.fixture(scope="module")
def client_key(site, fleet, outside):
    """Starts the mirror, and gives the key of the node's certificate for it."""
    folder = site.folder / "guarded"
    with rig.registry.guarded(site.registry, folder, planted.MIRROR_CREDENTIALS) as authority:
        client = authority.issue("client", "/CN=client")
        write(fleet.folder / "guarded-ca.crt", authority.certificate.read_text())
        write(fleet.folder / "client.crt", client.certificate.read_text())
        outside.services.secrets.stored["client-key"] = client.key.read_text()
        yield client.key.read_text()


@pytest.fixture(scope="module")
def build(fleet, outside, client_key):
    settings = proxied.settings(group_keys="volumes.data.size_gib = 4") + proxied.STEPS + STEPS
    return proxied.publish(fleet, outside, "air-gapped", settings, S3_STORE)


@pytest.fixture(scope="module")
def guest(site, build):
    image = proxied.image("al2023", with_layer("hardened", "noexec"), attached(sdf=DATA))
    with site.launch("air-gapped", image, build.user_data, [EBS_VOLUME, DATA]) as guest:
        yield guest


class EveryBoot(Proxied):
    def test_containerd_pulls_from_the_guarded_mirror(self, guest, ready, registry):
        name = f"guarded-{guest.boot_id}"
        registry.push(name)
        guest.sh(f"crictl pull closed.rig.test/{name}:1")
        assert registry.lookups(name) == []

    def test_service_module_and_sysctl_are_in_force(self, guest):
        probe = "cat /sys/module/nbd/parameters/nbds_max /proc/sys/vm/max_map_count"
        assert guest.sh(f"systemctl is-active app; {probe}").split() == ["active", "1", "262145"]

    def test_service_never_started_before_the_volume_was_mounted(self, guest):
        assert set(guest.sh("cat /root/app-saw").splitlines()) == {"/mnt/data is a mountpoint"}

    def test_named_volume_is_mounted_and_the_other_untouched(self, guest):
        assert node.device_under(guest, "/mnt/data") == guest.sh(f"readlink -e {DATA.link}; sync")
        assert not guest.was_written(EBS_VOLUME)

    def test_check_finds_no_difference_but_the_failed_script(self, guest, ready):
        report = json.loads(guest.run("nodeprep-agent check --json").stdout)
        failed = {name for name, status in node.statuses(report).items() if status == "failed"}
        assert failed <= {"script:late"}


class TestFirstBoot(EveryBoot):
    def test_all_came_through_the_proxy_with_valid_signatures(self, guest, outside, agent):
        pin = hashlib.sha256(agent.read_bytes()).hexdigest()
        assert guest.sh("sha256sum /usr/bin/nodeprep-agent").split()[0] == pin
        assert guest.sh("cat /etc/bulk") == BULK
        services = outside.services
        assert [outcome for *_, outcome in services.fetches + services.reads] == ["ok"] * 5
        outside.proxy.wait_for(f"/agents/{pin}")

    def test_raw_node_config_reaches_kubelet(self, guest, ready):
        assert node.kubelet_config(guest)["containerLogMaxFiles"] == 9

    def test_modes_do_not_follow_the_umask(self, guest):
        files = "/usr/bin/nodeprep-agent /etc/app /etc/app/token /etc/bulk /mnt/data"
        assert guest.sh(f"stat --format %a {files}").split() == ["755", "755", "600", "644", "755"]


@pytest.fixture(scope="class")
def rebooted_with_the_store_gone(guest, cluster, outside):
    """The Node object goes too, so that kubelet must bring its labels again."""
    guest.sh("echo kept > /mnt/data/note")
    guest.shut_down()
    cluster.call("DELETE", f"/api/v1/nodes/{guest.name}")
    guest.disks.reverse()
    with outside.down():
        failures = outside.proxy.failures()
        guest.start()
        guest.settle()
        yield failures


@pytest.mark.usefixtures("rebooted_with_the_store_gone")
class TestReboot(EveryBoot):
    def test_nothing_was_asked_for(self, ready, outside, rebooted_with_the_store_gone):
        assert outside.proxy.failures() == rebooted_with_the_store_gone

    def test_volume_kept_its_data(self, guest):
        assert guest.sh("cat /mnt/data/note") == "kept"

    def test_no_secret_has_shown_in_either_boot(self, guest, build, client_key):
        assert guest.sh("cat /etc/app/token") == planted.TOKEN
        more = planted.key_line(client_key), ROLE.secret_key, ROLE.token
        proxied.assert_discreet(guest, build, *more)
