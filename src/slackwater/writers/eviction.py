"""The requests that end a pod. Each has a UID precondition."""

import math
from datetime import UTC, datetime
from http import HTTPStatus

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.pods import PODS, Pod

POD_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
RECLAIMED = "ReclaimedBySlackwater"
"""The reason in the DisruptionTarget condition of a pod that a reclaim ends."""


def evict(client: Client, pod: Pod, *, longest_grace: int | None = None) -> None:
    """Call the Eviction API once. A refusal raises `ClusterError`, with status 429 for a PodDisruptionBudget."""
    namespace = pod.metadata.namespace
    is_cut = longest_grace is not None and pod.spec.termination_grace_period_seconds > longest_grace
    grace = {"gracePeriodSeconds": longest_grace} if is_cut else {}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}, **grace},
    }
    # The client's retries would sleep while a PodDisruptionBudget is closed, and the drain would miss new demand.
    client.request("POST", PODS.path(pod.name, namespace=namespace, subresource="eviction"), body=eviction, retry=False)


def affects_only_this_pod(error: ClusterError) -> bool:
    """Whether a PodDisruptionBudget or a webhook has refused this one pod. Any other failure ends the run.

    A write that got no answer may have been made, and nothing would count the pod's replacement.
    """
    return bool(error.status) and (error.is_denied_by_admission or not error.refused)


def mark_disrupted(client: Client, pod: Pod) -> None:
    """Set the condition by which a Job's `podFailurePolicy` tells a disruption from a failure, as an eviction does."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": RECLAIMED,
        "message": "Slackwater is reclaiming the node for online work",
        "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
    }
    # The UID is immutable, so including it makes the API server refuse the patch for a new pod of the same name.
    patch = {"metadata": {"uid": pod.metadata.uid}, "status": {"conditions": [condition]}}
    try:
        client.strategic_patch(PODS.path(pod.name, namespace=pod.metadata.namespace, subresource="status"), patch)
    except ClusterError as error:
        if error.status not in POD_GONE and "metadata.uid" not in error.cause:
            raise


def delete_pod(client: Client, pod: Pod, *, longest_grace: float | None) -> None:
    """Delete a pod regardless of its PodDisruptionBudget. If it is terminating, only shorten its grace period."""
    # A grace period of 0 would delete the object while its containers still run.
    limit = math.inf if longest_grace is None else max(math.ceil(longest_grace), 1)
    grace = int(limit) if pod.spec.termination_grace_period_seconds > limit else None
    if pod.metadata.deletion_timestamp and grace is None:
        return
    try:
        client.delete(PODS.path(pod.name, namespace=pod.metadata.namespace), uid=pod.metadata.uid, grace=grace)
    except ClusterError as error:
        if error.status not in POD_GONE:
            raise
