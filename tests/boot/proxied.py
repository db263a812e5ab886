"""A node with no agent in its image, in a closed network, and what holds of it once it has joined.

A test class inherits from these, and supplies `guest` and the `build` that it booted on.
"""

import base64
import json
import re
from functools import partial
from urllib.parse import unquote, urlsplit

import rig.outside
from rig import network, node, planted, proxy
from rig.fleet import AMI, BULKY, GROUP
from rig.host import wait_for
from rig.image import Image, environment

#: systemd reads `%4` in a unit file as a specifier.
NAMED_URL = f"http://a%40b@{proxy.ADDRESS}"
NAMED = f'https = "{NAMED_URL}"'
WITH_PASSWORD = f'https = "{proxy.URL}"\ncredentials.secret = "ssm:/proxy"'

STEPS = """
    [node.containerd]
    config = '''
        [plugins."io.containerd.grpc.v1.cri"]
        max_container_log_line_size = 4321
    '''

    [node.files."/etc/app/token"]
    secret = "ssm:/token"

    [[node.scripts]]
    name = "telling"
    when = "every-boot"
    env.TOKEN.secret = "ssm:/token"
    run = 'echo "told $TOKEN via $https_proxy"'

    [[node.scripts]]
    name = "labelling"
    when = "once"
    run = 'echo example.com/answer=$((6 * 7)) >> "$NODEPREP_LABELS"'

    [[node.scripts]]
    name = "joined"
    when = "every-boot"
    phase = "joined"
    run = '''
        { pgrep --exact --count kubelet; systemctl is-active containerd; } > /run/joined
        until curl -fs http://127.0.0.1:10248/healthz >> /run/joined; do sleep 1; done
    '''

    [[node.scripts]]
    name = "late"
    when = "every-boot"
    phase = "joined"
    run = 'echo "late by $((3 + 4))"; exit 3'
"""
REBOOTING = """
    [[node.scripts]]
    name = "fips"
    when = "once"
    reboot = true
    run = "cat /proc/sys/kernel/random/boot_id >> /root/fips"
    check = 'test ! -e /root/undone && ! grep -f /proc/sys/kernel/random/boot_id /root/fips'
"""


def settings(os="al2023", ami=True, proxy_keys=NAMED, on_failure="hold", group_keys=""):
    """The fleet-file text that gets a node to its store. `Proxied` needs STEPS added to it."""
    return f"""
        private_endpoint = true

        [groups.{GROUP}]
        os = "{os}"
        {f'ami = "{AMI}"' if ami else ""}
        {group_keys}

        [node]
        on_failure = "{on_failure}"
        certs.proxy.file = "proxy-ca.crt"
        {BULKY.removeprefix("node.")}

        [node.proxy]
        no_proxy = ["mirror.rig.test"]
        {proxy_keys}
    """


def publish(fleet, outside, name, settings, store):
    """Builds, fills the store, and gives the nodes' role what it needs."""
    build = fleet.build(name, settings, rig.outside.pulled(store))
    outside.authorize(partial(fleet.nodeprep, name))
    outside.publish(partial(fleet.nodeprep, name), store)
    return build


def image(flavour, *changes):
    return Image(flavour, (environment(AWS_ENDPOINT_URL=rig.outside.AWS_URL), *changes))


def wait_for_joined_scripts(guest):
    wait_for("the last script", lambda: "late by 7" in guest.console())


def assert_discreet(guest, build, *more):
    """No planted secret, nor any of `more`, is where someone without root on the node can see."""
    logs = guest.sh("""
        journalctl --all --output export
        cat /var/log/cloud-init*.log /var/lib/nodeprep/report.json
        systemctl show containerd kubelet nodeprep cloud-final snap.kubelet-eks.daemon
        systemctl show-environment
        ps -eww -o args
    """)
    assert "told [secret]" in logs
    payload = base64.b64decode(json.loads(build.envelope)["payload"]).decode()
    texts = build.user_data.decode(), build.envelope, payload, logs, guest.console(all_boots=True)
    assert planted.found_in("\n".join(texts), *more) == []
    words = [word for secret in (planted.MARK, *more) for word in planted.spellings(secret)]
    folders = "/etc /run /tmp /var/lib/nodeprep /var/lib/cloud /var/lib/kubelet"
    search = f"grep -rlsF -D skip -f - {folders} | xargs stat --format '%a %n' || true"
    holders = guest.sh(search, input="\n".join(words)).splitlines()
    assert any(line.startswith("600 /var/lib/nodeprep/instances/") for line in holders)
    assert [line for line in holders if not line.startswith("600 ")] == []


class Proxied:
    #: The user and password in the proxy's URL, decoded.
    credentials = "a@b:"

    def assert_proxied(self, variables, cluster):
        url = urlsplit(variables["HTTPS_PROXY"])
        assert f"{unquote(url.username)}:{unquote(url.password or '')}" == self.credentials
        assert url.password or url.geturl() == NAMED_URL
        assert url.netloc.endswith(f"@{proxy.ADDRESS}")
        assert variables["https_proxy"] == variables["HTTPS_PROXY"]
        expected = {"localhost", "169.254.169.254", cluster.service_cidr, network.API_HOST}
        assert set(variables["NO_PROXY"].split(",")) >= expected

    def test_node_is_ready_with_the_label_from_its_script(self, ready, build):
        labels = ready["metadata"]["labels"]
        assert labels["nodeprep/manifest"] == build.digest.removeprefix("sha256:")[:12]
        assert labels["example.com/answer"] == "42"

    def test_containerd_and_kubelet_have_the_proxy_unchanged(self, guest, ready, cluster):
        for unit in ("containerd", node.KUBELET_UNITS[guest.image.flavour]):
            self.assert_proxied(node.environment(guest, unit), cluster)

    def test_containerd_pulls_through_the_proxy(self, guest, ready, registry, outside):
        name = f"far-{guest.boot_id}"
        host = "registry" if self.credentials == Proxied.credentials else "members"
        registry.push(name)
        guest.sh(f"crictl pull {host}.far.test:{network.MIRROR_PORT}/{name}:1")
        outside.proxy.wait_for(f"/v2/{name}/manifests/1")

    def test_running_containerd_has_the_manifests_config(self, guest, ready):
        # 1.x logs a Go struct as it starts, and 2.x logs JSON with its quotes escaped.
        started = guest.sh(
            "journalctl --boot --unit containerd --grep 'start(ing)? cri plugin' -n1"
        )
        assert re.search(r"[Mm]axContainerLogLineSize\W+4321\b", started)

    def test_joined_scripts_ran_after_kubelet_and_a_failure_is_only_reported(self, guest, ready):
        wait_for_joined_scripts(guest)
        assert guest.sh("cat /run/joined").split() == ["1", "active", "ok"]
        report = node.report(guest)
        statuses = node.statuses(report)
        assert (statuses["script:joined"], statuses["script:late"]) == ("changed", "failed")
        assert report["result"] == node.summary(guest)["result"] == "ready"
        assert node.gate_is_open(guest)

    def test_systemd_found_no_ordering_cycle(self, guest):
        assert "ordering cycle" not in guest.sh("journalctl --boot --output cat _PID=1; dmesg")
