"""A fault that was seen in a release."""

from typing import NamedTuple

from tests.simulation.faults.patches import Patch


class Fault(NamedTuple):
    promise: int
    name: str
    description: str
    shows_as: tuple[str, ...] = ()
    """The findings that count as having found it, by how their kinds begin."""
    patches: tuple[Patch, ...] = ()
    out_of_reach: str = ""
    """Why no history can show it."""
