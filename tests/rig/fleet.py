"""Fleet files for the rig's cluster, and what `nodeprep build` makes of them."""

import base64
import json
from dataclasses import dataclass

from rig import oci
from rig.host import run, write

GROUP = "workers"
AMI = "ami-0123456789abcdef0"


@dataclass(frozen=True)
class Build:
    user_data: bytes
    envelope: str

    @property
    def digest(self):
        return oci.digest(base64.b64decode(json.loads(self.envelope)["payload"]))


class Fleet:
    """A signing key, and a folder in which `private-ca.crt` is the registry's CA."""

    def __init__(self, folder, controller, cluster, registry):
        self._folder, self._controller, self._cluster = folder, controller, cluster
        write(folder / "private-ca.crt", registry.authority.certificate.read_text())
        run(controller, "keygen", folder / "fleet")
        self.public_key = folder / "fleet.pub"

    def build(self, name, settings):
        """Builds a fleet of one group, "workers", from TOML for `[node]` and that group."""
        cluster = self._cluster
        header = f"""
            version = 1
            signing = {{ key = "fleet.key", trust = ["fleet.pub"] }}
            delivery = {{ agent = "baked" }}

            [cluster]
            name = "{cluster.name}"
            region = "{cluster.region}"
            endpoint = "{cluster.endpoint}"
            certificate_authority = "{cluster.certificate_authority}"
            service_cidr = "{cluster.service_cidr}"
        """
        file = write(self._folder / f"{name}.toml", header + settings)
        run(self._controller, "build", "-f", file, "--out", self._folder / name)
        out = self._folder / name / GROUP
        return Build((out / "user-data").read_bytes(), (out / "manifest.json").read_text())
