"""The mirrors on a containerd other than the image's: AL2023 has 2.x, and the others 1.6."""

import pytest
from rig.image import Image, containerd

from boot import mirrors, prepared
from boot.mirrors import Mirrored
from boot.prepared import Joined

pytestmark = pytest.mark.slow


# Ubuntu's template has no config_path, so there the agent has to supply one that 2.x reads.
@pytest.fixture(scope="module", params=["al2023-1.7", "ubuntu-2"])
def case(request):
    return request.param.split("-")


@pytest.fixture(scope="module")
def build(fleet, case):
    return fleet.build("containerd", prepared.settings(case[0], ami=True) + mirrors.SETTINGS)


@pytest.fixture(scope="module")
def guest(site, baked, build, case):
    flavour, version = case
    name = f"{flavour}-containerd{version.replace('.', '')}"
    with site.launch(name, Image(flavour, (containerd(version), baked)), build.user_data) as guest:
        yield guest


class TestFirstBoot(Joined, Mirrored):
    def test_containerd_is_the_other_one(self, ready, case):
        runtime = ready["status"]["nodeInfo"]["containerRuntimeVersion"]
        assert runtime.startswith(f"containerd://{case[1]}.")
