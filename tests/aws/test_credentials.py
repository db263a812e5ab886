"""Settings of the AWS CLI that nodeprep must take as well."""

import hashlib
import json
import ssl
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from fake_aws import pki
from rig.host import write


def test_aws_ca_bundle_is_trusted_for_an_inspecting_proxy(project, aws, front):
    authority, tls = front.cluster.authority, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(front.server.certificate, front.server.key)
    env = {"AWS_ENDPOINT_URL": aws.serve_tls(tls), "AWS_MAX_ATTEMPTS": "1"}
    assert project.run("history", expect=1, **env).calls == []
    assert project.run("history", AWS_CA_BUNDLE=str(authority.certificate), **env).calls
    assert "absent.pem" in project.run("history", expect=2, AWS_CA_BUNDLE="absent.pem").text


def test_a_profile_of_aws_login(project, aws):
    session, folder = "arn:aws:iam::111122223333:user/deployer", project.folder
    key = pki.private_key("login")
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    token = {
        "accessToken": {
            **dict.fromkeys(("accessKeyId", "secretAccessKey", "sessionToken"), "testing"),
            "accountId": "111122223333",
            "expiresAt": f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}",
        },
        "tokenType": "aws_sigv4",
        "refreshToken": "refresh",
        "idToken": "id",
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": pem.decode(),
    }
    write(folder / f"cache/{hashlib.sha256(session.encode()).hexdigest()}.json", json.dumps(token))
    env = {
        "AWS_CONFIG_FILE": str(write(folder / "config", f"[default]\nlogin_session = {session}\n")),
        "AWS_LOGIN_CACHE_DIRECTORY": str(folder / "cache"),
        "AWS_ACCESS_KEY_ID": None,
        "AWS_SECRET_ACCESS_KEY": None,
    }
    assert project.run("history", **env).calls
