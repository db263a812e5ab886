"""Throw-away certificate authorities, made with OpenSSL."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from rig.host import run


@dataclass(frozen=True)
class Pair:
    certificate: Path
    key: Path


def _certify(folder, name, subject, *options):
    pair = Pair(folder / f"{name}.crt", folder / f"{name}.key")
    run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-noenc", "-days", "30", "-subj", subject, "-keyout", pair.key, "-out", pair.certificate),
        *options,
    )
    return pair


class Authority:
    def __init__(self, folder, name):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._pair = _certify(folder, name, f"/CN={name}", "-addext", "keyUsage=keyCertSign")
        self.certificate, self.key = self._pair.certificate, self._pair.key

    def issue(self, name, subject, hosts=()):
        """A certificate for a client, or for a server at loopback and `hosts`."""
        names = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in hosts)])
        return _certify(
            *(self._folder, name, subject, "-CA", self.certificate, "-CAkey", self._pair.key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"),
        )

    def sign(self, request):
        """The certificate for someone else's request. Both are PEM."""
        signer = ("-CA", self.certificate, "-CAkey", self.key, "-copy_extensions", "copy")
        return run("openssl", "x509", "-req", "-days", "30", *signer, input=request).stdout

    def client_context(self):
        return ssl.create_default_context(cafile=self.certificate)
