"""The ReplicaSet controller."""

from collections import Counter

from tests.simulation.cluster.controllers.pods import create_pod, pods_of
from tests.simulation.cluster.objects import (
    Json,
    annotations_of,
    condition_of,
    controller_of,
    is_active,
    is_controlled_by,
    is_ready,
    moment,
    namespace_of,
    node_of,
    reference_to,
    uid_of,
)
from tests.simulation.cluster.selectors import selects
from tests.simulation.cluster.store import Store
from tests.simulation.runtime.kernel import KERNEL

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def reconcile(store: Store, replica_set: Json) -> float | None:
    _claim_pods(store, replica_set)
    pods = [pod for pod in pods_of(store, replica_set) if is_active(pod)]
    wanted = replica_set["spec"]["replicas"]
    for _ in range(wanted - len(pods)):
        pods.append(create_pod(store, replica_set))
    if len(pods) > wanted:
        crowding = Counter(map(node_of, pods))
        pods.sort(key=lambda pod: _worth(pod, crowding), reverse=True)
        for pod in pods[wanted:]:
            store.delete(pod)
        del pods[wanted:]
    min_ready = replica_set["spec"].get("minReadySeconds", 0)
    waits = [_ready_since(pod) + min_ready - KERNEL.now for pod in pods if is_ready(pod)]
    status = {
        "replicas": len(pods),
        "readyReplicas": len(waits),
        "availableReplicas": sum(wait <= 0 for wait in waits),
        "observedGeneration": replica_set["metadata"]["generation"],
    }
    store.set_status(replica_set, status)
    return min((wait + 0.01 for wait in waits if wait > 0), default=None)


def _claim_pods(store: Store, replica_set: Json) -> None:
    """Adopt the orphans that match, and release the pods that no longer do. Another controller's pod is ignored."""
    for pod in filter(is_active, store.all("pods", namespace_of(replica_set))):
        matches = selects(replica_set["spec"]["selector"], pod)
        if matches and controller_of(pod) is None:
            store.patch(pod, {"metadata": {"ownerReferences": [reference_to(replica_set)]}})
        elif not matches and is_controlled_by(pod, replica_set):
            store.patch(pod, {"metadata": {"ownerReferences": [{"uid": uid_of(replica_set), "$patch": "delete"}]}})


def _worth(pod: Json, crowding: Counter[str]) -> tuple:
    """The pod that is worth least is deleted first."""
    return (
        bool(node_of(pod)),
        pod["status"]["phase"] == "Running",
        is_ready(pod),
        int(annotations_of(pod).get(_DELETION_COST, 0)),
        -crowding[node_of(pod)],
        -_ready_since(pod) if is_ready(pod) else 0,
        -moment(pod["metadata"]["creationTimestamp"]),
    )


def _ready_since(pod: Json) -> float:
    return moment(condition_of(pod, "Ready")["lastTransitionTime"])
