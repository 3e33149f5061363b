"""Binds pods to the least allocated node that fits, by priority, and preempts where none does."""

from collections import Counter
from random import Random

from tests.simulation.cluster.fit import claims_of, free_room, objection, pods_by_node, volume_for
from tests.simulation.cluster.objects import (
    Json,
    condition_of,
    is_terminating,
    name_of,
    namespace_of,
    priority_of,
    thousandths,
    timestamp,
    uid_of,
)
from tests.simulation.cluster.store import Store

_SPREAD_WEIGHT = 0.2


class Scheduler:
    def __init__(self, store: Store, random: Random) -> None:
        self._store = store
        self._random = random

    def run(self) -> None:
        placed = pods_by_node(self._store)
        queue = sorted(placed[""], key=lambda pod: (-priority_of(pod), pod["metadata"]["creationTimestamp"]))
        nodes = self._store.all("nodes")
        refusals: dict[str, tuple[Json, Counter[str]]] = {}
        for pod in queue:
            like, causes = refusals.get(namespace_of(pod), ({}, None))
            if like.get("spec") != pod["spec"] or _nominated(pod):
                causes = self._schedule(pod, nodes, placed)
            if causes:
                refusals[namespace_of(pod)] = (pod, causes)
                self._refuse(pod, causes, self._preempt(pod, nodes, placed))

    def _schedule(self, pod: Json, nodes: list[Json], placed: dict[str, list[Json]]) -> Counter[str] | None:
        """Bind the pod, or return the nodes' objections."""
        causes = Counter()
        fitting = []
        for node in nodes:
            if cause := objection(self._store, pod, node, placed[name_of(node)] + _ahead_of(pod, node, placed)):
                causes[cause] += 1
            else:
                fitting.append(node)
        if not fitting:
            return causes
        best = max(fitting, key=lambda node: (_score(pod, node, placed[name_of(node)]), self._random.random()))
        placed[""].remove(pod)
        placed[name_of(best)].append(self._bind(pod, best))
        return None

    def _bind(self, pod: Json, node: Json) -> Json:
        for claim in claims_of(self._store, pod):
            volume = volume_for(self._store, claim, node)
            reference = {"namespace": namespace_of(claim), "name": name_of(claim)}
            self._store.patch(volume, {"spec": {"claimRef": reference}, "status": {"phase": "Bound"}})
            self._store.patch(claim, {"spec": {"volumeName": name_of(volume)}, "status": {"phase": "Bound"}})
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp()}
        status = {"nominatedNodeName": None, "conditions": [scheduled | {"reason": None, "message": None}]}
        return self._store.patch(pod, {"spec": {"nodeName": name_of(node)}, "status": status})

    def _refuse(self, pod: Json, causes: Counter[str], nominated: str | None) -> None:
        reasons = ", ".join(f"{count} {cause}" for cause, count in sorted(causes.items()))
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": f"0/{causes.total()} nodes are available: {reasons}.",
            "lastTransitionTime": condition_of(pod, "PodScheduled").get("lastTransitionTime") or timestamp(),
        }
        self._store.patch(pod, {"status": {"nominatedNodeName": nominated, "conditions": [condition]}})

    def _preempt(self, pod: Json, nodes: list[Json], placed: dict[str, list[Json]]) -> str | None:
        """Delete the fewest pods of the lowest priority that make room, and return their node."""
        if pod["spec"].get("preemptionPolicy") == "Never":
            return None
        if _nominated(pod) and any(map(is_terminating, placed[_nominated(pod)])):
            return _nominated(pod)
        options = [(node, victims) for node in nodes if (victims := self._victims(pod, node, placed))]
        if not options:
            return None
        node, victims = min(options, key=lambda option: (max(map(priority_of, option[1])), len(option[1])))
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        for victim in filter(self._store.newest, victims):
            self._store.delete(self._store.patch(victim, {"status": {"conditions": [condition]}}))
        return name_of(node)

    def _victims(self, pod: Json, node: Json, placed: dict[str, list[Json]]) -> list[Json]:
        lower = [other for other in placed[name_of(node)] if priority_of(other) < priority_of(pod)]
        if not lower:
            return []
        staying = [other for other in placed[name_of(node)] if priority_of(other) >= priority_of(pod)]
        staying += _ahead_of(pod, node, placed)
        if objection(self._store, pod, node, staying):
            return []
        victims = []
        for other in sorted(lower, key=priority_of, reverse=True):
            is_in_the_way = objection(self._store, pod, node, [*staying, other])
            (victims if is_in_the_way else staying).append(other)
        return victims


def _nominated(pod: Json) -> str:
    return pod["status"].get("nominatedNodeName", "")


def _ahead_of(pod: Json, node: Json, placed: dict[str, list[Json]]) -> list[Json]:
    """The unbound pods for which the node is kept."""
    nominated = (other for other in placed[""] if _nominated(other) == name_of(node))
    return [other for other in nominated if priority_of(other) >= priority_of(pod) and uid_of(other) != uid_of(pod)]


def _score(pod: Json, node: Json, neighbours: list[Json]) -> float:
    room = free_room(node, [*neighbours, pod])
    free = sum(room[resource] / thousandths(node["status"]["allocatable"][resource]) for resource in ("cpu", "memory"))
    siblings = sum(namespace_of(other) == namespace_of(pod) for other in neighbours)
    return round(free / 2 - _SPREAD_WEIGHT * siblings, 2)
