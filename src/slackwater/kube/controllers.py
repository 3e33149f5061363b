"""The table of the controllers that Slackwater reads, and what a rollout of each may do to its pods."""

from collections.abc import Callable
from typing import Any, NamedTuple

from slackwater.kube.objects import Kind
from slackwater.kube.workloads import (
    DEPLOYMENTS,
    PROGRESS_DEADLINE,
    REPLICA_SETS,
    STATEFUL_SETS,
    Deployment,
    Replicated,
)

Controller = Deployment | Replicated

# Kubernetes reads the largest 32-bit integer as "no deadline", and a drain must have one.
_NO_DEADLINE = 2**31 - 1


class Rollout(NamedTuple):
    """The defaults are for a controller that is not in the table: one pod at a time, while the rest are ready."""

    max_unavailable: int = 1
    max_surge: int = 0
    min_ready_seconds: int = 0
    progress_deadline: int = PROGRESS_DEADLINE
    """The seconds that a replacement gets to become ready."""
    needs_the_rest: bool = True
    """No pod goes while another is unavailable, whatever `max_unavailable` says."""


def _of_deployment(deployment: Deployment) -> Rollout:
    spec = deployment.spec
    max_unavailable = 1
    max_surge = 0
    if spec.strategy.type == "RollingUpdate":
        settings = spec.strategy.rolling_update
        max_surge = _scaled(settings.max_surge, spec.replicas, round_up=True)
        # As in Kubernetes, a rollout must be able to move when both come to zero.
        max_unavailable = _scaled(settings.max_unavailable, spec.replicas) or int(not max_surge)
    has_deadline = spec.progress_deadline_seconds < _NO_DEADLINE
    return Rollout(
        # A strategy may allow a moment with no pod at all. A loan is not worth that.
        max_unavailable=min(max_unavailable, max(spec.replicas - 1, 0)),
        max_surge=max_surge,
        min_ready_seconds=spec.min_ready_seconds,
        progress_deadline=spec.progress_deadline_seconds if has_deadline else PROGRESS_DEADLINE,
        needs_the_rest=False,
    )


def _of_stateful_set(stateful_set: Replicated) -> Rollout:
    spec = stateful_set.spec
    allowed = _scaled(spec.update_strategy.rolling_update.max_unavailable, spec.replicas)
    return Rollout(max_unavailable=max(min(allowed, spec.replicas - 1), 1), min_ready_seconds=spec.min_ready_seconds)


def _of_replica_set(replica_set: Replicated) -> Rollout:
    """Whatever rolls it out, a ReplicaSet's pods have no identity, so one more can run for a while."""
    return Rollout(max_surge=1, min_ready_seconds=replica_set.spec.min_ready_seconds)


def _scaled(amount: int | str, replicas: int, *, round_up: bool = False) -> int:
    """Resolve a count or a percentage."""
    if isinstance(amount, int):
        return amount
    percent = amount.removesuffix("%")
    hundredths = int(percent) * replicas if percent.isdecimal() else 0
    return -(-hundredths // 100) if round_up else hundredths // 100


class ControllerKind(NamedTuple):
    kind: Kind[Any]
    rollout: Callable[[Any], Rollout]


CONTROLLER_KINDS = {
    DEPLOYMENTS.name: ControllerKind(DEPLOYMENTS, _of_deployment),
    REPLICA_SETS.name: ControllerKind(REPLICA_SETS, _of_replica_set),
    STATEFUL_SETS.name: ControllerKind(STATEFUL_SETS, _of_stateful_set),
}
