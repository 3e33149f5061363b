"""The Mid extended resources on a node, the mark that records them, and who owns them."""

from typing import Literal

import msgspec

from slackwater.declaration.colocation import Strategy
from slackwater.kube.marks import Mark
from slackwater.kube.mid import MID_CPU as MID_CPU
from slackwater.kube.mid import MID_MEMORY as MID_MEMORY
from slackwater.kube.nodes import Node
from slackwater.kube.objects import PREFIX, Time
from slackwater.kube.quantity import Amounts, whole
from slackwater.value import Value

MARK = f"{PREFIX}mid"
KOORDINATOR = "koordinator-manager"

KEYS = (MID_CPU, MID_MEMORY)
MAPS = ("capacity", "allocatable")
_FIELDS = [(name, key) for name in MAPS for key in KEYS]

Fields = dict[tuple[str, str], int]  # By status map and resource name. An absent resource has no entry.


class MidValues(msgspec.Struct, frozen=True):
    cpu: int  # Millicores.
    memory: int  # Bytes.

    def amounts(self) -> Amounts:
        return {MID_CPU: self.cpu, MID_MEMORY: self.memory}


class FromPrometheus(Value):
    read_at: Time
    """When Prometheus answered. It lets a later command tell a blip from an outage."""
    eviction_percent: int


class MidMark(Mark, omit_defaults=True):
    """What was last written to a node. It outlives a withdrawal, so that a take-over is not forgotten."""

    ANNOTATION = MARK

    version: Literal[1]  # No default, or `omit_defaults` would leave it out.
    stack: str
    digest: str
    settings: Strategy = Strategy()  # As git declared them, to tell a change in git from one in the metrics.
    values: MidValues | None = None
    took_over: bool = False
    prometheus: FromPrometheus | None = None


class Published(msgspec.Struct, frozen=True):
    """What a node advertises now."""

    node: Node
    fields: Fields
    mark: MidMark | None

    @classmethod
    def on(cls, node: Node) -> "Published":
        maps = zip(MAPS, (node.status.capacity, node.status.allocatable), strict=True)
        fields = {(name, key): whole(found[key]) for name, found in maps for key in KEYS if key in found}
        return cls(node, fields, MidMark.read(node))

    @property
    def values(self) -> MidValues | None:
        """The allocatable values, which the scheduler uses."""
        cpu, memory = (self.fields.get(("allocatable", key)) for key in KEYS)
        return None if cpu is None and memory is None else MidValues(cpu or 0, memory or 0)

    @property
    def edited(self) -> bool:
        return self.mark is not None and self.fields != fields_of(self.mark.values)

    @property
    def taken_before(self) -> bool:
        return self.mark is not None and self.mark.took_over

    @property
    def held_by_koordinator(self) -> bool:
        metadata = self.node.metadata
        if all(entry.manager != KOORDINATOR for entry in metadata.managed_fields):
            return False
        # Writing the value that a field already has leaves its owner as it was, so a take-over may not show.
        taken = fields_of(self.mark.values) if self.mark and self.mark.took_over else {}
        return any(
            KOORDINATOR in metadata.managers_of("status", *field) and value != taken.get(field)
            for field, value in self.fields.items()
        )

    def other_stack(self, stack: str) -> str | None:
        return self.mark.stack if self.mark and self.mark.stack != stack else None


def fields_of(values: MidValues | None) -> Fields:
    return dict(zip(_FIELDS, (values.cpu, values.memory) * len(MAPS), strict=True)) if values else {}
