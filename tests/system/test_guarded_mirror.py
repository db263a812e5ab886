"""containerd against a real registry that wants its own CA, a client certificate and a password."""

import pytest
import rig.registry
from rig import planted, token_registry
from rig.host import write
from rig.image import containerd_layer
from rig.outside import FILES_PORT
from rig.registry import GUARDED_URL

from system.project import PROXIED

KEYS = {
    "ca": 'ca = "guarded-ca.crt"\n',
    "certificate": 'client_cert = "client.crt"\nclient_key.secret = "ssm:/key"\n',
    "password": 'credentials.secret = "ssm:/mirror"\n',
}
DAEMON = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with rig.registry.serve(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="module")
def authority(registry):
    folder = registry.folder / "guarded"
    with rig.registry.guarded(registry, folder, planted.MIRROR_CREDENTIALS) as authority:
        yield authority


@pytest.fixture
def pull(node, project, outside, authority):
    """Prepares the node with one mirror, and has containerd fetch an image of that registry."""
    client = authority.issue("client", "/CN=client")
    write(project.folder / "guarded-ca.crt", authority.certificate.read_text())
    write(project.folder / "client.crt", client.certificate.read_text())
    secrets = {"/key": client.key.read_text(), "/mirror": planted.MIRROR_CREDENTIALS}
    outside.services.secrets.parameters |= secrets
    node.write("/daemon.toml", DAEMON)
    node.start("containerd --config /daemon.toml >/daemon.log 2>&1")

    def pull(keys, image="closed.rig.test/eks/pause:3.5", url=GUARDED_URL):
        registry = image.partition("/")[0]
        mirror = f"[node.mirrors.'{registry}']\nendpoints = ['{url}']\n"
        node.deliver(PROXIED + mirror + "".join(keys))
        outside.authorize(project.nodeprep)
        node.converge()
        fetch = "ctr --connect-timeout 1m content fetch --hosts-dir /etc/containerd/certs.d"
        return node.sh(f"{fetch} {image}", check=False)

    return pull


def test_the_pull_needs_each_of_the_three(node, pull):
    done = pull(KEYS.values())
    assert done.returncode == 0, done.stderr
    for left_out, says in [
        ("ca", "unknown authority"),
        ("certificate", "failed to do request"),
        ("password", "authoriz"),
    ]:
        done = pull(text for name, text in KEYS.items() if name != left_out)
        assert done.returncode != 0 and says in done.stderr.lower(), left_out
    assert node.sh(f"curl {GUARDED_URL}", check=False).returncode == 60


def test_the_registry_that_is_fallen_back_on_is_not_sent_the_password(outside, pull):
    # The web server plays it, since containerd speaks plain HTTP to a registry on localhost.
    pull([*KEYS.values(), "fallback = true"], f"localhost:{FILES_PORT}/absent:1")
    assert {"Authorization" in request.headers for request in outside.requests} == {False}


def test_a_mirror_that_issues_tokens_gets_one_header_at_a_time(node, project, registry, pull):
    write(project.folder / "tokens-ca.crt", registry.authority.certificate.read_text())
    keys = ['ca = "tokens-ca.crt"\n', KEYS["password"]]
    with token_registry.serve(registry, planted.MIRROR_CREDENTIALS) as mirror:
        assert pull(keys, url=mirror.url).returncode != 0, "1.6 asks for the token anonymously"
        node.write("/usr/bin/ctr", (containerd_layer("2") / "usr/bin/ctr").read_bytes(), 0o755)
        done = pull(keys, url=mirror.url)
    assert done.returncode == 0, done.stderr
    assert max(len(headers) for _, headers in mirror.seen) == 1
