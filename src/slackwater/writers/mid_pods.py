"""Evicts Mid pods from a node that cannot hold them, and records why."""

import re
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.nodes import Node
from slackwater.kube.pods import PODS, Pod
from slackwater.mid.shortage import GRACE_UNDER_PRESSURE, Lack, Shortage
from slackwater.writers.eviction import POD_GONE, affects_only_this_pod, evict
from slackwater.writers.progress import EVENTS, NodeEvent, Reporter, event_body, record_events

_REASON = "MidPodEvicted"
_OBJECTION = re.compile("more than one PodDisruptionBudget|admission webhook|failed calling webhook")


def evict_mid_pods(client: Client, shortage: Shortage, pods: Mapping[str, Pod], reporter: Reporter) -> Iterator[Pod]:
    """Yield each pod once it is evicted. If a PodDisruptionBudget refuses one, the next goes in its place."""
    gone, refused = set[str](), set[str]()
    while victims := shortage.victims(gone=gone, refused=refused):
        pod = pods[victims[0]]
        try:
            evict(client, pod, longest_grace=GRACE_UNDER_PRESSURE if shortage.lack is Lack.MEMORY else None)
        except ClusterError as error:
            if error.status in POD_GONE:
                gone.add(pod.key)
                continue
            if not _is_refusal(error):
                raise
            refused.add(pod.key)
            reporter.warn(f"the eviction of {pod.key} is refused: {error.cause}")
        else:
            gone.add(pod.key)
            yield pod


def record_eviction(client: Client, node: Node, pod: Pod, shortage: Shortage, reporter: Reporter) -> None:
    """Post an Event for the node, and one in the pod's namespace, where its owner will look."""
    event = NodeEvent(node, _REASON, f"Slackwater evicted {pod.key} from {node.name}: {shortage.reason}", "Warning")
    record_events(client, [event], reporter)
    metadata = pod.metadata
    involved = {"apiVersion": PODS.api_version, "kind": PODS.name, "namespace": metadata.namespace}
    body = event_body(event) | {"involvedObject": involved | {"name": pod.name, "uid": metadata.uid}}
    try:
        client.create(EVENTS.path(namespace=metadata.namespace), body)
    except ClusterError as error:
        reporter.warn(f"an Event could not be recorded for {pod.key}: {error.cause}")


def _is_refusal(error: ClusterError) -> bool:
    """Whether this one pod is to stay, so that another must go in its place.

    After a server's own error the pod may be going all the same, and a server that sheds load has not looked at it.
    But two PodDisruptionBudgets refuse with a 500, as some webhooks do, and such a pod would block all after it.
    """
    if _OBJECTION.search(error.cause):
        return True
    is_unjudged = error.status >= HTTPStatus.INTERNAL_SERVER_ERROR or HTTPStatus.TOO_MANY_REQUESTS.phrase in error.cause
    return affects_only_this_pod(error) and not is_unjudged
