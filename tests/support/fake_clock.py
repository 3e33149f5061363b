"""A `Clock` that never sleeps."""

from datetime import timedelta

from slackwater.kube.api.clock import Clock
from testkit.objects import NOW

_UPTIME = 1000.0
"""A real monotonic clock does not start at 0."""


class FakeClock(Clock):
    """Starts at `NOW`, and moves only in `advance` and `wait`. Call those from one thread."""

    def __init__(self):
        self.elapsed = 0.0
        self._timers = []

    def now(self):
        return NOW + timedelta(seconds=self.elapsed)

    def monotonic(self):
        return _UPTIME + self.elapsed

    def wait(self, event, seconds):
        if not event.is_set():
            self.advance(seconds)
        return event.is_set()

    def after(self, seconds, action):
        """Call `action` once the clock has moved on by so many seconds."""
        self._timers.append((self.elapsed + seconds, action))
        self._timers.sort(key=lambda timer: timer[0])

    def advance(self, seconds):
        end = self.elapsed + max(seconds, 0)
        while self._timers and self._timers[0][0] <= end:
            self.elapsed, action = self._timers.pop(0)
            action()
        self.elapsed = end
