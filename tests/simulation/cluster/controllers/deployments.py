"""The Deployment controller. Unlike the real one, it does not scale old and new in proportion during a rollout."""

from tests.simulation.cluster.controllers.pods import pods_of, template_hash
from tests.simulation.cluster.objects import (
    Json,
    is_controlled_by,
    labels_of,
    name_of,
    namespace_of,
    reference_to,
    scaled,
)
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.store import Store

TEMPLATE_HASH = "pod-template-hash"


def rollout_limits(deployment: Json) -> tuple[int, int]:
    """Return how many pods a rollout may add, and how many may be unavailable."""
    spec = deployment["spec"]
    if spec["strategy"]["type"] == "Recreate":
        return 0, spec["replicas"]
    limits = spec["strategy"]["rollingUpdate"]
    surge = scaled(limits["maxSurge"], spec["replicas"], round_up=True)
    unavailable = scaled(limits["maxUnavailable"], spec["replicas"], round_up=False)
    return surge, min(unavailable if surge or unavailable else 1, spec["replicas"])


def reconcile(store: Store, deployment: Json) -> None:
    store.set_status(deployment, step(store, deployment))


def step(store: Store, deployment: Json) -> Json:
    """Scale its ReplicaSets, and return its status."""
    revision = template_hash(deployment["spec"]["template"])
    owned = [item for item in store.all("replicasets", namespace_of(deployment)) if is_controlled_by(item, deployment)]
    old = [item for item in owned if labels_of(item)[TEMPLATE_HASH] != revision]
    new = next((item for item in owned if item not in old), None) or _create(store, deployment, revision, len(owned))
    wanted = deployment["spec"]["replicas"]
    if not any(_size(item) or pods_of(store, item) for item in old):
        _scale(store, new, wanted)
    elif deployment["spec"]["strategy"]["type"] == "Recreate":
        for item in old:
            _scale(store, item, 0)
    else:
        _roll(store, deployment, new, old)
    counts = ("replicas", "readyReplicas", "availableReplicas")
    status = {field: sum(_count(item, field) for item in (new, *old)) for field in counts}
    status |= {"updatedReplicas": _count(new, "replicas"), "observedGeneration": deployment["metadata"]["generation"]}
    return status


def _roll(store: Store, deployment: Json, new: Json, old: list[Json]) -> None:
    wanted = deployment["spec"]["replicas"]
    surge, unavailable = rollout_limits(deployment)
    total = sum(map(_size, (new, *old)))
    size = min(wanted, _size(new) + max(wanted + surge - total, 0))
    if size != _size(new):
        _scale(store, new, size)
        return
    floor = wanted - unavailable
    removable = total - floor - (size - _count(new, "availableReplicas"))
    spare = sum(_count(item, "availableReplicas") for item in (new, *old)) - floor
    for item in old if removable > 0 else ():
        unhealthy = min(max(_size(item) - _count(item, "availableReplicas"), 0), max(removable, 0))
        healthy = min(_size(item) - unhealthy, max(spare, 0))
        removable -= unhealthy
        spare -= healthy
        _scale(store, item, _size(item) - unhealthy - healthy)


def _create(store: Store, deployment: Json, revision: str, earlier: int) -> Json:
    spec = deployment["spec"]
    hashed = {TEMPLATE_HASH: revision}
    template = merged(spec["template"], {"metadata": {"labels": hashed}})
    metadata = {
        "name": f"{name_of(deployment)}-{revision}",
        "namespace": namespace_of(deployment),
        "labels": labels_of(template),
        "annotations": {"deployment.kubernetes.io/revision": str(earlier + 1)},
        "ownerReferences": [reference_to(deployment)],
    }
    own_spec = {
        "replicas": 0,
        "minReadySeconds": spec.get("minReadySeconds", 0),
        "selector": merged(spec["selector"], {"matchLabels": hashed}),
        "template": template,
    }
    return store.create({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": own_spec})


def _scale(store: Store, replica_set: Json, size: int) -> None:
    if size != _size(replica_set):
        store.patch(replica_set, {"spec": {"replicas": size}})


def _size(replica_set: Json) -> int:
    return replica_set["spec"]["replicas"]


def _count(replica_set: Json, field: str) -> int:
    return replica_set.get("status", {}).get(field, 0)
