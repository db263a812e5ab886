"""Programs on the host: running them, keeping servers, and waiting for things."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path


def setting(name):
    """A path that tests/run passes in the environment."""
    if name not in os.environ:
        raise RuntimeError(f"{name} is not set: start the suites with tests/run")
    return Path(os.environ[name]).resolve(strict=True)


def tool(name):
    """Where a program is. A missing one is an error, never a reason to skip."""
    found = shutil.which(name)
    if not found:
        raise RuntimeError(f"{name} is not on PATH: tests/run installs it")
    return Path(found)


def run(*command, check=True, timeout=600, **options):
    """Runs a command and captures its text. A failure carries what it printed."""
    command = [str(word) for word in command]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    if check and done.returncode != 0:
        raise RuntimeError(f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done


@contextmanager
def background(*command, log):
    """Keeps a process for the length of the block. It also dies if pytest is killed."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(what, probe, timeout=300):
    """Polls until `probe` gives something true, and returns that.

    The bound only ends a hang. It leaves room for an emulated guest on a busy machine.
    """
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.5)
    return found


def write(path, content, mode=0o644):
    """Writes text or bytes, making the folders above."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)
    return path
