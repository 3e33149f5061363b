"""Answers the requests of `metrics.k8s.io`, as metrics-server does, from the simulated usage."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from slackwater.kube.api.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Object
from slackwater.kube.pods import PODS, Pod, PodSpec
from slackwater.kube.quantity import Amounts, format_amount
from slackwater.sandbox.agents.kubelet import timestamp
from slackwater.sandbox.agents.usage import Usage, usual

GROUP = "metrics.k8s.io"
VERSION = "v1beta1"
ROOT = f"/apis/{GROUP}/{VERSION}"

_API_VERSION = f"{GROUP}/{VERSION}"
_KINDS = {"nodes": "NodeMetrics", "pods": "PodMetrics"}
_PATH = re.compile(rf"{ROOT}(?:/namespaces/(?P<namespace>[^/]+))?/(?P<plural>nodes|pods)(?:/(?P<name>[^/]+))?")
# An autoscaler ignores a new pod's CPU until the pod has been Ready for a whole window.
_WINDOW = "1s"
_DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": _API_VERSION,
    "resources": [
        {"name": plural, "singularName": "", "kind": kind, "namespaced": plural == "pods", "verbs": ["get", "list"]}
        for plural, kind in _KINDS.items()
    ],
}


class MetricsApi:
    def __init__(self, client: Client, usage: Callable[[], Usage]) -> None:
        self._client = client
        self._usage = usage

    def get(self, path: str, query: Mapping[str, str]) -> Mapping[str, Any] | None:
        """Return `None` where there is nothing. The API server applies the selectors, and refuses bad ones."""
        if path == ROOT:
            return _DISCOVERY
        if not (asked := _PATH.fullmatch(path)):
            return None
        name, plural = asked["name"], asked["plural"]
        selectors = {
            "label_selector": query.get("labelSelector", ""),
            "field_selector": f"metadata.name={name}" if name else query.get("fieldSelector", ""),
        }
        items = self._pods(asked["namespace"] or "", selectors) if plural == "pods" else self._nodes(selectors)
        if name:
            return items[0] if items else None
        return {"apiVersion": _API_VERSION, "kind": f"{_KINDS[plural]}List", "metadata": {}, "items": items}

    def _pods(self, namespace: str, selectors: Mapping[str, str]) -> list[dict[str, Any]]:
        selected = {pod.metadata.uid for pod in self._client.list(PODS, namespace=namespace, **selectors)}
        usage = self._usage()
        return [
            _sample("pods", pod, containers=_containers(pod, usage.of_pod(pod)))
            for pod in usage.running
            if pod.metadata.uid in selected
        ]

    def _nodes(self, selectors: Mapping[str, str]) -> list[dict[str, Any]]:
        used = self._usage().by_node()
        nodes = self._client.list(NODES, **selectors)
        return [_sample("nodes", node, usage=_quantities(used[node.name])) for node in nodes]


def _sample(plural: str, measured: Object, **figures: object) -> dict[str, Any]:
    metadata = {"name": measured.name, "namespace": measured.metadata.namespace, "labels": measured.metadata.labels}
    header = {"apiVersion": _API_VERSION, "kind": _KINDS[plural], "metadata": metadata}
    return {**header, "timestamp": timestamp(), "window": _WINDOW, **figures}


def _containers(pod: Pod, used: Amounts) -> list[dict[str, Any]]:
    """Divide the pod's usage among its containers and sidecars, in proportion to their requests."""
    sidecars = (each for each in pod.spec.init_containers if each.restart_policy == "Always")
    containers = [*pod.spec.containers, *sidecars]
    sizes = [usual(Pod(metadata=pod.metadata, spec=PodSpec(containers=(each,)))) for each in containers]
    parts = {resource: _divide(total, [size[resource] for size in sizes]) for resource, total in used.items()}
    return [
        {"name": container.name, "usage": _quantities({resource: parts[resource][index] for resource in used})}
        for index, container in enumerate(containers)
    ]


def _divide(total: int, weights: list[int]) -> list[int]:
    """The first part takes what rounding leaves, which is everything if there are no weights."""
    others = [total * weight // max(sum(weights), 1) for weight in weights[1:]]
    return [total - sum(others), *others]


def _quantities(used: Amounts) -> dict[str, str]:
    return {resource: format_amount(resource, amount) for resource, amount in used.items()}
