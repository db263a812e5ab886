"""Finds the NodeConfigs in user data and in files, and merges their `spec`s."""

import base64
import binascii
import email
import gzip
import sys
from contextlib import suppress
from functools import reduce
from pathlib import Path

import imds
import yaml
from common import overlay
from containerd import merge_toml

EMPTY = {"cluster": {}, "containerd": {}, "instance": {}, "kubelet": {}, "featureGates": {}}


class Undecodable(Exception):
    pass


def _unwrap(blob):
    with suppress(binascii.Error):
        blob = base64.b64decode(blob.replace(b"\n", b"").replace(b"\r", b""), validate=True)
    return gzip.decompress(blob) if blob.startswith(b"\x1f\x8b") else blob


def _decode(blob):
    try:
        document = yaml.load(blob, yaml.CSafeLoader)
        if (document["apiVersion"], document["kind"]) == ("node.eks.aws/v1alpha1", "NodeConfig"):
            return document.get("spec") or {}
    except (yaml.YAMLError, KeyError, TypeError):
        pass
    raise Undecodable("not a NodeConfig")


def _specs(blob):
    message = email.message_from_bytes(blob)
    if message.get_content_maintype() != "multipart":
        return [_decode(blob)]
    if message.defects:
        sys.exit(f"nodeadm: malformed MIME: {message.defects}")
    # Nested multiparts are not searched, and the content alone says how a part is encoded.
    parts = [p for p in message.get_payload() if p.get_content_type() == "application/node.eks.aws"]
    return [_decode(_unwrap(part.get_payload().encode())) for part in parts]


def _read(source):
    if source == "imds://user-data":
        try:
            return _specs(_unwrap(imds.get("user-data")))
        except Undecodable as error:
            # One bad part discards the good ones too. In a file, the same fault is fatal.
            print(f"nodeadm: user data is passed over: {error}", file=sys.stderr)
            return []
    path = Path(source.removeprefix("file://"))
    if not path.is_dir():
        return _specs(path.read_bytes())
    files = [f for f in sorted(path.iterdir()) if f.suffix.lower() in (".yaml", ".yml", ".json")]
    return [spec for file in files if file.is_file() for spec in _specs(file.read_bytes())]


def _set(table):
    """An empty field is the same as none, so it cannot clear an earlier one."""
    return {key: value for key, value in (table or {}).items() if value}


def _merge(below, spec):
    above = {name: _set(spec.get(name)) for name in EMPTY}
    above["featureGates"] = spec.get("featureGates") or {}
    if storage := above["instance"].get("localStorage"):
        above["instance"]["localStorage"] = _set(storage)
    above["kubelet"]["flags"] = [f for s in (below, above) for f in s["kubelet"].get("flags", [])]
    if "config" in below["containerd"] and "config" in above["containerd"]:
        texts = below["containerd"]["config"], above["containerd"]["config"]
        above["containerd"]["config"] = merge_toml(*texts)
    return overlay(below, above)


def load(sources):
    """The merged `spec`, or None if no source has one."""
    specs = [spec for source in sources for spec in _read(source)]
    return reduce(_merge, specs, EMPTY) if specs else None


def validate(spec):
    for field in ("name", "apiServerEndpoint", "certificateAuthority", "cidr"):
        if field not in spec["cluster"]:
            sys.exit(f"nodeadm: cluster.{field} is missing")
