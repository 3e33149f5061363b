"""Paces a drain's evictions, so that replacements reach the scheduler in the order that was checked.

The writes to a pod. Each is aimed at one UID, so that a namesake is never hit.

Follows evicted pods until their controllers have replaced them.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.pods import PODS, Pod, PodStatus
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import REPLICA_SETS, TEMPLATE_HASH
from slackwater.tide.drain_check import Eviction
from slackwater.tide.model.pods import DETACHED, is_detached, is_overdue

NO_LONGER_THAT_POD = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


def evict(client: Client, pod: Pod) -> None:
    """Ask the Eviction API once. A refusal raises `ClusterError`, with the status 429 where a budget is closed."""
    namespace = pod.metadata.namespace
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    # The client's own retries would sleep through a closed budget, deaf to demand.
    client.request("POST", PODS.path(pod.name, namespace=namespace, subresource="eviction"), body=eviction, retry=False)


def is_about_the_pod(error: ClusterError) -> bool:
    """Whether a budget or a webhook has refused this one pod. Any other failure ends the run.

    A write that got no answer may have been made, and nothing would count the pod's replacement.
    """
    return bool(error.status) and (error.is_denied_by_admission or not error.refused)


def mark_disrupted(client: Client, pod: Pod) -> None:
    """Set the condition by which a Job's `podFailurePolicy` tells a disruption from a failure, as an eviction does."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "ReclaimedBySlackwater",
        "message": "Slackwater is reclaiming the node for online work",
        "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
    }
    _patch(client, pod, {"status": {"conditions": [condition]}}, subresource="status")


def delete_pod(client: Client, pod: Pod, *, longest_grace: float | None) -> None:
    """Whatever its budget says. A pod that is terminating already has its grace period cut."""
    # A grace period of 0 would delete the object while its containers still run.
    limit = math.inf if longest_grace is None else max(math.ceil(longest_grace), 1)
    grace = int(limit) if pod.spec.termination_grace_period_seconds > limit else None
    if pod.metadata.deletion_timestamp and grace is None:
        return
    try:
        client.delete(PODS.path(pod.name, namespace=pod.metadata.namespace), uid=pod.metadata.uid, grace=grace)
    except ClusterError as error:
        if error.status not in NO_LONGER_THAT_POD:
            raise


def detach(client: Client, pod: Pod) -> None:
    """Take a pod out of its ReplicaSet. That stays its owner, so the pod is still deleted with its Deployment."""
    labels = {TEMPLATE_HASH: None, DETACHED: pod.metadata.labels[TEMPLATE_HASH]}
    _patch(client, pod, {"metadata": {"labels": labels, "ownerReferences": _replica_sets(pod, controller=False)}})


def reattach(client: Client, pod: Pod) -> None:
    """Put it back. The ReplicaSet then deletes its surplus pod, and takes one that is not ready if there is one."""
    labels = {TEMPLATE_HASH: pod.metadata.labels.get(DETACHED) or pod.metadata.labels[TEMPLATE_HASH], DETACHED: None}
    _patch(client, pod, {"metadata": {"labels": labels, "ownerReferences": _replica_sets(pod, controller=True)}})


def _replica_sets(pod: Pod, *, controller: bool) -> list[dict[str, Any]]:
    owners = (owner for owner in pod.metadata.owner_references if owner.kind == REPLICA_SETS.name)
    return [{"uid": owner.uid, "controller": controller} for owner in owners]


def _patch(client: Client, pod: Pod, patch: dict[str, Any], *, subresource: str = "") -> None:
    """A UID cannot change, so naming it makes the API server refuse the patch for a namesake."""
    path = PODS.path(pod.name, namespace=pod.metadata.namespace, subresource=subresource)
    try:
        client.strategic_patch(path, patch | {"metadata": {**patch.get("metadata", {}), "uid": pod.metadata.uid}})
    except ClusterError as error:
        if error.status not in NO_LONGER_THAT_POD and "metadata.uid" not in error.cause:
            raise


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
    """Pods do not say which one they replace, so a controller's new pods answer for its evicted ones in turn."""

    def __init__(self) -> None:
        self.pending: list[PendingReplacement] = []
        self._evicted: dict[str, list[Pod]] = defaultdict(list)
        self._earlier: dict[str, set[str]] = {}
        self._pods: dict[str, list[Pod]] = {}
        self._serving: Counter[str] = Counter()
        self._owing: set[str] = set()

    def observe(self, state: ClusterState) -> None:
        self._pods = defaultdict(list)
        for pod in state.all(PODS):
            self._pods[_controller(pod)].append(pod)
        self._serving = Counter(_controller(pod) for pod in state.pods if _serves(pod))
        now, terminating = datetime.now(UTC), (pod for pod in state.pods if pod.metadata.deletion_timestamp)
        stopping = {pod.metadata.uid for pod in terminating if not is_overdue(pod, now)}
        self.pending = []
        for controller, evicted in self._evicted.items():
            new = [pod for pod in self._pods[controller] if pod.metadata.uid not in self._earlier[controller]]
            done = sum(_serves(pod) or pod.status.phase == "Succeeded" for pod in new)
            starting = (pod for pod in new if not (_serves(pod) or pod.finished or pod.metadata.deletion_timestamp))
            self.pending += [
                PendingReplacement(pod, next(starting, None), pod.metadata.uid in stopping) for pod in evicted[done:]
            ]
        self._owing = {_controller(awaited.evicted) for awaited in self.pending}

    def expect(self, evicted: Pod) -> None:
        controller = _controller(evicted)
        if controller not in self._earlier:
            self._earlier[controller] = {pod.metadata.uid for pod in self._pods[controller]}
        self._evicted[controller].append(evicted)
        self._serving[controller] -= _serves(evicted)
        self._owing.add(controller)
        self.pending.append(PendingReplacement(evicted, None))

    def is_last_standing(self, pod: Pod) -> bool:
        """Evicting it now would take its workload down, which no budget may be there to prevent."""
        controller = _controller(pod)
        return controller in self._owing and _serves(pod) and self._serving[controller] <= 1

    def with_placeholders(self, state: ClusterState) -> ClusterState:
        """The state with a stand-in for each replacement that is yet to be created, which needs its room too."""
        placeholders = [_stand_in(awaited.evicted) for awaited in self.pending if awaited.replacement is None]
        return ClusterState({**state.objects, PODS: [*state.all(PODS), *placeholders]}) if placeholders else state


def _controller(pod: Pod) -> str:
    controller = pod.metadata.controller
    return controller.uid if controller else ""


def _serves(pod: Pod) -> bool:
    return pod.ready and not pod.metadata.deletion_timestamp


def _stand_in(pod: Pod) -> Pod:
    return Pod(
        metadata=replace(pod.metadata, name=f"{pod.name} (its replacement)", uid="", deletion_timestamp=None),
        spec=replace(pod.spec, node_name=""),
        status=PodStatus(phase="Pending"),
    )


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
        pending, now = self._replacements.pending, time.monotonic()
        refused = (
            awaited.evicted.metadata.uid for awaited in pending if awaited.is_refused and not awaited.is_stopping
        )
        self._refused_since = {uid: self._refused_since.get(uid, now) for uid in refused}
        if self._detached:
            serving = {pod.metadata.uid for pod in state.pods if is_detached(pod)}
            self._detached = {uid: each for uid, each in self._detached.items() if uid in serving}
            replaced = self._detached.keys() - {awaited.evicted.metadata.uid for awaited in pending}
            self._replaced_since = {uid: self._replaced_since.get(uid, now) for uid in replaced}
            pods = (_as_terminating(pod) if pod.metadata.uid in self._detached else pod for pod in state.all(PODS))
            state = ClusterState({**state.objects, PODS: pods})
        return self._replacements.with_placeholders(state)

    def reattach(self, nodes: Collection[str]) -> None:
        """Put the detached pods of nodes that are given up back in their ReplicaSets."""
        for uid in [uid for uid, eviction in self._detached.items() if eviction.node in nodes]:
            reattach(self._client, self._detached[uid].pod)
            del self._detached[uid]

    def failure(self) -> str | None:
        """Why the whole drain must end."""
        long_ago = time.monotonic() - _SECONDS_UNSCHEDULABLE
        stuck = {uid for uid, since in self._refused_since.items() if since < long_ago}
        return next(
            (str(awaited) for awaited in self._replacements.pending if awaited.evicted.metadata.uid in stuck), None
        )

    def unfinished(self, evictions: Sequence[Eviction]) -> dict[str, str]:
        """What each node that cannot be switched yet is waiting for."""
        evictions = [*self._detached.values(), *evictions]
        causes = {each.node: f"{each.pod.key} is still to be evicted" for each in reversed(evictions)}
        causes |= {awaited.evicted.spec.node_name: str(awaited) for awaited in reversed(self._replacements.pending)}
        refused = (each for each in evictions if each.pod.metadata.uid in self._refusals)
        return causes | {each.node: self._refusals[each.pod.metadata.uid] for each in refused}

    def evict_next(self, evictions: Sequence[Eviction]) -> None:
        """A wave is one workload's pods, or several workloads' where the deadline would otherwise be missed."""
        now = time.monotonic()
        for uid, eviction in self._detached.items():
            if now - self._replaced_since.get(uid, math.inf) >= (eviction.overlap or 0):
                self._try(evict, eviction)
        unbound = {awaited.evicted.metadata.uid for awaited in self._replacements.pending if not awaited.is_bound}
        is_refused = any(awaited.is_refused for awaited in self._replacements.pending)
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
