"""The two ways in which a pod is ended, both aimed at one UID so that a namesake is never hit."""

from http import HTTPStatus

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.pods import PODS, Pod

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


def delete_pod(client: Client, pod: Pod) -> None:
    """With its grace period, but whatever its budget says."""
    try:
        client.delete(PODS.path(pod.name, namespace=pod.metadata.namespace), uid=pod.metadata.uid)
    except ClusterError as error:
        if error.status not in NO_LONGER_THAT_POD:
            raise
