"""Moves online pods off a node that stays online, for a waiting pod that can use no other.

No fence is needed: the replacements are scheduled while the pods that leave still hold their room.
"""

import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.read import read_state
from slackwater.kube.controllers import CONTROLLER_KINDS
from slackwater.kube.nodes import Node
from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.text import listed
from slackwater.tide.drain_check import recheck_room
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import MARK, Moved, NodeRoleMark
from slackwater.tide.model.node_patch import NodePatch
from slackwater.tide.model.plan import RolesGoal
from slackwater.tide.model.pods import UNBOUND_PODS, may_be_demand
from slackwater.tide.planner import TIDE_KINDS
from slackwater.writers.eviction import POD_GONE, affects_only_this_pod, evict
from slackwater.writers.fences import TIME_FOR_THE_NEXT_RUN
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import NodeEvent, Reporter, record_events
from slackwater.writers.surges import surge

# A replacement that takes longer is left to the next run.
_SECONDS_TO_WAIT_FOR_A_START = 30
_SECONDS_BETWEEN_LOOKS = 1


def make_room(client: Client, goal: RolesGoal, reporter: Reporter) -> None:
    steps = {step.node: step for step in goal.pending if step.makes_room}
    if not steps or reporter.cancelled.is_set():
        return
    now = datetime.now(UTC)
    state = read_state(client, TIDE_KINDS)
    victims = recheck_room(state, goal, now=now)
    if later := sorted(steps.keys() - victims.keys()):
        reporter.warn(
            f"no pod is evicted from {listed(later)} in this run: their places are not free yet, or no pod waits"
        )

    def mark_attempt(node: Node) -> NodePatch | None:
        if not (mark := NodeRoleMark.read(node)):
            return None
        encoded = replace(mark, made_room_at=now).encode()
        return NodePatch(labels={}, annotations={MARK: encoded}, remove_taints=(), add_taints=())

    # The mark comes first, so that no failure leads to a second round of evictions for the same pod.
    marked = patch_nodes(client, list(victims), mark_attempt).written
    record_events(client, (NodeEvent(node, "MadeRoom", steps[name].reason) for name, node in marked.items()), reporter)
    _Mover(client, goal, reporter, state).move([pod for node in marked for pod in victims[node]])


class _Mover:
    """Moves pods as fast as their workloads' rollouts would, for as long as an online pod waits."""

    def __init__(self, client: Client, goal: RolesGoal, reporter: Reporter, state: ClusterState) -> None:
        self._client = client
        self._goal = goal
        self._reporter = reporter
        self._state = state
        self._moved: dict[str, Moved] = {}
        self._failed: set[str] = set()

    def move(self, victims: Sequence[Pod]) -> None:
        began = time.monotonic()
        timeout = self._goal.pool.rails.at(datetime.now(UTC)).drain_timeout
        left = self._move_next(victims)
        while left and not self._reporter.cancelled.wait(_SECONDS_BETWEEN_LOOKS):
            patience = _SECONDS_TO_WAIT_FOR_A_START if all(map(is_surged, left)) else timeout
            if time.monotonic() - began > patience:
                break
            left = self._move_next(self._read_again(left))
        if surged := [pod.key for pod in left if is_surged(pod)]:
            self._reporter.warn(f"a later run evicts {listed(surged)}, once their replacements are ready")
        if unmoved := [pod.key for pod in left if not is_surged(pod)]:
            self._reporter.warn(f"{listed(unmoved)} not moved, as their workloads could not spare them in time")

    def _read_again(self, victims: Sequence[Pod]) -> list[Pod]:
        """Return the victims that are still to go."""
        namespaces = {pod.metadata.namespace for pod in victims}
        kinds = (PODS, *(row.kind for row in CONTROLLER_KINDS.values()))
        self._state = self._state.replacing({kind: self._list(kind, namespaces) for kind in kinds})
        waits = any(map(may_be_demand, self._client.list(PODS, field_selector=UNBOUND_PODS)))
        uids = {pod.metadata.uid for pod in victims}
        running = (pod for pod in self._state.pods if pod.metadata.uid in uids and not pod.metadata.deletion_timestamp)
        return [pod for pod in running if waits or is_surged(pod)]

    def _list(self, kind: Kind[Any], namespaces: Collection[str]) -> list[Object]:
        return [found for namespace in namespaces for found in self._client.list(kind, namespace=namespace)]

    def _move_next(self, victims: Sequence[Pod]) -> list[Pod]:
        """Return the victims that have yet to be evicted. A refusal ends the attempt for that pod's workload."""
        now = datetime.now(UTC)
        disruptions = Disruptions(self._state, now=now, unfenced=self._moved)
        written: list[Pod] = []
        left: list[Pod] = []
        for pod in victims:
            workload = disruptions.owners.of(pod)
            name = str(workload.name)
            if name in self._failed:
                continue
            surging = disruptions.needs_surge(pod) and not is_surged(pod)
            if is_surged(pod):
                may_go = disruptions.is_replaced(pod, after=[other for other in written if is_surged(other)])
            else:
                may_go = not (workload.is_rolling_out or disruptions.obstacle(pod, after=written, surging=surging))
            if not may_go or workload.is_settling:
                left.append(pod)
                continue
            self._moved.setdefault(name, Moved(replicas=workload.available(now), deadline=now))
            if not self._write(pod, disruptions, now, surging=surging):
                self._failed.add(name)
            elif surging:
                left.append(pod)
            written.append(pod)
        return left

    def _write(self, pod: Pod, disruptions: Disruptions, now: datetime, *, surging: bool) -> bool:
        try:
            if not surging:
                evict(self._client, pod)
            elif controller := disruptions.surge_controller(pod):
                deadline = timedelta(seconds=disruptions.owners.of(pod).rollout.progress_deadline)
                until = now + deadline + TIME_FOR_THE_NEXT_RUN
                surge(self._client, pod, controller=controller, stack=self._goal.stack, makes_room_until=until)
        except ClusterError as error:
            if not affects_only_this_pod(error):
                raise
            if error.status in POD_GONE:
                return surging
            self._reporter.warn(f"the eviction of {pod.key} is refused: {error.cause}")
            return False
        return True
