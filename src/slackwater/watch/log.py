"""Sets up the watcher's logging: one line on standard error for each message."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from slackwater.errors import SlackwaterError
from slackwater.text import printable

log = logging.getLogger("slackwater.watch")


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLineFormatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


class _OneLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        line = " ".join((prefix + record.getMessage()).split())
        return f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%SZ} {printable(line)}"


def log_error(error: Exception) -> None:
    log.error(error if isinstance(error, SlackwaterError) else f"{type(error).__name__}: {error}")


@contextmanager
def logging_errors() -> Iterator[None]:
    """Log and swallow any exception, so that one failed round does not end a loop."""
    try:
        yield
    except Exception as error:
        log_error(error)


@dataclass(frozen=True)
class LogReporter:
    cancelled: threading.Event = field(default_factory=threading.Event)

    def progress(self, message: str) -> None:
        log.info(message)

    def warn(self, message: str) -> None:
        log.warning(message)
