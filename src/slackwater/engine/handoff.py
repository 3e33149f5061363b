"""Passes a plan to the Pulumi program, which would otherwise make its own."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from slackwater.declaration.model import Declaration
from slackwater.plan.model import Plan

_VARIABLE = "SLACKWATER_HANDOFF"
_NAMESAKE_FILE = "namesake"


class Handoff(NamedTuple):
    declaration: Declaration
    plan: Plan


@contextmanager
def offer(handoff: Handoff) -> Iterator[dict[str, str]]:
    """Write the plan to a file that only this user can read, and yield the variables that point to it."""
    with tempfile.TemporaryDirectory(prefix="slackwater-") as folder:
        file = Path(folder, "handoff.json")
        file.touch(mode=0o600)
        file.write_bytes(msgspec.json.encode(handoff))
        yield {_VARIABLE: str(file)}


def offered() -> Handoff | None:
    path = os.environ.get(_VARIABLE)
    return msgspec.json.decode(Path(path).read_bytes(), type=Handoff) if path else None


def report_namesake() -> None:
    """Tell whoever offered the plan that the program refuses it, because another stack has the same name."""
    if path := os.environ.get(_VARIABLE):
        Path(path).with_name(_NAMESAKE_FILE).touch()


def has_reported_namesake(variables: Mapping[str, str]) -> bool:
    """Takes what `offer` has yielded."""
    return Path(variables[_VARIABLE]).with_name(_NAMESAKE_FILE).exists()
