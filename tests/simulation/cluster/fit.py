"""The scheduler's filters. The checks use them too, to ask where a pod could run."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tests.simulation.cluster.objects import (
    GPU,
    Json,
    annotations_of,
    is_finished,
    name_of,
    namespace_of,
    node_of,
    requests_of,
    taints_of,
    thousandths,
)
from tests.simulation.cluster.selectors import has_labels, selects, selects_node
from tests.simulation.cluster.store import Store

UNLISTED_GPUS = "example.com/cards"
"""On a node: the GPUs that a DeviceClass or a scheduler extender serves, which its status does not show."""
REFUSED_BY_EXTENDER = "example.com/needs-licence"
"""On a pod: an extender refuses it every node, for a reason that no object shows."""
LOCAL_CLASS = "local"


def pods_by_node(store: Store) -> defaultdict[str, list[Json]]:
    found = defaultdict(list)
    for pod in store.all("pods"):
        if not is_finished(pod):
            found[node_of(pod)].append(pod)
    return found


def free_room(node: Json, pods: Iterable[Json]) -> Counter[str]:
    room = Counter({resource: thousandths(size) for resource, size in node["status"]["allocatable"].items()})
    room[GPU] += thousandths(annotations_of(node).get(UNLISTED_GPUS, 0))
    for pod in pods:
        room.subtract(requests_of(pod))
    return room


def objection(store: Store, pod: Json, node: Json, neighbours: list[Json]) -> str | None:
    """Say, in the scheduler's words, why the pod cannot run on the node beside these pods."""
    spec = pod["spec"]
    if not tolerates(spec, taints_of(node)):
        return "node(s) had untolerated taint(s)"
    affinity = spec.get("affinity", {})
    required = affinity.get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    if not has_labels(node, spec.get("nodeSelector", {})) or (required and not selects_node(required, node)):
        return "node(s) didn't match Pod's node affinity/selector"
    room = free_room(node, neighbours)
    for resource, amount in requests_of(pod).items():
        if amount > max(room[resource], 0):
            return _lack_of(resource, node, store)
    for term in affinity.get("podAntiAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", ()):
        rivals = (other for other in neighbours if namespace_of(other) == namespace_of(pod))
        if any(selects(term["labelSelector"], rival) for rival in rivals):
            return "node(s) didn't match pod anti-affinity rules"
    if any(volume_for(store, claim, node) is None for claim in claims_of(store, pod)):
        return "node(s) didn't find available persistent volumes to bind"
    if REFUSED_BY_EXTENDER in annotations_of(pod):
        return "node(s) had no licence"
    return None


def tolerates(spec: Json, taints: Iterable[Json]) -> bool:
    return all(any(_tolerates(entry, taint) for entry in spec.get("tolerations", ())) for taint in taints)


def claims_of(store: Store, pod: Json) -> list[Json]:
    names = (volume["persistentVolumeClaim"]["claimName"] for volume in pod["spec"].get("volumes", ()))
    return [store.get("persistentvolumeclaims", name, namespace_of(pod)) for name in names]


def volume_for(store: Store, claim: Json, node: Json) -> Json | None:
    """Return the volume that the claim has or could have, if the node can mount it."""
    spec = claim["spec"]
    for volume in store.all("persistentvolumes"):
        is_free = "claimRef" not in volume["spec"] and volume["spec"]["storageClassName"] == spec["storageClassName"]
        is_suitable = name_of(volume) == spec["volumeName"] if "volumeName" in spec else is_free
        required = volume["spec"].get("nodeAffinity", {}).get("required")
        if is_suitable and (not required or selects_node(required, node)):
            return volume
    return None


def _lack_of(resource: str, node: Json, store: Store) -> str:
    if resource != GPU or UNLISTED_GPUS not in annotations_of(node):
        return f"Insufficient {resource}"
    return "cannot allocate all claims" if store.all("deviceclasses") else "node(s) had no free card"


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(field, taint[field]) != taint[field] for field in ("key", "effect")):
        return False
    match toleration.get("operator", "Equal"):
        case "Exists":
            return True
        case "Gt":
            return int(taint["value"]) > int(toleration["value"])
        case "Lt":
            return int(taint["value"]) < int(toleration["value"])
    return toleration.get("value", "") == taint.get("value", "")
