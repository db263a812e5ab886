"""Whether an IAM policy document allows an action on a resource."""

import functools
import re
from dataclasses import dataclass, field


@dataclass
class Need:
    action: str
    resource: str = "*"
    context: dict = field(default_factory=dict)


@functools.cache
def like(pattern, text):
    """Matches with AWS's two wildcards, `*` and `?`."""
    regex = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(regex, text, re.DOTALL) is not None


def allows(policy, need):
    effects = {s["Effect"] for s in many(policy["Statement"]) if _applies(s, need)}
    return effects == {"Allow"}


def many(value):
    return value if isinstance(value, list) else [value]


def _applies(statement, need):
    context = {key.lower(): many(value) for key, value in need.context.items()}
    return (
        any(like(action.lower(), need.action.lower()) for action in many(statement["Action"]))
        and any(like(resource, need.resource) for resource in many(statement["Resource"]))
        and all(
            _holds(operator, many(wanted), context.get(key.lower(), []))
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
    )


def _holds(operator, wanted, found):
    if operator == "Null":
        return (not found) == (str(wanted[0]).lower() == "true")
    quantifier, _, name = operator.rpartition(":")
    tests = {"StringEquals": str.__eq__, "StringLike": like, "ArnEquals": like, "ArnLike": like}
    test = tests[name.removesuffix("IfExists")]
    if not found and name.endswith("IfExists"):
        return True
    combine = all if quantifier == "ForAllValues" else any
    return combine(any(test(pattern, value) for pattern in wanted) for value in found)
