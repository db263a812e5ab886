"""`validate` and Karpenter's definitions, in a real kube-apiserver, agree on `raw.karpenter`."""

import copy

from exports.test_kubernetes import api  # noqa: F401


def requirement(operator, values=None, **more):
    given = {} if values is None else {"values": values}
    return [{"key": "example.com/a", "operator": operator} | given | more]


def budget(**fields):
    return {"budgets": [{"nodes": "1"} | fields]}


def interface(card, device, kind="interface"):
    return {"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind}


OF_POOL = {
    "disruption": [
        {"consolidationPolicy": "WhenUnderutilized"},
        {"consolidationPolicy": "Balanced"},
        {"consolidationPolcy": "WhenEmpty"},
        {"consolidateAfter": "1d"},
        {"consolidateAfter": "Never"},
        budget(nodes=1),
        budget(nodes="101%"),
        budget(schedule="@daily"),
        budget(schedule="0 9 * * mon-fri", duration="8h30m"),
        budget(schedule="0 9 * *", duration="8h"),
        budget(schedule="@daily", duration="30s"),
        budget(reasons=["Empty", "Drifted"]),
        budget(reasons=["Empty", "Empty"]),
        budget(reasons=["Expired"]),
    ],
    "limits": [{"cpu": 8}, {"cpu": 1.5}, {"memory": "64Gi"}, {"memory": "64GB"}],
    "weight": [0, 1, 100, 101, "5"],
}
OF_TEMPLATE = {
    "requirements": [
        requirement("in", ["a"]),
        requirement("In", []),
        requirement("In", ["a"], minValues=2),
        requirement("In", ["a", "b"], minValues=2),
        requirement("Exists"),
        requirement("Gt", ["2"]),
        requirement("Gt", [2]),
        requirement("Gt", ["2", "3"]),
        requirement("Lte", ["-1"]),
        [{"key": "a b", "operator": "Exists"}],
    ],
    "startupTaints": [[{"key": "a"}], [{"key": "a", "effect": "noschedule"}]],
    "expireAfter": ["30d", "720h", "never"],
    "terminationGracePeriod": ["Never", "1h30m"],
}
OF_CLASS = {
    "subnetSelectorTerms": [
        [{"id": "sg-0a"}],
        [{"tags": {"a": ""}}],
        [{"tags": {"a": "*"}}, {"id": "subnet-0a"}],
        [{"id": "subnet-0a", "tags": {"a": "b"}}],
    ],
    "securityGroupSelectorTerms": [[{"name": "a", "tags": {"a": "b"}}], [{"name": "a"}]],
    "capacityReservationSelectorTerms": [
        [{"ownerID": "111122223333"}],
        [{"ownerID": "111122223333", "tags": {"a": "b"}}],
        [{"instanceMatchCriteria": "Open"}],
    ],
    "amiSelectorTerms": [
        [{"alias": "al2023@latest"}],
        [{"alias": "al2023"}],
        [{"alias": "bottlerocket@latest"}],
        [{"alias": "al2023@latest"}, {"id": "ami-0a"}],
        [{"id": "ami-0a", "owner": "self"}],
        [{"owner": "self"}],
        [{"ssmParameter": "/a"}],
    ],
    "placementGroupSelector": [{"id": "pg-0a", "name": "a"}, {"name": "a"}],
    "connectionTracking": [{"udpTimeout": 29}, {"udpTimeout": 60}],
    "cpuOptions": [{"nestedVirtualization": True}],
    "networkInterfaces": [
        [interface(0, 1)],
        [interface(0, 0), interface(0, 0)],
        [interface(0, 0), interface(0, 1, "efa-only")],
        [interface(0, 0), interface(0, 1, "efa-only"), interface(0, 2, "efa-only")],
    ],
    "role": [""],
}


def is_accepted(server, document):
    try:
        server.accept(document)
    except OSError as error:
        assert "Invalid" in str(error) or "BadRequest" in str(error), error
        return False
    return True


def test_validate_refuses_just_what_the_definitions_do(api, project):  # noqa: F811
    group = {"managed_by": "karpenter"}
    project.file["groups"] = {"web": group}
    node_class, pool = project.documents("karpenter")
    verdicts, disagreements = set(), []
    for base, path, samples in (
        (pool, [], OF_POOL),
        (pool, ["template", "spec"], OF_TEMPLATE),
        (node_class, [], OF_CLASS),
    ):
        for field, value in [(name, it) for name in samples for it in samples[name]]:
            document = copy.deepcopy(base)
            spec = document["spec"]
            for key in path:
                spec = spec[key]
            spec[field] = spec[field] | value if field == "disruption" else value
            group["raw"] = {"karpenter": {field: value}}
            verdict = is_accepted(api, document)
            verdicts.add(verdict)
            if project.nodeprep("validate", check=False).returncode != (0 if verdict else 2):
                disagreements.append((field, value, verdict))
    assert disagreements == []
    assert verdicts == {True, False}
