"""Fixtures of the boot tests. One pytest process has one cluster, registry and signing key."""

import pytest
import rig.outside
import rig.site
from rig import node
from rig.fleet import Fleet
from rig.host import wait_for
from rig.image import agent_installed
from rig.planted import MIRROR_CREDENTIALS, PROXY_CREDENTIALS, TOKEN

from boot.running import account

SHARED = (
    *("held", "kernel", "mirrors", "prepared", "proxied"),
    *("sealed", "services", "tokens", "volumes"),
)
pytest.register_assert_rewrite(*(f"boot.{name}" for name in SHARED))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with rig.site.serve(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="session")
def cluster(site):
    return site.cluster


@pytest.fixture(scope="session")
def registry(site):
    return site.registry


@pytest.fixture(scope="session")
def fleet(site, nodeprep):
    return Fleet(site.folder / "fleet", nodeprep, site.cluster, site.registry)


@pytest.fixture(scope="session")
def baked(agent, fleet):
    """The change to an image that installs the agent and the fleet's public key."""
    return agent_installed(agent, fleet.public_key)


@pytest.fixture(scope="module")
def aws(cluster):
    with account(cluster) as fake:
        yield fake


@pytest.fixture(scope="module")
def outside(tmp_path_factory, site, fleet, agent):
    """The proxy and what is behind it. The planted secrets are there."""
    folder, authority = tmp_path_factory.mktemp("outside"), site.registry.authority
    with rig.outside.serve(folder, authority, site.cluster.region) as outside:
        outside.equip(fleet.folder, agent)
        outside.services.secrets.parameters |= {"/token": TOKEN, "/proxy": PROXY_CREDENTIALS}
        outside.services.secrets.stored["mirror"] = MIRROR_CREDENTIALS
        yield outside


@pytest.fixture(scope="class")
def rebooted(guest):
    guest.reboot()


@pytest.fixture(scope="class")
def stopped_and_started(guest):
    guest.stop_and_start()


@pytest.fixture(scope="class")
def ready(guest, cluster):
    """The Node object, once it is Ready."""
    assert node.gate_is_open(guest), guest.last_words()
    return cluster.wait_ready(guest)


@pytest.fixture(scope="class")
def pod(guest, ready, cluster, registry):
    """A running pod, whose image is new to the node and is named for a mirrored registry."""
    name = f"app-{guest.boot_id}"
    registry.push(name)
    with cluster.pod(guest, f"plain.rig.test/{name}:1", "echo hello > /scratch/note") as pod:
        assert cluster.wait_pod(pod) == "running"
        wait_for("the pod's note", lambda: guest.exists(f"{node.empty_dir(pod)}/note"))
        yield pod


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (site := item.funcargs.get("site")):
        report.sections += [("guest", guest.last_words()) for guest in site.running]
    return report
