"""The five wire protocols, driven by botocore's service models."""

import functools
from dataclasses import dataclass, field
from email.message import Message

import botocore.session

PROTOCOLS = {
    "ec2": "ec2",
    "autoscaling": "query",
    "elb": "query",
    "elbv2": "query",
    "iam": "query",
    "sts": "query",
    "eks": "rest-json",
    "ssm": "json",
    "kms": "json",
    "s3": "rest-xml",
}


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes


@dataclass
class Response:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@functools.cache
def _session():
    return botocore.session.get_session()


@functools.cache
def model(service):
    return _session().get_service_model(service)


def wire_name(name, shape):
    return shape.serialization.get("name", name)
