"""Edits of the image's own files, and whole files, as the real sshd and visudo judge them."""

import hashlib
import os
import struct

import pytest
from release.extras import add_sudo
from rig.host import write
from rig.outside import PLAIN_FILES_URL

from system.chroot import AGENT, Result
from system.project import PROXIED, file

STEP = "file-edits"
SSHD = "/etc/ssh/sshd_config"
DROP_INS = f"{SSHD}.d"
SUDOERS = "Defaults !fqdn, !use_pty\nroot ALL=(ALL) ALL\n@includedir /etc/sudoers.d\n"


def edit(path, keys):
    return f'node.files."{path}" = {{ {keys} }}\n'


def settings(path, values, more=""):
    return edit(path, f"{more}settings = {{ {values} }}")


def in_effect(node, name):
    key = "test -e /run/key || ssh-keygen -q -t ed25519 -N '' -f /run/key"
    lines = node.sh(f"{key}; mkdir -p /run/sshd; sshd -T -h /run/key").stdout.splitlines()
    return dict(line.split(" ", 1) for line in lines)[name]


@pytest.fixture
def sudo(node):
    add_sudo(node.path("/"))
    node.write("/etc/sudoers", SUDOERS, 0o440)


@pytest.mark.parametrize("keys", ["rm -f /etc/ssh/ssh_host_*", "ssh-keygen -A"])
def test_sshd_gets_the_values_on_a_node_where_it_has_never_run(node, keys):
    node.sh(f"{keys}; printf 'permitrootlogin yes\\nMatch User a\\n  MaxSessions 2\\n' >>{SSHD}")
    original, files = node.read(SSHD), node.sh("ls -A /etc/ssh").stdout
    values = """PermitRootLogin = "prohibit-password", LoginGraceTime = "1m", MaxSessions = 4, \
        AllowGroups = "wheel adm", ChallengeResponseAuthentication = "yes", \
        Subsystem = "sftp internal-sftp" """
    node.deliver(settings(SSHD, values))
    assert not node.path("/run/sshd").exists()
    assert node.converge().statuses[STEP] == "changed"
    names = ("permitrootlogin", "logingracetime", "maxsessions", "kbdinteractiveauthentication")
    assert [in_effect(node, name) for name in names] == ["without-password", "60", "4", "yes"]
    assert node.read(SSHD).endswith("Match User a\n  MaxSessions 2\n")
    assert node.sh("ls -A /etc/ssh").stdout == files

    node.deliver("")
    node.converge()
    assert node.read(SSHD) == original


@pytest.mark.parametrize(
    ("entry", "step", "words"),
    [
        (settings(SSHD, 'MaxAuthTries = "many"'), STEP, f"{SSHD} line"),
        (
            settings(f"{DROP_INS}/a.conf", 'Nonsense = "yes"', 'if_missing = "create", '),
            STEP,
            f"{DROP_INS}/a.conf: line 1: Bad configuration option: Nonsense",
        ),
        (file(SSHD, content="Port none\n"), "files", "Badly formatted port number"),
        (file(f"{DROP_INS}/a.conf", content="Nonsense yes\n"), "files", "Nonsense"),
        # It is wrong only beside the main file, which has this subsystem.
        (file(f"{DROP_INS}/a.conf", content="Subsystem sftp /x\n"), "files", "already defined"),
        (settings("/etc/sudoers", 'passwd_tries = "many"'), STEP, "passwd_tries"),
        (file("/etc/sudoers.d/a", content="a ALL\n"), "files", "/etc/sudoers.d/a:1:"),
        (file("/etc/sudoers", content="Defaults nonsense\n"), "files", "nonsense"),
    ],
)
def test_a_rejected_candidate_changes_nothing_and_the_program_says_why(
    node, sudo, entry, step, words
):
    listing = "find /etc/ssh /etc/sudoers* -type f -printf '%p %i %m %C@\\n' | sort"
    before = node.sh(listing).stdout
    node.deliver(entry)
    detail = node.fails(step, "tool-failed")
    assert words in detail and "/run/nodeprep" not in detail
    assert node.sh(listing).stdout == before
    node.deliver("")
    node.converge()
    assert node.sh(listing).stdout == before


def test_files_that_are_right_only_together_are_accepted(node, project, outside):
    node.sh("rm -f /etc/ssh/ssh_host_*; ssh-keygen -A; ssh-keygen -q -t ed25519 -N '' -f /run/k")
    outside.services.secrets.parameters["/key"] = node.read("/run/k")
    node.deliver(
        PROXIED
        + file(f"{DROP_INS}/a.conf", content="AuthorizedKeysCommand /bin/true\nHostKey /opt/key\n")
        + file(f"{DROP_INS}/b.conf", content="AuthorizedKeysCommandUser nobody\n")
        + file("/opt/key", secret="ssm:/key")
    )
    outside.authorize(project.nodeprep)
    node.converge()
    assert in_effect(node, "authorizedkeyscommanduser") == "nobody"


def test_a_rejected_version_does_not_make_the_agent_forget_the_one_before(node):
    path = f"{DROP_INS}/a.conf"
    node.deliver(file(path, content="MaxSessions 3\n"))
    node.prepare()
    node.deliver(file(path, content="MaxSessions many\n"))
    node.fails("files", "tool-failed")
    assert node.read(path) == "MaxSessions 3\n"
    node.deliver("")
    node.converge()
    assert not node.path(path).exists()


def test_a_download_is_tested_too_and_a_secret_is_not_quoted(node, project, outside):
    path, content = f"{DROP_INS}/a.conf", b"hunter2 yes\n"
    write(outside.files / "a", content)
    digest = hashlib.sha256(content).hexdigest()
    node.deliver(PROXIED + file(path, url=f"{PLAIN_FILES_URL}/a", sha256=digest))
    assert "hunter2" in node.fails("files", "tool-failed")

    outside.services.secrets.parameters["/a"] = content.decode()
    node.deliver(PROXIED + file(path, secret="ssm:/a"))
    outside.authorize(project.nodeprep)
    result = node.run()
    assert result.steps["files"]["code"] == "tool-failed"
    assert "hunter2" not in result.log + str(result.report)
    assert not node.path(path).exists()
    assert node.sh("grep -r hunter2 /run/nodeprep/trials", check=False).returncode == 1


def test_a_value_that_a_drop_in_overrides_is_not_proven(node):
    node.deliver(settings(SSHD, 'X11Forwarding = "no", MaxSessions = 4'))
    node.prepare()
    node.write(f"{DROP_INS}/50-theirs.conf", "X11Forwarding yes\nMaxSessions 9\n")
    assert (in_effect(node, "x11forwarding"), in_effect(node, "maxsessions")) == ("yes", "4")
    assert "X11Forwarding is not in effect" in node.check().steps[STEP]["detail"]
    assert "X11Forwarding is not in effect" in node.fails(STEP, "not-proven")

    create = 'if_missing = "create", '
    for name in ("60-ours.conf", "10-unread"):
        node.deliver(settings(f"{DROP_INS}/{name}", 'X11Forwarding = "no"', create))
        node.fails(STEP, "not-proven")
    node.deliver(settings(f"{DROP_INS}/10-ours.conf", 'X11Forwarding = "no"', create))
    node.converge()
    assert in_effect(node, "x11forwarding") == "no"


def test_a_whole_file_does_not_count_while_its_program_rejects_the_configuration(node, sudo):
    node.deliver(file("/etc/sudoers.d/a", content="Defaults use_pty\n"))
    node.converge()
    assert node.check().status == 0
    node.write("/etc/sudoers.d/theirs", "broken\n", 0o440)
    assert "/etc/sudoers.d/theirs:1:" in node.check().steps["files"]["detail"]


def test_sudo_gets_its_defaults_unless_a_later_file_overrides_them(node, sudo):
    node.deliver(settings("/etc/sudoers", 'use_pty = "", passwd_tries = 2'))
    node.converge()
    listed = node.sh("visudo -c && sudo -l").stdout
    assert "!fqdn, use_pty, passwd_tries=2" in listed
    assert node.mode("/etc/sudoers") == "440 0:0"

    node.write("/etc/sudoers.d/unread.bak", "Defaults passwd_tries=9\n", 0o440)
    assert node.check().status == 0
    node.write("/etc/sudoers.d/theirs", "Defaults passwd_tries=9\n", 0o440)
    assert "/etc/sudoers.d/theirs is read later" in node.fails(STEP, "not-proven")
    node.deliver(settings("/etc/sudoers.d/unread.bak", "passwd_tries = 2"))
    assert "passes over" in node.fails(STEP, "not-proven")
    node.deliver("")
    node.converge()
    assert node.read("/etc/sudoers") == SUDOERS


def test_a_bake_tests_the_configuration_and_leaves_no_host_key(node):
    node.sh("rm -f /etc/ssh/ssh_host_*")
    node.deliver(settings(SSHD, "MaxSessions = 4"))
    assert Result(node.sh(f"{AGENT} bake --json")).statuses[STEP] == "changed"
    assert not node.sh("find /etc /var/lib/nodeprep -name '*host*key*'").stdout
    node.reboot()
    assert node.prepare().statuses[STEP] == "unchanged"


def test_a_file_that_is_edited_or_comes_back_keeps_its_mode_owner_label_and_acl(node):
    node.sh("echo a=1 >/etc/a; chown 1:8 /etc/a")
    # The kernel's form of user::rw-, user:5:r--, group::---, mask::r--, other::---.
    nobody = 0xFFFFFFFF
    rights = [(1, 6, nobody), (2, 4, 5), (4, 0, nobody), (16, 4, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *right) for right in rights)
    kept = {"security.selinux": b"system_u:object_r:own_t:s0\0", "system.posix_acl_access": acl}
    for name, value in kept.items():
        os.setxattr(node.path("/etc/a"), name, value)
    absent = edit("/etc/a", "absent = true")
    for entries, text in [([settings("/etc/a", "a = 2")], "a=2\n"), ([absent, ""], "a=1\n")]:
        for entry in entries:
            node.deliver(entry)
            node.prepare(before="umask 077")
        assert (node.read("/etc/a"), node.mode("/etc/a")) == (text, "640 1:8")
        assert {name: os.getxattr(node.path("/etc/a"), name) for name in kept} == kept


def test_an_owner_goes_back_and_a_users_program_does_not_become_roots(node):
    node.sh("cd /opt; touch a b; chown 1:8 a b; chmod 4755 b")
    node.deliver(edit("/opt/a", 'owner = "root"') + edit("/opt/b", 'owner = "root:root"'))
    node.converge()
    assert (node.mode("/opt/a"), node.mode("/opt/b")) == ("644 0:8", "755 0:0")
    node.deliver("")
    node.converge()
    assert (node.mode("/opt/a"), node.mode("/opt/b")) == ("644 1:8", "755 1:8")


def test_a_hard_link_in_a_home_is_followed_only_to_the_users_own_file(node):
    node.sh("mkdir /home/a; cd /home/a; touch own; ln own .netrc; chown 1000 . own")
    node.deliver(edit("/home/*/.netrc", 'mode = "0600"'))
    node.converge()
    assert node.mode("/home/a/.netrc") == "600 1000:0"
    node.sh("touch /etc/a; ln -f /etc/a /home/a/.netrc")
    assert "is a hard link" in node.fails(STEP, "io")
    assert node.mode("/etc/a") == "644 0:0"
