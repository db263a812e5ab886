"""Headless Chromium, driven over a pipe by its DevTools protocol."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count

from rig.host import tool, wait_for

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
#: Chromium reads commands from descriptor 3, and answers on 4.
WITH_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >&2'
#: Only ends a hang.
PATIENCE = 600


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._unread, self._session = process, count(1), b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **params):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != number:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, path):
        self.call("Page.navigate", url=path.as_uri())
        is_loaded = "location.protocol == 'file:' && document.readyState == 'complete'"
        wait_for("the page", lambda: self.evaluate(is_loaded))

    def emulate(self, media, width):
        self.call("Emulation.setEmulatedMedia", media=media)
        screen = {"width": width, "height": 1600, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)

    def pdf(self, inches_wide, inches_high):
        printed = self.call("Page.printToPDF", paperWidth=inches_wide, paperHeight=inches_high)
        return base64.b64decode(printed["data"])


@contextmanager
def chromium(folder):
    """One tab. `folder` gets the profile and the log."""
    command = [tool("chromium"), *FLAGS, f"--user-data-dir={folder / 'profile'}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    with (
        open(folder / "chromium.log", "wb") as log,
        subprocess.Popen(
            ["timeout", str(PATIENCE), "sh", "-c", WITH_PIPES, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process,
    ):
        try:
            yield Tab(process)
        finally:
            process.terminate()
