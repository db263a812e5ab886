"""The GitHub Actions workflows, the project's and the examples'. None is run here."""

import os
import re

import pytest
import yaml
from rig.host import run, tool, write

from release.checkout import REPOSITORY

OURS = sorted((REPOSITORY / ".github/workflows").glob("*.yml"))
EXAMPLES = [
    path
    for path in sorted((REPOSITORY / "examples").rglob("*.y*ml"))
    if re.search(r"^jobs:", path.read_text(), re.M)
]


def actionlint(path):
    # actionlint would pass over the shell steps without a word if shellcheck were missing.
    command = (tool("actionlint"), "-shellcheck", tool("shellcheck"), path)
    return run(*command, check=False, cwd=REPOSITORY)


def name(path):
    return str(path.relative_to(REPOSITORY))


@pytest.mark.parametrize("path", OURS + EXAMPLES, ids=name)
def test_actionlint_finds_nothing(path):
    done = actionlint(path)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("right", "wrong"), [("inputs.full", "inputs.ful"), ('"$PWD"', "$PWD"), ("runs-on", "run-on")]
)
def test_actionlint_would_find_a_mistake(tmp_path, right, wrong):
    text = (REPOSITORY / ".github/workflows/ci.yml").read_text()
    assert actionlint(write(tmp_path / "ci.yml", text.replace(right, wrong))).returncode == 1


@pytest.mark.parametrize("path", OURS, ids=name)
def test_scripts_that_a_workflow_calls_can_be_run(path):
    jobs = yaml.safe_load(path.read_text())["jobs"].values()
    text = "\n".join(step.get("run", "") for job in jobs for step in job.get("steps", []))
    scripts = re.findall(r"\b(?:packaging|tests)/[\w-]+", text)
    assert scripts
    assert [script for script in scripts if not os.access(REPOSITORY / script, os.X_OK)] == []
