"""The user data, as the guest's own cloud-init reads and runs it."""

import email
import json
from email.mime.text import MIMEText

import pytest
import yaml
from rig.host import run

from system.cloud_init import assert_gated, cloud_init
from system.project import AMI, script

SMALL = script("a", "echo é >/ran")
LARGE = script("a", "echo é >/ran\n" + "# This fits only when it is compressed.\n" * 1000)


def with_part(user_data, cloud_config, first=False):
    """User data as another tool merges it."""
    message = email.message_from_string(user_data)
    parts = message.get_payload()
    parts.insert(0 if first else len(parts), MIMEText(cloud_config, "cloud-config"))
    return message.as_string()


def assert_delivered(node, project):
    assert_gated(node)
    assert node.read("/etc/nodeprep/manifest.json") == project.manifest.read_text()
    assert "start --no-block nodeprep.service" in node.read("/systemctl.log")
    node.prepare()
    assert node.read("/ran") == "é\n"


@pytest.mark.parametrize("steps", [SMALL, LARGE], ids=["plain", "compressed"])
def test_it_shuts_the_gate_and_delivers_the_manifest(node, project, steps):
    project.build(steps)
    assert ("gzip" in project.user_data) == (steps is LARGE)
    cloud_init(node, project.user_data)
    assert json.loads(node.read("/run/cloud-init/status.json"))["v1"]["init"]["errors"] == []
    waiting = "/var/lib/cloud/instances/i-0123456789abcdef0/scripts/00-nodeprep"
    assert node.sh(waiting, check=False).returncode == 1
    assert_delivered(node, project)
    assert node.sh(waiting, check=False).returncode == 0


@pytest.mark.parametrize("first", [False, True], ids=["later", "earlier"])
def test_another_parts_bootcmd_runs_and_does_not_displace_the_gate(node, project, first):
    project.build(SMALL)
    cloud_init(node, with_part(project.user_data, "bootcmd: [touch /theirs]", first))
    assert node.path("/theirs").exists()
    assert_delivered(node, project)


def test_bootcmd_does_it_all_where_var_is_noexec(node, project):
    project.build(SMALL)
    node.sh("mount --bind /var /var && mount -o remount,bind,noexec /var")
    cloud_init(node, project.user_data)
    assert_delivered(node, project)


def test_without_an_agent_the_gate_is_shut_and_the_console_says_why(node, project):
    project.build(SMALL)
    node.remove_agent()
    cloud_init(node, project.user_data)
    assert_gated(node)
    assert "code=agent-missing" in node.read("/dev/console")


@pytest.mark.parametrize("steps", [SMALL, LARGE], ids=["plain", "compressed"])
def test_the_shell_parts_pass_shellcheck(project, steps):
    project.build(f"defaults = {{ os = 'al2', ami = '{AMI}' }}\n{steps}")
    parts = email.message_from_string(project.user_data).get_payload()
    hook, config, waiting = (part.get_payload() for part in parts)
    for text in (hook, waiting, *yaml.safe_load(config)["bootcmd"]):
        done = run("shellcheck", "--shell=sh", "-", input=text, check=False)
        assert done.returncode == 0, done.stdout


def test_the_gate_is_shut_even_where_etc_cannot_be_written(node, project):
    project.build(SMALL)
    node.sh("d=/etc/systemd; mount --bind $d $d && mount -o remount,bind,ro $d")
    cloud_init(node, project.user_data)
    assert_gated(node, under="/run")
    assert "result=failed" in node.read("/dev/console")
