"""Secrets come by reference, with the role's signature, and end up only where they are meant to."""

import json
import stat
from pathlib import Path

import pytest
from fake_aws.instance import ROLE, WRONG_KEY
from rig import planted
from rig.host import run, write
from rig.planted import MARK, TOKEN, found_in

from system.chroot import AGENT
from system.project import PROXIED, UNIT, file, script

AWKWARD = f"  first {MARK}\r\n\"quoted\" 'é' $x %i \\n {MARK}-second\n"


def slow(*values):
    """A refusal is tried again for some seconds."""
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def secrets(outside):
    return outside.services.secrets


@pytest.fixture
def deliver(node, project, outside):
    """Delivers a manifest, and gives the role just what `nodeprep iam` asks for it."""

    def deliver(settings):
        node.deliver(PROXIED + settings)
        outside.authorize(project.nodeprep)

    return deliver


def with_token(name, text, **keys):
    return script(name, text, **keys, **{"env.TOKEN.secret": "ssm:/token"})


def public(node, project, *results):
    """All that someone without root on the node can come by."""
    runs = [result.log + json.dumps(result.report) for result in results]
    commands = [node.sh(f"{AGENT} {words} 2>&1", check=False).stdout for words in ASKING]
    built = project.user_data, project.manifest.read_text(), project.payload.decode()
    kept = node.read("/dev/console"), node.read("/var/lib/nodeprep/report.json")
    return "\n".join([*runs, *commands, *built, *kept])


ASKING = ("plan", "plan --json", "check", "check --json", "status", "verify")


def holders(node, *more):
    """Each file that holds a secret, and its mode."""
    words = "\n".join(word for secret in (MARK, *more) for word in planted.spellings(secret))
    found = run("grep", "-rlF", "-D", "skip", words, node.written, node.path("/run"), check=False)
    return {path: stat.S_IMODE(Path(path).stat().st_mode) for path in found.stdout.splitlines()}


def test_each_kind_of_reference_arrives_byte_for_byte(node, outside, secrets, deliver):
    secrets.parameters["/team/a"] = AWKWARD
    secrets.stored |= {"text": AWKWARD, "binary": b"\0\xff\r\n", "by-arn": TOKEN}
    secrets.stored["team/db"] = json.dumps({"user": "app", "password": AWKWARD})
    expected = {
        "ssm:/team/a": AWKWARD.encode(),
        "secretsmanager:text": AWKWARD.encode(),
        "secretsmanager:binary": b"\0\xff\r\n",
        f"secretsmanager:{secrets.arn('by-arn')}": TOKEN.encode(),
        "secretsmanager:team/db#password": AWKWARD.encode(),
    }
    paths = {reference: f"/etc/app/{n}" for n, reference in enumerate(expected)}
    deliver("".join(file(path, secret=reference) for reference, path in paths.items()))
    node.converge()
    assert {name: node.path(path).read_bytes() for name, path in paths.items()} == expected
    assert {node.mode(path) for path in paths.values()} == {"600 0:0"}
    assert [outcome for *_, outcome in outside.services.reads] == ["ok"] * len(expected)


def test_a_secret_is_fetched_once_for_each_instance(node, outside, secrets, deliver):
    secrets.parameters["/token"] = TOKEN
    noting = with_token("a", 'echo "$TOKEN" >>/root/seen', when="every-boot")
    deliver(file("/etc/token", secret="ssm:/token") + noting)
    node.prepare()
    secrets.parameters["/token"] = "rotated-value"
    node.reboot()
    node.prepare()
    assert len(outside.services.reads) == 1
    node.reboot(instance="i-0fedcba9876543210")
    node.prepare()
    assert node.read("/root/seen").split() == [TOKEN, TOKEN, "rotated-value"]
    assert node.read("/etc/token") == "rotated-value"


@pytest.mark.parametrize("reference", ["ssm:/token", slow("secretsmanager:token")])
def test_a_wrong_key_is_refused_and_keeps_the_node_out(node, outside, secrets, deliver, reference):
    secrets.parameters["/token"] = secrets.stored["token"] = TOKEN
    deliver(file("/etc/token", secret=reference))
    outside.services.role = WRONG_KEY
    assert "InvalidSignatureException" in node.fails(None, "secret-failed")
    assert not node.path("/etc/token").exists()
    outside.services.role = ROLE
    node.prepare()


@pytest.mark.parametrize(
    ("reference", "says"),
    [
        slow("ssm:/absent", "ParameterNotFound"),
        slow("secretsmanager:absent", "ResourceNotFoundException"),
        ("secretsmanager:json#absent", "absent"),
        ("secretsmanager:text#field", "JSON"),
    ],
)
def test_a_secret_that_cannot_be_had_is_named(node, secrets, deliver, reference, says):
    secrets.stored |= {"json": json.dumps({"password": TOKEN}), "text": TOKEN}
    deliver(file("/etc/token", secret=reference))
    detail = node.fails(None, "secret-failed")
    assert reference in detail and says in detail
    assert found_in(detail + node.read("/dev/console")) == []


def test_planted_secrets_are_only_in_files_that_root_alone_can_read(
    node, project, secrets, deliver
):
    client = project.authority.issue("client", "/CN=client")
    key = client.key.read_text()
    secrets.parameters |= {
        "/token": TOKEN,
        "/key": key,
        "/mirror": planted.MIRROR_CREDENTIALS,
        "/proxy": planted.PROXY_CREDENTIALS,
    }
    telling = """
        set -x
        echo "$TOKEN" "$https_proxy"
        env >&2
        cat /etc/token /etc/containerd/certs.d/a.io/*
    """
    deliver(f"""
        node.proxy.credentials.secret = "ssm:/proxy"
        [node.mirrors."a.io"]
        endpoints = ["https://mirror.rig.test"]
        client_cert = "client.crt"
        client_key.secret = "ssm:/key"
        credentials.secret = "ssm:/mirror"
        {file("/etc/token", secret="ssm:/token")}
        {with_token("telling", telling, check='echo "$TOKEN"')}
        {with_token("failing", 'echo "last $TOKEN"; test -e /fixed')}
    """)
    failed = node.run(before="umask 000")
    assert r"last [secret]" in node.read("/dev/console")
    assert "https_proxy=" in failed.log
    seen = public(node, project, failed)
    node.write("/fixed", "")
    seen += public(node, project, node.prepare())
    assert found_in(seen, planted.key_line(key)) == []
    modes = holders(node, planted.key_line(key))
    assert {Path(path).name for path in modes} >= {"token", "hosts.toml"}
    assert {path: oct(mode) for path, mode in modes.items() if mode & 0o077} == {}


@pytest.mark.parametrize(
    "text",
    [
        'printf %s "${TOKEN:0:12}"; sleep 0.3; echo "${TOKEN:12}"',
        'printf %s "$TOKEN"',
        "echo $TOKEN",
        'tail -n2 <<<"$TOKEN"',
        'set -x; : "$TOKEN"',
        'for n in 1000 1020 2040 4080 8180 16370 65520; do printf "%${n}s%s\\n" x "$TOKEN"; done',
        'echo "$TOKEN" >>"$NODEPREP_LABELS"',
    ],
    ids=["in pieces", "no newline", "split", "one line", "traced", "long lines", "as a label"],
)
def test_output_is_masked_however_it_is_printed(node, project, secrets, deliver, text):
    secrets.parameters["/token"] = f"{MARK}-first line\n{MARK}-second line\n"
    deliver(with_token("a", text + "\n" + ("" if "LABELS" in text else "exit 1")))
    failed = node.run()
    assert failed.status == 1
    assert found_in(public(node, project, failed), MARK[:10]) == []


def test_a_secret_is_still_masked_when_only_a_later_boot_prints_it(node, project, secrets, deliver):
    secrets.parameters["/token"] = TOKEN
    telling = script("a", "cat /etc/token", when="every-boot")
    deliver(file("/etc/token", secret="ssm:/token") + telling)
    node.prepare()
    node.reboot()
    result = node.prepare()
    assert "[secret]" in result.steps["script:a"]["detail"]
    assert found_in(public(node, project, result)) == []


def test_a_secret_that_is_a_common_word_does_not_mislead_the_agent(node, secrets, deliver):
    secrets.parameters["/token"] = "disabled"
    node.write("/lib/systemd/system/app.service", UNIT)
    deliver("node.services = ['app']\n" + file("/etc/token", secret="ssm:/token"))
    node.converge()
    assert node.sh("systemctl is-enabled app", check=False).stdout == "enabled\n"


def test_a_secret_that_leaves_the_manifest_leaves_the_node(node, secrets, deliver):
    secrets.parameters |= {"/token": TOKEN, "/proxy": planted.PROXY_CREDENTIALS}
    deliver("node.proxy.credentials.secret = 'ssm:/proxy'\n" + file("/etc/t", secret="ssm:/token"))
    node.prepare()
    assert holders(node)
    deliver("")
    node.converge()
    assert holders(node) == {}


def test_the_search_finds_a_secret_in_each_spelling(node):
    write(node.path("/plain"), TOKEN)
    node.sh("for pad in '' x xx; do { printf %s $pad; cat /plain; } | base64 >/encoded$pad; done")
    assert len(holders(node)) == 4
