"""The state as plain data, free of what differs between two histories with the same result."""

import hashlib
import json
import re
from datetime import datetime

GENERATED = re.compile(r"\b[a-z]+-[0-9a-f]{17}\b|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TABLES = (
    *("clusters", "nodegroups", "access_entries", "templates", "placement_groups", "asgs"),
    *("profiles", "subnets", "security_groups"),
)


def snapshot(state):
    def plain(value, key=""):
        if isinstance(value, dict):
            kept = {k: v for k, v in value.items() if not isinstance(v, datetime)}
            return {plain(str(k)): plain(v, k) for k, v in kept.items()}
        if isinstance(value, list):
            items = [plain(item) for item in value]
            unordered = key in ("Tags", "instances", "updates", "resourceIds")
            return (
                sorted(items, key=lambda v: json.dumps(v, sort_keys=True)) if unordered else items
            )
        if isinstance(value, bytes):
            return f"sha256:{hashlib.sha256(value).hexdigest()}"
        if isinstance(value, str):
            return GENERATED.sub(lambda found: state.aliases.get(found[0], found[0]), value)
        return value

    return plain(
        {name: getattr(state, name) for name in TABLES}
        | {
            "instances": [i for i in state.instances.values() if i["State"]["Name"] == "running"],
            "updates": list(state.updates.values()),
            "buckets": state.buckets,
        }
    )
