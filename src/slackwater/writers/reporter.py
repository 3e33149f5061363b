"""How a slow writer is heard and stopped."""

import threading
from typing import Protocol


class Reporter(Protocol):
    @property
    def cancelled(self) -> threading.Event: ...

    def progress(self, message: str) -> None:
        """What is happening now. The next message replaces it."""

    def warn(self, message: str) -> None:
        """What was planned and not done."""
