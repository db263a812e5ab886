"""The smoke test for a real account, tried on the fake."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from rig.host import run, wait_for

from aws.project import PATIENCE

pytestmark = pytest.mark.slow

SMOKE = Path(__file__).parent.parent / "smoke/run"


@pytest.fixture
def command(project, nodeprep, aws, world):
    """The command line, for a cluster that already has a group of nodeprep's."""
    project.apply()
    aws.state.boot = lambda instance, text: instance.update(_joins=b"mask --now" not in text)
    return [
        *(sys.executable, SMOKE, "--cluster", "prod", "--region", world.region),
        *("--node-role", world.node_role, "--subnets", *world.private_subnets),
        *("--bucket", world.bucket, "--nodeprep", nodeprep),
        *("--agent-dir", project.folder / "dist", "--poll-seconds", "0", "--accept-charges"),
    ]


def test_it_does_not_start_without_explicit_arguments(command, aws):
    calls = len(aws.log)
    for partial in (command[:2], command[:-1]):
        assert run(*partial, check=False, env=os.environ | aws.env).returncode == 2
    assert len(aws.log) == calls


@pytest.mark.parametrize("answer", [True, False])
def test_it_reports_what_aws_does_and_leaves_the_account_as_it_was(command, aws, answer):
    aws.state.same_version_replaces = aws.state.deletes_while_creating = answer
    before = aws.snapshot()
    said = run(*command, env=os.environ | aws.env).stdout
    assert f"Successful, {int(answer)} of 1 nodes replaced" in said
    assert f"CREATING: {'accepted' if answer else 'refused'}" in said
    assert aws.snapshot() == before


def test_it_fails_and_cleans_up_when_the_node_does_not_join(command, aws, world):
    before = aws.snapshot()
    world.fail_joins()
    done = run(*command, check=False, env=os.environ | aws.env)
    assert (done.returncode, "NodeCreationFailure" in done.stderr) == (1, True)
    assert aws.snapshot() == before


def test_it_cleans_up_when_it_is_told_to_stop(command, aws):
    before, aws.state.reads_to_settle = aws.snapshot(), 10**9
    with subprocess.Popen(command, env=os.environ | aws.env, stdin=subprocess.DEVNULL) as smoke:
        try:
            wait_for("the smoke group", lambda: len(aws.state.nodegroups) == 2, PATIENCE)
            aws.state.reads_to_settle = 1
            smoke.terminate()
            aws.settle()
            assert smoke.wait(PATIENCE) == 1
        finally:
            smoke.kill()
    assert aws.snapshot() == before
