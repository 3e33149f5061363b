"""Pods for the tests of the sandbox itself."""

from typing import Any

from slackwater.kube.api.client import Client
from slackwater.kube.pods import PODS


def pod_spec(*, on: str, limits: dict[str, str] | None = None) -> dict[str, Any]:
    container = {"name": "app", "image": "app", "resources": {"limits": limits or {}}}
    return {"nodeSelector": {"kubernetes.io/hostname": on}, "containers": [container]}


def create_pod(client: Client, name: str, *, annotations: dict[str, str] | None = None, **spec: Any) -> None:
    pod = {"metadata": {"name": name, "annotations": annotations}, "spec": pod_spec(**spec)}
    client.create(PODS.path(namespace="default"), pod)


def phase(client: Client, name: str) -> str | None:
    pod = client.get(PODS, name, namespace="default")
    return pod.status.phase if pod else None
