"""The StatefulSet controller."""

from tests.simulation.cluster.controllers.pods import create_pod, pods_of, template_hash
from tests.simulation.cluster.objects import Json, is_ready, is_terminating, labels_of, name_of, namespace_of
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.store import Store

_REVISION = "controller-revision-hash"
POD_INDEX = "apps.kubernetes.io/pod-index"


def reconcile(store: Store, stateful_set: Json) -> None:
    spec = stateful_set["spec"]
    revision = f"{name_of(stateful_set)}-{template_hash(spec['template'])}"
    _step(store, stateful_set, revision)
    pods = pods_of(store, stateful_set)
    updated = sum(labels_of(pod)[_REVISION] == revision for pod in pods)
    ready = sum(map(is_ready, pods))
    earlier = stateful_set.get("status", {}).get("currentRevision", revision)
    status = {
        "replicas": len(pods),
        "readyReplicas": ready,
        "availableReplicas": ready,
        "updatedReplicas": updated,
        "currentRevision": revision if updated == len(pods) else earlier,
        "updateRevision": revision,
        "observedGeneration": stateful_set["metadata"]["generation"],
    }
    store.set_status(stateful_set, status)


def _step(store: Store, stateful_set: Json, revision: str) -> None:
    spec = stateful_set["spec"]
    is_ordered = spec["podManagementPolicy"] == "OrderedReady"
    pods = {int(labels_of(pod)[POD_INDEX]): pod for pod in pods_of(store, stateful_set)}
    first = spec.get("ordinals", {}).get("start", 0)
    ordinals = range(first, first + spec["replicas"])
    for ordinal in ordinals:
        if ordinal not in pods:
            _create(store, stateful_set, ordinal, revision)
        if is_ordered and not (ordinal in pods and is_ready(pods[ordinal])):
            return
    for ordinal in sorted(pods.keys() - set(ordinals), reverse=True):
        store.delete(pods[ordinal])
        if is_ordered:
            return
    if spec["updateStrategy"]["type"] == "OnDelete":
        return
    for pod in map(pods.get, reversed(ordinals)):
        if pod and labels_of(pod)[_REVISION] != revision and not is_terminating(pod):
            store.delete(pod)
            return
        if not (pod and is_ready(pod)):
            return


def _create(store: Store, stateful_set: Json, ordinal: int, revision: str) -> None:
    name = f"{name_of(stateful_set)}-{ordinal}"
    namespace = namespace_of(stateful_set)
    if store.get("pods", name, namespace):  # it is an earlier StatefulSet's, and still stopping
        return
    volumes = []
    for template in stateful_set["spec"].get("volumeClaimTemplates", ()):
        claim = f"{name_of(template)}-{name}"
        volumes.append({"name": name_of(template), "persistentVolumeClaim": {"claimName": claim}})
        if not store.get("persistentvolumeclaims", claim, namespace):
            identity = {"kind": "PersistentVolumeClaim", "metadata": {"name": claim, "namespace": namespace}}
            store.create(merged(template, identity | {"status": {"phase": "Pending"}}))
    labels = {_REVISION: revision, POD_INDEX: str(ordinal), "statefulset.kubernetes.io/pod-name": name}
    patch = {"metadata": {"name": name, "labels": labels}, "spec": {"volumes": volumes or None}}
    create_pod(store, stateful_set, merged(patch, _group_labels(stateful_set, ordinal)))


def _group_labels(stateful_set: Json, ordinal: int) -> Json:
    """What LeaderWorkerSet's webhook adds to a pod."""
    prefix = "leaderworkerset.sigs.k8s.io/"
    labels = labels_of(stateful_set["spec"]["template"])
    if f"{prefix}name" not in labels:
        return {}
    index = "worker-index" if f"{prefix}group-index" in labels else "group-index"
    return {"metadata": {"labels": {prefix + index: str(ordinal)}}}
