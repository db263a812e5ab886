"""Awkward text comes out of every export as it went in, also after the tool's own merge.

The tags of `terraform` and `pulumi` are code, which their own test files have the real tools read.
"""

import base64
import json
from types import SimpleNamespace

import pytest
import yaml

from exports import awkward, merges
from exports.project import AMI, parts, payload

CLUSTER = SimpleNamespace(
    name="prod",
    endpoint="https://api.corp.test",
    certificate_authority="Q0E=",
    service_cidr="172.20.0.0/16",
    dns_address="172.20.0.10",
)


def in_files(project, name):
    folder = project.export(name)
    for group in project.file["groups"]:
        yield (folder / group / "user-data").read_bytes(), None


def karpenter(project, name):
    documents = project.documents(name)
    for node_class, pool in zip(documents[::2], documents[1::2], strict=True):
        yield merges.karpenter(node_class, pool, CLUSTER), node_class["spec"]["tags"]


def eksctl(project, name):
    for group in project.documents(name)[0]["managedNodeGroups"]:
        yield merges.eksctl(group, CLUSTER), group["tags"]


def capa(project, name):
    documents = project.documents(name)
    for secret, pool in zip(documents[::3], documents[2::3], strict=True):
        tags = pool["spec"]["additionalTags"]
        del tags["nodeprep/group"]
        yield base64.b64decode(secret["data"]["value"]), tags


READERS = {
    "terraform": in_files,
    "pulumi": in_files,
    "karpenter": karpenter,
    "eksctl": eksctl,
    "capa": capa,
}


def kubelet_texts(user_data):
    """As nodeadm reads them: a part may be base64."""
    for media_type, text in parts(user_data):
        if media_type == merges.NODE_CONFIG:
            document = yaml.safe_load(text) if ":" in text else json.loads(base64.b64decode(text))
            config = document["spec"]["kubelet"].get("config", {})
            yield from config.get("staticPodURLHeader", {}).get("texts", [])


@pytest.mark.parametrize("name", READERS)
def test_scripts_settings_and_tags_arrive(project, name):
    groups = project.file["groups"] = awkward.groups(AMI)
    for group, (user_data, tags) in zip(groups.values(), READERS[name](project, name), strict=True):
        text, node = user_data.decode("ascii"), group["node"]
        assert [s["run"] for s in payload(text)["scripts"]] == [s["run"] for s in node["scripts"]]
        assert list(kubelet_texts(text)) == node["kubelet"]["config"]["staticPodURLHeader"]["texts"]
        assert tags in (None, group["tags"])


def test_auto_mode_carries_tags_and_raw_text(project):
    texts = awkward.texts(awkward.IN_SCRIPTS, 200, 3)
    raw = {
        "karpenter": {
            "advancedCompute": {"texts": texts, "keys": dict.fromkeys(texts, [texts[:3]])}
        }
    }
    groups = {
        name: {"tags": group["tags"], "raw": raw} for name, group in awkward.groups(AMI).items()
    }
    project.file["groups"] = groups
    for group, node_class in zip(groups.values(), project.documents("auto-mode")[::2], strict=True):
        assert node_class["spec"]["tags"] == group["tags"]
        assert node_class["spec"]["advancedCompute"] == raw["karpenter"]["advancedCompute"]
