"""AL2 without `ami`: EKS appends a script that calls bootstrap.sh and knows none of our settings.

The image has the agent's binary only, so the user data must install its units and the gate.
"""

import pytest
from rig import eks
from rig.image import Image, agent_copied

from boot import prepared
from boot.prepared import DISKS, Managed, ManagedAl2, OnTheArray

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def build(fleet):
    return fleet.build("managed-al2", prepared.settings("al2", ami=False) + prepared.ARRAY)


@pytest.fixture(scope="module")
def guest(site, agent, build):
    user_data = eks.merge(build.user_data, eks.bootstrap_script(site.cluster))
    with site.launch(
        "managed-al2", Image("al2", (agent_copied(agent),)), user_data, DISKS
    ) as guest:
        yield guest


class TestFirstBoot(ManagedAl2, OnTheArray):
    pass


@pytest.mark.usefixtures("rebooted")
class TestReboot(ManagedAl2, OnTheArray):
    pass


@pytest.mark.usefixtures("stopped_and_started")
class TestStopAndStart(Managed, OnTheArray):
    """The kubeconfig that EKS's user data filled in was on the array, which is now blank."""
