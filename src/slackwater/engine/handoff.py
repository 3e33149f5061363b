"""How `slackwater apply` gives its plan to the Pulumi program, which would otherwise make one of its own."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from slackwater.declaration.model import Declaration
from slackwater.plan.model import Plan

_VARIABLE = "SLACKWATER_HANDOFF"


class Handoff(NamedTuple):
    declaration: Declaration
    plan: Plan


@contextmanager
def offer(handoff: Handoff) -> Iterator[dict[str, str]]:
    """Yields the environment under which the program finds the plan. Only this user can read the file."""
    with tempfile.NamedTemporaryFile(prefix="slackwater-", suffix=".json") as file:
        file.write(msgspec.json.encode(handoff))
        file.flush()
        yield {_VARIABLE: file.name}


def offered() -> Handoff | None:
    path = os.environ.get(_VARIABLE)
    return msgspec.json.decode(Path(path).read_bytes(), type=Handoff) if path else None
