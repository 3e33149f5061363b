"""Evicts a drain's pods in waves and tracks their replacements. Every pod write has a UID precondition."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import Clock
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod, PodStatus
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, TEMPLATE_HASH, WorkloadName, workload_of
from slackwater.tide.drain_check import Eviction
from slackwater.tide.model.pods import DETACHED, is_detached, is_overdue

POD_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
# A StatefulSet replaces a pod only once it has stopped. Later waves go ahead, leaving room for it.
_SECONDS_TO_BIND = 5.0
RECLAIMED = "ReclaimedBySlackwater"
"""The reason in the DisruptionTarget condition of a pod that a reclaim ends."""
# Counted from when the evicted pod has gone, since its replacement may need its host port, volume or zone.
_SECONDS_UNSCHEDULABLE = 10.0


class Evictor:
    """Paces evictions, so that replacements reach the scheduler in the order that was simulated."""

    def __init__(self, client: Client, clock: Clock, *, deadline: float) -> None:
        self.disturbed: set[str] = set()
        """The nodes that have lost a pod."""
        self._client, self._clock, self._deadline = client, clock, deadline
        self._replacements = Replacements()
        self._state = ClusterState({})
        self._refusals: dict[str, str] = {}
        self._refused_since: dict[str, float] = {}
        self._last_wave = self._clock.monotonic()
        self._awaited: set[str] = set()
        self._detached: dict[str, Eviction] = {}
        """By UID, the pods that serve outside their ReplicaSets until their replacements are ready."""
        self._replaced_since: dict[str, float] = {}
        self._unseen: list[tuple[Pod, bool]] = []

    def observe(self, state: ClusterState) -> ClusterState:
        """Returns the state with the replacements that are still to come, and with detached pods as terminating."""
        self._state = state
        wall_time = self._clock.now()
        self._replacements.observe(state, wall_time)
        pending, now = self._replacements.pending, self._clock.monotonic()
        refused = (each.evicted.metadata.uid for each in pending if each.is_refused and not each.is_stopping)
        self._refused_since = {uid: self._refused_since.get(uid, now) for uid in refused}
        if self._detached:
            serving = {pod.metadata.uid for pod in state.pods if is_detached(pod)}
            self._detached = {uid: each for uid, each in self._detached.items() if uid in serving}
            replaced = self._detached.keys() - {each.evicted.metadata.uid for each in pending}
            self._replaced_since = {uid: self._replaced_since.get(uid, now) for uid in replaced}
            pods = (
                _as_terminating(pod, wall_time) if pod.metadata.uid in self._detached else pod
                for pod in state.all(PODS)
            )
            state = ClusterState({**state.objects, PODS: pods})
        return self._replacements.with_placeholders(state)

    def has_seen_its_writes(self, pods: Mapping[str, Pod]) -> bool:
        """Whether `pods`, by key, shows the evictions and detachments since this was last true."""

        def is_shown(pod: Pod, was_evicted: bool) -> bool:
            now = pods.get(pod.key)
            is_gone = now is None or now.metadata.uid != pod.metadata.uid or now.metadata.deletion_timestamp is not None
            return is_gone or (now is not None and is_detached(now) and not was_evicted)

        self._unseen = [written for written in self._unseen if not is_shown(*written)]
        return not self._unseen

    def reattach(self, nodes: Collection[str]) -> None:
        """Put the detached pods of nodes that are given up back in their ReplicaSets."""
        for uid in [uid for uid, eviction in self._detached.items() if eviction.node in nodes]:
            reattach(self._client, self._detached[uid].pod)
            del self._detached[uid]
            self._unseen = [written for written in self._unseen if written[0].metadata.uid != uid]

    def failure(self) -> str | None:
        """Describe a replacement that has been unschedulable for too long, which ends the whole drain."""
        long_ago = self._clock.monotonic() - _SECONDS_UNSCHEDULABLE
        stuck = {uid for uid, since in self._refused_since.items() if since < long_ago}
        return next((str(each) for each in self._replacements.pending if each.evicted.metadata.uid in stuck), None)

    def unfinished(self, evictions: Sequence[Eviction]) -> dict[str, str]:
        """What each node that cannot be switched yet is waiting for."""
        evictions = [*self._detached.values(), *evictions]
        causes = {each.node: f"{each.pod.key} is still to be evicted" for each in reversed(evictions)}
        causes |= {each.evicted.spec.node_name: str(each) for each in reversed(self._replacements.pending)}
        refused = (each for each in evictions if each.pod.metadata.uid in self._refusals)
        return causes | {each.node: self._refusals[each.pod.metadata.uid] for each in refused}

    def evict_next(self, evictions: Sequence[Eviction]) -> None:
        """A wave is one workload's pods, or several workloads' where the deadline would otherwise be missed."""
        now = self._clock.monotonic()
        for uid, eviction in self._detached.items():
            if now - self._replaced_since.get(uid, math.inf) >= (eviction.overlap or 0):
                self._try(evict, eviction)
        unbound = {each.evicted.metadata.uid for each in self._replacements.pending if not each.is_bound}
        is_refused = any(each.is_refused for each in self._replacements.pending)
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
        self._last_wave = self._clock.monotonic()

    def _evict_workload(self, evictions: Sequence[Eviction]) -> bool:
        """Evict until one eviction is refused, and return whether any pod was evicted."""
        evicted_any = False
        for eviction in evictions:
            if eviction.place and self._replacements.is_last_ready(eviction.pod):
                continue
            if not self._evict(eviction):
                break
            evicted_any = True
        return evicted_any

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
        """Return whether the write succeeded. A refusal for this one pod is noted, and retried in a later round."""
        try:
            write(self._client, eviction.pod)
        except ClusterError as error:
            if not affects_only_this_pod(error):
                raise
            if error.status not in POD_GONE:
                self._refusals[eviction.pod.metadata.uid] = self._refusal(eviction, error)
            # A server that reports a timeout or an error of its own may have evicted the pod all the same.
            if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR and eviction.place and eviction.overlap is None:
                self._replacements.doubt(eviction.pod)
            return False
        self._refusals.pop(eviction.pod.metadata.uid, None)
        self._unseen.append((eviction.pod, write is evict))
        return True

    def _refusal(self, eviction: Eviction, error: ClusterError) -> str:
        budget = next((each for each in self._state.all(BUDGETS) if each.covers(eviction.pod)), None)
        if budget and error.status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"the PodDisruptionBudget {budget.key} does not allow the eviction of {eviction.pod.key}"
        return f"the eviction of {eviction.pod.key} is refused: {error.cause}"


@dataclass(frozen=True)
class PendingReplacement:
    """An evicted pod whose replacement does not run yet."""

    evicted: Pod
    replacement: Pod | None
    is_stopping: bool = False
    """The evicted pod is still within its grace period."""

    @property
    def is_bound(self) -> bool:
        return self.replacement is not None and bool(self.replacement.spec.node_name)

    @property
    def is_refused(self) -> bool:
        conditions = self.replacement.status.conditions if self.replacement and not self.is_bound else ()
        return any((each.type, each.status) == ("PodScheduled", "False") for each in conditions)

    def __str__(self) -> str:
        if self.replacement is None:
            return f"{self.evicted.key} has not been replaced"
        state = "has not become ready" if self.is_bound else "cannot be scheduled"
        return f"{self.replacement.key}, which replaces {self.evicted.key}, {state}"


class Replacements:
    """Matches a controller's new pods to its evicted ones in order, since a pod does not say which it replaces."""

    def __init__(self) -> None:
        self.pending: list[PendingReplacement] = []
        self._evicted: dict[str, list[Pod]] = defaultdict(list)
        self._doubted: dict[str, Pod] = {}
        self._old_uids: dict[str, set[str]] = {}
        self._pods: dict[str, list[Pod]] = {}
        self._serving: Counter[str] = Counter()
        self._awaiting_replacement: set[str] = set()

    def observe(self, state: ClusterState, now: datetime) -> None:
        self._pods = defaultdict(list)
        for pod in state.all(PODS):
            self._pods[_controller(pod)].append(pod)
        self._serving = Counter(_controller(pod) for pod in state.pods if _serves(pod))
        terminating = (pod for pod in state.pods if pod.metadata.deletion_timestamp)
        stopping = {pod.metadata.uid for pod in terminating if not is_overdue(pod, now)}
        self._settle_doubts()
        self.pending, replicas = [], _replicas(state)
        for controller, evicted in self._evicted.items():
            new = [pod for pod in self._pods[controller] if pod.metadata.uid not in self._old_uids[controller]]
            done = sum(_serves(pod) or pod.status.phase == "Succeeded" for pod in new)
            starting = (pod for pod in new if _is_active(pod) and not _serves(pod))
            # A workload that has been scaled down makes fewer replacements, or none.
            to_come = replicas.get(workload_of(evicted[0]), math.inf) - sum(map(_is_active, self._pods[controller]))
            for pod in evicted[done:]:
                replacement = next(starting, None)
                to_come -= replacement is None
                if replacement or to_come >= 0:
                    self.pending.append(PendingReplacement(pod, replacement, pod.metadata.uid in stopping))
        self._awaiting_replacement = {_controller(each.evicted) for each in self.pending}

    def expect(self, evicted: Pod) -> None:
        controller = self._note_old_pods(evicted)
        self._doubted.pop(evicted.metadata.uid, None)
        self._evicted[controller].append(evicted)
        self._serving[controller] -= _serves(evicted)
        self._awaiting_replacement.add(controller)
        self.pending.append(PendingReplacement(evicted, None))

    def doubt(self, pod: Pod) -> None:
        """Note an eviction that may have been made. If the pod goes, its replacement is awaited like any other."""
        self._note_old_pods(pod)
        self._doubted[pod.metadata.uid] = pod

    def is_last_ready(self, pod: Pod) -> bool:
        """Whether evicting the pod now would take its workload down, which may have no PodDisruptionBudget."""
        controller = _controller(pod)
        return controller in self._awaiting_replacement and _serves(pod) and self._serving[controller] <= 1

    def with_placeholders(self, state: ClusterState) -> ClusterState:
        """Add a placeholder pod for each replacement that does not exist yet, since it needs room too."""
        placeholders = [_placeholder(each.evicted) for each in self.pending if each.replacement is None]
        return ClusterState({**state.objects, PODS: [*state.all(PODS), *placeholders]}) if placeholders else state

    def _note_old_pods(self, evicted: Pod) -> str:
        controller = _controller(evicted)
        if controller not in self._old_uids:
            self._old_uids[controller] = {pod.metadata.uid for pod in self._pods[controller]}
        return controller

    def _settle_doubts(self) -> None:
        for uid, pod in list(self._doubted.items()):
            if not any(each.metadata.uid == uid and _is_active(each) for each in self._pods[_controller(pod)]):
                self._evicted[_controller(pod)].append(self._doubted.pop(uid))


def _replicas(state: ClusterState) -> dict[WorkloadName, int]:
    kinds: tuple[Kind[Any], ...] = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)
    return {
        WorkloadName(kind.name, each.metadata.namespace, each.name): each.spec.replicas
        for kind in kinds
        for each in state.all(kind)
    }


def _is_active(pod: Pod) -> bool:
    return not (pod.finished or pod.metadata.deletion_timestamp)


def _controller(pod: Pod) -> str:
    controller = pod.metadata.controller
    return controller.uid if controller else ""


def _serves(pod: Pod) -> bool:
    return pod.ready and not pod.metadata.deletion_timestamp


def _placeholder(pod: Pod) -> Pod:
    return Pod(
        metadata=replace(pod.metadata, name=f"{pod.name} (its replacement)", uid="", deletion_timestamp=None),
        spec=replace(pod.spec, node_name=""),
        status=PodStatus(phase="Pending"),
    )


def _as_terminating(pod: Pod, now: datetime) -> Pod:
    return replace(pod, metadata=replace(pod.metadata, deletion_timestamp=now))


def evict(client: Client, pod: Pod, *, longest_grace: int | None = None) -> None:
    """Call the Eviction API once. A refusal raises `ClusterError`, with status 429 for a PodDisruptionBudget."""
    namespace = pod.metadata.namespace
    is_cut = longest_grace is not None and pod.spec.termination_grace_period_seconds > longest_grace
    grace = {"gracePeriodSeconds": longest_grace} if is_cut else {}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}, **grace},
    }
    # The client's retries would sleep while a PodDisruptionBudget is closed, and the drain would miss new demand.
    client.request("POST", PODS.path(pod.name, namespace=namespace, subresource="eviction"), body=eviction, retry=False)


def affects_only_this_pod(error: ClusterError) -> bool:
    """Whether a PodDisruptionBudget or a webhook has refused this one pod. Any other failure ends the run.

    A write that got no answer may have been made, and nothing would count the pod's replacement.
    """
    return bool(error.status) and (error.is_denied_by_admission or not error.refused)


def mark_disrupted(client: Client, pod: Pod) -> None:
    """Set the condition by which a Job's `podFailurePolicy` tells a disruption from a failure, as an eviction does."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": RECLAIMED,
        "message": "Slackwater is reclaiming the node for online work",
        "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
    }
    _patch(client, pod, {"status": {"conditions": [condition]}}, subresource="status")


def delete_pod(client: Client, pod: Pod, *, longest_grace: float | None) -> None:
    """Delete a pod regardless of its PodDisruptionBudget. If it is terminating, only shorten its grace period."""
    # A grace period of 0 would delete the object while its containers still run.
    limit = math.inf if longest_grace is None else max(math.ceil(longest_grace), 1)
    grace = int(limit) if pod.spec.termination_grace_period_seconds > limit else None
    if pod.metadata.deletion_timestamp and grace is None:
        return
    try:
        client.delete(PODS.path(pod.name, namespace=pod.metadata.namespace), uid=pod.metadata.uid, grace=grace)
    except ClusterError as error:
        if error.status not in POD_GONE:
            raise


def detach(client: Client, pod: Pod) -> None:
    """Take a pod out of its ReplicaSet. That stays its owner, so the pod is still deleted with its Deployment."""
    labels = {TEMPLATE_HASH: None, DETACHED: pod.metadata.labels[TEMPLATE_HASH]}
    _patch(client, pod, {"metadata": {"labels": labels, "ownerReferences": _replica_sets(pod, controller=False)}})


def reattach(client: Client, pod: Pod) -> None:
    """Undo `detach`. The ReplicaSet then deletes its surplus pod, preferring one that is not ready."""
    labels = {TEMPLATE_HASH: pod.metadata.labels.get(DETACHED) or pod.metadata.labels[TEMPLATE_HASH], DETACHED: None}
    _patch(client, pod, {"metadata": {"labels": labels, "ownerReferences": _replica_sets(pod, controller=True)}})


def _replica_sets(pod: Pod, *, controller: bool) -> list[dict[str, Any]]:
    owners = (owner for owner in pod.metadata.owner_references if owner.kind == REPLICA_SETS.name)
    return [{"uid": owner.uid, "controller": controller} for owner in owners]


def _patch(client: Client, pod: Pod, patch: dict[str, Any], *, subresource: str = "") -> None:
    """The UID is immutable, so including it makes the API server refuse the patch for a new pod of the same name."""
    path = PODS.path(pod.name, namespace=pod.metadata.namespace, subresource=subresource)
    try:
        client.strategic_patch(path, patch | {"metadata": {**patch.get("metadata", {}), "uid": pod.metadata.uid}})
    except ClusterError as error:
        if error.status not in POD_GONE and "metadata.uid" not in error.cause:
            raise
