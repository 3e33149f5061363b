"""What a reclaim costs the offline work on a node."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from slackwater.declaration.sides import is_daemon
from slackwater.kube.pods import Pod
from slackwater.tide.pod_types import is_due, seconds_left
from slackwater.tide.protection import protection
from slackwater.tide.scene import Scene


class Loss(NamedTuple):
    """Losses compare in the order of these fields."""

    protected: int = 0
    """Pods."""
    priority: float = -math.inf
    """The highest."""
    work: float = 0
    """Each pod's share of the pool, times its age."""
    wait: float = 0
    """Seconds until the room is free."""
    nodes: int = 0


def loss_of(scene: Scene, node: int) -> Loss:
    rails, tenants, now = scene.draft_of[node].rails, scene.tenants[node], scene.now
    # The work of a pod that is terminating is lost already.
    running = [(shape, pod) for shape, pod in tenants.offline if not (shape.terminating or is_daemon(pod))]
    shares = (float(scene.weights[:, node] @ scene.census.requests[:, shape.index]) for shape, _ in running)
    ages = (max((now - (pod.status.start_time or now)).total_seconds(), 1) for _, pod in running)
    waits = (seconds_left(pod, now) for _, pod in (*tenants.offline, *tenants.stopping) if not is_daemon(pod))
    return Loss(
        protected=sum(protection(pod, rails, now) is not None for _, pod in running),
        priority=max((pod.spec.priority or 0 for _, pod in running), default=-math.inf),
        work=round(sum(share * age for share, age in zip(shares, ages, strict=True)), 9),
        wait=max((max(min(wait, rails.reclaim_grace), 1) for wait in waits), default=0),
        nodes=1,
    )


def together(losses: Iterable[Loss]) -> Loss:
    protected, priorities, work, waits, nodes = zip(Loss(), *losses, strict=True)
    return Loss(sum(protected), max(priorities), round(sum(work), 9), max(waits), sum(nodes))


def to_be_ended(scene: Scene, node: int) -> list[Pod]:
    """The offline pods that a reclaim deletes, or whose long grace period it may cut."""
    grace = scene.draft_of[node].rails.reclaim_grace
    pods = (pod for _, pod in scene.tenants[node].offline)
    return [pod for pod in pods if not (is_daemon(pod) or is_due(pod, scene.now, within=grace))]
