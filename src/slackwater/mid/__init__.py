"""The Mid planner: how much of each node's predicted slack to advertise. No I/O and no clock."""

from typing import Any

from slackwater.kube.leases import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS
from slackwater.mid.explanation import explain_mid
from slackwater.mid.marks import MID_CPU, MID_MEMORY, MidValues
from slackwater.mid.metrics import NODE_METRICS
from slackwater.mid.planner import plan_mid
from slackwater.mid.results import MidGoal, MidPlan, MidWrite
from slackwater.mid.retreat import withdrawals

KINDS: tuple[Kind[Any], ...] = (NODES, PODS, NODE_METRICS, LEASES)

__all__ = [
    "KINDS",
    "MID_CPU",
    "MID_MEMORY",
    "NODE_METRICS",
    "MidGoal",
    "MidPlan",
    "MidValues",
    "MidWrite",
    "explain_mid",
    "plan_mid",
    "withdrawals",
]
