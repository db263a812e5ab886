"""boto3 clients for a loopback endpoint, with dummy credentials."""

import functools

import boto3
from botocore.config import Config


@functools.cache
def _session():
    return boto3.Session(aws_access_key_id="testing", aws_secret_access_key="testing")


def client(service, url, region, **config):
    defaults = {"retries": {"total_max_attempts": 1}, "proxies": {}, "parameter_validation": False}
    return _session().client(service, region, endpoint_url=url, config=Config(**defaults | config))
