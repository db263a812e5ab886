"""For each of OpenSCAP's rules that `cis-al2023-l1` applies, a way to break it."""

import shlex
from dataclasses import dataclass

from rig import stock
from rig.stock import USER

HOME = f"/home/{USER}"
SSHD = "/etc/ssh/sshd_config"
LOGIN = "/etc/login.defs"
OPTIONS = ("nodev", "noexec", "nosuid")
#: A round's changes to these end with it.
OVERLAID = ("/boot", "/etc", "/home", "/usr/local/sbin", "/var/lib/aide", "/var/lib/rpm")
#: An account that no break changes.
STRANGER = "daemon"


@dataclass(frozen=True)
class Break:
    rule: str
    shell: str
    #: All that the Node's record must then name. The first is of the rule's own control.
    items: tuple[str, ...]
    #: Whether it outlasts its round, or takes away what other rules need.
    is_last: bool = False


def _break(rule, shell, *items, is_last=False):
    return Break(rule, shell, items, is_last)


def _set(path, name, line):
    """Shell that replaces the line of one setting."""
    return f"sed -i -E 's|^{name}\\b.*|{line}|' {path}"


def _attributes():
    files = {
        **{f"etc_{name}": f"/etc/{name}" for name in ("passwd", "group", "shadow", "gshadow")},
        **{f"backup_etc_{it}": f"/etc/{it}-" for it in ("passwd", "group", "shadow", "gshadow")},
        **{f"cron_{name}": f"/etc/cron.{name}" for name in (*stock.CRON_FOLDERS, "allow")},
        "at_allow": "/etc/at.allow",
        "crontab": "/etc/crontab",
        "etc_issue": "/etc/issue",
        "etc_issue_net": "/etc/issue.net",
        "etc_motd": "/etc/motd",
        "grub2_cfg": "/boot/grub2/grub.cfg",
        "sshd_config": SSHD,
        "user_cfg": "/boot/grub2/user.cfg",
    }
    changes = {"owner": f"chown {STRANGER}", "groupowner": f"chgrp {STRANGER}"}
    for kind, change in (changes | {"permissions": "chmod g+w"}).items():
        for name, path in files.items():
            shell = f"test -e {path} || install -m 600 /dev/null {path}; {change} {path}"
            yield _break(f"file_{kind}_{name}", shell, path)
    for rule, change, name, item in (
        ("ownership_sshd_private_key", changes["owner"], "spare_key", "/etc/ssh/*_key"),
        ("permissions_sshd_private_key", "chmod g+r", "spare_key", "/etc/ssh/*_key"),
        ("groupownership_sshd_private_key", changes["groupowner"], "odd_key", "cis-host-key-group"),
        ("ownership_sshd_pub_key", changes["owner"], "spare.pub", "/etc/ssh/*.pub"),
        ("groupownership_sshd_pub_key", changes["groupowner"], "spare.pub", "/etc/ssh/*.pub"),
        ("permissions_sshd_pub_key", "chmod g+w", "spare.pub", "/etc/ssh/*.pub"),
    ):
        # sshd would refuse to start for such a change to its one real key.
        path = f"/etc/ssh/{name}"
        yield _break(f"file_{rule}", f"install -m 600 /dev/null {path}; {change} {path}", item)


def _mounts():
    def remount(path, options):
        return f"mount --options-mode ignore -o remount,bind,{','.join(options)} {path}"

    for path in ("/tmp", "/dev/shm"):
        name = path.replace("/", "_")
        for option in OPTIONS:
            shell = remount(path, set(OPTIONS) - {option})
            yield Break(f"mount_option{name}_{option}", shell, (f"{path} {option}",))
        items = (f"cis{path.replace('/', '-')}-mounted", *(f"{path} {it}" for it in OPTIONS))
        yield Break(f"partition_for{name}", f"umount --lazy {path}", items)
    for path, options in {
        "/var": ("nodev", "nosuid"),
        "/var/tmp": OPTIONS,
        "/var/log": OPTIONS,
        "/var/log/audit": OPTIONS,
        "/home": ("nodev", "nosuid"),
    }.items():
        for option in options:
            shell = f"mkdir -p {path}; mountpoint -q {path} || mount --rbind {path} {path}; "
            shell += remount(path, set(options) - {option})
            rule = f"mount_option{path.replace('/', '_')}_{option}"
            yield _break(rule, shell, f"cis{path.replace('/', '-')}-options")


def _settings():
    for rule, name, value in (
        ("disable_host_auth", "HostbasedAuthentication", "yes"),
        ("sshd_disable_empty_passwords", "PermitEmptyPasswords", "yes"),
        ("sshd_disable_rhosts", "IgnoreRhosts", "no"),
        ("sshd_disable_root_login", "PermitRootLogin", "yes"),
        ("sshd_do_not_permit_user_env", "PermitUserEnvironment", "yes"),
        ("sshd_enable_pam", "UsePAM", "no"),
        ("sshd_enable_warning_banner_net", "Banner", "none"),
        ("sshd_set_idle_timeout", "ClientAliveInterval", 0),
        ("sshd_set_login_grace_time", "LoginGraceTime", 120),
        ("sshd_set_loglevel_verbose", "LogLevel", "QUIET"),
        ("sshd_set_max_auth_tries", "MaxAuthTries", 9),
        ("sshd_set_max_sessions", "MaxSessions", 99),
        ("sshd_set_maxstartups", "MaxStartups", "99:30:200"),
    ):
        yield _break(rule, _set(SSHD, name, f"{name} {value}"), f"{SSHD} {name}")
    yield _break("sshd_limit_user_access", _set(SSHD, "AllowGroups", ""), f"{SSHD} AllowGroups")
    # The rule for the interval fails with this one.
    shell = _set(SSHD, "ClientAliveCountMax", "ClientAliveCountMax 9")
    yield _break("sshd_set_keepalive", shell, f"{SSHD} ClientAliveCountMax", is_last=True)
    for rule, name, value in (
        ("accounts_maximum_age_login_defs", "PASS_MAX_DAYS", 999),
        ("accounts_minimum_age_login_defs", "PASS_MIN_DAYS", 0),
        ("accounts_password_warn_age_login_defs", "PASS_WARN_AGE", 1),
        ("accounts_umask_etc_login_defs", "UMASK", "022"),
        ("set_password_hashing_algorithm_logindefs", "ENCRYPT_METHOD", "MD5"),
    ):
        yield _break(rule, _set(LOGIN, name, f"{name} {value}"), f"{LOGIN} {name}")
    for rule, file, item, value in (
        ("account_disable_post_pw_expiration", "default/useradd", "INACTIVE", -1),
        ("accounts_password_pam_minclass", "security/pwquality.conf", "minclass", 1),
        ("accounts_password_pam_minlen", "security/pwquality.conf", "minlen", 6),
        ("accounts_passwords_pam_faillock_deny", "security/faillock.conf", "deny", 99),
        ("accounts_passwords_pam_faillock_unlock_time", "security/faillock.conf", "unlock_time", 1),
        ("chronyd_run_as_chrony_user", "sysconfig/chronyd", "OPTIONS", '"-u root"'),
        ("coredump_disable_backtraces", "systemd/coredump.conf", "[Coredump] ProcessSizeMax", "2G"),
        ("coredump_disable_storage", "systemd/coredump.conf", "[Coredump] Storage", "external"),
        ("ensure_gpgcheck_globally_activated", "dnf/dnf.conf", "[main] gpgcheck", 0),
        ("journald_compress", "systemd/journald.conf", "[Journal] Compress", "no"),
        ("journald_storage", "systemd/journald.conf", "[Journal] Storage", "volatile"),
        ("selinux_policytype", "selinux/config", "SELINUXTYPE", "minimum"),
    ):
        name = item.split()[-1]
        yield _break(rule, _set(f"/etc/{file}", name, f"{name}={value}"), f"/etc/{file} {item}")
    shell = _set("/etc/aide.conf", "/usr/sbin/auditd", "")
    yield _break("aide_check_audit_tools", shell, "/etc/aide.conf /usr/sbin/auditd")


def _whole_files():
    for kind in ("system", "password"):
        path = f"/etc/pam.d/{kind}-auth"
        for rule, edit in (
            (f"account_password_pam_faillock_{kind}_auth", "/authfail/d"),
            (f"accounts_password_pam_pwhistory_remember_{kind}_auth", "s/remember=5/remember=1/"),
            (f"set_password_hashing_algorithm_{kind}auth", "s/sha512/md5/"),
        ):
            # The rules for faillock's numbers fail with the first.
            yield _break(rule, f"sed -i {edit} {path}", path, is_last="faillock" in rule)
    for rule, change, path in (
        ("aide_periodic_cron_checking", "rm", "/etc/cron.d/cis-aide"),
        ("banner_etc_issue", r"echo '\S \r' >", "/etc/issue"),
        ("banner_etc_issue_net", r"echo '\S \r' >", "/etc/issue.net"),
        ("banner_etc_motd", r"echo '\S \r' >", "/etc/motd"),
        ("file_at_deny_not_exist", "touch", "/etc/at.deny"),
        ("file_cron_allow_exists", "rm", "/etc/cron.allow"),
        ("file_cron_deny_not_exist", "touch", "/etc/cron.deny"),
        ("use_pam_wheel_group_for_su", "sed -i /pam_wheel/d", "/etc/pam.d/su"),
    ):
        yield _break(rule, f"{change} {path}", path)
    timeout = "/etc/profile.d/cis-timeout.sh"
    yield _break("accounts_tmout", f"sed -i s/900/9000/ {timeout}", timeout, "cis-idle-shell")
    for rule, name in ("sudo_add_use_pty", "use_pty"), ("sudo_custom_logfile", "logfile"):
        yield _break(rule, f"sed -i /{name}/d /etc/sudoers", f"/etc/sudoers {name}")
    shell = "echo Defaults timestamp_timeout=-1 >>/etc/sudoers"
    items = ("cis-sudo-authenticates", "/etc/sudoers timestamp_timeout")
    yield _break("sudo_require_reauthentication", shell, *items)
    for name in ("cramfs", "freevxfs", "hfs", "hfsplus", "jffs2", "usb-storage"):
        shell = f"sed -i '/^install {name} /d' /etc/modprobe.d/*.conf"
        yield _break(f"kernel_module_{name}_disabled", shell, name)


def _account(name, uid, gid=2, password="x", shell="/usr/sbin/nologin", shadow="!:1:1:365:7:30"):
    line = f"{name}:{password}:{uid}:{gid}::/:{shell}"
    return f"echo {line} >>/etc/passwd; echo {shlex.quote(f'{name}:{shadow}::')} >>/etc/shadow"


def _accounts():
    for rule, days in (
        ("accounts_password_set_min_life_existing", "0:365:7:30"),
        ("accounts_password_set_max_life_existing", "1:999:7:30"),
        ("accounts_password_set_warn_age_existing", "1:365:1:30"),
        ("accounts_set_post_pw_existing", "1:365:7:99"),
    ):
        yield _break(rule, _account("old", 2000, shadow=f"$6$a$b:1:{days}"), "cis-password-ageing")
    password = "$6$a$b:1:1:365:7:30"
    for rule, shell, *items in (
        ("account_unique_id", _account("twin", 1), "cis-unique-uids"),
        ("account_unique_name", _account("bin", 2001), "cis-unique-user-names"),
        (
            "accounts_no_uid_except_zero",
            _account("toor", 0, shadow=password),
            *("cis-one-root", "cis-unique-uids", "cis-system-accounts"),
        ),
        (
            "accounts_password_all_shadowed",
            _account("plain", 2002, password="hash"),
            "cis-shadowed-passwords",
        ),
        (
            "accounts_password_last_change_is_in_past",
            _account("early", 2003, shadow="$6$a$b:99999:1:365:7:30"),
            "cis-password-dates",
        ),
        (
            "accounts_root_gid_zero",
            "sed -i s/^root:x:0:0/root:x:0:1/ /etc/passwd",
            "cis-root-group",
        ),
        ("gid_passwd_group_same", _account("lost", 2004, gid=4242), "cis-known-groups"),
        ("group_unique_id", "echo twin:x:1: >>/etc/group", "cis-unique-gids"),
        ("group_unique_name", "echo bin:x:4243: >>/etc/group", "cis-unique-group-names"),
        (
            "no_empty_passwords_etc_shadow",
            _account("open", 2005, shadow=":1:1:365:7:30"),
            "cis-no-empty-password",
        ),
        (
            "no_password_auth_for_systemaccounts",
            _account("service", 900, shadow=password),
            "cis-system-accounts",
        ),
        (
            "no_shelllogin_for_systemaccounts",
            _account("service", 900, shell="/bin/sh"),
            "cis-system-accounts",
        ),
    ):
        yield _break(rule, shell, *items)


def _homes():
    new = f"install -o {USER} -g {USER} /dev/null -m"
    for rule, shell in (
        ("accounts_user_dot_group_ownership", f"chgrp {STRANGER} {HOME}/.bashrc"),
        ("accounts_user_dot_user_ownership", f"chown {STRANGER} {HOME}/.bashrc"),
        ("accounts_users_netrc_file_permissions", f"{new} 640 {HOME}/.netrc"),
        ("file_permission_user_init_files", f"{new} 644 {HOME}/.vimrc"),
        ("no_forward_files", f"{new} 600 {HOME}/.forward"),
        ("no_rsh_trust_files", f"{_install('rsh-server')}; {new} 600 {HOME}/.rhosts"),
    ):
        yield _break(rule, shell, "cis-dot-files")
    for rule, shell in (
        (
            "accounts_user_interactive_home_directory_exists",
            _account("homeless", 2006, shell="/bin/sh").replace("::/:", "::/home/none:"),
        ),
        ("file_groupownership_home_directories", f"chgrp {STRANGER} {HOME}"),
        ("file_ownership_home_directories", f"chown {STRANGER} {HOME}"),
        ("file_permissions_home_directories", f"chmod o+rx {HOME}"),
    ):
        yield _break(rule, shell, "cis-homes")


def _checks_and_scripts():
    for rule, shell, item in (
        ("accounts_root_path_dirs_no_write", "chmod go+w /usr/local/sbin", "cis-root-path"),
        ("root_path_no_dot", "echo 'PATH=$PATH:.' >/etc/profile.d/dot.sh", "cis-root-path"),
        ("accounts_umask_etc_bashrc", "sed -i s/027/022/ /etc/bashrc", "script:cis-umask"),
        ("accounts_umask_etc_profile", "sed -i s/027/022/ /etc/profile", "script:cis-umask"),
        ("aide_build_database", "rm /var/lib/aide/aide.db.gz", "script:cis-aide"),
        ("chronyd_specify_remote_server", "rm /etc/chrony.d/rig.sources", "cis-time-source"),
        (
            "configure_crypto_policy",
            "echo LEGACY | tee /etc/crypto-policies/{config,state/current}",
            "cis-crypto-policy",
        ),
        (
            "configure_ssh_crypto_policy",
            "echo CRYPTO_POLICY= >>/etc/sysconfig/sshd",
            "cis-ssh-crypto-policy",
        ),
        (
            "ensure_pam_wheel_group_empty",
            f"sed -i '/^sugroup:/s/$/{USER}/' /etc/group",
            "script:cis-su-group",
        ),
        (
            "grub2_enable_selinux",
            "sed -i s/selinux=1/selinux=0/ /etc/default/grub",
            "cis-selinux-arguments",
        ),
        (
            "selinux_not_disabled",
            "sed -i s/permissive/disabled/ /etc/selinux/config",
            "cis-selinux-mode",
        ),
    ):
        yield _break(rule, shell, item)


def _install(name):
    return f"rpm --install --justdb {stock.rpm_file(name)}"


def _packages():
    for name in stock.UNWANTED:
        yield _break(f"package_{name}_removed", _install(name), name)
    for name in ("aide", "libselinux", "sudo"):
        yield _break(f"package_{name}_installed", f"rpm -e --justdb {name}", name, is_last=True)


def _revive(unit):
    return f"systemctl unmask {unit}; systemctl start {unit}"


def _running_system(profile):
    for control in profile.controls.values():
        for name, value in control.get("sysctl", {}).items():
            shell = f"echo {int(not value)} >/proc/sys/{name.replace('.', '/')}"
            yield _break(f"sysctl_{name.replace('.', '_')}", shell, name, is_last=True)
    remote = "systemd-journal-remote.socket"
    listen = "import socket, time; s = socket.create_server(('', 25)); time.sleep(9999)"
    for rule, shell, item in (
        (
            "has_nonlocal_mta",
            f'systemd-run python3 -c "{listen}"; until ss -Hltn sport = :25 | grep .; do :; done',
            "cis-local-mail",
        ),
        ("service_crond_enabled", "systemctl stop crond", "crond"),
        # OpenSCAP sees only the units that systemd has loaded.
        ("service_nfs_disabled", _revive("nfs-server"), "nfs-server"),
        ("service_rpcbind_disabled", "systemctl unmask rpcbind.socket", "rpcbind.socket"),
        (
            "socket_systemd-journal-remote_disabled",
            f"printf '[Socket]\\nListenStream=/run/remote\\nService=crond.service' "
            f">/run/systemd/system/{remote}; {_revive(remote)}",
            remote,
        ),
        (
            "service_systemd-journald_enabled",
            "systemctl stop 'systemd-journald*.socket' systemd-journald",
            "systemd-journald",
        ),
    ):
        yield _break(rule, shell, item, is_last=True)


def rounds(profile):
    """All breaks, in as few batches as leave each item to one break."""
    kinds = (_attributes, _mounts, _settings, _whole_files, _accounts, _homes, _checks_and_scripts)
    breaks = [it for kind in (*kinds, _packages) for it in kind()] + [*_running_system(profile)]
    batches = []
    for new in (it for it in breaks if not it.is_last):
        free = (batch for batch in batches if not any(_clash(new, old) for old in batch))
        if (batch := next(free, None)) is None:
            batches.append(batch := [])
        batch.append(new)
    return [*batches, [it for it in breaks if it.is_last]]


def _clash(one, other):
    def places(it):
        """The options of a mount are set together."""
        return {item.split()[0] if item.endswith(OPTIONS) else item for item in it.items}

    return bool(places(one) & places(other))


def script(batch, *commands):
    """Shell that runs `commands` under those breaks, as root's login, with mounts of its own."""
    lines = ["set -e", "scratch=$(mktemp -d -p /run)"]
    for number, path in enumerate(OVERLAID):
        upper, work = f"$scratch/upper{number}", f"$scratch/work{number}"
        lines.append(f"mkdir -m 755 {upper} {work}")
        options = f"nodev,nosuid,lowerdir={path},upperdir={upper},workdir={work}"
        lines.append(f"mount -t overlay -o {options} overlay {path}")
    lines += [f"{{ {it.shell}; }} >&2" for it in batch]
    lines.append(f"bash --login -ec {shlex.quote('; '.join(commands))}")
    return f"unshare --mount bash -c {shlex.quote(chr(10).join(lines))}"
