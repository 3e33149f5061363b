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
from slackwater.tide.model.roles import Role

EVENTS = Kind(api_version="v1", name="Event", plural="events", view=Object)
EVENT_NAMESPACE = "default"
"""Holds the Events of objects that have no namespace."""
_LONGEST_MESSAGE = 1024
_NO_ROLE = "outside the pool"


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
    # Taking a fence off writes no role, whichever one the goal has for the node.
    role = step.role if step.action is Action.UNFENCE else goal.roles.get(step.node)
    message = f"Pool {goal.pool.name} of the stack {goal.stack}: {_describe_move(step, role)}: {step.reason}"
    return NodeEvent(node, _event_reason(step, role), message)


def _describe_move(step: Step, role: Role | None) -> str:
    if step.action is Action.UNFENCE:
        return f"its drain ends, and it stays {role}" if role else "its drain ends"
    if role == step.role:
        return f"it stays {role or _NO_ROLE}"
    return f"{step.role or _NO_ROLE} -> {role or _NO_ROLE}"


def _event_reason(step: Step, role: Role | None) -> str:
    has_new_role = role != step.role
    match step.action:
        case Action.DRAIN:
            # A spare is drained and stays online, and a node that is lent already may be drained for its taint.
            return "Lent" if has_new_role and role and not role.serves_online else "Drained"
        case Action.WRITE:
            return "RoleChanged" if has_new_role else "Repaired"
        case Action.RECLAIM:
            return "Reclaimed"
        case Action.RELEASE:
            return "Released"
        case Action.UNFENCE:
            return "LoanGivenUp"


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
