"""Each thing that a node asks a service for, set up so that one faulty server is in the way."""

import email
import hashlib
import re
from contextlib import ExitStack
from dataclasses import dataclass

from fake_aws.server import Server
from fake_aws.wire import Response
from rig.host import write
from system.chroot import AGENT, Chroot
from system.cloud_init import record_systemctl
from system.project import REGION, file

from faults.busy import DOWNLOAD, SECRETS
from faults.faulty import Faulty

S3, METADATA = "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"
ARRIVED = "/srv/small/arrived"


@dataclass(frozen=True)
class Errand:
    #: "agent" is fetched by the user data's own script, and the rest by the agent.
    wanted: str
    #: "https" for a web server, or the variable that names the service.
    faulty: str
    #: The code of every fault, where each has none of its own.
    code: str | None = None


ERRANDS = {
    "agent from HTTPS": Errand("agent", "https"),
    "agent from S3": Errand("agent", S3),
    "role for the agent": Errand("agent", METADATA, "metadata-failed"),
    "manifest from HTTPS": Errand("manifest", "https"),
    "manifest from S3": Errand("manifest", S3),
    "role for the manifest": Errand("manifest", METADATA, "metadata-failed"),
    "file from HTTPS": Errand("file", "https"),
    "secret": Errand("secret", S3, "secret-failed"),
    "role for a secret": Errand("secret", METADATA, "metadata-failed"),
}


class Store(ExitStack):
    """One store, served over plain HTTP and as the bucket `store`, and the nodes that use it."""

    def __init__(self, folder, tree, agent, project, aws, instance):
        super().__init__()
        self._folder, self._tree, self._binary, self._project = folder, tree, agent, project
        self._aws, self._instance, self._objects = aws, instance, {}
        self._pair = project.authority.issue("store", "/CN=store")
        self._web = self.enter_context(Server(self._get, 0))
        self.callback(self._web.stop)
        write(project.folder / "dist/nodeprep-agent-x86_64", agent.read_bytes(), 0o755)
        self._put(f"agents/{hashlib.sha256(agent.read_bytes()).hexdigest()}", agent.read_bytes())
        self._put("file", DOWNLOAD)

    def _get(self, request):
        body = self._objects.get(request.target[1:])
        return Response(200, body=body) if body else Response(404)

    def _put(self, key, body):
        self._objects[key] = body
        self._aws.call("s3", "PutObject", Bucket="store", Key=key, Body=body)

    def send(self, name, fault, times):
        """A node that is ready for the errand."""
        errand, folder = ERRANDS[name], self._folder / re.sub(r"\W", "-", f"{name} {fault}")
        node = self.enter_context(Chroot(folder, self._tree, self._binary, self._project, True))
        node.environment |= {S3: self._instance.url, METADATA: self._instance.url}
        if errand.faulty == "https":
            server = self.enter_context(Faulty(self._web.url, fault, times, self._pair))
            roots = self._project.authority.certificate.read_text()
            node.write("/etc/ssl/certs/ca-certificates.crt", roots)
        else:
            server = self.enter_context(Faulty(self._instance.url, fault, times))
            node.environment[errand.faulty] = server.url
        store = server.url if errand.faulty == "https" else "s3://store"
        return Trip(node, server, errand, *getattr(self, f"_{errand.wanted}")(node, store))

    # Each gives the command, the file that it is to bring, and that file's content.

    def _agent(self, node, store):
        delivery = f'agent = "pulled", agent_dir = "dist", store = "{store}"'
        self._project.build(f'cluster.region = "{REGION}"', delivery=delivery)
        parts = email.message_from_string(self._project.user_data).walk()
        [hook] = (part for part in parts if part.get_content_type() == "text/cloud-boothook")
        node.write("/boothook", hook.get_payload(decode=True))
        node.remove_agent()
        record_systemctl(node)
        return "sh /boothook", AGENT, self._binary.read_bytes()

    def _manifest(self, node, store):
        node.deliver(file(ARRIVED, content="arrived"))
        node.path("/etc/nodeprep/manifest.json").unlink()
        self._put("manifest.json", self._project.manifest.read_bytes())
        node.write("/etc/nodeprep/agent.toml", f'region = "{REGION}"')
        return f"{AGENT} run --manifest {store}/manifest.json", ARRIVED, b"arrived"

    def _file(self, node, store):
        # A file has no stated size, so only the disk ends an endless one.
        node.sh("mkdir /srv/small; mount -t tmpfs -o size=8m tmpfs /srv/small")
        digest = hashlib.sha256(DOWNLOAD).hexdigest()
        node.deliver(file(ARRIVED, url=f"{store}/file", sha256=digest))
        return f"{AGENT} run", ARRIVED, DOWNLOAD

    def _secret(self, node, _):
        node.deliver(f'cluster.region = "{REGION}"\n' + file(ARRIVED, secret="ssm:/token"))
        return f"{AGENT} run", ARRIVED, SECRETS["/token"].encode()


@dataclass
class Trip:
    node: Chroot
    server: Faulty
    errand: Errand
    command: str
    path: str
    content: bytes

    def start(self, before=""):
        self.node.write("/dev/console", "")
        # `timeout` only ends a hang. The longest honest wait is 90 s and one last attempt of 60 s.
        self._process = self.node.start(f"timeout -s KILL 240 {before} {self.command}")

    def finish(self):
        """Its exit status, and all that it printed."""
        output, _ = self._process.communicate()
        return self._process.returncode, output

    @property
    def brought(self):
        path = self.node.path(self.path)
        return path.read_bytes() if path.exists() else None
