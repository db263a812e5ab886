"""The host's side of tracer.py."""

import shlex
from pathlib import Path

from faults import tracer


def traced(node, *options):
    """The words that, put before a command, run it under the tracer."""
    node.write("/dev/tracer.py", Path(tracer.__file__).read_text())
    return shlex.join(["python3", "-BS", "/dev/tracer.py", *map(str, options)])


def points(node):
    """The changes that the last traced command made, or was about to."""
    return node.read(tracer.POINTS).splitlines()
