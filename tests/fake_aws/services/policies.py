"""Policies: the size of a managed one, who has it, and IAM's simulator."""

import re

from ..errors import require
from ..policy import Need, allows

OPERATIONS = "CreatePolicy ListEntitiesForPolicy SimulatePrincipalPolicy"
#: IAM's quota for a managed policy, which does not count white space.
MOST_CHARACTERS = 6144


def create_policy(state, p):
    size = len(re.sub(r"\s", "", p["PolicyDocument"]))
    text = f"Cannot exceed quota for PolicySize: {MOST_CHARACTERS}"
    require(size <= MOST_CHARACTERS, "LimitExceeded", text, 409)
    state.policies[p["PolicyName"]] = p["PolicyDocument"]
    return {"Policy": {"PolicyName": p["PolicyName"]}}


def list_entities_for_policy(state, p):
    roles = [role for role in state.roles.values() if p["PolicyArn"] in role.get("_attached", [])]
    return {"PolicyRoles": [{"RoleName": it["RoleName"]} for it in roles], "IsTruncated": False}


def simulate_principal_policy(state, p):
    role = state.roles.get(p["PolicySourceArn"].rpartition("/")[2])
    require(role, "NoSuchEntity", "The role cannot be found.")

    def decision(action, resource):
        documents = role.get("_policies")
        allowed = documents is None or any(allows(d, Need(action, resource)) for d in documents)
        return "allowed" if allowed else "implicitDeny"

    results = [
        {"EvalActionName": a, "EvalResourceName": r, "EvalDecision": decision(a, r)}
        for a in p["ActionNames"]
        for r in p["ResourceArns"]
    ]
    return {"EvaluationResults": results, "IsTruncated": False}
