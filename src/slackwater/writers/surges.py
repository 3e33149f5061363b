"""Takes a pod out of its ReplicaSet and puts it back. `kube/surges.py` says what a surged pod is.

A pod's owners are one list, so each write carries the resourceVersion that it was made from.
"""

import time
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import replace

from slackwater.kube.api.client import Client, retrying_conflicts
from slackwater.kube.api.read import concurrently
from slackwater.kube.objects import Kind, Owner
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import DETACHED, SURGE, Surge, is_surged, replica_set_of
from slackwater.kube.workloads import DEPLOYMENTS, REPLICA_SETS, TEMPLATE_HASH
from slackwater.text import grouped
from slackwater.tide.model.disruption import Disruptions

# Scripts edit a template several times in a row. The second edit shrinks a ReplicaSet that does not count the pod yet.
_SECONDS_FOR_FURTHER_EDITS = 2.0


def surge(
    client: Client,
    pod: Pod,
    *,
    controller: Owner,
    stack: str,
    makes_room_until: datetime | None = None,
    dry_run: bool = False,
) -> None:
    """Give the pod another controller. It stays in its ReplicaSet's list of dependants, for people and their tools."""
    replica_set = replica_set_of(pod)
    assert replica_set, "only a ReplicaSet's pod can be surged"
    mark = Surge(stack=stack, replica_set=replica_set, makes_room_until=makes_room_until)
    owners = [replace(replica_set, controller=False), replace(controller, controller=True)]
    _patch(client.dry_run_patch if dry_run else client.merge_patch, pod, owners, annotations={SURGE: mark.encode()})


def put_back(client: Client, pods: Iterable[Pod]) -> list[str]:
    """Put back those of the pods that are surged now. Each ReplicaSet then deletes a pod, an unready one first.

    A pod stays out if a ready one would be deleted that its Deployment still needs. A later plan puts it back.
    Return the pods that stay out.
    """
    by_namespace = grouped((pod.metadata.namespace, pod.key) for pod in pods)
    found = concurrently(lambda namespace: _needed_outside(client, namespace, by_namespace[namespace]), by_namespace)
    staying = sorted(chain.from_iterable(found))
    free = (key for keys in by_namespace.values() for key in keys if key not in staying)
    concurrently(lambda key: retrying_conflicts(partial(_put_back, client, key)), free)
    return staying


def _needed_outside(client: Client, namespace: str, keys: Collection[str]) -> list[str]:
    def read() -> tuple[Disruptions, list[Pod]]:
        kinds: tuple[Kind[Any], ...] = (PODS, DEPLOYMENTS)
        state = ClusterState({kind: client.list(kind, namespace=namespace) for kind in kinds})
        return Disruptions(state, now=datetime.now(UTC)), [pod for pod in state.pods if pod.key in keys]

    disruptions, pods = read()
    workloads = [disruptions.owners.of(pod) for pod in pods if is_surged(pod)]
    if not any(workload.is_rolling_out or workload.is_settling for workload in workloads):
        return []
    time.sleep(_SECONDS_FOR_FURTHER_EDITS)
    disruptions, pods = read()
    replica_sets = client.list(REPLICA_SETS, namespace=namespace, label_selector=TEMPLATE_HASH)
    sizes = {replica_set.metadata.uid: replica_set.spec.replicas for replica_set in replica_sets}

    def must_stay_out(pod: Pod) -> bool:
        replica_set = replica_set_of(pod)
        return disruptions.must_stay_out(pod, replica_set_size=sizes.get(replica_set.uid, 0) if replica_set else 0)

    return [pod.key for pod in pods if is_surged(pod) and must_stay_out(pod)]


def _put_back(client: Client, key: str) -> None:
    namespace, _, name = key.partition("/")
    pod = client.get(PODS, name, namespace=namespace)
    if not (pod and is_surged(pod) and (replica_set := replica_set_of(pod))):
        return
    template_hash = pod.metadata.labels.get(DETACHED)
    labels = {TEMPLATE_HASH: template_hash, DETACHED: None} if template_hash else {}
    # If the ReplicaSet has gone meanwhile, this reference has the garbage collector delete the pod, as it would have.
    _patch(client.merge_patch, pod, [replace(replica_set, controller=True)], annotations={SURGE: None}, labels=labels)


def _patch(send: Callable[[str, object], object], pod: Pod, owners: list[Owner], **fields: Any) -> None:
    """Set these owners in place of the pod's controller and its ReplicaSet."""
    metadata = pod.metadata
    others = [owner for owner in metadata.owner_references if not owner.controller and owner.uid != owners[0].uid]
    patch = {"resourceVersion": metadata.resource_version, "ownerReferences": [*owners, *others], **fields}
    send(PODS.path(pod.name, namespace=metadata.namespace), {"metadata": patch})
