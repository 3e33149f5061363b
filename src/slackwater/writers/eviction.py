"""The writes to a pod. Each is aimed at one UID, so that a namesake is never hit."""

import math
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.workloads import REPLICA_SETS, TEMPLATE_HASH
from slackwater.tide.surge import DETACHED

NO_LONGER_THAT_POD = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


def evict(client: Client, pod: Pod) -> None:
    """Ask the Eviction API once. A refusal raises `ClusterError`, with the status 429 where a budget is closed."""
    namespace = pod.metadata.namespace
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    # The client's own retries would sleep through a closed budget, deaf to demand.
    client.request("POST", PODS.path(pod.name, namespace=namespace, subresource="eviction"), body=eviction, retry=False)


def is_about_the_pod(error: ClusterError) -> bool:
    """Whether a budget or a webhook has refused this one pod. Any other failure ends the run.

    A write that got no answer may have been made, and nothing would count the pod's replacement.
    """
    return bool(error.status) and (error.is_denied_by_admission or not error.refused)


def mark_disrupted(client: Client, pod: Pod) -> None:
    """Set the condition by which a Job's `podFailurePolicy` tells a disruption from a failure, as an eviction does."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "ReclaimedBySlackwater",
        "message": "Slackwater is reclaiming the node for online work",
        "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
    }
    _patch(client, pod, {"status": {"conditions": [condition]}}, subresource="status")


def delete_pod(client: Client, pod: Pod, *, longest_grace: float | None) -> None:
    """Whatever its budget says. A pod that is terminating already has its grace period cut."""
    # A grace period of 0 would delete the object while its containers still run.
    limit = math.inf if longest_grace is None else max(math.ceil(longest_grace), 1)
    grace = int(limit) if pod.spec.termination_grace_period_seconds > limit else None
    if pod.metadata.deletion_timestamp and grace is None:
        return
    try:
        client.delete(PODS.path(pod.name, namespace=pod.metadata.namespace), uid=pod.metadata.uid, grace=grace)
    except ClusterError as error:
        if error.status not in NO_LONGER_THAT_POD:
            raise


def detach(client: Client, pod: Pod) -> None:
    """Take a pod out of its ReplicaSet. That stays its owner, so the pod is still deleted with its Deployment."""
    labels = {TEMPLATE_HASH: None, DETACHED: pod.metadata.labels[TEMPLATE_HASH]}
    _patch(client, pod, {"metadata": {"labels": labels, "ownerReferences": _replica_sets(pod, controller=False)}})


def reattach(client: Client, pod: Pod) -> None:
    """Put it back. The ReplicaSet then deletes its surplus pod, and takes one that is not ready if there is one."""
    labels = {TEMPLATE_HASH: pod.metadata.labels.get(DETACHED) or pod.metadata.labels[TEMPLATE_HASH], DETACHED: None}
    _patch(client, pod, {"metadata": {"labels": labels, "ownerReferences": _replica_sets(pod, controller=True)}})


def _replica_sets(pod: Pod, *, controller: bool) -> list[dict[str, Any]]:
    owners = (owner for owner in pod.metadata.owner_references if owner.kind == REPLICA_SETS.name)
    return [{"uid": owner.uid, "controller": controller} for owner in owners]


def _patch(client: Client, pod: Pod, patch: dict[str, Any], *, subresource: str = "") -> None:
    """A UID cannot change, so naming it makes the API server refuse the patch for a namesake."""
    path = PODS.path(pod.name, namespace=pod.metadata.namespace, subresource=subresource)
    try:
        client.strategic_patch(path, patch | {"metadata": {**patch.get("metadata", {}), "uid": pod.metadata.uid}})
    except ClusterError as error:
        if error.status not in NO_LONGER_THAT_POD and "metadata.uid" not in error.cause:
            raise
