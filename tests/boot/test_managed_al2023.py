"""AL2023 without `ami`: EKS adds a NodeConfig, and does not promise on which side of ours."""

import pytest
from rig import eks
from rig.image import Image

from boot import prepared
from boot.prepared import Managed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def build(fleet):
    return fleet.build("managed-al2023", prepared.settings("al2023", ami=False))


@pytest.fixture(scope="module", params=["first", "last"])
def guest(request, site, baked, build):
    part = eks.node_config(site.cluster)
    user_data = eks.merge(build.user_data, part, first=request.param == "first")
    with site.launch(f"eks-{request.param}", Image("al2023", (baked,)), user_data) as guest:
        yield guest


class TestFirstBoot(Managed):
    def test_nodeadm_ran_once_and_behind_the_open_gate(self, guest):
        assert [call.gate for call in guest.calls("nodeadm-run")] == ["open"]
