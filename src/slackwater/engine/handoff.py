"""Passes a plan to the Pulumi program, which would otherwise make its own."""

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
    """Write the plan to a file that only this user can read, and yield the variables that point to it."""
    with tempfile.NamedTemporaryFile(prefix="slackwater-", suffix=".json") as file:
        file.write(msgspec.json.encode(handoff))
        file.flush()
        yield {_VARIABLE: file.name}


def offered() -> Handoff | None:
    path = os.environ.get(_VARIABLE)
    return msgspec.json.decode(Path(path).read_bytes(), type=Handoff) if path else None
