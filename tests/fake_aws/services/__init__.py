"""The operations. Each is a function `(state, params)`, named as boto3 names it."""

import copy

from botocore import xform_name

from ..errors import require, unknown_action
from . import (
    autoscaling,
    buckets,
    ec2,
    eks,
    elb,
    iam,
    kms,
    nodegroups,
    policies,
    s3,
    ssm,
    sts,
    templates,
)

MODULES = {
    "autoscaling": [autoscaling],
    "ec2": [ec2, templates],
    "eks": [eks, nodegroups],
    "elb": [elb],
    "elbv2": [elb],
    "iam": [iam, policies],
    "kms": [kms],
    "s3": [s3, buckets],
    "ssm": [ssm],
    "sts": [sts],
}


def handler(service, operation):
    for module in MODULES.get(service, []):
        if operation in module.OPERATIONS.split():
            return getattr(module, xform_name(operation))
    raise unknown_action(service, operation)


def run(state, service, operation, params):
    function = handler(service, operation)
    require(not params.get("DryRun"), "DryRunOperation", "Request would have succeeded.")
    result = state.once(service, operation, params, lambda: function(state, copy.deepcopy(params)))
    return copy.deepcopy(result or {})
