"""A node without a boot: an overlay of the guest's tree, in namespaces of its own."""

import json
import re
import subprocess
import uuid
from pathlib import Path

from rig import network
from rig.host import run, wait_for, write

INSTANCE = "i-0123456789abcdef0"
AGENT = "/usr/bin/nodeprep-agent"
MARK = "/.nodeprep-test-node"
#: Where a script is put to be run, and where the stand-in for `systemctl` notes its calls.
SCRATCH = r"/run/nodeprep/(scripts|child)|/systemctl.log"

#: The first process of the namespaces. They end, with every mount and process, when its input does.
INIT = f"""
    mkdir upper work root
    mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
    mount -t proc proc root/proc
    # The kernel is the host's. Of its settings only the network's belong to the namespaces.
    for path in sys/net sys sysrq-trigger; do
        test ! -e root/proc/$path || mount --rbind root/proc/$path root/proc/$path
    done
    mount -o remount,bind,ro root/proc/sys
    test ! -e root/proc/sysrq-trigger || mount -o remount,bind,ro root/proc/sysrq-trigger
    mount -t tmpfs -o mode=755 tmpfs root/run
    mount -t tmpfs -o mode=755 tmpfs root/dev
    mknod -m 666 root/dev/null c 1 3
    mknod -m 666 root/dev/urandom c 1 9
    ln -s /proc/self/fd root/dev/fd
    touch root/dev/console root{MARK} root{AGENT}
    mount --bind -o ro "$2" root{AGENT}
    ip link set lo up
    exec chroot root bash -c 'echo ready; cat; exit'
"""


class Result:
    """One run of the agent."""

    def __init__(self, done):
        assert done.stdout, done.stderr
        self.status, self.log, self.report = done.returncode, done.stderr, json.loads(done.stdout)
        self.steps = {step["name"]: step for step in self.report["steps"]}
        self.statuses = {name: step["status"] for name, step in self.steps.items()}


class Chroot:
    """It has only loopback, no block device and no systemd. Its console is a plain file.

    With `wired`, that loopback is the test's own, so the test's servers are in reach.
    """

    def __init__(self, folder, tree, agent, project, wired=False):
        folder.mkdir()
        #: Every file that has been written, but for those in /run and /dev.
        self.written = folder / "upper"
        self._project, self._started = project, []
        self.environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **network.aws_environment()}
        self._unshare = subprocess.Popen(
            ["unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child"]
            + ([] if wired else ["--net"])
            + ["sh", "-ec", INIT, "init", tree, agent],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._unshare.stdout.readline() == b"ready\n", "the chroot could not be made"
        pid = self._unshare.pid
        self._init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        assert self.path(MARK).exists() and not Path(MARK).exists()
        self.write("/run/cloud-init/.instance-id", INSTANCE)
        names = " ".join(("localhost", network.PROXY_HOST, *network.REGISTRY_HOSTS))
        self.write("/etc/hosts", f"127.0.0.1 {names}\n")
        for path in ("/etc/resolv.conf", "/etc/apt/sources.list"):
            self.write(path, "")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._unshare.stdin.close()
        for process in (*self._started, self._unshare):
            process.wait()
            process.stdout.close()

    def path(self, path):
        """Where the host sees a file. It must not be given an absolute link to follow."""
        return Path(f"/proc/{self._init}/root{path}")

    def read(self, path):
        return self.path(path).read_text()

    def write(self, path, content, mode=0o644):
        write(self.path(path), content, mode)

    def _enter(self, command):
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        spaces = ("--mount", "--pid", "--net", "--uts", "--root", "--wd")
        shell = ("sh", "-c", f"test -e {MARK} || exit 99; {command}")
        limits = ("setpriv", "--bounding-set=-sys_module,-sys_boot", "env", "-i", *variables)
        return ["nsenter", f"--target={self._init}", *spaces, *limits, *shell]

    def sh(self, command, check=True):
        return run(*self._enter(command), check=check, timeout=300)

    def start(self, command):
        """Starts a command, whose output can be read as it comes."""
        process = subprocess.Popen(
            self._enter(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._started.append(process)
        return process

    def wait_for(self, path):
        wait_for(path, self.path(path).exists, timeout=60)

    def is_running(self, pattern):
        """Whether a live process has exactly this command line."""
        return self.sh(f"pgrep --full --exact '{pattern}'", check=False).returncode == 0

    def remove_agent(self):
        self.sh(f"umount {AGENT} && rm {AGENT}")

    def deliver(self, settings):
        """Builds a manifest, and puts it where user data would."""
        self._project.build(settings)
        self.write("/etc/nodeprep/manifest.json", self._project.manifest.read_text())
        self.write("/etc/nodeprep/trust.d/a.pub", (self._project.folder / "fleet.pub").read_text())

    @property
    def gate_is_open(self):
        return self.path("/run/nodeprep/ready").exists()

    def run(self, before=":"):
        return Result(self.sh(f"{before}; exec {AGENT} run --json", check=False))

    def converge(self):
        """A run that must open the gate, and a second one that must change nothing."""
        first = self.prepare()
        assert "changed" not in self.prepare().statuses.values()
        return first

    def check(self):
        return Result(self.sh(f"{AGENT} check --json", check=False))

    def mode(self, path):
        """The mode in octal, and the owner, such as "644 0:0"."""
        return self.sh(f"stat --format '%a %u:%g' '{path}'").stdout.strip()

    def snapshot(self):
        """What changes when any file is written, replaced or removed."""
        listing = "-mindepth", "1", "!", "-type", "d", "-printf", r"%p %i %m %U:%G %C@\n"
        found = run("find", self.written, self.path("/run"), *listing).stdout.splitlines()
        return sorted(line for line in found if not re.search(SCRATCH, line))

    def prepare(self, before=":"):
        """A run that must open the gate."""
        result = self.run(before)
        assert (result.status, self.gate_is_open) == (0, True), result.report
        return result

    def fails(self, step, code):
        """A run that must leave the gate shut. Returns the failed step's detail.

        Either argument may be None, for any step or any code.
        """
        result = self.run()
        assert (result.status, self.gate_is_open) == (1, False), result.report
        failed = result.steps[result.report["failed_step"]]
        assert (failed["name"], failed["code"]) == (
            step or failed["name"],
            code or failed["code"],
        ), failed
        return failed["detail"]

    def reboot(self, instance=INSTANCE):
        self.write("/dev/boot_id", f"{uuid.uuid4()}\n")
        self.sh("rm -rf /run/*; mount --bind /dev/boot_id /proc/sys/kernel/random/boot_id")
        self.write("/run/cloud-init/.instance-id", instance)
