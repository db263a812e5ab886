"""Keys, signatures and certificates pass between nodeprep and OpenSSL in both directions."""

import base64
import json

import pytest
from rig import pki
from rig.host import run, write

PAYLOAD_TYPE = "application/vnd.nodeprep.manifest.v1+json"
MAKERS = {
    "ed25519": "genpkey -algorithm ed25519",
    "p256": "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256",
    "p256-sec1": "ecparam -genkey -name prime256v1",
}


@pytest.fixture
def openssl(project):
    return lambda line: run("openssl", *line.split(), cwd=project.folder).stdout


def write_signed_bytes(project, payload):
    head = f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} "
    write(project.folder / "message", head.encode() + payload)


@pytest.mark.parametrize("maker", [*MAKERS, "keygen ed25519", "keygen p256"])
def test_openssl_checks_our_signature(project, openssl, maker):
    if maker in MAKERS:
        openssl(f"{MAKERS[maker]} -out a.key")
        openssl("pkey -in a.key -pubout -out a.pub")
    else:
        project.nodeprep("keygen", "a", "--algorithm", maker.split()[1])
    assert openssl("pkey -in a.key -pubout") == (project.folder / "a.pub").read_text()
    project.build(key="a.key")
    envelope = json.loads(project.manifest.read_text())
    assert envelope["payloadType"] == PAYLOAD_TYPE
    write(project.folder / "sig", base64.b64decode(envelope["signatures"][0]["sig"]))
    write_signed_bytes(project, project.payload)
    said = openssl("pkeyutl -verify -rawin -pubin -inkey a.pub -in message -sigfile sig")
    assert "Verified Successfully" in said


@pytest.mark.parametrize("maker", MAKERS)
def test_the_agent_accepts_an_envelope_that_openssl_signed(project, openssl, agent, maker):
    payload = b'{"version": 1, "cluster": "prod", "group": "by-hand", "os": "al2023"}'
    write_signed_bytes(project, payload)
    openssl(f"{MAKERS[maker]} -out a.key")
    openssl("pkey -in a.key -pubout -out a.pub")
    openssl("pkeyutl -sign -rawin -inkey a.key -in message -out sig")
    signature = base64.b64encode((project.folder / "sig").read_bytes()).decode()

    def verify(payload):
        encoded = base64.b64encode(payload).decode()
        wire = {"payloadType": PAYLOAD_TYPE, "payload": encoded, "signatures": [{"sig": signature}]}
        write(project.folder / "a.json", json.dumps(wire, indent=2))
        words = ("verify", "--root", ".", "--manifest", "a.json", "--trust", "a.pub")
        return run(agent, *words, check=False, cwd=project.folder).returncode

    assert (verify(payload), verify(payload + b" ")) == (0, 3)


@pytest.mark.parametrize(
    ("maker", "says"),
    [
        ("genpkey -algorithm RSA", "not an Ed25519 or ECDSA P-256"),
        ("genpkey -algorithm ed25519 -aes256 -pass pass:test", "encrypted"),
    ],
)
def test_a_key_that_cannot_sign_is_refused_by_name(project, openssl, maker, says):
    openssl(f"{maker} -out a.key")
    done = project.build(key="a.key", check=False)
    assert done.returncode == 2 and says in done.stderr


@pytest.mark.parametrize(
    ("export", "names"),
    [
        ("x509 -in root.crt -outform DER", ["root"]),
        ("x509 -in root.crt -text", ["root"]),
        ("x509 -in root.crt -addtrust serverAuth", ["root"]),
        ("base64 -in root.crt", ["root"]),
        ("crl2pkcs7 -nocrl -certfile root.crt -certfile other.crt", ["root", "other"]),
        ("crl2pkcs7 -nocrl -certfile root.crt -certfile other.crt -outform DER", ["root", "other"]),
    ],
)
def test_every_export_of_a_certificate_becomes_clean_pem(project, openssl, export, names):
    pki.Authority(project.folder, "other")
    openssl(f"{export} -out input")
    project.build("node.certs.corp.file = 'input'")
    expected = "".join((project.folder / f"{name}.crt").read_text() for name in names)
    assert json.loads(project.payload)["certs"] == {"corp": expected}


@pytest.mark.parametrize(
    "export",
    [
        "pkey -in root.key -outform DER",
        "ec -in root.key",
        "pkey -in root.key -aes256 -passout pass:test",
        "pkcs12 -export -in root.crt -inkey root.key -passout pass:",
    ],
)
def test_every_export_of_a_private_key_is_refused(project, openssl, export):
    openssl(f"{export} -out input")
    done = project.build("node.certs.corp.file = 'input'", check=False)
    assert done.returncode == 2 and "private key" in done.stderr
    assert not project.manifest.exists()


def test_a_certificate_that_is_marked_as_rejected_does_not_become_a_root(project, openssl):
    openssl("x509 -in root.crt -addreject serverAuth -out input")
    assert project.build("node.certs.corp.file = 'input'", check=False).returncode == 2


@pytest.mark.parametrize(("options", "status"), [(["-inkey", "a.key"], 2), (["-nokeys"], 0)])
def test_a_pkcs12_file_is_refused_only_if_it_holds_a_key(project, options, status):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout a.key -out a.crt"
    run("openssl", *request.split(), cwd=project.folder)
    export = "pkcs12 -export -passout pass:changeit -in a.crt -out a.p12"
    run("openssl", *export.split(), *options, cwd=project.folder)
    assert project.build("node.files.'/a'.file = 'a.p12'", check=False).returncode == status
