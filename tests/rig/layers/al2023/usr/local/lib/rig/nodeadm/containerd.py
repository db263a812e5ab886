"""containerd's config and base runtime spec."""

import json
import re
import sys
from pathlib import Path

from common import RIG, output, overlay, write

CONFIG = "/etc/containerd/config.toml"
VERSION_3_NAMES = ("io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime")


def merge_toml(below, above):
    # Most boots merge nothing, and an import takes time under emulation.
    import tomllib

    import toml

    return toml.dumps(overlay(tomllib.loads(below), tomllib.loads(above)))


def configure(given):
    runtime_spec = json.loads((RIG / "base-runtime-spec.json").read_text())
    runtime_spec = overlay(runtime_spec, given.get("baseRuntimeSpec", {}))
    write("/etc/containerd/base-runtime-spec.json", json.dumps(runtime_spec))

    version = Path("/etc/eks/containerd-version.txt").read_text()
    is_2 = re.search(r"(\d+)\.\d+\.\d+", version)[1] == "2"
    text = given.get("config", "")
    # The text is searched, not parsed: a name in a comment counts.
    has_new_names = any(name in text for name in VERSION_3_NAMES)
    if has_new_names and not is_2:
        sys.exit("nodeadm: containerd 1.x cannot take a version 3 config")
    schema = 3 if is_2 and (has_new_names or not text) else 2
    template = (RIG / f"containerd-v{schema}.toml").read_text()
    write(CONFIG, merge_toml(template, text) if text else template)
    if is_2 and schema == 2:
        write(CONFIG, output("containerd", "config", "migrate"))
