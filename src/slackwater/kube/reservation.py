"""Koordinator's annotation that keeps part of a node from pods."""

import re

import msgspec

from slackwater.kube.objects import View
from slackwater.kube.quantity import Amounts, Quantities, amounts

RESERVATION = "node.koordinator.sh/reservation"
UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
"""What `read_reservation` and `Reservation.amounts` raise."""

_CPU_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


class Reservation(View, frozen=True, kw_only=True):
    resources: Quantities | None = None
    cpus: str | None = msgspec.field(name="reservedCPUs", default=None)
    apply_policy: str | None = None

    @property
    def binds_scheduler(self) -> bool:
        """Whether koord-scheduler takes it off the node's allocatable."""
        return self.apply_policy in (None, "", "Default")

    def amounts(self) -> Amounts:
        reserved = amounts(self.resources or {})
        return reserved | {"cpu": 1000 * _cpu_count(self.cpus)} if self.cpus else reserved


def read_reservation(annotations: dict[str, str]) -> Reservation:
    return msgspec.json.decode(annotations.get(RESERVATION) or "{}", type=Reservation)


def _cpu_count(cpu_set: str) -> int:
    cpus: set[int] = set()
    for part in cpu_set.split(","):
        match = _CPU_RANGE.fullmatch(part.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not span:
            raise ValueError(f"{cpu_set!r} is not a CPU set, such as 0-3,8")
        cpus.update(span)
    return len(cpus)
