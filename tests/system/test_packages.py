"""Real apt and dnf, with their repository behind the proxy."""

import signal

import pytest
from rig import repository
from rig.host import run, setting, wait_for
from rig.outside import FILES_URL

from system.chroot import AGENT
from system.project import PROXIED, REGION, file, script

TWO = PROXIED + "node.packages = ['alpha', 'beta']\n"
CONFIGURED = {"etc/beta.conf": "the package's\n", "DEBIAN/conffiles": "/etc/beta.conf\n"}
BROKEN = {"DEBIAN/postinst": "#!/bin/sh\ntest -e /fixed || { echo cannot be set up; exit 1; }"}
#: The first time, it kills the agent and each process between them, as a power cut would.
CUTTING = """#!/bin/sh
test -e /cut && exit
pid=$$
until grep -q nodeprep-agent /proc/$pid/comm; do
    pid=$(awk '$1 == "PPid:" { print $2 }' /proc/$pid/status)
    test "$pid" -gt 1 || exit 1
    chain="$pid $chain"
done
touch /cut
kill -KILL $chain
"""


def installed(node):
    return node.sh("cd /usr/share; ls */installed", check=False).stdout.replace("/installed", "")


@pytest.fixture
def apt(node, outside):
    packages = {
        "alpha": {},
        "beta": CONFIGURED,
        "broken": BROKEN,
        "cut-off": {"DEBIAN/postinst": CUTTING},
    }
    repository.debs(outside.files / "apt", packages)
    node.write("/etc/apt/sources.list", f"deb [trusted=yes] {FILES_URL}/apt ./\n")


def test_apt_installs_them_and_a_reboot_asks_for_nothing(node, outside, apt):
    shipped = "/etc/beta.conf", "/usr/share/beta/installed"
    ours = "".join(file(path, content="ours\n") for path in shipped)
    node.deliver(TWO + ours + script("a", "ls /usr/share/alpha"))
    assert node.prepare().statuses["packages"] == "changed"
    assert installed(node).split() == ["alpha", "beta"]
    assert [node.read(path) for path in shipped] == ["ours\n"] * 2
    outside.forget_requests()
    node.reboot()
    assert "changed" not in node.prepare().statuses.values()
    assert outside.asked() == []
    node.sh("dpkg --remove beta")
    assert node.check().steps["packages"]["code"] == "differs"


@pytest.mark.parametrize(
    "lock",
    [
        "/var/lib/dpkg/lock-frontend",
        pytest.param("/var/lib/apt/lists/lock", marks=pytest.mark.slow),
    ],
)
def test_a_held_lock_is_waited_for(node, apt, lock):
    node.write("/holder.py", repository.HOLDER)
    assert node.start(f"python3 /holder.py {lock}").stdout.readline() == "held\n"
    node.write(
        "/usr/sbin/apt-get", '#!/bin/sh\necho $1 >>/tries\nexec /usr/bin/apt-get "$@"', 0o755
    )
    node.deliver(TWO)
    running = node.start(f"{AGENT} run")
    node.wait_for("/tries")
    with pytest.raises(TimeoutError):
        wait_for("the agent to give up", lambda: running.poll() is not None, timeout=4)
    assert (installed(node), node.gate_is_open) == ("", False)
    node.write("/release", "")
    output, _ = running.communicate()
    assert (running.returncode, installed(node).split()) == (0, ["alpha", "beta"]), output


@pytest.mark.slow
def test_a_package_that_does_not_exist_is_named(node, apt):
    node.deliver(PROXIED + "node.packages = ['alpha', 'absent']")
    assert "absent" in node.fails("packages", None)


@pytest.mark.slow
def test_a_package_that_is_half_installed_keeps_the_node_out(node, apt):
    node.deliver(PROXIED + "node.packages = ['broken']")
    for _ in range(2):
        assert "broken" in node.fails("packages", None)
    node.write("/fixed", "")
    node.converge()


def test_an_installation_that_is_cut_off_is_finished_by_the_next_run(node, apt):
    node.deliver(PROXIED + "node.packages = ['cut-off']")
    assert node.sh(f"{AGENT} run", check=False).returncode == 128 + signal.SIGKILL
    assert node.path("/cut").exists() and not node.gate_is_open
    node.reboot()
    node.converge()
    assert node.sh("dpkg-query -Wf '${db:Status-Status}' cut-off").stdout == "installed"


def test_a_live_groups_packages_are_baked_although_its_base_lacks_them(node, project, outside, apt):
    settings = f"cluster.region = '{REGION}'\nnode.live = true\nnode.packages = ['alpha']\n"
    project.build(settings, delivery='agent = "baked", store = "s3://corp/nodes"')
    assert b"alpha" not in project.payload
    run("cp", "--recursive", project.manifest.parent, node.path("/out"))
    run("cp", "--recursive", outside.files / "apt", node.path("/apt"))
    node.write("/etc/apt/sources.list", "deb [trusted=yes] file:/apt ./\n")
    node.write("/out/key.pub", (project.folder / "fleet.pub").read_text())
    node.sh(f"{AGENT} bake --manifest /out/manifest.json --trust /out/key.pub")
    assert installed(node).split() == ["alpha"]


@pytest.mark.slow
class TestDnf:
    """Debian's build of dnf, on a tree that calls itself Amazon Linux and has no apt."""

    @pytest.fixture
    def guest_root(self, guest_root):
        return f"{guest_root}:{setting('NODEPREP_TOOLS') / 'dnf'}"

    @pytest.fixture(autouse=True)
    def dnf(self, node, outside):
        repository.rpms(node, outside.files / "dnf", ["alpha", "beta"])
        repository.use_dnf(node)

    def test_it_installs_them_and_a_reboot_asks_for_nothing(self, node, outside):
        node.deliver(TWO)
        assert node.prepare().statuses["packages"] == "changed"
        assert installed(node).split() == ["alpha", "beta"]
        outside.forget_requests()
        node.reboot()
        assert node.prepare().statuses["packages"] == "unchanged"
        assert outside.asked() == []

    def test_a_package_that_does_not_exist_is_named(self, node):
        node.deliver(PROXIED + "node.packages = ['alpha', 'absent']")
        assert "absent" in node.fails("packages", None)
