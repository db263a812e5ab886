"""Stands in for the agents of `Kubelets`' nodes, by what docs/audit.md says that they write."""

import base64
import json
import time

from aws.kubernetes import NODES
from aws.project import PREFIX


def statement(package):
    """The update in one of the store's files."""
    return json.loads(base64.b64decode(json.loads(package.splitlines()[-2])["payload"]))


def manifest(package):
    """The manifest in one of the store's files."""
    return json.loads(base64.b64decode(json.loads(package.splitlines()[-1])["payload"]))


def record(**fields):
    """The annotations of a node that has just checked itself."""
    usual = {"agent": "1", "checked": int(time.time()), "every_seconds": 900}
    return {"nodeprep/proof": json.dumps(usual | {"steps": {"files": "proven"}} | fields)}


class Agents:
    """Each answers its request ahead of nodeprep's next call. They verify nothing."""

    def __init__(self, kubelets, aws):
        self._kubelets, self._aws = kubelets, aws
        #: `refuses(node, update)` says whether a node goes back from it.
        self.refuses = lambda node, update: False
        #: `taken(node, update)` is called when a running node has taken one.
        self.taken = lambda node, update: None
        #: The nodes whose agents do not answer.
        self.silent = set()
        #: By node, the modules that are in use there, and those that are built in.
        self.in_use, self.built_in = {}, {}
        #: Further fields of each record.
        self.says = {}
        #: For each look at which some took an update: its manifest, how many, and the store's.
        self.waves = []
        kubelets.endpoint._before = self.sync

    def updates(self, node):
        """The store's updates for a node, by name."""
        labels, found = node["metadata"]["labels"], {}
        folder = f"/updates/prod/{labels['nodeprep/group']}/{labels['nodeprep/base']}"
        for key in self._aws.state.buckets[self._aws.world.bucket]:
            if key.startswith(f"{PREFIX}/updates/") and folder in key:
                stored = self._aws.call("s3", "GetObject", Bucket=self._aws.world.bucket, Key=key)
                modules = manifest(stored["Body"]).get("modules", {})
                blocked = {name for name, it in modules.items() if it.get("blocked")}
                name = key.rpartition("/")[2].removesuffix(".jsonl")
                found[name] = statement(stored["Body"]) | {"blocked": blocked}
        return found

    def write(self, name, **fields):
        labels = {"nodeprep/manifest": fields["manifest"][7:19]}
        metadata = {"annotations": record(**self.says | fields), "labels": labels}
        self._kubelets.api("PATCH", f"{NODES}/{name}", {"metadata": metadata})

    def free(self, name):
        """Nothing uses the node's modules any more, so its agent unloads those that are blocked."""
        del self.in_use[name]
        node = self._kubelets.nodes()[name]
        record = json.loads(node["metadata"]["annotations"]["nodeprep/proof"])
        self.write(name, manifest=record["manifest"], update=record["update"])

    def sync(self):
        self._kubelets.sync()
        for name, node in self._kubelets.nodes().items():
            if "nodeprep/base" not in node["metadata"]["labels"] or name in self.silent:
                continue
            annotations, updates = node["metadata"].get("annotations", {}), self.updates(node)
            record = json.loads(annotations.get("nodeprep/proof", "{}"))
            update = updates.get(annotations.get("nodeprep/update") if record else "latest")
            answered = record.get("update"), record.get("refused", {}).get("serial")
            if not update or update["serial"] in answered:
                continue
            if built_in := update["blocked"] & self.built_in.get(name, set()):
                detail = f"{', '.join(built_in)} is built into the kernel"
                refused = {"serial": update["serial"], "code": "still-exposed", "detail": detail}
                self.write(name, **record | {"refused": refused})
                continue
            if record and self.refuses(name, update):
                refused = {"serial": update["serial"], "code": "not-proven", "detail": "it broke"}
                self.write(name, **record | {"refused": refused})
                continue
            if record:
                self.waves.append((update["manifest"], updates["latest"]["manifest"]))
            fields = {"manifest": update["manifest"], "update": update["serial"]}
            if exposed := update["blocked"] & self.in_use.get(name, set()):
                fields |= {"exposed": sorted(exposed), "steps": {"modules": "drifted"}}
            self.write(name, **fields)
            if record:
                self.taken(name, update)
