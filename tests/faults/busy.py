"""A first boot with much to do: the image was baked from one manifest, and the node gets another.

Between them they add, replace and withdraw something in every step that a chroot can run.
"""

import hashlib
import json
import os
import re
import stat
import tomllib
from contextlib import ExitStack
from itertools import count

from rig import repository
from rig.pki import Authority
from system.chroot import AGENT, Chroot
from system.project import AMI, REGION, UNIT, Project, file, script

from faults.traced import points, traced

SECRETS = {"/token": "a-planted-token", "/login": "someone:a-planted-password"}
DOWNLOAD = b"0123456789abcdef" * 4096
SHIPPED = "the package's\n"
#: The image's own files, which nodeprep displaces and must never lose.
ORIGINALS = {
    "/etc/replaced": "the image's replaced\n",
    "/etc/restored": "the image's restored\n",
    "/etc/containerd/certs.d/new.io/hosts.toml": 'server = "https://own.new.io"\n',
    "/etc/containerd/certs.d/old.io/hosts.toml": 'server = "https://own.old.io"\n',
}
GONE = "/etc/containerd/certs.d/gone.io"
IMAGE = {
    "/etc/apt/sources.list.d/local.list": "deb [trusted=yes] file:/srv/apt ./\n",
    "/etc/eks/bootstrap.sh": '#!/bin/sh\necho "$@" >/dev/draft; cp /dev/draft /srv/bootstrapped\n',
    "/lib/systemd/system/app.service": UNIT,
    # The trust tool takes a second for Debian's 140 roots.
    "/etc/ca-certificates.conf": "mozilla/Amazon_Root_CA_1.crt\n",
}
GROUP = f"""
    cluster.region = "{REGION}"
    defaults = {{ os = "ubuntu", ami = "{AMI}", labels = {{ team = "data" }} }}
"""
BAKED = (
    GROUP
    + """
    node.certs.old.file = "old.crt"
    node.mirrors."old.io".endpoints = ["https://old"]
    node.mirrors."gone.io".endpoints = ["https://gone"]
    node.sysctl."vm.max_map_count" = 1000000
    """
    + "".join(file(f"/etc/{name}", content="baked\n") for name in ("restored", "removed", "newer"))
)
#: On Debian the agent adds a root by itself, where none is withdrawn.
ONE_MORE_ROOT = 'node.certs.new.file = "root.crt"' + BAKED
BOOTED = (
    GROUP
    + """
    node.certs.new.file = "root.crt"
    node.proxy.https = "http://127.0.0.1:9"
    node.mirrors."new.io".endpoints = ["https://new"]
    node.mirrors."new.io".credentials.secret = "ssm:/login"
    node.containerd.config = "oom_score = -7"
    node.kubelet.config.containerLogMaxFiles = 7
    node.packages = ["alpha"]
    node.modules.dummy.options.numdummies = 2
    node.sysctl."vm.max_map_count" = 2000000
    node.services = ["app"]
    """
    + file("/etc/replaced", content="ours\n", mode="0640", owner="daemon")
    + file("/etc/newer", content="booted\n")
    + file("/etc/shipped", content="ours\n")
    + file("/etc/token", secret="ssm:/token")
    + file("/opt/a/tool", url="s3://store/tool", sha256=hashlib.sha256(DOWNLOAD).hexdigest())
    + script("early", "touch /srv/early", phase="early")
    + script("bake", "touch /srv/bake", phase="bake")
    + script("once", "touch /srv/once; echo a=b >$NODEPREP_LABELS", check="test -e /srv/once")
    + script("every-boot", "touch /srv/every-boot", when="every-boot")
    + script("joined", "touch /srv/joined", phase="joined")
)
#: What no two runs leave alike: times, and the scratch files of the tools that the agent calls.
UNLIKE = re.compile(
    r"/run/(?!nodeprep/label-flag).*|/(tmp|var/log|var/cache|var/lib/apt)/.*|/var/lib/nodeprep/report\.json|.*/\.filler"
)
#: The agent's marks and work in progress, which no other program reads.
PASSING = re.compile(r"\.pending$|\.nodeprep-draft$|/\.nodeprep-leaving/")
#: Debian's trust tool, which may die with the agent, replaces only its bundle in one step.
BESIDE_THE_BUNDLE = re.compile(r"/etc/ssl/certs/(?!ca-certificates\.crt$).*")
#: What one run writes twice, so that there is a third whole form; and how to see that it is whole.
TWICE = {
    "/var/lib/nodeprep/files.json": json.loads,
    "/etc/containerd/config.toml": tomllib.loads,
    "/etc/shipped": lambda text: text in (SHIPPED, "ours\n"),
}


def entry(node, path):
    """The mode, owner and content of what is at `path`."""
    place = node.path(path)
    if not os.path.lexists(place):
        return None
    found = place.lstat()
    content = os.readlink(place) if place.is_symlink() else place.is_file() and place.read_bytes()
    return stat.filemode(found.st_mode), found.st_uid, found.st_gid, content


class Busy(ExitStack):
    """`points`, `steps` and `prepared` are those of a run that nothing disturbs."""

    def __init__(self, booted, folder, tree, agent, nodeprep, instance):
        super().__init__()
        self._folder, self._agent, self._url, self._numbers = folder, agent, instance.url, count()
        self._project = Project(folder / "project", nodeprep)
        Authority(self._project.folder, "old")

        self._tree = tree
        with self.node() as builder:
            for path, text in (ORIGINALS | IMAGE).items():
                builder.write(path, text, 0o755 if text.startswith("#!") else 0o644)
            repository.debs(builder.path("/srv/apt"), {"alpha": {"etc/shipped": SHIPPED}})
            builder.sh("rm /etc/ssl/certs/*; update-ca-certificates")
            builder.deliver(BAKED)
            builder.sh(f"{AGENT} bake")
            builder.deliver(booted)
        self._tree = f"{builder.written}:{tree}"
        self._untouched = self.enter_context(self.node())

        with self.node() as node:
            report = json.loads(node.sh(f"{traced(node)} {AGENT} run --json").stdout)
            self.points, self.prepared = points(node), self.changes(node)
        self.steps = {step["name"] for step in report["steps"]}

    def node(self):
        folder = self._folder / str(next(self._numbers))
        node = Chroot(folder, self._tree, self._agent, self._project, wired=True)
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            node.environment[name] = self._url
        # An overlay cannot rename a folder of a lower layer, as a node's own file system can.
        if node.path(GONE).exists():
            node.sh(f"cp -a {GONE} {GONE}~ && rm -r {GONE} && mv {GONE}~ {GONE}")
        return node

    def changes(self, node, moved=None):
        """Whatever now differs from the image. `moved` is a folder that has a mount on it."""
        paths = {f"/{path.relative_to(node.written)}" for path in node.written.rglob("*")}
        paths.add("/run/nodeprep/label-flag")
        for either in (node, self._untouched) if moved else ():
            paths |= {
                f"/{it.relative_to(either.path('/'))}" for it in either.path(moved).rglob("*")
            }
        entries = {path: entry(node, path) for path in paths if not UNLIKE.fullmatch(path)}
        return {
            path: found
            for path, found in entries.items()
            if found != entry(self._untouched, path) and entries.get(os.path.dirname(path), True)
        }

    def assert_whole(self, node, moved=None):
        """Each file is the image's or the prepared node's, and no original is lost."""
        changes = self.changes(node, moved)
        is_pending = node.path("/var/lib/nodeprep/certs.pending").exists()
        for path, found in changes.items():
            if is_pending and BESIDE_THE_BUNDLE.fullmatch(path):
                continue
            if path in TWICE:
                assert TWICE[path](found[3].decode()), path
            elif found and found[0][0] != "d" and not PASSING.search(path):
                assert found == self.prepared.get(path), f"{path} is half written"
            elif not found:
                assert self.prepared.get(path) is None, f"{path} is gone"
        for path, text in ORIGINALS.items():
            places = (path, f"{path}.before-nodeprep", f"/var/lib/nodeprep/originals{path}")
            kept = [found[3] for place in places if (found := entry(node, place))]
            assert text.encode() in kept, f"the image's {path} is lost"

    def assert_finishes(self, node, moved=None, but=None):
        """The next run leaves the node that an undisturbed one does, `but` for one path."""
        node.prepare()
        changes = self.changes(node, moved)
        paths = (changes.keys() | self.prepared.keys()) - {but}
        unlike = {path for path in paths if changes.get(path, 0) != self.prepared.get(path, 0)}
        assert not unlike, f"unlike an undisturbed node: {sorted(unlike)}"
