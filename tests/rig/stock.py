"""The parts of the stock AL2023 image that a benchmark is about, as changes to an AL2023 guest.

The SELinux policy and the programs are Debian's: dnf, rpm, PAM, sudo, chrony, rpcbind, logrotate,
AIDE and cron. Their settings, in layers/stock, imitate Amazon's. The RPM database has empty
packages of Amazon's names, by which OpenSCAP tells whether a rule applies.
"""

import os
import shutil
from functools import partial

from rig import image
from rig.host import run, setting, write
from rig.vendor import Package

USER = "ec2-user"
SSH_PORT = 2222
RPMS = "/srv/rpms"

#: Source: "Comparing packages installed on Amazon Linux 2023 Minimal AMI and Container Images",
#: and `install-worker.sh` in awslabs/amazon-eks-ami.
INSTALLED = """
    audit bash chrony dnf grub2-common kernel libpwquality libselinux logrotate nfs-utils
    openssh-server pam rpcbind shadow-utils sudo systemd
""".split()  # noqa: SIM905
#: The repository has these too.
UNWANTED = """
    avahi bind cups cyrus-imapd dhcp dnsmasq dovecot ftp httpd mcstrans net-snmp nginx
    openldap-clients rsync samba setroubleshoot squid telnet telnet-server tftp-server vsftpd
""".split()  # noqa: SIM905

AIDE = Package(
    "aide",
    files={
        "/usr/sbin/aide": '#!/bin/sh\nexec /usr/local/lib/rig/aide -c /etc/aide.conf "$@"\n',
        "/etc/aide.conf": "@@define DBDIR /var/lib/aide\n"
        "database=file:@@{DBDIR}/aide.db.gz\ndatabase_out=file:@@{DBDIR}/aide.db.new.gz\n"
        "gzip_dbout=yes\nNORMAL = p+u+g+sha512\n/etc/ssh NORMAL\n!/etc/mtab\n",
    },
    after="mkdir -p /var/lib/aide",
)
CRON_FOLDERS = ("d", "hourly", "daily", "weekly", "monthly")
CRONIE = Package(
    "cronie",
    files={
        "/usr/lib/systemd/system/crond.service": "[Service]\nExecStart=/usr/sbin/cron -f\n"
        "[Install]\nWantedBy=multi-user.target\n",
        "/etc/crontab": "SHELL=/bin/bash\n",
        "/etc/cron.deny": "",
        **{f"/etc/cron.{name}/.keep": "" for name in CRON_FOLDERS},
    },
    after="systemctl enable crond",
)


def _in_tree(tree, script):
    run("chroot", tree, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script)


def _programs(tree):
    for layer in ("dnf", "openscap/programs"):
        image.add_missing_files(tree, setting("NODEPREP_TOOLS") / layer)
    # Only their packages may put these in place.
    (tree / "usr/bin/aide").rename(tree / "usr/local/lib/rig/aide")
    _in_tree(tree, "ldconfig; rm -r /etc/cron*; mkdir -p /var/spool/cron/crontabs")


def _settings(tree):
    image.add_layer(tree, "stock")
    # OpenSCAP wants the policy's state to be no older than its setting.
    os.utime(tree / "etc/crypto-policies/config", (0, 0))
    shutil.copy(tree / "usr/share/systemd/tmp.mount", tree / "usr/lib/systemd/system")
    _in_tree(
        tree,
        f"""
        ln -sf ../usr/lib/issue /etc/issue
        ln -sf /var/lib/update-motd/motd /etc/motd
        rm /etc/ssh/ssh_host_*
        chmod -R go+rX /etc/selinux
        chmod 0440 /etc/sudoers /etc/sudoers.d/*
        mv /etc/skel/.profile /etc/skel/.bash_profile
        groupadd --system wheel
        groupadd --system ssh_keys
        for user in chrony _chrony _rpc; do useradd --system --shell /usr/sbin/nologin $user; done
        useradd --create-home --key HOME_MODE=0700 --groups wheel --shell /bin/bash {USER}
        systemctl enable chronyd logrotate.timer rig-sshd rpcbind.socket tmp.mount
        """,
    )


def _own_sshd(tree):
    """Moves the rig's settings to an sshd of its own, so that the image's may refuse root."""
    settings = tree / "etc/ssh/sshd_config.d/rig.conf"
    key = image.RIG_FILES / "host-key"
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tree / key)
    own = f"HostKey /{key}\nPidFile none\n"
    write(tree / image.RIG_FILES / "sshd_config", settings.read_text() + own)
    settings.unlink()


def _packages(tree):
    sh = partial(_in_tree, tree)
    for package in (AIDE, CRONIE):
        write(tree / RPMS[1:] / f"{package.name}-1-1.noarch.rpm", package.rpm(tree, sh))
    spec = "Name: empty\nVersion: 1\nRelease: 1\nSummary: -\nLicense: none\nBuildArch: noarch\n"
    spec += "%description\n"
    for name in (*INSTALLED, *UNWANTED, "rsh-server"):
        spec += f"%package -n {name}\nSummary: -\n%description -n {name}\n%files -n {name}\n"
    write(tree / "build/spec", spec)
    sh(f"""
        rpmbuild --define '_topdir /build' -bb /build/spec
        mv /build/RPMS/noarch/* {RPMS}
        rm -r /build
        createrepo_c {RPMS}
    """)
    _install(tree, INSTALLED)


def _install(tree, names):
    _in_tree(tree, "rpm --install " + " ".join(rpm_file(name) for name in names))


def rpm_file(name):
    return f"{RPMS}/{name}-1-1.noarch.rpm"


def _label(tree):
    """Debian 12's setfiles reaches each file through /proc."""
    contexts = "/etc/selinux/targeted/contexts/files/file_contexts"
    script = f"mount -t proc proc /proc; setfiles -F -m -e /proc {contexts} /"
    run("unshare", "--mount", "chroot", tree, "sh", "-ec", script)


def like_stock(*changes):
    """The image, with `changes` last. Its guests reach the `InstanceServices` on AWS_PORT."""
    parts = (_programs, _settings, _own_sshd, _packages)
    return image.Image("al2023", (image.reaches_aws, *parts, *changes, _label))


def with_aide_and_cronie(tree):
    """Spares the boot the two packages that the stock image lacks."""
    _install(tree, (AIDE.name, CRONIE.name))
