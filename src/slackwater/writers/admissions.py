"""Lets waiting pods past the fence that keeps a node's room. `tide/reclaim/keep_room.py` says why."""

import time
from collections.abc import Collection, Sequence
from functools import partial

import msgspec

from slackwater.kube.api.client import Client, ClusterError, retrying_conflicts
from slackwater.kube.api.read import concurrently
from slackwater.kube.nodes import Node
from slackwater.kube.pods import PODS, Pod
from slackwater.text import grouped, listed
from slackwater.tide.model.marks import has_room_fence, room_fence
from slackwater.tide.model.node_patch import NodePatch
from slackwater.tide.model.plan import Step
from slackwater.tide.model.pods import is_admitted
from slackwater.tide.state.context import SECONDS_TO_BIND
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import Reporter

_SECONDS_BETWEEN_LOOKS = 0.5


def admit(client: Client, steps: Sequence[Step], reporter: Reporter) -> list[Step]:
    """Return the steps whose pods were all admitted. A fence that would keep out such a pod comes off at once."""
    nodes_by_pod = grouped((pod, step.node) for step in steps for pod in step.admits)
    refusals: dict[str, str] = {}

    def add_tolerations(pod: str) -> None:
        try:
            retrying_conflicts(partial(_add_tolerations, client, pod, nodes_by_pod[pod]))
        except ClusterError as error:
            refusals[pod] = error.cause

    concurrently(add_tolerations, nodes_by_pod)
    if refusals:
        open_to_all(client, {node for pod in refusals for node in nodes_by_pod[pod]})
        pods = sorted(refusals)
        reporter.warn(f"no room is kept for {listed(pods)}, which cannot be given a toleration: {refusals[pods[0]]}")
    return [step for step in steps if step.admits and not refusals.keys() & step.admits]


def await_admitted(client: Client, steps: Sequence[Step], reporter: Reporter, *, seconds: float) -> bool:
    """Return whether the pods were bound in time. Their room is free within `seconds`."""
    waiting = sorted({pod for step in steps for pod in step.admits})
    deadline = time.monotonic() + seconds + SECONDS_TO_BIND
    reporter.progress(f"keeping room on {listed([step.node for step in steps])} for {listed(waiting)}")
    while waiting and time.monotonic() < deadline:
        if not _still_waits(client, waiting[-1]):
            waiting.pop()
        elif reporter.cancelled.wait(_SECONDS_BETWEEN_LOOKS):
            break
    return not waiting


def open_to_all(client: Client, nodes: Collection[str]) -> None:
    def edit(node: Node) -> NodePatch | None:
        if not has_room_fence(node):
            return None
        return NodePatch(labels={}, annotations={}, remove_taints=(room_fence(node.name),), add_taints=())

    patch_nodes(client, nodes, edit)


def _add_tolerations(client: Client, key: str, nodes: Collection[str]) -> None:
    """The tolerations are one list, and the API server refuses any change to those that are there."""
    namespace, _, name = key.partition("/")
    path = PODS.path(name, namespace=namespace)
    if not (manifest := client.get_json(path)):
        return
    pod = msgspec.convert(manifest, Pod)
    fences = [room_fence(node) for node in nodes if not is_admitted(pod, node)]
    if pod.spec.node_name or not fences:
        return
    added = [{"key": fence.key, "operator": "Equal", "value": fence.value, "effect": fence.effect} for fence in fences]
    tolerations = [*manifest["spec"].get("tolerations", ()), *added]
    version = pod.metadata.resource_version
    client.merge_patch(path, {"metadata": {"resourceVersion": version}, "spec": {"tolerations": tolerations}})


def _still_waits(client: Client, key: str) -> bool:
    namespace, _, name = key.partition("/")
    pod = client.get(PODS, name, namespace=namespace)
    return pod is not None and not pod.spec.node_name
