"""What the parts of the stand-in share."""

import subprocess
from pathlib import Path

RIG = Path("/usr/local/share/rig")


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o644)


def overlay(below, above):
    """Tables merge by key; any other value replaces."""
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: overlay(below.get(key), value) for key, value in above.items()}
