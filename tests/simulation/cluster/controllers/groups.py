"""A LeaderWorkerSet: a StatefulSet of leaders, each of which owns a StatefulSet of workers. A group restarts whole."""

from tests.simulation.cluster.controllers.pods import pods_of
from tests.simulation.cluster.objects import (
    Json,
    is_controlled_by,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    reference_to,
)
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.store import Store

_PREFIX = "leaderworkerset.sigs.k8s.io/"
GROUP_INDEX = f"{_PREFIX}group-index"


def reconcile(store: Store, group_set: Json) -> None:
    spec = group_set["spec"]
    namespace = namespace_of(group_set)
    size = spec["leaderWorkerTemplate"]["size"]
    marks = {"labels": {f"{_PREFIX}name": name_of(group_set)}, "annotations": {f"{_PREFIX}size": str(size)}}
    template = merged(spec["leaderWorkerTemplate"]["workerTemplate"], {"metadata": marks})
    wanted = _stateful_set(group_set, template, {f"{_PREFIX}worker-index": "0"}, replicas=spec["replicas"], first=0)
    leaders = store.get("statefulsets", name_of(group_set), namespace) or store.create(wanted)
    leaders = store.patch(leaders, {"spec": wanted["spec"]})
    for leader in pods_of(store, leaders):
        if is_terminating(leader):
            _end_group(store, leader)
            continue
        workers = store.get("statefulsets", name_of(leader), namespace)
        if workers is None:
            group = {GROUP_INDEX: labels_of(leader)[GROUP_INDEX]}
            store.create(_stateful_set(leader, template, group, replicas=size - 1, first=1))
        elif is_controlled_by(workers, leader) and any(map(is_terminating, pods_of(store, workers))):
            store.delete(leader)


def _end_group(store: Store, leader: Json) -> None:
    workers = store.get("statefulsets", name_of(leader), namespace_of(leader))
    if workers and is_controlled_by(workers, leader):
        store.delete(workers)


def _stateful_set(owner: Json, template: Json, labels: dict[str, str], *, replicas: int, first: int) -> Json:
    template = merged(template, {"metadata": {"labels": labels}})
    metadata = {
        "name": name_of(owner),
        "namespace": namespace_of(owner),
        "labels": labels_of(template),
        "ownerReferences": [reference_to(owner)],
    }
    spec = {
        "replicas": replicas,
        "ordinals": {"start": first},
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "RollingUpdate"},
        "selector": {"matchLabels": labels_of(template)},
        "template": template,
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}
