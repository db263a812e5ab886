"""The Karpenter export, after Karpenter has dropped its headers and added a NodeConfig."""

import pytest
from rig.fleet import AMI, GROUP
from rig.image import Image, agent_copied

from boot import exported, prepared
from boot.held import HeldByScript
from boot.prepared import DISKS, Joined, OnTheArray

pytestmark = pytest.mark.slow


class TestReady(Joined, OnTheArray):
    @pytest.fixture(scope="class")
    @staticmethod
    def build(fleet):
        settings = prepared.settings("al2023", ami=True) + prepared.ARRAY + exported.INSTANCES
        return fleet.build("karpenter", settings)

    @pytest.fixture(scope="class")
    @staticmethod
    def guest(site, fleet, agent, build):
        user_data = exported.by_karpenter(fleet, "karpenter", site.cluster)
        assert b"strategy: RAID0" in user_data
        image = Image("al2023", (agent_copied(agent),))
        with site.launch("karpenter", image, user_data, DISKS) as guest:
            yield guest

    def test_node_is_ready_with_its_labels(self, ready, build):
        expected = {
            "team": "data",
            "karpenter.sh/nodepool": GROUP,
            "nodeprep/manifest": build.digest.removeprefix("sha256:")[:12],
        }
        assert ready["metadata"]["labels"].items() >= expected.items()

    def test_node_registered_with_its_taints(self, ready):
        keys = {taint["key"] for taint in ready["spec"]["taints"]}
        assert keys >= {"dedicated", "example.com/slow", "karpenter.sh/unregistered"}

    def test_amazons_tool_built_no_second_array(self, guest, ready):
        assert guest.calls("setup-local-disks") == []
        assert "instance-store disks" in guest.sh("journalctl --unit nodeadm-run --output cat")


class TestFailingScript(HeldByScript):
    @pytest.fixture(scope="class")
    @staticmethod
    def guest(site, fleet, agent):
        settings = f'[groups.{GROUP}]\nami = "{AMI}"' + exported.INSTANCES + exported.STIG
        fleet.build("karpenter-failing", settings)
        user_data = exported.by_karpenter(fleet, "karpenter-failing", site.cluster)
        image = Image("al2023", (agent_copied(agent),))
        with site.launch("karpenter-failing", image, user_data) as guest:
            yield guest
