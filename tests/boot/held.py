"""What holds of a node that must not join. A test class inherits from these."""

import re

from rig import node
from rig.fleet import GROUP

# What it prints is computed, so that the script's own text on the console would not pass for it.
FAILING = """#!/bin/sh
echo "checking $((6 * 7)) rules"
test -e /root/fixed && exit
echo "rule $((3 + 4)) is not met" >&2
exit 2
"""


class Held:
    #: The console's reason.
    code: str

    def test_console_says_why(self, guest):
        summary = node.summary(guest)
        assert (summary["result"], summary["code"]) == ("failed", self.code)

    def test_kubelet_never_started(self, guest, cluster):
        assert not node.gate_is_open(guest)
        assert not node.kubelet_has_run(guest)
        assert cluster.node(guest.name) is None

    def test_kubelet_cannot_be_started_by_hand(self, guest):
        unit = node.KUBELET_UNITS[guest.image.flavour]
        assert guest.run(f"systemctl restart {unit}").returncode != 0
        assert not node.kubelet_has_run(guest)

    def test_nodeadm_did_not_start_the_daemons(self, guest):
        assert guest.calls("nodeadm-run") == []


class HeldByScript(Held):
    code = "script-failed"

    def test_console_names_the_script_its_exit_code_and_last_lines(self, guest):
        summary = node.summary(guest)
        assert summary["step"] == "script:stig"
        assert re.search(r"exit\D* 2\b", summary["detail"])
        assert "checking 42 rules" in summary["detail"]
        assert "rule 7 is not met" in summary["detail"]

    def test_report_and_gate_command_agree(self, guest):
        assert node.statuses(node.report(guest))["script:stig"] == "failed"
        assert guest.run("nodeprep-agent gate").returncode == 1


class ThenFixed:
    """Goes first among a class's bases, so that pytest runs it after the other bases' tests."""

    def test_node_joins_once_the_cause_is_fixed(self, guest, cluster):
        guest.sh("touch /root/fixed; systemctl restart nodeprep")
        assert cluster.wait_ready(guest)["metadata"]["labels"]["nodeprep/group"] == GROUP
