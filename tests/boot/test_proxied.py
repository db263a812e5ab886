"""Each way to bootstrap, behind a proxy that wants a password, and with a script that reboots."""

import pytest
from rig import eks, node, planted
from rig.outside import HTTPS_STORE

from boot import proxied
from boot.proxied import Proxied

pytestmark = pytest.mark.slow


@pytest.fixture(scope="class")
def build(request, fleet, outside):
    case = request.cls
    settings = proxied.settings(case.flavour, case.ami, proxied.WITH_PASSWORD, "poweroff")
    settings += proxied.STEPS + (proxied.REBOOTING if issubclass(case, Rebooted) else "")
    return proxied.publish(fleet, outside, case.name, settings, HTTPS_STORE)


@pytest.fixture(scope="class")
def guest(request, site, build):
    case, user_data = request.cls, build.user_data
    if not case.ami:
        part = eks.node_config if case.flavour == "al2023" else eks.bootstrap_script
        user_data = eks.merge(user_data, part(site.cluster))
    with site.launch(case.name, proxied.image(case.flavour), user_data, settle=False) as guest:
        if issubclass(case, Rebooted):
            assert guest.wait_until_off() == "reboot"
            assert "nodeprep: rebooting" in guest.console()
            assert site.cluster.node(guest.name) is None
            guest.start()
        guest.settle()
        yield guest


class WithPassword(Proxied):
    credentials = planted.PROXY_CREDENTIALS

    def test_no_secret_has_shown(self, guest, build, ready):
        proxied.assert_discreet(guest, build)


class Rebooted:
    def test_script_ran_once_and_kubelet_only_after_the_reboot(self, guest, ready):
        [first_boot] = guest.sh("cat /root/fips").split()
        assert first_boot != guest.boot_id
        kubelet = guest.sh("journalctl --output json _COMM=kubelet | jq -r ._BOOT_ID")
        assert set(kubelet.split()) == {guest.boot_id.replace("-", "")}


class Bootstrapped(WithPassword):
    def test_bootstrap_ran_once_with_the_proxy_and_its_ca(self, guest, ready, cluster, outside):
        assert [call.gate for call in guest.calls("bootstrap.sh")] == ["open"]
        variables = node.variables(guest, "/root/bootstrap-environment")
        self.assert_proxied(variables, cluster)
        authority = outside.proxy.authority.certificate.read_text().strip()
        assert authority in guest.sh(f"cat {variables['AWS_CA_BUNDLE']}")


class TestManagedAl2(Bootstrapped):
    """EKS's user data calls bootstrap.sh."""

    name, flavour, ami = "proxied-al2", "al2", False


class TestManagedAl2AfterAReboot(Rebooted, Bootstrapped):
    """cloud-init does not run EKS's user data a second time."""

    name, flavour, ami = "rebooted-al2", "al2", False


class TestUbuntuAfterAReboot(Rebooted, Bootstrapped):
    """The agent calls bootstrap.sh."""

    name, flavour, ami = "rebooted-ubuntu", "ubuntu", True


class TestManagedAl2023AfterAReboot(Rebooted, WithPassword):
    name, flavour, ami = "rebooted-al2023", "al2023", False

    def test_check_that_fails_later_gets_one_more_reboot_and_then_powers_off(self, guest):
        guest.sh("touch /root/undone")
        guest.shut_down()
        for ending in ("reboot", "poweroff"):
            guest.start()
            assert guest.wait_until_off() == ending
        summary = node.summary(guest)
        assert (summary["step"], summary["code"]) == ("script:fips", "check-failed")
