"""AL2 and Ubuntu with `ami`, where the agent itself calls bootstrap.sh."""

import tomllib

import pytest
from rig.image import Image

from boot import prepared
from boot.prepared import DISKS, Joined, OnACustomImage, OnTheArray


@pytest.fixture(scope="module", params=["ubuntu", pytest.param("al2", marks=pytest.mark.slow)])
def flavour(request):
    return request.param


@pytest.fixture(scope="module")
def build(fleet, flavour):
    return fleet.build(flavour, prepared.settings(flavour, ami=True) + prepared.ARRAY)


@pytest.fixture(scope="module")
def guest(site, baked, flavour, build):
    with site.launch(flavour, Image(flavour, (baked,)), build.user_data, DISKS) as guest:
        yield guest


class BootstrappedOnce(Joined, OnTheArray):
    def test_bootstrap_ran_once_and_behind_the_open_gate(self, guest):
        assert [call.gate for call in guest.calls("bootstrap.sh")] == ["open"]


class TestFirstBoot(BootstrappedOnce, OnACustomImage):
    def test_bootstrap_is_given_the_name_first_and_nothing_to_guess(self, guest, cluster):
        [name, *flags] = guest.calls("bootstrap.sh")[0].arguments
        expected = {
            "--apiserver-endpoint": cluster.endpoint,
            "--b64-cluster-ca": cluster.certificate_authority,
            "--dns-cluster-ip": cluster.dns_address,
        }
        assert name == cluster.name
        assert dict(zip(flags[::2], flags[1::2], strict=True)).items() >= expected.items()

    def test_containerd_keeps_the_runtimes_of_the_image(self, guest, flavour):
        config = tomllib.loads(guest.sh("containerd config dump"))
        runtimes = config["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]["runtimes"]
        assert set(runtimes) == {"ubuntu": {"runc", "nvidia"}, "al2": {"runc"}}[flavour]

    def test_second_run_does_not_bootstrap_again(self, guest, ready):
        guest.sh("nodeprep-agent run")
        assert len(guest.calls("bootstrap.sh")) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("rebooted")
class TestReboot(BootstrappedOnce):
    pass


@pytest.mark.slow
@pytest.mark.usefixtures("stopped_and_started")
class TestStopAndStart(Joined, OnTheArray):
    """The kubeconfig that bootstrap.sh filled in was on the array, which is now blank."""

    def test_bootstrap_never_ran_twice_in_a_boot_or_ahead_of_the_gate(self, guest):
        calls = guest.calls("bootstrap.sh")
        assert len(calls) == len({call.boot_id for call in calls})
        assert {call.gate for call in calls} == {"open"}
