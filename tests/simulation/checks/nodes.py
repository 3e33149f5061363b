"""What a user can tell from a node or a pod."""

from tests.simulation.cluster.fit import objection
from tests.simulation.cluster.kubelet import PLUGIN_GPUS
from tests.simulation.cluster.objects import GPU, Json, annotations_of, controller_of, labels_of, taints_of
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.store import Store
from tests.simulation.histories.manifests import LENT_TAINT, NODE_TYPE

FENCE = "slackwater.dev/fence"


def is_lent(node: Json) -> bool:
    return labels_of(node).get(NODE_TYPE) == "offline"


def is_fenced(node: Json) -> bool:
    """For a drain."""
    return any((taint["key"], taint["value"]) == (FENCE, "true") for taint in taints_of(node))


def keeps_room(node: Json) -> bool:
    return any(taint["key"] == FENCE and taint["value"].startswith("waiting-") for taint in taints_of(node))


def lacks_its_gpus(node: Json) -> bool:
    return PLUGIN_GPUS in annotations_of(node) and node["status"]["allocatable"].get(GPU, "0") == "0"


def is_outside_its_replica_set(pod: Json) -> bool:
    """For a pod of a Deployment or a ReplicaSet."""
    return (controller_of(pod) or {}).get("kind") != "ReplicaSet"


def would_fit_if_reclaimed(store: Store, pod: Json, node: Json, staying: list[Json]) -> bool:
    taints = [taint for taint in taints_of(node) if taint["key"] not in (LENT_TAINT, FENCE)]
    gpus = {GPU: annotations_of(node)[PLUGIN_GPUS]} if lacks_its_gpus(node) else {}
    patch = {"metadata": {"labels": {NODE_TYPE: "online"}}, "spec": {"taints": taints}, "status": {"allocatable": gpus}}
    return objection(store, pod, merged(node, patch), staying) is None
