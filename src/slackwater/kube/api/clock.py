"""The clock that controllers are given, so that a test can replace it."""

import threading
import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Block until the event is set or the time has passed. Return whether it is set."""
        return event.wait(seconds)


REAL_CLOCK = Clock()
