"""Promise 4: no pod is ended for one that cannot use the room, or that ranks lower."""

import math

from tests.simulation.checks.audit import Audit, Check
from tests.simulation.checks.nodes import is_lent, would_fit_if_reclaimed
from tests.simulation.cluster.fit import REFUSED_BY_EXTENDER, objection, pods_by_node
from tests.simulation.cluster.objects import (
    Json,
    annotations_of,
    is_active,
    is_unschedulable,
    moment,
    name_of,
    node_of,
    priority_of,
    uid_of,
)
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change, Store
from tests.simulation.histories.manifests import MID_CPU
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_BEFORE_A_TRIAL = 25


def _seems_to_fit(store: Store, pod: Json, *, but_on: str) -> bool:
    """No object shows an extender's refusal, so room may be made for such a pod while it also lacks room."""
    if REFUSED_BY_EXTENDER not in annotations_of(pod):
        return True
    as_it_seems = merged(pod, {"metadata": {"annotations": {REFUSED_BY_EXTENDER: None}}})
    placed = pods_by_node(store)
    others = (node for node in store.all("nodes") if name_of(node) != but_on)
    return any(
        objection(store, as_it_seems, node, list(filter(is_active, placed[name_of(node)]))) is None for node in others
    )


class Rank(Check):
    """An online pod goes only in a drain, or for a waiting pod that may preempt it. It is never simply deleted."""

    promise = 4
    _SECONDS_FROM_PLAN_TO_WRITE = 10

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._waited: dict[str, tuple[float, Json]] = {}

    def on_change(self, change: Change) -> None:
        if change.plural == "pods" and change.old and is_unschedulable(change.old):
            self._waited[uid_of(change.old)] = (KERNEL.now, change.old)

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        if not self.audit.is_online(pod):
            return
        if request.method == "DELETE":
            self.fail("an online pod was deleted", f"{name_of(pod)} has the priority {priority_of(pod)}")
            return
        if node_of(pod) in self.audit.drains or self.audit.since("unfence") <= self.audit.blind_seconds:
            return
        recently = self._SECONDS_FROM_PLAN_TO_WRITE + 5 * self.audit.blind_seconds
        waiting = [other for at, other in self._waited.values() if KERNEL.now - at < recently]
        waiting = [other for other in (*waiting, *self.audit.waiting_pods()) if self.audit.is_online(other)]
        entitled = [other for other in waiting if other["spec"].get("preemptionPolicy") != "Never"]
        usable = [other for other in entitled if not self._is_plainly_hopeless(other, node_of(pod))]
        if not waiting:
            self.fail("evicted for no pod", f"{name_of(pod)} was on no fenced node, and no pod waited")
        elif not entitled:
            self.fail("evicted for a pod that never preempts", f"{name_of(pod)} went for {name_of(waiting[0])}")
        elif not usable:
            self.fail("evicted for a pod that no node takes", f"{name_of(pod)} went for {name_of(entitled[0])}")
        elif max(map(priority_of, usable)) < priority_of(pod):
            self.fail("evicted for a lower priority", f"{name_of(pod)} went for {name_of(usable[0])}")

    def _is_plainly_hopeless(self, pod: Json, emptied: str) -> bool:
        return self.audit.workload_of(pod).is_hopeless and _seems_to_fit(self.store, pod, but_on=emptied)


class HopelessPods(Check):
    """Counts the nodes whose batch work ends while nothing has happened but that a pod waits which no node takes."""

    promise = 4

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._other_demand_at = 0.0
        self._ever_lent: set[str] = set()
        self._emptied: list[str] = []

    def on_change(self, change: Change) -> None:
        item = change.new or change.old
        if change.plural == "nodes":
            self._ever_lent |= {name_of(item)} if is_lent(item) else set()
        elif not (self.audit.is_batch(item) or self._is_hopeless(item)):
            self._other_demand_at = KERNEL.now

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        history = self.world.history
        waiting = self.audit.waiting_pods()
        if not (self.audit.is_batch(pod) and waiting and all(map(self._is_hopeless, waiting))):
            return
        calm = min(
            KERNEL.now - self._other_demand_at, self.audit.since("edit", "command", "trouble", "blocked", "kill")
        )
        if calm < 2 * history.period or history.peak or history.commit.rails.get("windows"):
            return
        if not all(_seems_to_fit(self.store, other, but_on=node_of(pod)) for other in waiting):
            return
        detail = f"batch work was ended on {', '.join([*self._emptied, node_of(pod)])} for {name_of(waiting[0])}"
        if all(self.audit.workload_of(other).volume == "missing" for other in waiting):
            self.fail("batch work ended for a missing volume", detail)
        # Before a refusal has lasted, the pod counts as any other, and may cost the pool its headroom.
        if all(
            KERNEL.now - moment(other["metadata"]["creationTimestamp"]) < _SECONDS_BEFORE_A_TRIAL for other in waiting
        ):
            return
        self._emptied.append(node_of(pod))
        workloads = len({self.audit.workload_of(other).name for other in waiting})
        if len(self._emptied) > workloads * math.ceil(len(self._ever_lent) / 2):
            self.fail("trials end too much batch work", f"{detail}, of {len(self._ever_lent)} lent nodes")

    def _is_hopeless(self, pod: Json) -> bool:
        workload = self.audit.workload_of(pod)
        return workload is not None and workload.is_hopeless


class FreedRoom(Check):
    """The room that batch work was ended for goes to the pod that waited, and not to the next batch pod."""

    promise = 4
    _SECONDS_TO_STOP = 40

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._emptied: dict[str, tuple[float, set[str]]] = {}
        """By node, when batch work was last ended there, and the pods that had waited for a while by then."""

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        if self.audit.is_batch(pod) and self.audit.since("scale") > 5 * self.audit.blind_seconds:
            self._emptied[node_of(pod)] = (KERNEL.now, set(map(uid_of, self.audit.waiting_pods())))

    def on_change(self, change: Change) -> None:
        batch = change.new
        if change.plural == "pods" and not batch and not self.audit.is_batch(change.old):
            self._emptied.pop(node_of(change.old), None)  # the room that is free now is another pod's
        is_binding = change.plural == "pods" and change.old and batch and node_of(batch) and not node_of(change.old)
        if not (is_binding and self.audit.is_batch(batch) and node_of(batch) in self._emptied):
            return
        at, waited = self._emptied[node_of(batch)]
        if KERNEL.now - at > self._SECONDS_TO_STOP or self.audit.since("trouble", "command") < self._SECONDS_TO_STOP:
            return
        node = self.store.get("nodes", node_of(batch))
        neighbours = [pod for pod in pods_by_node(self.store)[name_of(node)] if uid_of(pod) != uid_of(batch)]
        for pod in self.audit.waiting_pods():
            if uid_of(pod) in waited and objection(self.store, pod, node, neighbours) is None:
                self.fail("batch work takes the freed room", f"{name_of(batch)} went ahead of {name_of(pod)}")


class NoMoreThanNeeded(Check):
    """On an online node, batch work is not ended once every waiting pod has room there."""

    promise = 4

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        workload = self.audit.workload_of(pod)
        waiting = self.audit.waiting_pods()
        if not (workload and workload.has_no_selector and len(waiting) == 1) or self.world.history.nodes[0].gpus:
            return
        is_fresh = KERNEL.now - moment(waiting[0]["metadata"]["creationTimestamp"]) < _SECONDS_BEFORE_A_TRIAL
        if not is_fresh or self.audit.since("reclaim", "command", "trouble", "slow") < 30:
            return
        staying = [*filter(is_active, pods_by_node(self.store)[node_of(pod)]), pod]
        if would_fit_if_reclaimed(self.store, waiting[0], self.store.get("nodes", node_of(pod)), staying):
            self.fail("more batch work ended than needed", f"{name_of(waiting[0])} fits beside {name_of(pod)}")


class Mid(Check):
    promise = 4
    _PATIENCE = 200

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._since: dict[str, float] = {}

    def on_tick(self) -> None:
        lent = [node for node in self.store.all("nodes") if is_lent(node)]
        offering = [name_of(node) for node in lent if int(node["status"]["allocatable"].get(MID_CPU, 0))]
        self._since = {name: self._since.get(name, KERNEL.now) for name in offering}
        for name, since in self._since.items():
            if self.audit.has_had_time(since, self._PATIENCE, needs_full_runs=True):
                self.fail("Mid is offered on a lent node", f"no Mid pod can run on {name}")

    def on_outcome(self, outcome) -> None:
        for name, workload in self.world.workloads.items():
            if workload.kind == "Mid" and f"Job {name}/{name} holds" in outcome.output:
                self.fail("a Mid Job holds its node", f"the plan names {name} among the holds")


CHECKS = (Rank, HopelessPods, FreedRoom, NoMoreThanNeeded, Mid)
