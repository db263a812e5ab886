"""What the tests of live groups share."""

import json
from datetime import UTC, datetime, timedelta

from rig.host import wait_for

from aws.agents import Agents, manifest
from aws.project import PREFIX

LEDGER = f"{PREFIX}/updates/prod/web/ledger.json"


def motd(text):
    return {"live": True, "files": {"/etc/motd": {"content": text}}}


def live_agents(project, web, kubelets, aws):
    """The agents of five nodes of the live group `web`, whose file says "one"."""
    agents = Agents(kubelets, aws)
    web.update(node=motd("one"), size={"min": 0, "desired": 5})
    project.converge()
    return agents


def latest(agents, kubelets):
    return agents.updates(next(iter(kubelets.nodes().values())))["latest"]["manifest"]


def keys(aws, ending):
    return sorted(key for key in aws.state.buckets[aws.world.bucket] if key.endswith(ending))


def read(aws, key):
    return aws.call("s3", "GetObject", Bucket=aws.world.bucket, Key=key)["Body"]


def delete(aws, key):
    aws.call("s3", "DeleteObject", Bucket=aws.world.bucket, Key=key)


def text_of(package):
    """What /etc/motd says in one of the store's files."""
    return manifest(package)["files"]["/etc/motd"]["source"]["text"]


def for_new_nodes(aws, group="web"):
    """What /etc/motd says in each of a group's updates for new nodes."""
    found = (key for key in keys(aws, "latest.jsonl") if f"/prod/{group}/" in key)
    return sorted(text_of(read(aws, key)) for key in found)


def on_nodes(agents, kubelets, aws, group="web"):
    """What /etc/motd says on each of a group's nodes."""
    agents.sync()
    texts = []
    for node in kubelets.nodes().values():
        labels = node["metadata"]["labels"]
        if labels["nodeprep/group"] == group:
            serial = json.loads(node["metadata"]["annotations"]["nodeprep/proof"])["update"]
            stored = keys(aws, f"/{serial}.jsonl")
            [key] = (key for key in stored if f"/{labels['nodeprep/base']}" in key)
            texts.append(text_of(read(aws, key)))
    return sorted(texts)


def push(project, text, *arguments, expect=0):
    project.web["node"] = project.web["node"] | motd(text)
    return project.run("push", "--yes", *arguments, expect=expect)


def wait_for_request(kubelets):
    def is_asked():
        return any(
            "nodeprep/update" in node["metadata"]["annotations"]
            for node in kubelets.nodes().values()
        )

    wait_for("a request", is_asked)


def in_days(days):
    return (datetime.now(UTC) + timedelta(days=days)).date().isoformat()
