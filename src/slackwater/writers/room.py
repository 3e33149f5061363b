"""Moves online pods off a node that stays online, for a waiting pod that can use no other.

The node's room fence keeps the replacements, and any other pod, out of the room that comes free.
"""

import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.client import ClusterError
from slackwater.kube.controllers import CONTROLLER_KINDS
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.text import listed
from slackwater.tide.drain_check import recheck_room
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import MARK, Moved, NodeRoleMark, has_room_fence
from slackwater.tide.model.node_patch import NodePatch
from slackwater.tide.model.plan import RolesGoal, Step
from slackwater.tide.model.pods import may_be_demand
from slackwater.tide.planner import TIDE_KINDS
from slackwater.writers.admissions import await_admitted, open_to_all
from slackwater.writers.eviction import POD_GONE, affects_only_this_pod, evict
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import NodeEvent, Reporter, record_events
from slackwater.writers.surges import surge

# A replacement that takes longer is left to the next run.
_SECONDS_TO_WAIT_FOR_A_START = 30
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_RETRY_A_BUDGET = 5
_DECIDING_KINDS: tuple[Kind[Any], ...] = (PODS, BUDGETS, *(row.kind for row in CONTROLLER_KINDS.values()))


def make_room(
    cache: ClusterCache, goal: RolesGoal, reporter: Reporter, *, admitted: Sequence[Step], is_watched: bool
) -> None:
    """`admitted` are the steps whose waiting pods can pass a fence."""
    steps = {step.node: step for step in goal.pending if step.makes_room}
    if not steps or reporter.cancelled.is_set():
        return
    client = cache.client
    state = cache.read(TIDE_KINDS)
    now = datetime.now(UTC)
    victims = recheck_room(state, goal, now=now)
    if later := sorted(steps.keys() - victims.keys()):
        reporter.warn(
            f"no pod is evicted from {listed(later)} in this run: their places are not free yet, or no pod waits"
        )

    def mark_attempt(node: Node) -> NodePatch | None:
        if not (mark := NodeRoleMark.read(node)):
            return None
        is_fenced = steps[node.name] in admitted
        # To finish the surges of a pod that no longer waits is no attempt for the pods that wait now.
        if not is_fenced and all(map(is_surged, victims[node.name].pods)):
            return NodePatch(labels={}, annotations={}, remove_taints=(), add_taints=())
        encoded = replace(mark, made_room_at=now).encode()
        patch = NodePatch(labels={}, annotations={MARK: encoded}, remove_taints=(), add_taints=())
        return patch.with_room_fence(node) if is_fenced else patch

    # The mark comes first, so that no failure leads to a second round of evictions for the same pod.
    marked = patch_nodes(client, list(victims), mark_attempt).written
    record_events(client, (NodeEvent(node, "MadeRoom", steps[name].reason) for name, node in marked.items()), reporter)
    unplaced = {node for node in marked if victims[node].surge_first}
    mover = _Mover(cache, goal, reporter, state, fenced={step.node for step in admitted}, unplaced=unplaced)
    mover.move([pod for node in marked for pod in victims[node].pods])

    # While a node's fence stands, a later run can carry on.
    open_to_all(client, mover.given_up)
    unfinished = {pod.spec.node_name for pod in mover.left}
    freed = [step for step in admitted if step.node in marked.keys() - unfinished - mover.given_up]
    if freed and not is_watched:
        grace = max(pod.spec.termination_grace_period_seconds for step in freed for pod in victims[step.node].pods)
        if await_admitted(client, freed, reporter, seconds=grace):
            open_to_all(client, [step.node for step in freed])


class _Outcome(Enum):
    DONE = auto()
    POSTPONED = auto()
    REFUSED = auto()


class _Mover:
    """Moves pods as fast as their workloads' rollouts would, for as long as an online pod waits."""

    def __init__(
        self,
        cache: ClusterCache,
        goal: RolesGoal,
        reporter: Reporter,
        state: ClusterState,
        *,
        fenced: Collection[str],
        unplaced: Collection[str],
    ) -> None:
        """The pods of the `unplaced` nodes are surged, since their replacements have to wait for a reclaim."""
        self._fenced = fenced
        self._unplaced = unplaced
        self._cache = cache
        self._client = cache.client
        self._goal = goal
        self._reporter = reporter
        self._state = state
        self.left: list[Pod] = []
        """The victims that have yet to be evicted."""
        self.given_up: set[str] = set()
        """The nodes with a victim that could not be moved."""
        self._begun: set[str] = set()
        """The nodes from which this run has moved a pod, or has found one surged."""
        self._moved_at = time.monotonic()
        self._surged: set[str] = set()
        self._moved: dict[str, Moved] = {}
        self._retry_at: dict[str, float] = {}
        """By PodDisruptionBudget, when to ask again after it has refused an eviction."""

    def move(self, victims: Sequence[Pod]) -> None:
        began = time.monotonic()
        timeout = self._goal.pool.rails.at(datetime.now(UTC)).drain_timeout
        self.left = list(victims)
        self._begun = {pod.spec.node_name for pod in victims if is_surged(pod)}
        self._send_wave()
        while self.left and not self._reporter.cancelled.wait(_SECONDS_BETWEEN_LOOKS):
            is_waiting_for_a_start = time.monotonic() - self._moved_at > _SECONDS_TO_WAIT_FOR_A_START
            if is_waiting_for_a_start or time.monotonic() - began > timeout:
                break
            # Looking costs no request. Only a write needs the cache to be proven current.
            self._look()
            if self._wave(self._disruptions()):
                self._cache.confirm(_DECIDING_KINDS, since=time.monotonic())
                self._look()
                self._send_wave()
        self.given_up.update({pod.spec.node_name for pod in self.left} - self._begun)
        if later := [pod.key for pod in self.left if pod.spec.node_name not in self.given_up]:
            self._reporter.warn(f"a later run moves {listed(later)}, once the replacements are ready")
        if unmoved := [pod.key for pod in self.left if pod.key not in later]:
            self._reporter.warn(f"{listed(unmoved)} not moved, as their workloads could not spare them in time")

    def _look(self) -> None:
        """Read the victims' namespaces from the cache, and drop the victims that need no longer go."""
        namespaces = {pod.metadata.namespace for pod in self.left}
        objects = self._cache.objects(_DECIDING_KINDS)
        has_demand = any(map(may_be_demand, objects[PODS]))
        near = {kind: [item for item in objects[kind] if item.metadata.namespace in namespaces] for kind in objects}
        self._state = self._state.replacing(near)
        uids = {pod.metadata.uid for pod in self.left}
        running = (pod for pod in self._state.pods if pod.metadata.uid in uids and not pod.metadata.deletion_timestamp)
        # A pause takes a fence off, and so does the watcher once the pod that it was for has gone.
        nodes = filter(None, map(self._cache.informer(NODES).objects.get, self._fenced))
        opened = {node.name for node in nodes if not has_room_fence(node)}
        self.left = [
            pod for pod in running if self._is_surged(pod) or (has_demand and pod.spec.node_name not in opened)
        ]

    def _is_surged(self, pod: Pod) -> bool:
        return is_surged(pod) or pod.metadata.uid in self._surged

    def _disruptions(self) -> Disruptions:
        return Disruptions(self._state, now=datetime.now(UTC), unfenced=self._moved)

    def _wave(self, disruptions: Disruptions) -> list[Pod]:
        """Choose the victims that may be surged or evicted together now."""
        wave: list[Pod] = []
        for pod in self.left:
            workload = disruptions.owners.of(pod)
            if is_surged(pod):
                may_go = disruptions.is_replaced(pod, after=list(filter(is_surged, wave)))
            elif workload.is_rolling_out or pod.metadata.uid in self._surged:
                may_go = False
            else:
                may_go = not disruptions.obstacle(pod, after=wave, surging=self._surges(pod, disruptions))
            if may_go and not workload.is_settling and self._is_within_budget(pod, disruptions, after=wave):
                wave.append(pod)
        return wave

    def _surges(self, pod: Pod, disruptions: Disruptions) -> bool:
        """Whether the next write to the pod is its surge, and not its eviction."""
        return not is_surged(pod) and (disruptions.needs_surge(pod) or pod.spec.node_name in self._unplaced)

    def _is_within_budget(self, pod: Pod, disruptions: Disruptions, *, after: Sequence[Pod]) -> bool:
        if self._surges(pod, disruptions):
            return True
        evicted = [earlier for earlier in after if not self._surges(earlier, disruptions)]
        for budget in disruptions.budgets(pod):
            is_used_up = sum(map(budget.covers, evicted)) >= budget.status.disruptions_allowed
            if is_used_up or time.monotonic() < self._retry_at.get(budget.key, 0):
                return False
        return True

    def _send_wave(self) -> None:
        """A refusal ends the attempt for that pod's workload, unless it is a PodDisruptionBudget's."""
        now = datetime.now(UTC)
        disruptions = self._disruptions()
        for pod in self._wave(disruptions):
            if pod not in self.left:
                continue
            workload = disruptions.owners.of(pod)
            surging = self._surges(pod, disruptions)
            self._moved.setdefault(str(workload.name), Moved(replicas=workload.available(now), deadline=now))
            outcome = self._write(pod, disruptions, now, surging=surging)
            if outcome is _Outcome.POSTPONED:
                continue
            if outcome is _Outcome.REFUSED:
                refused = [other for other in self.left if disruptions.owners.of(other) is workload]
                self.given_up.update(other.spec.node_name for other in refused)
                self.left = [other for other in self.left if other not in refused]
                continue
            self._begun.add(pod.spec.node_name)
            self._moved_at = time.monotonic()
            if not surging:
                self.left.remove(pod)

    def _write(self, pod: Pod, disruptions: Disruptions, now: datetime, *, surging: bool) -> _Outcome:
        try:
            if not surging:
                evict(self._client, pod)
            elif controller := disruptions.surge_controller(pod):
                rollout = disruptions.owners.of(pod).rollout
                until = now + timedelta(seconds=rollout.progress_deadline + rollout.min_ready_seconds)
                surge(self._client, pod, controller=controller, stack=self._goal.stack, makes_room_until=until)
                self._surged.add(pod.metadata.uid)
        except ClusterError as error:
            if not affects_only_this_pod(error):
                raise
            if error.status in POD_GONE:
                return _Outcome.POSTPONED  # the next look drops it, or finds its new version
            budgets = disruptions.budgets(pod)
            if budgets and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                self._retry_at[budgets[0].key] = time.monotonic() + _SECONDS_TO_RETRY_A_BUDGET
                return _Outcome.POSTPONED
            self._reporter.warn(f"the eviction of {pod.key} is refused: {error.cause}")
            return _Outcome.REFUSED
        return _Outcome.DONE
