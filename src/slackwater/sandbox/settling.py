"""Whether a cluster's controllers, scheduler and agents have nothing left to do."""

import math
from typing import Any

from slackwater.kube.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS, Pod
from slackwater.sandbox.agents.kubelet import delay, next_change
from slackwater.sandbox.agents.reporter import is_written
from slackwater.sandbox.agents.reports import reports


def is_settled(client: Client) -> bool:
    """A pod that the scheduler has refused, or that is annotated never to start or stop, counts as settled."""
    controllers = [
        item for plural in ("deployments", "replicasets") for item in _items(client, f"/apis/apps/v1/{plural}")
    ]
    pods = client.list(PODS)
    return (
        all(map(_has_its_replicas, controllers))
        and all(map(_is_at_rest, pods))
        and is_written(client, reports(client.list(NODES), pods))
    )


def _items(client: Client, path: str) -> list[dict[str, Any]]:
    return list((client.get_json(path) or {})["items"])


def _has_its_replicas(controller: dict[str, Any]) -> bool:
    status = controller["status"]
    # A rollout that cannot finish keeps more pods than it asks for; its ReplicaSets show when those are right.
    enough = status.get("replicas", 0) >= controller["spec"]["replicas"]
    surplus = status.get("replicas", 0) > controller["spec"]["replicas"] and "strategy" not in controller["spec"]
    return status.get("observedGeneration") == controller["metadata"]["generation"] and enough and not surplus


def _is_at_rest(pod: Pod) -> bool:
    if change := next_change(pod):
        return delay(pod, change) == math.inf
    return bool(pod.spec.node_name) or any(condition.type == "PodScheduled" for condition in pod.status.conditions)
