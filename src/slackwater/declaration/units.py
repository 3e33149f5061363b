"""Durations, and amounts that may be a count or a percentage."""

import math
import re
from fractions import Fraction
from functools import lru_cache

import msgspec

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|h|m|s)")


class Share(msgspec.Struct, frozen=True):
    """A count of nodes, or a percentage of some total."""

    amount: float
    percent: bool = False

    @classmethod
    def parse(cls, written: int | str) -> "Share":
        text = str(written)
        return cls(float(text.removesuffix("%")), percent=text.endswith("%"))

    def rounded_up(self, total: int) -> int:
        return -self._floor(total, sign=-1)

    def rounded_down(self, total: int) -> int:
        return self._floor(total, sign=1)

    def _floor(self, total: int, *, sign: int) -> int:
        above, below = _as_ratio(self.amount)
        return sign * above * total // (100 * below) if self.percent else sign * above // below

    def __str__(self) -> str:
        return f"{self.amount:g}{'%' if self.percent else ''}"


@lru_cache
def _as_ratio(amount: float) -> tuple[int, int]:
    """Integers avoid floating point, in which 7% of 100 is more than 7."""
    return Fraction(str(amount)).as_integer_ratio()


def parse_duration(written: str | int) -> float:
    """Return the seconds in a Kubernetes duration such as `90s` or `1h30m`. Only zero needs no unit."""
    text = str(written)
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        raise ValueError(f"must be a duration with a unit, such as 30s or 1h30m, not {text!r}")
    return float(sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text)))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
