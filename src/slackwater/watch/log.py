"""The watcher's messages, a line each."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from slackwater.errors import SlackwaterError
from slackwater.text import printable


def log(message: str) -> None:
    sys.stderr.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {printable(' '.join(message.split()))}\n")


def log_error(error: Exception) -> None:
    log(f"error: {error}" if isinstance(error, SlackwaterError) else f"error: {type(error).__name__}: {error}")


@contextmanager
def surviving() -> Iterator[None]:
    """Nothing that goes wrong in one round may cost the watcher its next."""
    try:
        yield
    except Exception as error:
        log_error(error)


@dataclass(frozen=True)
class LogReporter:
    cancelled: threading.Event = field(default_factory=threading.Event)

    def progress(self, message: str) -> None:
        log(message)

    def warn(self, message: str) -> None:
        log(f"warning: {message}")
