"""What the Mid planner returns."""

from datetime import datetime

import msgspec

from slackwater.changes import Change, Refusal
from slackwater.kube.quantity import Amounts
from slackwater.mid.marks import MidMark, MidValues


class MidWrite(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    node: str
    mark: MidMark | None = None
    """The mark to leave, which holds the values to publish. Without one, everything of ours is removed."""


class MidGoal(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    stack: str = ""
    nodes: dict[str, MidValues] = {}
    """The nodes whose values are this stack's to keep."""
    pending: tuple[MidWrite, ...] = ()


class MidPlan(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    nodes: dict[str, MidValues | None]
    """What each node will advertise, whoever writes it."""
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]
    refusals: dict[str, Refusal] = {}
    """The nodes whose Mid values are someone else's."""
    removed: bool
    """Git no longer declares the settings, so the plan takes away what this stack wrote."""
    stale_since: dict[str, datetime]
    """For each withdrawal that an old NodeMetric causes, when it became due."""
    is_reclaim_only: bool = msgspec.field(name="isRetreat", default=False)
    """It only withdraws. So no rule judges it, and it is written even where Mid is only observed."""
    goal: MidGoal

    def amounts(self) -> dict[str, Amounts]:
        return {node: values.amounts() if values else {} for node, values in self.nodes.items()}
