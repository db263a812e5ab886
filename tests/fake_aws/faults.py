"""Failures and delays that a test injects. A pattern is a glob over `service:Operation`."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from .errors import AwsError, Drop, throttled


def matches(pattern, name):
    """A pattern without a colon stands for that operation of any service."""
    return fnmatchcase(name, pattern if ":" in pattern else f"*:{pattern}")


@dataclass
class Fault:
    pattern: str
    error: Callable
    times: float
    skip: int = 0
    after: bool = False
    when: Callable | None = None
    fired: int = 0


class Faults:
    def __init__(self, seed):
        self._random = random.Random(f"faults {seed}")
        self.clear()

    def clear(self):
        self._faults, self._delays, self.denied, self.policy = [], [], [], None

    def fail(self, pattern, code, message="Injected failure", status=None, times=1, **options):
        """Options: `skip` matching calls first; fail `after` the effect; only `when(call)`."""
        return self._add(pattern, lambda _: AwsError(code, message, status), times, **options)

    def drop(self, pattern, times=1, **options):
        """Closes the connection without an answer."""
        return self._add(pattern, lambda _: Drop(), times, **options)

    def throttle(self, pattern="*", times=None, fraction=1.0):
        def chosen(_):
            return self._random.random() < fraction

        return self._add(pattern, lambda call: throttled(call.service), times, when=chosen)

    def delay(self, seconds, pattern="*"):
        self._delays.append((pattern, seconds))

    def deny(self, action):
        self.denied.append(action)

    def enforce(self, policy):
        self.policy = policy

    def latency(self, call):
        return sum(seconds for pattern, seconds in self._delays if matches(pattern, call.name))

    def strike(self, call, after):
        for fault in self._faults:
            live = fault.after == after and fault.fired < fault.times
            if live and matches(fault.pattern, call.name) and (not fault.when or fault.when(call)):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.fired += 1
                    raise fault.error(call)

    def _add(self, pattern, error, times, **options):
        self._faults.append(Fault(pattern, error, math.inf if times is None else times, **options))
        return self._faults[-1]
