"""The one container image of the tests: static busybox, idle until it is told to stop."""

import hashlib
import io
import json
import tarfile
from functools import cache

from rig.host import tool

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
#: As process 1 a plain `sleep` ignores SIGTERM, and would hold up every shutdown of the guest.
IDLE = "trap exit TERM; sleep 999999 & wait"


def digest(blob):
    return "sha256:" + hashlib.sha256(blob).hexdigest()


def _describe(media_type, blob):
    return {"mediaType": media_type, "digest": digest(blob), "size": len(blob)}


def _tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


@cache
def image(name):
    """The manifest and blobs of an image. They differ by `name`, so no node has them cached."""
    layer = _tar(
        {"bin/busybox": tool("busybox").read_bytes()},
        [(f"bin/{applet}", "busybox") for applet in ("sh", "sleep", "cat")],
    )
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/bin/sh", "-c", IDLE], "Labels": {"name": name}},
        "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
    }
    config = json.dumps(config).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": _describe("application/vnd.oci.image.config.v1+json", config),
        "layers": [_describe("application/vnd.oci.image.layer.v1.tar", layer)],
    }
    return json.dumps(manifest).encode(), (config, layer)


def archive(reference):
    """The image as a file for `ctr images import`."""
    manifest, blobs = image(reference)
    entry = _describe(MANIFEST_TYPE, manifest)
    entry["annotations"] = {"io.containerd.image.name": reference}
    return _tar(
        {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode(),
            **{"blobs/" + digest(blob).replace(":", "/"): blob for blob in (manifest, *blobs)},
        }
    )
