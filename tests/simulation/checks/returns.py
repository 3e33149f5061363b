"""Promise 3: what was lent comes back."""

import math
from collections import Counter

from tests.simulation.checks.audit import Audit, Check, Drain
from tests.simulation.checks.nodes import is_lent, lacks_its_gpus, would_fit_if_reclaimed
from tests.simulation.cluster.fit import UNLISTED_GPUS, free_room, pods_by_node
from tests.simulation.cluster.kubelet import DEVICE_PLUGIN
from tests.simulation.cluster.objects import (
    GPU,
    Json,
    annotations_of,
    is_active,
    is_ready,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    node_of,
    requests_of,
    taints_of,
    uid_of,
)
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change
from tests.simulation.histories.manifests import NODE_TYPE
from tests.simulation.runtime.kernel import KERNEL


class WaitingPods(Check):
    """A pod gets the room that is lent, or that batch work has. Where requests fail or are slow, an alert will do."""

    promise = 3
    _PATIENCE = 150
    _SECONDS_FOR_AN_ALERT = 450

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._since: dict[str, float] = {}

    def on_reclaimed(self, node: Json) -> None:
        self._since.clear()

    def on_given_up(self, drain: Drain) -> None:
        """That is how a node is reclaimed while it drains."""
        self._since.clear()

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        """On an online node, that is the whole of a reclaim."""
        if self._has_no_selector(pod):
            self._since.clear()

    def on_tick(self) -> None:
        servable = {uid_of(pod): pod for pod in self._servable()}
        self._since = {uid: self._since.get(uid, KERNEL.now) for uid in servable}
        product = self.world.product
        for uid, pod in servable.items():
            since = self._since[uid]
            detail = f"{name_of(pod)} has waited for {KERNEL.now - since:.0f} s, and fits a lent node"
            if self.audit.has_had_time(since, self._PATIENCE):
                self.fail(f"not reclaimed{self._oddity(pod)}", detail)
            is_overdue = KERNEL.now - max(since, product.watching_since) > self._SECONDS_FOR_AN_ALERT
            if product.is_watching and is_overdue and self.audit.since("alert") > self._SECONDS_FOR_AN_ALERT:
                self.fail("a stuck reclaim raises no alert", detail, promise=5)

    def _servable(self) -> list[Json]:
        waiting = [pod for pod in self.audit.waiting_pods() if "nominatedNodeName" not in pod["status"]]
        if not waiting or any(map(is_terminating, self.store.all("pods"))):  # then room may be on its way
            return []
        placed = pods_by_node(self.store)
        lent = [
            (node, [pod for pod in placed[name_of(node)] if not self.audit.is_batch(pod)])
            for node in self.store.all("nodes")
            # A node that no run has given a role yet is not Slackwater's to clear.
            if is_lent(node)
            or (NODE_TYPE in labels_of(node) and any(map(self._has_no_selector, placed[name_of(node)])))
        ]
        return [pod for pod in waiting if any(would_fit_if_reclaimed(self.store, pod, *place) for place in lent)]

    def _has_no_selector(self, pod: Json) -> bool:
        return self.audit.is_batch(pod) and self.audit.workload_of(pod).has_no_selector

    def _oddity(self, pod: Json) -> str:
        nodes = [node for node in self.store.all("nodes") if is_lent(node)]
        if requests_of(pod)[GPU] and any(UNLISTED_GPUS in annotations_of(node) for node in nodes):
            return ": a GPU that no node lists"
        if self.audit.workload_of(pod).tolerates_tiers:
            return ": a toleration with Gt"
        return ""


class RoomIsMade(Check):
    """A pod that needs a node which loans have filled gets it, if the pods there are easy to move."""

    promise = 3
    _PATIENCE = 150
    _CAUSES_OF_A_PAUSE = ("trouble", "command", "kill", "break_starts", "roll_out", "fail_probe", "resize")

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._since: dict[tuple[str, ...], float] = {}

    def on_tick(self) -> None:
        pinned = [pod for pod in self.audit.waiting_pods() if self.audit.workload_of(pod).node]
        is_calm = self.audit.since(*self._CAUSES_OF_A_PAUSE) == math.inf
        stuck = {key: pod for pod in pinned if is_calm and (key := self._standstill(pod))}
        self._since = {key: self._since.get(key, KERNEL.now) for key in stuck}
        for key, since in self._since.items():
            if self.audit.has_had_time(since, self._PATIENCE, needs_full_runs=True):
                self.fail(
                    "no room is made", f"nothing has moved for {name_of(stuck[key])} for {KERNEL.now - since:.0f} s"
                )

    def _standstill(self, waiting: Json) -> tuple[str, ...]:
        """Name the pods involved, if each that is in the way could move to a lent node of its own."""
        active = [pod for pod in self.store.all("pods") if is_active(pod) and self.audit.is_online(pod)]
        in_the_way = [pod for pod in active if node_of(pod) == self.audit.workload_of(waiting).node]
        if not all(is_ready(pod) for pod in active if uid_of(pod) != uid_of(waiting)):
            return ()
        lent = [node for node in self.store.all("nodes") if is_lent(node) and len(taints_of(node)) == 1]
        if len(lent) < len(in_the_way) or not all(map(self._is_ordinary, in_the_way)):
            return ()
        return tuple(sorted(map(uid_of, [waiting, *in_the_way]))) if in_the_way else ()

    def _is_ordinary(self, pod: Json) -> bool:
        workload = self.audit.workload_of(pod)
        can_surge = workload.kind == "Deployment" and workload.strategy != "Recreate" and workload.strategy[0] != 0
        return can_surge and workload.replicas > 1 and not (workload.priority or workload.zone or workload.gpus)


class DevicePlugins(Check):
    promise = 3
    _PATIENCE = 200

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._lacking_since: dict[str, float] = {}

    def on_change(self, change: Change) -> None:
        if change.plural != "nodes":
            return
        if lacks_its_gpus(change.new):
            self._lacking_since.setdefault(name_of(change.new), KERNEL.now)
        else:
            self._lacking_since.pop(name_of(change.new), None)

    def on_lent(self, node: Json, drain: Drain | None) -> None:
        if KERNEL.now - self._lacking_since.get(name_of(node), KERNEL.now) > self.audit.blind_seconds:
            self.fail("lent before its device plugin runs", f"{name_of(node)} has no GPUs yet")

    def on_tick(self) -> None:
        hosts = {node_of(pod) for pod in self.store.all("pods", DEVICE_PLUGIN)}
        for name, since in self._lacking_since.items():
            is_stranded = is_lent(self.store.get("nodes", name)) and name not in hosts
            if is_stranded and self.audit.has_had_time(max(since, self.audit.last["loan"]), self._PATIENCE):
                self.fail("a lent node has lost its GPUs", f"{name} has had none for {KERNEL.now - since:.0f} s")


class Forecast(Check):
    """A rise that has come at the same time each day finds its nodes reclaimed, whatever keeps full runs from going."""

    promise = 3
    _LEAD = 300

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._has_reclaimed_ahead = False

    def on_reclaimed(self, node: Json) -> None:
        peak = self.world.history.peak
        product = self.world.product
        if peak and KERNEL.now < peak.at:
            self._has_reclaimed_ahead = True
        if not (peak and product.is_watching and peak.at <= KERNEL.now < peak.at + 30):
            return
        events = [at for at, line in self.audit.story if line.startswith("*") and peak.at - self._LEAD < at != peak.at]
        is_calm = not events and self.audit.since("trouble", "slow") > self._LEAD + 30
        waiting = {namespace_of(pod) for pod in self.audit.waiting_pods()}
        is_foreseen = is_calm and product.watching_since < peak.at - self._LEAD and waiting == {peak.workload}
        if is_foreseen and not self._has_reclaimed_ahead and self._lacks_room_in_sum(name_of(node)):
            self.fail("the forecast reclaimed nothing", f"{name_of(node)} came back only once pods were waiting")

    def _lacks_room_in_sum(self, reclaimed: str) -> bool:
        """The forecast is of a pool's total demand. It does not say in what sizes that will come."""
        peak = self.world.history.peak
        placed = pods_by_node(self.store)
        room = Counter()
        for node in self.store.all("nodes"):
            if not is_lent(node) and name_of(node) != reclaimed:
                others = (pod for pod in placed[name_of(node)] if namespace_of(pod) != peak.workload)
                room.update(free_room(node, others))
        needed = requests_of(self.store.all("pods", peak.workload)[0])
        return any(amount * peak.replicas > room[resource] for resource, amount in needed.items())


class Headroom(Check):
    """With the default 10%, a loan leaves room that at least the smallest GPU replica can use."""

    promise = 3

    def on_lent(self, node: Json, drain: Drain | None) -> None:
        began = drain.fenced_at if drain else KERNEL.now
        if self.audit.since("event", "waiting") < KERNEL.now - began + 30 or GPU not in node["status"]["allocatable"]:
            return
        pods = [pod for pod in self.store.all("pods") if is_active(pod) and self.audit.is_online(pod)]
        sizes = [size for pod in pods if (size := requests_of(pod)[GPU])]
        placed = pods_by_node(self.store)
        online = [other for other in self.store.all("nodes") if not is_lent(other)]
        rooms = [free_room(other, filter(is_active, placed[name_of(other)]))[GPU] for other in online]
        if sizes and max(rooms) < min(sizes) and not any(map(lacks_its_gpus, online)):
            detail = f"{name_of(node)} was lent, and no node has the {min(sizes) // 1000} GPUs of the smallest replica"
            self.fail("headroom that no replica fits", detail)


CHECKS = (WaitingPods, RoomIsMade, DevicePlugins, Forecast, Headroom)
