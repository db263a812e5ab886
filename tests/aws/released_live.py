"""Live groups as the release before the ledger left them, saved as its writes and its nodes.

| Group | Was left |
|---|---|
| `web` | on "two", with a push of "three" killed in its second wave |
| `early` | on "one", with a push of "two" killed before its first node had passed |
| `held` | on "one", after two rollbacks from "three" |
| `done` | on "two" |

All were launched with one key, which was then rotated and dropped.

To save it again, run `tests/run aws -k save_released_live` with NODEPREP_RELEASED naming that
release's controller.
"""

import json
from pathlib import Path

from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from fake_aws import pki
from rig.host import write

from aws.kubernetes import NODES
from aws.live import motd
from aws.project import EARLIER_AGENTS, LOCK

SAVED = Path(__file__).with_name("released_live.json")
LEFT = {"web": "three", "early": "two", "held": "three", "done": "two"}


def sign_with(project, key, *trust):
    for name in (key, *trust):
        private = pki.private_key(f"released-{name}")
        pem = private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        write(project.folder / f"{name}.key", pem).chmod(0o600)
        pem = private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        write(project.folder / f"{name}.pub", pem)
    project.file["signing"] = {"key": f"{key}.key", "trust": [f"{name}.pub" for name in trust]}


def fleet(project, texts):
    project.use_agents(EARLIER_AGENTS)
    project.file["defaults"]["size"] = {"min": 1, "max": 5, "desired": 4}
    for name, text in texts.items():
        project.groups[name] = {"node": motd(text)}


def nodes_by_group(kubelets):
    groups = {}
    for _, node in sorted(kubelets.nodes().items()):
        groups.setdefault(node["metadata"]["labels"]["nodeprep/group"], []).append(node["metadata"])
    return groups


def restore(project, kubelets):
    sign_with(project, "new", "new")
    fleet(project, LEFT)
    # The step that CHANGELOG.md asks for.
    project.file["delivery"]["agent_version"] = "0.1.0"
    saved = json.loads(SAVED.read_text())
    for service, operation, params in saved["writes"]:
        body = {"Body": params["Body"].encode()} if "Body" in params else {}
        project.aws.call(service, operation, **params | body)
        project.aws.settle()
    kubelets.sync()
    kubelets.sync()
    for group, nodes in nodes_by_group(kubelets).items():
        for node, metadata in zip(nodes, saved["nodes"][group], strict=True):
            kubelets.api("PATCH", f"{NODES}/{node['name']}", {"metadata": metadata})


def save(project, kubelets):
    def push(name, text, kills_at=None):
        project.groups[name] = {"node": motd(text)}
        if kills_at:
            judge = f"echo >>{name}; test $(wc -l <{name}) != {kills_at} || kill -9 $PPID"
            project.groups[name]["rollout"] = {"soak": "0s", "judge": judge}
        project.run("push", "--yes", "--group", name, expect=-9 if kills_at else 0)

    fleet(project, dict.fromkeys(LEFT, "one"))
    for keys in (("old", "old"), ("old", "old", "new"), ("new", "old", "new"), ("new", "new")):
        sign_with(project, *keys)
        project.apply()
    for name, text in (("web", "two"), ("held", "two"), ("held", "three"), ("done", "two")):
        push(name, text)
    for _ in range(2):
        project.run("rollback", "--yes", "--group", "held")
    push("web", "three", kills_at=2)
    push("early", "two", kills_at=1)

    calls = [c for c in project.aws.writes() if c.applied and c.params.get("Key") != LOCK]
    writes = [[c.service, c.operation, c.params] for c in calls if c.service != "kubernetes"]
    nodes = {
        group: [
            {
                "annotations": it["annotations"],
                "labels": {"nodeprep/manifest": it["labels"]["nodeprep/manifest"]},
            }
            for it in found
        ]
        for group, found in nodes_by_group(kubelets).items()
    }
    rows = ",\n".join(json.dumps(row, default=bytes.decode) for row in writes)
    SAVED.write_text(f'{{"nodes": {json.dumps(nodes)},\n"writes": [\n{rows}\n]}}\n')
