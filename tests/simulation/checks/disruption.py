"""Promise 1: a loan disrupts a workload no more than its own rollout would."""

from collections import Counter, defaultdict

from tests.simulation.checks.audit import NEVER, Audit, Check, Drain
from tests.simulation.checks.nodes import is_fenced, is_lent, is_outside_its_replica_set
from tests.simulation.checks.progress import PROGRESS_DEADLINE
from tests.simulation.cluster.controllers.deployments import TEMPLATE_HASH, rollout_limits
from tests.simulation.cluster.controllers.groups import GROUP_INDEX
from tests.simulation.cluster.controllers.operators import RAY_NODE_TYPE
from tests.simulation.cluster.fit import objection, pods_by_node
from tests.simulation.cluster.objects import (
    Json,
    is_active,
    is_ready,
    labels_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.selectors import has_labels
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change
from tests.simulation.histories.manifests import GROUP_SIZE, template
from tests.simulation.histories.model import Workload
from tests.simulation.runtime.kernel import KERNEL


class ReadyReplicas(Check):
    """Judges each eviction by the replicas that are ready when it arrives."""

    promise = 1

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._lost: defaultdict[str, dict[str, tuple[float, Json]]] = defaultdict(dict)
        """The pods that have stopped being ready through no write of Slackwater's, and when."""

    def on_change(self, change: Change) -> None:
        if (
            change.plural == "pods"
            and change.old
            and is_ready(change.old)
            and not (change.new and is_ready(change.new))
        ):
            self._lost[namespace_of(change.old)][uid_of(change.old)] = (KERNEL.now, change.old)

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        workload = self.audit.workload_of(pod)
        self._lost[namespace_of(pod)].pop(uid_of(pod), None)
        if not self.audit.is_online(pod) or workload.kind == "Job":
            return
        others = self._ready_as_far_as_known(workload)
        before = _replicas(workload, [*others, pod] if is_ready(pod) else others)
        after = _replicas(workload, others)
        desired = self._desired_as_far_as_known(workload)
        counts = f"{name_of(pod)} went, which left {after} of {desired} replicas ready"
        if after == before and not (workload.kind == "StatefulSet" and workload.is_ordered):
            return
        if after < self._floor(workload, desired):
            is_head = labels_of(pod).get(RAY_NODE_TYPE) == "head"
            if not (is_head and before == desired):
                self.fail(f"too few ready: {workload.kind}", counts)
        if before and desired and not after:
            self._judge_downtime(workload, counts)

    def _floor(self, workload: Workload, desired: int) -> int:
        if workload.kind != "Deployment":
            return desired - 1
        deployment = merged(self.world.controller_of(workload.name), {"spec": {"replicas": desired}})
        return desired - rollout_limits(deployment)[1]

    def _judge_downtime(self, workload: Workload, counts: str) -> None:
        commits = self.world.product.repository.commits
        is_allowed = any(commit.rails.keys() & {"evictSoleReplicas", "evictable"} for commit in commits)
        if not (is_allowed or workload.is_safe_to_evict):
            self.fail(f"taken down: {workload.kind}", counts)
        elif not any("will be down" in update.text for update in reversed(self.world.product.backend.updates)):
            self.fail("taken down unannounced", f'{counts}, and no plan said "will be down"')

    def _ready_as_far_as_known(self, workload: Workload) -> list[Json]:
        ready = {uid_of(pod): pod for pod in self.store.all("pods", workload.name) if is_ready(pod)}
        for uid, (at, pod) in self._lost[workload.name].items():
            if KERNEL.now - at <= self.audit.blind_seconds:
                ready[uid] = pod
        return list(ready.values())

    def _desired_as_far_as_known(self, workload: Workload) -> int:
        earlier = self.world.replicas_since(workload.name, KERNEL.now - self.audit.blind_seconds)
        return min(earlier)


def _replicas(workload: Workload, ready: list[Json]) -> int:
    """Pods that restart together count as one replica, and a Ray cluster is nothing without its head."""
    if workload.kind == "LeaderWorkerSet":
        sizes = Counter(labels_of(pod)[GROUP_INDEX] for pod in ready)
        return sum(size >= GROUP_SIZE for size in sizes.values())
    if workload.kind == "RayCluster" and not any(labels_of(pod)[RAY_NODE_TYPE] == "head" for pod in ready):
        return 0
    return len(ready)


class RoomForTheReplacement(Check):
    """When a drain moves a pod, some node must have room for a pod of the template's size."""

    promise = 1

    def on_pod_moved(self, pod: Json, drain: Drain) -> None:
        workload = self.audit.workload_of(pod)
        if self.audit.since("event") <= self.audit.blind_seconds or not is_ready(pod):
            return
        if workload.kind in ("Database", "RayCluster"):  # only their operators know where their templates are
            return
        placed = pods_by_node(self.store)
        if len([other for other in self.store.all("pods", workload.name) if is_active(other)]) > workload.replicas:
            return
        volumes = {"volumes": pod["spec"].get("volumes")}
        replacement = merged(template(workload), {"metadata": {"namespace": workload.name}, "spec": volumes})
        for node in self.store.all("nodes"):
            staying = [other for other in placed[name_of(node)] if is_active(other) and not self._is_new(other)]
            if objection(self.store, replacement, node, staying) is None:
                return
        self.fail("no room for the replacement", f"{name_of(pod)} was moved, and its template fits no node")

    def _is_new(self, pod: Json) -> bool:
        return KERNEL.now - self.audit.bound_at.get(uid_of(pod), NEVER) <= self.audit.blind_seconds


class Identity(Check):
    """A pod's labels are its identity, for Services and for network policies."""

    promise = 1

    def on_request(self, request: Request) -> None:
        before, after = request.before, request.after
        if request.target.plural != "pods" or not (before and after) or labels_of(before) == labels_of(after):
            return
        self.fail("a pod's labels changed", f"{name_of(before)} now has {labels_of(after)}")
        for service in self.store.all("services", namespace_of(before)):
            selector = service["spec"]["selector"]
            endpoints = [pod for pod in self.store.all("pods", namespace_of(before)) if has_labels(pod, selector)]
            if has_labels(before, selector) and is_ready(before) and not any(map(is_ready, endpoints)):
                self.fail("a Service was emptied", f"{name_of(before)} was its last endpoint")


class Strays(Check):
    """A pod that was taken out of its ReplicaSet must not outlive the drain, its release or its Deployment's size."""

    promise = 1
    _PATIENCE = 150

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._unwanted_since: dict[str, float] = {}
        self._making_room_since: dict[str, float] = {}

    def on_change(self, change: Change) -> None:
        if change.plural != "pods" or not (change.old and change.new and node_of(change.new)):
            return
        if is_outside_its_replica_set(change.old) and not is_outside_its_replica_set(change.new):
            self._judge_return(change.new)
        # A pod that is moved for a waiting pod has no fence.
        if is_outside_its_replica_set(change.new) and not is_outside_its_replica_set(change.old):
            node = self.store.get("nodes", node_of(change.new))
            self._making_room_since[uid_of(change.new)] = NEVER if is_fenced(node) else KERNEL.now

    def _judge_return(self, pod: Json) -> None:
        if self._is_needed_outside(pod):
            self.fail("too few ready: put back too soon", f"the ReplicaSet of {name_of(pod)} has no place for it")

    def _is_needed_outside(self, pod: Json) -> bool:
        """Whether its ReplicaSet would delete a ready pod that the Deployment cannot do without."""
        namespace = namespace_of(pod)
        others = [other for other in self.store.all("pods", namespace) if uid_of(other) != uid_of(pod)]
        ready = [other for other in others if is_active(other) and is_ready(other)]
        revision = labels_of(pod).get(TEMPLATE_HASH)
        if not (revision and is_ready(pod)) or len(ready) >= self.world.controller_of(namespace)["spec"]["replicas"]:
            return False
        own = (item for item in self.store.all("replicasets", namespace) if labels_of(item)[TEMPLATE_HASH] == revision)
        inside = (other for other in ready if not is_outside_its_replica_set(other))
        return sum(labels_of(other).get(TEMPLATE_HASH) == revision for other in inside) >= sum(
            item["spec"]["replicas"] for item in own
        )

    def on_tick(self) -> None:
        unwanted = {uid_of(pod): (pod, cause) for pod in self._strays() if (cause := self._why_unwanted(pod))}
        self._unwanted_since = {uid: self._unwanted_since.get(uid, KERNEL.now) for uid in unwanted}
        for uid, (pod, cause) in unwanted.items():
            if self.audit.has_had_time(self._unwanted_since[uid], self._PATIENCE):
                self.fail(f"a stray pod: {cause}", f"{name_of(pod)} still runs outside its ReplicaSet")

    def on_outcome(self, outcome) -> None:
        if outcome.exit_code or self.audit.since("surge") < KERNEL.now - outcome.began + self.audit.blind_seconds:
            return
        for pod in self._strays():
            if outcome.arguments[0] == "reclaim":
                self.fail("a stray pod outlives reclaim --all", f"{name_of(pod)} is still outside its ReplicaSet")
            is_known = self._unwanted_since.get(uid_of(pod), KERNEL.now) < outcome.began
            is_unattended = self.world.history.driver == "up" and not self.world.product.backend.running
            if outcome.arguments[0] == "drift" and (is_known or is_unattended):
                self.fail("drift misses a stray pod", f"it exited 0, though {name_of(pod)} is outside its ReplicaSet")

    def _strays(self) -> list[Json]:
        names = [
            name for name, workload in self.world.workloads.items() if workload.kind in ("Deployment", "ReplicaSet")
        ]
        pods = (pod for name in names for pod in self.store.all("pods", name))
        return [
            pod
            for pod in pods
            if is_active(pod) and is_outside_its_replica_set(pod) and not self._is_needed_outside(pod)
        ]

    def _why_unwanted(self, pod: Json) -> str | None:
        controller = self.world.controller_of(namespace_of(pod))
        spec = controller["spec"]
        status = controller["status"]
        node = self.store.get("nodes", node_of(pod))
        is_rolled_out = (
            status.get("updatedReplicas") == status["availableReplicas"] == status["replicas"] == spec["replicas"]
        )
        if not spec["replicas"]:
            return "scaled to 0"
        if (
            is_rolled_out
            and pod["spec"]["containers"][0]["image"] != spec["template"]["spec"]["containers"][0]["image"]
        ):
            return "an old release"
        is_loading = status["availableReplicas"] < spec["replicas"]
        if is_loading and KERNEL.now - self._making_room_since.get(uid_of(pod), NEVER) < PROGRESS_DEADLINE:
            return None
        return "its drain has ended" if is_lent(node) or not is_fenced(node) else None


CHECKS = (ReadyReplicas, RoomForTheReplacement, Identity, Strays)
