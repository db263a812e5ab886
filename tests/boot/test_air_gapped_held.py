"""Images with no agent, behind the proxy, that must not join. One guest to a class."""

import json

import pytest
from rig import node, planted
from rig.host import write
from rig.image import with_layer
from rig.outside import HTTPS_STORE, S3_STORE

from boot import proxied
from boot.held import FAILING, Held, HeldByScript

pytestmark = pytest.mark.slow

TELLING = FAILING.replace("\n", '\necho "told $TOKEN"\n', 1)
FAILS = f"""
    [[node.scripts]]
    name = "stig"
    when = "once"
    env.TOKEN.secret = "ssm:/token"
    run = {json.dumps(TELLING)}
"""


class TestFailingScriptOnNoexecVar(HeldByScript):
    """cloud-init can run neither the boothook nor the shell part. The store is HTTPS."""

    @pytest.fixture(scope="class")
    @staticmethod
    def build(fleet, outside):
        return proxied.publish(fleet, outside, "noexec", proxied.settings() + FAILS, HTTPS_STORE)

    @pytest.fixture(scope="class")
    @staticmethod
    def guest(site, build):
        image = proxied.image("al2023", with_layer("hardened", "noexec"))
        with site.launch("pulled-noexec", image, build.user_data) as guest:
            assert "noexec" in guest.sh("findmnt -no OPTIONS /var")
            yield guest

    def test_secret_that_the_script_printed_is_masked(self, guest, build):
        assert "told [secret]" in node.summary(guest)["detail"]
        assert guest.sh("cat /var/lib/nodeprep/instances/*/secrets/*") == planted.TOKEN
        proxied.assert_discreet(guest, build)


class TestStoreDown(Held):
    code = "fetch-failed"

    @pytest.fixture(scope="class")
    @staticmethod
    def guest(site, fleet, outside):
        build = proxied.publish(fleet, outside, "down", proxied.settings(), S3_STORE)
        with outside.down(), site.launch("down", proxied.image("al2023"), build.user_data) as guest:
            yield guest

    def test_console_names_the_store_and_the_proxys_answer(self, guest, outside):
        detail = node.summary(guest)["detail"]
        assert S3_STORE in detail and "503" in detail
        assert outside.proxy.failures() > 1


def test_altered_agent_is_named_and_the_node_powers_off(site, fleet, outside):
    settings = proxied.settings(on_failure="poweroff")
    build = proxied.publish(fleet, outside, "altered", settings, HTTPS_STORE)
    [binary] = (outside.files / "store/agents").iterdir()
    write(binary, "#!/bin/sh\necho the impostor ran >/dev/console\n")
    image = proxied.image("al2023")
    with site.launch("pulled-altered", image, build.user_data, settle=False) as guest:
        assert guest.wait_until_off() == "poweroff"
        assert node.summary(guest)["code"] == "agent-altered"
        assert "impostor" not in guest.console()
        assert site.cluster.node(guest.name) is None
