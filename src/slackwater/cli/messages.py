"""Messages for the person at the terminal. They go to standard error, which leaves standard output to results."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from slackwater.wording import printable

if TYPE_CHECKING:
    from slackwater.planning import Plan


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def tell_all(severity: str, messages: Iterable[str]) -> bool:
    """Print each message, and say whether there were any."""
    lines = [f"{severity}: {message}" for message in messages]
    for line in lines:
        tell(line)
    return bool(lines)


def tell_faults(plan: "Plan") -> bool:
    """Print what makes a plan's command fail, and say whether there was any."""
    return tell_all("error", [*(f"policy {each}" for each in plan.violations if each.mandatory), *plan.errors()])
