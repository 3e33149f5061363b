"""Prints messages and prompts on stderr, which leaves stdout for results."""

import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from slackwater.errors import SlackwaterError
from slackwater.text import printable

if TYPE_CHECKING:
    from slackwater.report.review import Review


def tell(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


class Terminal:
    """Prints a writer's progress when it runs outside Pulumi."""

    cancelled = threading.Event()

    def progress(self, message: str) -> None:
        tell(message)

    def warn(self, message: str) -> None:
        tell(f"warning: {message}")


def confirm(question: str, *, otherwise: str) -> None:
    print(f"\n{printable(question)} [yes/no] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SlackwaterError(f"{otherwise}; answer yes, or pass --yes")


def tell_all(severity: str, messages: Iterable[str]) -> bool:
    """Print each message. Returns True if there were any."""
    lines = [f"{severity}: {message}" for message in messages]
    for line in lines:
        tell(line)
    return bool(lines)


def tell_faults(review: "Review") -> bool:
    """Print a plan's errors and mandatory violations. Returns True if there were any."""
    violations = (f"policy {each}" for each in review.mandatory_violations())
    return tell_all("error", [*violations, *review.errors()])
