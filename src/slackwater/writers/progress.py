"""Progress messages and cancellation for slow writers, and the Events that `kubectl describe node` shows."""

import threading
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.read import concurrently
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import FIELD_MANAGER, Kind, Object
from slackwater.tide.model.plan import Action, RolesGoal, Step

EVENTS = Kind(api_version="v1", name="Event", plural="events", view=Object)
EVENT_NAMESPACE = "default"
"""Holds the Events of objects that have no namespace."""
_LONGEST_MESSAGE = 1024
_REASONS = {
    Action.DRAIN: "Lent",
    Action.RECLAIM: "Reclaimed",
    Action.RELEASE: "Released",
    Action.UNFENCE: "LoanGivenUp",
}


class Reporter(Protocol):
    @property
    def cancelled(self) -> threading.Event: ...

    def progress(self, message: str) -> None:
        """What is happening now. The next message replaces it."""

    def warn(self, message: str) -> None:
        """What was planned and not done."""


class NodeEvent(NamedTuple):
    node: Node
    reason: str
    message: str
    type: str = "Normal"


Recorder = Callable[[Iterable[NodeEvent]], None]


def move_event(node: Node, step: Step, goal: RolesGoal) -> NodeEvent:
    role, reason = goal.roles.get(step.node), _REASONS.get(step.action, "RoleChanged")
    move = f"{step.role or 'outside the pool'} -> {role or 'outside the pool'}"
    return NodeEvent(node, reason, f"Pool {goal.pool.name} of the stack {goal.stack}: {move}: {step.reason}")


def event_body(event: NodeEvent) -> dict[str, object]:
    node, now = event.node.metadata, datetime.now(UTC).replace(microsecond=0)
    return {
        "metadata": {"name": f"{node.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": NODES.api_version, "kind": NODES.name, "name": node.name, "uid": node.uid},
        "type": event.type,
        "reason": event.reason,
        "message": event.message[:_LONGEST_MESSAGE],
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def record_events(client: Client, events: Iterable[NodeEvent], reporter: Reporter) -> None:
    """A failure is only a warning, since the nodes have already been written."""
    try:
        concurrently(lambda event: client.create(EVENTS.path(namespace=EVENT_NAMESPACE), event_body(event)), events)
    except ClusterError as error:
        reporter.warn(f"an Event could not be recorded: {error.cause}")
