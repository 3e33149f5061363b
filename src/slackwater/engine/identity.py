"""Tells whether a cluster is the one that the stack was applied to, for writes that do not go through Pulumi."""

import os
from collections.abc import Mapping
from typing import NamedTuple, Self

from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import NAMESPACES, cluster_id
from slackwater.kube.state import ClusterState
from slackwater.plan.reclaim_only import marked_stacks
from slackwater.text import grouped

ACCEPT = "SLACKWATER_ACCEPT_CLUSTERS"


class Pin(NamedTuple):
    cluster_id: str
    context: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split(" at ", 1))

    def __str__(self) -> str:
        return f"{self.cluster_id} at {self.context}"


def accepted_ids() -> list[str]:
    return os.environ.get(ACCEPT, "").replace(",", " ").split()


def recorded_ids(engine: Engine, stack: str) -> dict[str, set[str]] | None:
    """Return the IDs that Pulumi's state has for each cluster's name, or `None` if the state cannot be read."""
    try:
        deployment = engine.export_state(stack).get("deployment") or {}  # null before the first update
    except (SlackwaterError, OSError):
        return None
    resources = deployment.get("resources") or ()
    pins = {pin for each in resources for pin in each.get("outputs", {}).get("clusterIds", {}).items()}
    return {name: set(ids) for name, ids in grouped((name, Pin.parse(pin).cluster_id) for name, pin in pins).items()}


def require_own_cluster(name: str, state: ClusterState, recorded: Mapping[str, set[str]] | None, *, stack: str) -> None:
    """Apply Pulumi's own test. Without its state, only the stack's marks can show that the cluster is the right one."""
    advice = "so nothing is written there; check the kubeconfig, or run `slackwater reclaim --all`"
    kube_system = state.by_key(NAMESPACES).get("kube-system")
    if recorded is None or kube_system is None:
        if stack not in marked_stacks(state):
            raise SlackwaterError(f"cluster {name} has no mark of the stack {stack}, {advice}")
    elif name in recorded and (live := cluster_id(kube_system)) not in (*recorded[name], *accepted_ids()):
        raise SlackwaterError(
            f"cluster {name} was {min(recorded[name])}, and its context now leads to {live}, {advice}"
        )
