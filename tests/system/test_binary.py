"""The agent as a file that is copied onto an image."""

import shutil

from rig.host import run


def test_the_agent_runs_in_a_root_that_holds_nothing_else(agent, tmp_path):
    assert "INTERP" not in run("readelf", "--program-headers", agent).stdout
    shutil.copy(agent, tmp_path / "agent")
    assert run("chroot", tmp_path, "/agent", "--version").stdout.startswith("nodeprep-agent ")


def test_a_scratch_run_cannot_open_the_gate_of_the_node_that_it_runs_on(node):
    node.deliver("")
    node.sh("ln -s / /alias")
    for root in ("/", "/alias"):
        assert node.sh(f"nodeprep-agent run --root {root}", check=False).returncode == 2
    assert not node.gate_is_open
