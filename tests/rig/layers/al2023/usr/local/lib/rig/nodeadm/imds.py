"""An IMDSv2 client. It has no default address, and uses no proxy."""

import os
import sys
import time
from functools import cache
from http.client import HTTPConnection

ATTEMPTS = 60


@cache
def _connection():
    """One for all requests, since the relay starts a process for each."""
    address = os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"].removeprefix("http://")
    return HTTPConnection(address.rstrip("/"), timeout=30)


def _ask(method, path, headers):
    for _ in range(ATTEMPTS):
        try:
            _connection().request(method, f"/latest/{path}", headers=headers)
            response = _connection().getresponse()
            if response.status == 200:
                return response.read()
            sys.exit(f"nodeadm: the metadata service answers {response.status} for {path}")
        except OSError:
            _connection().close()
            time.sleep(1)
    sys.exit("nodeadm: the metadata service does not answer")


@cache
def _token():
    return _ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "300"})


def get(path):
    """The bytes at a path under /latest/."""
    return _ask("GET", path, {"X-aws-ec2-metadata-token": _token()})
