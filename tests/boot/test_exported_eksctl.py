"""The eksctl export, whose commands cloud-init runs only at the end of the first boot."""

import pytest
from rig import eks
from rig.fleet import AMI, GROUP
from rig.image import Image, agent_copied

from boot import exported, prepared
from boot.held import HeldByScript, ThenFixed
from boot.prepared import ManagedAl2

pytestmark = pytest.mark.slow


class TestReady(ManagedAl2):
    """The baked agent has failed for lack of a manifest, and EKS's user data is still to run."""

    @pytest.fixture(scope="class")
    @staticmethod
    def build(fleet):
        return fleet.build("eksctl", prepared.settings("al2", ami=False) + exported.INSTANCES)

    @pytest.fixture(scope="class")
    @staticmethod
    def guest(site, fleet, baked, build):
        user_data = exported.by_eksctl(fleet, "eksctl", site.cluster).replace(b"\r", b"")
        media_type, script = eks.bootstrap_script(site.cluster)
        # EKS writes the group's taints into its user data.
        taints = "dedicated=data:NoSchedule,example.com/slow:PreferNoSchedule"
        script = script.replace("--max-pods=", f"--register-with-taints={taints} --max-pods=")
        user_data = eks.merge(user_data, (media_type, script))
        with site.launch("eksctl", Image("al2", (baked,)), user_data) as guest:
            yield guest

    def test_only_a_later_boot_takes_ekss_part_for_past(self, guest):
        assert not guest.exists("/run/nodeprep/parts-spent")
        guest.sh("systemd-tmpfiles --create nodeprep-eksctl.conf")
        assert guest.exists("/run/nodeprep/parts-spent")


class TestFailingScript(ThenFixed, HeldByScript):
    """nodeadm-run is queued long before the commands shut the gate."""

    @pytest.fixture(scope="class")
    @staticmethod
    def guest(site, fleet, agent):
        settings = f'[groups.{GROUP}]\nami = "{AMI}"' + exported.INSTANCES + exported.STIG
        fleet.build("eksctl-failing", settings)
        user_data = exported.by_eksctl(fleet, "eksctl-failing", site.cluster)
        image = Image("al2023", (agent_copied(agent),))
        with site.launch("eksctl-failing", image, user_data) as guest:
            yield guest
