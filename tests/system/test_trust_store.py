"""Debian's real trust store, as curl sees it."""

import pytest

CERT = "node.certs.corp.file = 'root.crt'\n"
TOOL = "/usr/sbin/update-ca-certificates"
UNTRUSTED = 60


@pytest.fixture
def curl(node, project):
    """Fetches from a server under the project's CA, and gives curl's exit status."""
    pair = project.authority.issue("server", "/CN=server")
    node.write("/server.pem", pair.certificate.read_text() + pair.key.read_text())
    server = node.start("openssl s_server -www -accept 127.0.0.1:8443 -cert /server.pem")
    assert "ACCEPT\n" in server.stdout
    return lambda: node.sh("curl -sS https://127.0.0.1:8443/", check=False).returncode


def test_curl_trusts_a_ca_for_as_long_as_the_manifest_names_it(node, curl):
    bundle = node.read("/etc/ssl/certs/ca-certificates.crt")
    assert curl() == UNTRUSTED
    node.deliver(CERT)
    assert [node.prepare().steps["certs"]["status"] for _ in range(2)] == ["changed", "unchanged"]
    assert curl() == 0
    node.deliver("")
    node.prepare()
    assert curl() == UNTRUSTED
    assert node.read("/etc/ssl/certs/ca-certificates.crt") == bundle


def test_a_tool_that_fails_or_does_nothing_keeps_the_node_out(node):
    node.deliver(CERT)
    node.write(TOOL, "#!/bin/sh\necho broken; exit 1", 0o755)
    assert "broken" in node.fails("certs", "tool-failed")
    node.write(TOOL, "#!/bin/sh\n", 0o755)
    node.fails("certs", "not-proven")
    node.path(TOOL).unlink()
    assert "update-ca-certificates" in node.fails("certs", "tool-missing")


def test_a_removal_that_is_cut_off_before_the_bundle_is_finished(node, curl):
    node.deliver(CERT)
    node.prepare()
    node.deliver("")
    tool = node.read(TOOL)
    node.write(TOOL, "#!/bin/sh\nkill -KILL $PPID", 0o755)
    node.sh("nodeprep-agent run", check=False)
    assert (node.gate_is_open, curl()) == (False, 0)
    node.write(TOOL, tool, 0o755)
    node.reboot()
    node.prepare()
    assert curl() == UNTRUSTED


def test_a_dropped_ca_leaves_no_dangling_link(node):
    for settings in (CERT, ""):
        node.deliver(settings)
        node.prepare()
    assert node.sh("find /etc/ssl/certs -xtype l").stdout == ""
