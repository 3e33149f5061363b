"""Moves a drain's pods in waves, as fast as each workload's rollout would and in the order that was simulated."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.client import ClusterError
from slackwater.kube.api.clock import Clock
from slackwater.kube.api.read import concurrently
from slackwater.kube.controllers import CONTROLLER_KINDS
from slackwater.kube.owners import Workload
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.surges import controller_of, is_surged, replica_set_of
from slackwater.text import grouped
from slackwater.tide.drain_check import Eviction
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import Moved
from slackwater.tide.replacements import Replacement
from slackwater.writers.eviction import POD_GONE, affects_only_this_pod, evict
from slackwater.writers.fences import Fences
from slackwater.writers.surges import surge

# A StatefulSet replaces a pod only once it has stopped. After this, later waves go ahead, and leave room for it.
_SECONDS_TO_BIND = 5.0
_SECONDS_TO_RETRY = 2.0
# A PodDisruptionBudget's status tells when to ask again, but is not the only cause of a 429.
_SECONDS_TO_RETRY_A_CLOSED_BUDGET = 15.0


class Refusal(NamedTuple):
    cause: str
    at: float
    is_final: bool = False
    """Asking again would not help."""


@dataclass(frozen=True, kw_only=True)
class Round:
    """What one round of a drain has found."""

    disruptions: Disruptions
    replacements: Mapping[str, Replacement]
    """By workload, for each that any of the cluster's drains has moved."""
    evictions: Sequence[Eviction]
    """The pods that are still to be moved."""
    surged: Sequence[Pod]
    """The pods on the drain's nodes that wait for their replacements."""

    def workload(self, pod: Pod) -> str:
        return str(self.disruptions.owners.name_of(pod))


class Wave(NamedTuple):
    replaced: list[Pod]
    """Surged pods to evict."""
    handed_over: list[tuple[Pod, Pod]]
    """Surged pods, each with the replacement that is to control it."""
    moves: list[Eviction]

    def __bool__(self) -> bool:
        return bool(self.replaced or self.handed_over or self.moves)


class Waves:
    def __init__(self, cache: ClusterCache, fences: Fences, clock: Clock, *, stack: str, deadline: float) -> None:
        self.refusals: dict[str, Refusal] = {}
        """By the pod's UID."""
        self.surged: dict[str, Pod] = {}
        """By UID, each pod that this run may have surged."""
        self._cache = cache
        self._fences = fences
        self._clock = clock
        self._stack = stack
        self._deadline = deadline
        self._last_wave = clock.monotonic()
        self._last_moved: set[str] = set()
        self._dry_run_done: set[str] = set()
        self._unseen: list[tuple[Pod, bool]] = []

    def has_seen_its_writes(self) -> bool:
        """Whether the cache shows each eviction and surge. Until then it would count those pods as available."""
        pods = self._cache.informer(PODS).objects
        self._unseen = [(pod, evicted) for pod, evicted in self._unseen if not _shows(pods.get(pod.key), pod, evicted)]
        return not self._unseen

    def choose(self, found: Round) -> Wave:
        replaced: list[Pod] = []
        for pod in found.surged:
            workload = found.disruptions.owners.of(pod)
            is_ready = found.disruptions.is_replaced(pod, after=replaced) and not workload.is_settling
            if is_ready and self._may_try(pod, found):
                replaced.append(pod)
        waiting = [pod for pod in found.surged if pod not in replaced]
        return Wave(replaced, list(self._hand_overs(waiting, found)), self._next_moves(found))

    def send(self, wave: Wave, found: Round, *, may_go_on: Callable[[str], bool]) -> bool:
        """Return whether any pod was evicted or surged."""
        client = self._cache.client
        if not self._may_surge(found):
            return False
        for pod, replacement in wave.handed_over:
            if controller := found.disruptions.surge_controller(pod, replacement=replacement):
                self._try(partial(surge, client, controller=controller, stack=self._stack), pod, found, is_surge=True)
        recorded = dict(self._fences.moved)
        self._record([move for move in wave.moves if not self._was_refused(move)], found)
        written: list[Pod] = []
        refused: set[str] = set()
        moves = {move.pod.key: move for move in wave.moves}
        for pod in [*wave.replaced, *(move.pod for move in wave.moves)]:
            workload = found.disruptions.owners.of(pod)
            if str(workload.name) in refused or not may_go_on(pod.spec.node_name):
                continue
            if not self._is_unchanged(workload, written):
                continue
            if self._move(pod, moves.get(pod.key), found):
                written.append(pod)
            else:
                # The pod may be going all the same, so no other of its workload goes in its place.
                refused.add(str(workload.name))
        tried = {pod.spec.node_name for pod in written} | {move.node for move in wave.moves if self._was_refused(move)}
        self._fences.restore({move.node: recorded.get(move.node, {}) for move in wave.moves if move.node not in tried})
        if wave.moves:
            self._last_wave = self._clock.monotonic()
            self._last_moved = {found.workload(move.pod) for move in wave.moves if move.pod in written}
        return bool(written)

    def _may_surge(self, found: Round) -> bool:
        """Try each workload's surge as a dry run first, so that no node is half drained before a refusal shows."""
        untried = {found.workload(move.pod): move.pod for move in found.evictions if move.place}
        untried = {workload: pod for workload, pod in untried.items() if workload not in self._dry_run_done}
        self._dry_run_done.update(untried)
        surging = [pod for pod in untried.values() if found.disruptions.surges(pod)]

        def dry_run(pod: Pod) -> None:
            controller = found.disruptions.surge_controller(pod)
            assert controller, "a pod that surges has one"
            try:
                surge(self._cache.client, pod, controller=controller, stack=self._stack, dry_run=True)
            except ClusterError as error:
                if error.status == HTTPStatus.FORBIDDEN or error.is_denied_by_admission:
                    cause = _describe_refusal(pod, error, found.disruptions, is_surge=True)
                    self.refusals[pod.metadata.uid] = Refusal(cause, self._clock.monotonic(), is_final=True)

        concurrently(dry_run, surging)
        return not any(pod.metadata.uid in self.refusals for pod in surging)

    def _next_moves(self, found: Round) -> list[Eviction]:
        """A wave is one workload's pods, or several workloads' where the drain would otherwise take too long."""
        since_last = self._clock.monotonic() - self._last_wave
        if any(replacement.refused for replacement in found.replacements.values()):
            return []
        # Whatever keeps one replacement from being made may do so to the next.
        if any(found.replacements[name].is_unmade for name in found.replacements.keys() & self._fences.workloads):
            return []
        last = (found.replacements[name] for name in self._last_moved & found.replacements.keys())
        if since_last < _SECONDS_TO_BIND and not all(replacement.is_bound for replacement in last):
            return []
        blocked = self._nodes_not_to_begin(found)
        in_doubt = self._nodes_in_doubt(found)
        moves = (move for move in found.evictions if move.place or move.node not in in_doubt)
        workloads = grouped((found.workload(move.pod), move) for move in moves if move.node not in blocked)
        # Half of the time is kept for budgets to open and replacements to start.
        waves_left = (self._deadline - self._clock.monotonic()) / 2 / max(since_last, 0.001)
        quota = math.ceil(len(workloads) / max(waves_left, 1))
        chosen: list[list[Eviction]] = []
        for evictions in workloads.values():
            if len(chosen) < quota and (allowed := self._allowed(evictions, found)):
                chosen.append(allowed)
        return [move for moves in chosen for move in moves]

    def _nodes_not_to_begin(self, found: Round) -> Collection[str]:
        """A node loses no first pod while another of its pods is kept by something that the drain has not caused."""
        untouched = (move for move in found.evictions if move.place and not self._fences.moved.get(move.node))
        unmoved = (move for move in untouched if found.workload(move.pod) not in found.replacements)
        return {move.node for move in unmoved if found.disruptions.obstacle(move.pod)}

    def _nodes_in_doubt(self, found: Round) -> Collection[str]:
        """Where online pods have yet to be replaced, the loan may still fail. Batch work there would end in vain."""
        undone = {name for name, replacement in found.replacements.items() if not replacement.is_done}
        nodes = {node for node, records in self._fences.moved.items() if records.keys() & undone}
        nodes.update(move.node for move in found.evictions if move.place)
        return nodes.union(pod.spec.node_name for pod in found.surged)

    def _allowed(self, evictions: Sequence[Eviction], found: Round) -> list[Eviction]:
        """Those of one workload's pods that may go together now. A pod that was refused goes first."""
        disruptions = found.disruptions
        allowed: list[Eviction] = []
        for move in sorted(evictions, key=self._was_refused, reverse=True):
            if not self._may_try(move.pod, found):
                break
            if move.place is None:
                allowed.append(move)
            elif disruptions.owners.of(move.pod).is_settling:
                break
            elif not disruptions.obstacle(move.pod, after=[earlier.pod for earlier in allowed]):
                allowed.append(move)
        return allowed

    def _hand_overs(self, surged: Sequence[Pod], found: Round) -> Iterator[tuple[Pod, Pod]]:
        """Pair each surged pod with a starting pod of its ReplicaSet, where a pod may control it."""
        taken = {owner.uid for pod in found.surged for owner in pod.metadata.owner_references}
        for pod in surged:
            starting = found.disruptions.owners.of(pod).starting(self._clock.now())
            siblings = [other for other in starting if other.metadata.controller == replica_set_of(pod)]
            controller = pod.metadata.controller
            if controller is None or any(other.metadata.uid == controller.uid for other in siblings):
                continue
            free = next((other for other in siblings if other.metadata.uid not in taken), None)
            wanted = found.disruptions.surge_controller(pod, replacement=free) if free else None
            if free and wanted and wanted.uid == free.metadata.uid and self._may_try(pod, found):
                taken.add(wanted.uid)
                yield pod, free

    def _was_refused(self, move: Eviction) -> bool:
        return move.pod.metadata.uid in self.refusals

    def _may_try(self, pod: Pod, found: Round) -> bool:
        refusal = self.refusals.get(pod.metadata.uid)
        if refusal is None:
            return True
        waited = self._clock.monotonic() - refusal.at
        budgets = found.disruptions.budgets(pod)
        if any(budget.status.disruptions_allowed <= 0 for budget in budgets):
            return waited >= _SECONDS_TO_RETRY_A_CLOSED_BUDGET
        return waited >= (_SECONDS_TO_RETRY / 4 if budgets else _SECONDS_TO_RETRY)

    def _record(self, moves: Sequence[Eviction], found: Round) -> None:
        now = self._clock.now()
        records: dict[str, dict[str, Moved]] = {}
        for move in moves:
            workload = found.disruptions.owners.of(move.pod)
            seconds = workload.rollout.progress_deadline + workload.rollout.min_ready_seconds
            controller = controller_of(move.pod)
            # Only a ReplicaSet makes the replacement before the evicted pod has stopped.
            if controller and controller.kind != "ReplicaSet":
                seconds += move.pod.spec.termination_grace_period_seconds
            records.setdefault(move.node, {})[str(workload.name)] = Moved(
                # Nothing waits for an offline pod's replacement.
                replicas=workload.available(now) - len(workload.surged) if move.place else 0,
                deadline=now + timedelta(seconds=seconds),
                failures=found.disruptions.count_failures(str(workload.name)),
            )
        self._fences.record(records)

    def _is_unchanged(self, workload: Workload, written: Collection[Pod]) -> bool:
        """Whether the workload is still as the round saw it. That was seconds ago if the cluster is large or far."""
        pods = self._cache.informer(PODS).objects
        ours = {pod.metadata.uid for pod in written}
        for pod in workload.pods:
            current = pods.get(pod.key)
            serves = current is not None and current.ready and not current.metadata.deletion_timestamp
            if pod.ready and not serves and pod.metadata.uid not in ours:
                return False
        for controller in workload.controllers:
            informers = (self._cache.informer(row.kind) for row in CONTROLLER_KINDS.values())
            latest = (informer.objects.get(controller.key) for informer in informers)
            if not any(found and found.spec == controller.spec for found in latest):
                return False
        return True

    def _move(self, pod: Pod, move: Eviction | None, found: Round) -> bool:
        client = self._cache.client
        was_refused = pod.metadata.uid in self.refusals
        is_surge = move is not None and move.place is not None and found.disruptions.surges(pod)
        controller = found.disruptions.surge_controller(pod) if is_surge else None
        if controller:
            # Noted first, since a write that gets no answer may have been made.
            self.surged[pod.metadata.uid] = pod
        write = (
            partial(surge, client, controller=controller, stack=self._stack) if controller else partial(evict, client)
        )
        if not self._try(write, pod, found, is_surge=is_surge):
            return False
        if move and was_refused:
            self._record([move], found)  # its replacement's deadline starts only now
        return True

    def _try(self, write: Callable[[Pod], None], pod: Pod, found: Round, *, is_surge: bool) -> bool:
        """Return whether the write succeeded. A refusal of this one pod is noted, and the pod tried again later."""
        try:
            write(pod)
        except ClusterError as error:
            is_forbidden = is_surge and error.status == HTTPStatus.FORBIDDEN
            if not (is_forbidden or affects_only_this_pod(error)):
                raise
            if error.status not in POD_GONE:
                cause = _describe_refusal(pod, error, found.disruptions, is_surge=is_surge)
                is_final = is_forbidden and not is_surged(pod)
                self.refusals[pod.metadata.uid] = Refusal(cause, self._clock.monotonic(), is_final)
            return False
        self.refusals.pop(pod.metadata.uid, None)
        self._unseen.append((pod, not is_surge))
        return True


def _shows(current: Pod | None, written: Pod, was_evicted: bool) -> bool:
    if current is None or current.metadata.uid != written.metadata.uid or current.metadata.deletion_timestamp:
        return True
    # A surge names the version that it was made from, so any later version comes after it.
    return not was_evicted and current.metadata.resource_version != written.metadata.resource_version


def _describe_refusal(pod: Pod, error: ClusterError, disruptions: Disruptions, *, is_surge: bool) -> str:
    if is_surge:
        return f"{pod.key} cannot be patched, so its replacement cannot start first: {error.cause}"
    budgets = disruptions.budgets(pod)
    if budgets and error.status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"the PodDisruptionBudget {budgets[0].key} does not allow the eviction of {pod.key}"
    return f"the eviction of {pod.key} is refused: {error.cause}"
