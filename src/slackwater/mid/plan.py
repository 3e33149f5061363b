"""What the Mid planner returns."""

from datetime import datetime

import msgspec

from slackwater.changes import Change, Refusal
from slackwater.kube.quantity import Amounts
from slackwater.mid.marks import MidMark, MidValues
from slackwater.mid.shortage import Shortage
from slackwater.value import Value


class MidWrite(Value, omit_defaults=True):
    node: str
    mark: MidMark | None = None  # Holds the values to publish. None removes both the values and the mark.


class MidGoal(Value):
    stack: str = ""
    nodes: dict[str, MidValues] = {}  # The nodes whose values this stack owns.
    pending: tuple[MidWrite, ...] = ()


class MidPlan(Value):
    nodes: dict[str, MidValues | None]  # What each node will advertise, whoever writes it.
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]
    refusals: dict[str, Refusal] = {}  # The nodes whose Mid values have another owner.
    removed: bool  # Git no longer declares the settings, so the plan removes what this stack wrote.
    stale_since: dict[str, datetime]  # When each withdrawal became due, where that is known.
    is_reclaim_only: bool = msgspec.field(name="isRetreat", default=False)
    """The plan only withdraws, so policy does not check it, and it is applied even under observeOnly."""
    goal: MidGoal
    shortages: dict[str, Shortage] = {}
    """The nodes from which `watch` is to evict Mid pods. No apply does that."""
    cuts: dict[str, MidWrite] = {}
    """For those nodes, the lower values that keep a victim's replacement from landing there again."""
    unmeasured: tuple[str, ...] = ()
    """The Ready nodes for which Prometheus gives no offer."""

    def amounts(self) -> dict[str, Amounts]:
        return {node: values.amounts() if values else {} for node, values in self.nodes.items()}
