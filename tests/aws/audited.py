"""Karpenter's nodes for `audit`, each with a record that a test writes."""

import json

from aws.agents import record
from aws.kubernetes import NODES, TEST_LABEL


class Audited:
    """The project's groups, exported for Karpenter. `steps` are those of their manifests."""

    def __init__(self, project, kubelets, steps):
        self._kubelets, self._steps = kubelets, dict.fromkeys(steps, "proven")
        self._names = []
        project.file["defaults"]["managed_by"] = "karpenter"
        exported = project.run("export", "karpenter", "--out", "out", "--json").json
        self._digests = {group["name"]: group["digest"] for group in exported["groups"]}
        project.run("build", "--out", "built")
        envelope = next((project.folder / "built").glob("*/manifest.json"))
        self._signer = json.loads(envelope.read_text())["signatures"][0]["keyid"]

    def annotations(self, group, differs=None, **fields):
        """`differs` is as in a record, and its steps have drifted."""
        steps = self._steps | dict.fromkeys(differs or {}, "drifted")
        usual = {"manifest": self._digests[group], "signer": self._signer, "kernel": "6.12.40"}
        return record(**usual | {"steps": steps, "differs": differs or {}} | fields)

    def add(self, name, group, instance=None, **fields):
        labels = {"karpenter.sh/nodepool": group, TEST_LABEL: self._kubelets.namespace}
        notes = self.annotations(group, **fields)
        node = {"metadata": {"name": name, "labels": labels, "annotations": notes}}
        if instance:
            node["spec"] = {"providerID": f"aws:///zone/{instance}"}
        self._kubelets.api("POST", NODES, node)
        self._names.append(name)

    def clear(self):
        """One by one, since a single request for thousands can outlast the API server's limit."""
        while self._names:
            self._kubelets.api("DELETE", f"{NODES}/{self._names.pop()}")
