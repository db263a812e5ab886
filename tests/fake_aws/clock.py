"""Time as AWS's slow work sees it. It passes only when a test says so."""

import heapq


class Clock:
    def __init__(self):
        self.now, self._timers, self._order = 0, [], 0

    def after(self, seconds, action):
        """Runs `action` when so many seconds have passed; with none, at once."""
        if not seconds:
            action()
            return
        self._order += 1
        heapq.heappush(self._timers, (self.now + seconds, self._order, action))

    def advance(self, seconds):
        end = self.now + seconds
        while self._timers and self._timers[0][0] <= end:
            self.now, _, action = heapq.heappop(self._timers)
            action()
        self.now = end

    def run_out(self):
        while self._timers:
            self.advance(self._timers[0][0] - self.now)
