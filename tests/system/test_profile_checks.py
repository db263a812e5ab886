"""A built-in profile's control is not proven on a node that has only its appearance."""

import json
import tomllib

import pytest
from exports.project import toml
from release.extras import add_sudo
from rig.host import run

from system.test_file_edits import SUDOERS

SECOND_ROOT = "printf toor::0:0::/root:/bin/bash >>/etc/passwd; printf toor::1:::::: >>/etc/shadow"
DROP_IN = "/etc/ssh/sshd_config.d/10-a.conf"
#: The control, shell that defeats it, and the item or step that must then be named.
DEFEATS = [
    ("6.2.2", SECOND_ROOT, "cis-no-empty-password"),
    ("6.2.9", SECOND_ROOT, "cis-one-root"),
    ("4.3.2", "echo 'Defaults !use_pty' >/etc/sudoers.d/ops", "use_pty"),
    ("4.3.5", "echo Defaults timestamp_timeout=600 >/etc/sudoers.d/ops", "timestamp_timeout"),
    (
        "4.3.4",
        "echo '@include /etc/ops' >>/etc/sudoers; echo 'Defaults !authenticate' >/etc/ops",
        "cis-sudo-authenticates",
    ),
    ("4.2.4", f"echo AllowGroups users >{DROP_IN}", "AllowGroups"),
    (
        "4.2.7",
        rf"printf 'match address 10.0.0.0/8\n PermitRootLogin=yes' >{DROP_IN}",
        "same-for-all",
    ),
    ("4.2.7", "echo 'OPTIONS=\"-u0 -oPermitRootLogin=yes\"' >/etc/sysconfig/sshd", "same-for-all"),
    ("4.6.3", "echo readonly TMOUT=0 >/etc/profile.d/a.sh", "cis-idle-shell"),
    ("4.6.5", "echo 'umask 000 # for the build' >>/etc/profile", "script:cis-umask"),
    (
        "1.1.1.3",
        "echo install cramfs /sbin/modprobe --ignore-install cramfs >/etc/modprobe.d/00-a.conf",
        "00-a.conf",
    ),
]


@pytest.fixture(scope="module")
def baseline(nodeprep):
    profile = tomllib.loads(run(nodeprep, "profile", "cis-al2023-l1").stdout)
    return profile["node"]["baselines"]["cis-al2023"]


def failures(node):
    steps = node.check().steps
    return json.dumps({name: it for name, it in steps.items() if it["status"] == "failed"})


@pytest.mark.parametrize(("number", "shell", "named"), DEFEATS)
def test_what_defeats_a_control_is_named(node, baseline, number, shell, named):
    add_sudo(node.path("/"))
    node.write("/etc/sudoers", SUDOERS, 0o440)
    node.write("/etc/bashrc", "[ `umask` -eq 0 ] && umask 022 # as on AL2023\n")
    node.write("/etc/sysconfig/sshd", 'OPTIONS="-u0"\n')
    only = baseline | {"controls": {number: baseline["controls"][number]}}
    node.deliver(f"node.baselines.cis = {toml(only)}")
    node.converge()
    assert failures(node) == "{}"
    node.sh(shell)
    assert named in failures(node)
