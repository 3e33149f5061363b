"""Paces a drain's evictions, so that replacements reach the scheduler in the order that was checked."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import groupby

from msgspec.structs import replace

from slackwater.kube.budgets import BUDGETS
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.tide import Eviction
from slackwater.tide.surge import is_detached
from slackwater.writers.eviction import NO_LONGER_THAT_POD, detach, evict, is_about_the_pod, reattach
from slackwater.writers.replacements import Replacements

# A StatefulSet replaces a pod only once it has stopped. Later waves go ahead, leaving room for it.
_SECONDS_TO_BIND = 5.0
# Counted from when the evicted pod has gone, since its replacement may need its host port, volume or zone.
_SECONDS_UNSCHEDULABLE = 10.0


class Evictor:
    def __init__(self, client: Client, *, deadline: float) -> None:
        self.disturbed: set[str] = set()
        """The nodes that have lost a pod."""
        self._client, self._deadline = client, deadline
        self._replacements = Replacements()
        self._state = ClusterState({})
        self._refusals: dict[str, str] = {}
        self._refused_since: dict[str, float] = {}
        self._last_wave = time.monotonic()
        self._awaited: set[str] = set()
        self._detached: dict[str, Eviction] = {}
        """By UID, the pods that serve outside their ReplicaSets until their replacements are ready."""
        self._replaced_since: dict[str, float] = {}

    def observe(self, state: ClusterState) -> ClusterState:
        """Returns the state with the replacements that are still to come, and with detached pods as terminating."""
        self._state = state
        self._replacements.observe(state)
        debts, now = self._replacements.debts, time.monotonic()
        refused = (debt.evicted.metadata.uid for debt in debts if debt.is_refused and not debt.is_stopping)
        self._refused_since = {uid: self._refused_since.get(uid, now) for uid in refused}
        if self._detached:
            serving = {pod.metadata.uid for pod in state.pods if is_detached(pod)}
            self._detached = {uid: each for uid, each in self._detached.items() if uid in serving}
            replaced = self._detached.keys() - {debt.evicted.metadata.uid for debt in debts}
            self._replaced_since = {uid: self._replaced_since.get(uid, now) for uid in replaced}
            pods = (_as_terminating(pod) if pod.metadata.uid in self._detached else pod for pod in state.all(PODS))
            state = ClusterState({**state.objects, PODS: pods})
        return self._replacements.with_unborn(state)

    def reattach(self, nodes: Collection[str]) -> None:
        """Put the detached pods of nodes that are given up back in their ReplicaSets."""
        for uid in [uid for uid, eviction in self._detached.items() if eviction.node in nodes]:
            reattach(self._client, self._detached[uid].pod)
            del self._detached[uid]

    def failure(self) -> str | None:
        """Why the whole drain must end."""
        long_ago = time.monotonic() - _SECONDS_UNSCHEDULABLE
        stuck = {uid for uid, since in self._refused_since.items() if since < long_ago}
        return next((str(debt) for debt in self._replacements.debts if debt.evicted.metadata.uid in stuck), None)

    def unfinished(self, evictions: Sequence[Eviction]) -> dict[str, str]:
        """What each node that cannot be switched yet is waiting for."""
        evictions = [*self._detached.values(), *evictions]
        causes = {each.node: f"{each.pod.key} is still to be evicted" for each in reversed(evictions)}
        causes |= {debt.evicted.spec.node_name: str(debt) for debt in reversed(self._replacements.debts)}
        refused = (each for each in evictions if each.pod.metadata.uid in self._refusals)
        return causes | {each.node: self._refusals[each.pod.metadata.uid] for each in refused}

    def evict_next(self, evictions: Sequence[Eviction]) -> None:
        """A wave is one workload's pods, or several workloads' where the deadline would otherwise be missed."""
        now = time.monotonic()
        for uid, eviction in self._detached.items():
            if now - self._replaced_since.get(uid, math.inf) >= (eviction.overlap or 0):
                self._try(evict, eviction)
        unbound = {debt.evicted.metadata.uid for debt in self._replacements.debts if not debt.is_bound}
        is_refused = any(debt.is_refused for debt in self._replacements.debts)
        if is_refused or (unbound & self._awaited and now - self._last_wave < _SECONDS_TO_BIND):
            return
        workloads = [list(pods) for _, pods in groupby(evictions, key=lambda each: each.pod.metadata.controller)]
        # Half of the time is kept for budgets to open and replacements to start.
        waves_left = (self._deadline - now) / 2 / max(now - self._last_wave, 0.001)
        quota = math.ceil(len(workloads) / max(waves_left, 1))
        self._awaited = set()
        for workload in workloads:
            quota -= self._evict_workload(workload)
            if quota <= 0:
                break
        self._last_wave = time.monotonic()

    def _evict_workload(self, evictions: Sequence[Eviction]) -> bool:
        """Evict until its budget closes, and say whether any pod went."""
        some_went = False
        for eviction in evictions:
            if eviction.place and self._replacements.is_last_standing(eviction.pod):
                continue
            if not self._evict(eviction):
                break
            some_went = True
        return some_went

    def _evict(self, eviction: Eviction) -> bool:
        pod = eviction.pod
        if eviction.overlap is not None:
            # Noted first, since a write that gets no answer may have been made.
            self._detached[pod.metadata.uid] = eviction
        if not self._try(evict if eviction.overlap is None else detach, eviction):
            self._detached.pop(pod.metadata.uid, None)
            return False
        self.disturbed.add(eviction.node)
        if eviction.place:
            self._replacements.expect(pod)
            self._awaited.add(pod.metadata.uid)
        return True

    def _try(self, write: Callable[[Client, Pod], None], eviction: Eviction) -> bool:
        """A budget's or a webhook's refusal is that pod's alone, and is tried again in a later round."""
        try:
            write(self._client, eviction.pod)
        except ClusterError as error:
            if not is_about_the_pod(error):
                raise
            if error.status not in NO_LONGER_THAT_POD:
                self._refusals[eviction.pod.metadata.uid] = self._refusal(eviction, error)
            return False
        self._refusals.pop(eviction.pod.metadata.uid, None)
        return True

    def _refusal(self, eviction: Eviction, error: ClusterError) -> str:
        budget = next((each for each in self._state.all(BUDGETS) if each.covers(eviction.pod)), None)
        if budget and error.status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"the PodDisruptionBudget {budget.key} does not allow the eviction of {eviction.pod.key}"
        return f"the eviction of {eviction.pod.key} is refused: {error.cause}"


def _as_terminating(pod: Pod) -> Pod:
    return replace(pod, metadata=replace(pod.metadata, deletion_timestamp=datetime.now(UTC)))
