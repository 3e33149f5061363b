"""Lets waiting pods past the fence that keeps a reclaimed node's room. `tide/reclaim/keep_room.py` says why."""

import time
from collections.abc import Collection, Sequence
from functools import partial

import msgspec

from slackwater.kube.api.client import Client, ClusterError, retrying_conflicts
from slackwater.kube.api.read import concurrently
from slackwater.kube.nodes import Node
from slackwater.kube.pods import PODS, Pod
from slackwater.text import listed
from slackwater.tide.model.marks import ROOM_FENCE
from slackwater.tide.model.node_patch import NodePatch
from slackwater.tide.model.plan import Step
from slackwater.tide.model.pods import is_admitted
from slackwater.tide.state.context import SECONDS_TO_BIND
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import Reporter

_TOLERATION = {"key": ROOM_FENCE.key, "operator": "Equal", "value": ROOM_FENCE.value, "effect": ROOM_FENCE.effect}
_SECONDS_BETWEEN_LOOKS = 0.5


def admit(client: Client, steps: Sequence[Step], reporter: Reporter) -> list[Step]:
    """Return the steps whose fences stand. One that would keep out the very pod that it is for comes off at once."""
    refusals: dict[str, str] = {}

    def add_toleration(pod: str) -> None:
        try:
            retrying_conflicts(partial(_add_toleration, client, pod))
        except ClusterError as error:
            refusals[pod] = error.cause

    concurrently(add_toleration, {pod for step in steps for pod in step.admits})
    if refusals:
        _take_down(client, [step.node for step in steps if refusals.keys() & step.admits])
        pods = sorted(refusals)
        reporter.warn(f"no room is kept for {listed(pods)}, which cannot be given a toleration: {refusals[pods[0]]}")
    return [step for step in steps if step.keeps_room and not refusals.keys() & step.admits]


def await_admitted(client: Client, steps: Sequence[Step], reporter: Reporter) -> None:
    """Take the fences off once the pods are bound. Without a watcher, nothing else would until the next run."""
    waiting = sorted({pod for step in steps for pod in step.admits})
    deadline = time.monotonic() + max(step.frees_in for step in steps) + SECONDS_TO_BIND
    try:
        reporter.progress(f"keeping room on {listed([step.node for step in steps])} for {listed(waiting)}")
        while waiting and time.monotonic() < deadline:
            if not _still_waits(client, waiting[-1]):
                waiting.pop()
            elif reporter.cancelled.wait(_SECONDS_BETWEEN_LOOKS):
                break
    finally:
        _take_down(client, [step.node for step in steps])


def _add_toleration(client: Client, key: str) -> None:
    """The tolerations are one list, and the API server refuses any change to those that are there."""
    namespace, _, name = key.partition("/")
    path = PODS.path(name, namespace=namespace)
    if not (manifest := client.get_json(path)):
        return
    pod = msgspec.convert(manifest, Pod)
    if pod.spec.node_name or is_admitted(pod):
        return
    tolerations = [*manifest["spec"].get("tolerations", ()), _TOLERATION]
    version = pod.metadata.resource_version
    client.merge_patch(path, {"metadata": {"resourceVersion": version}, "spec": {"tolerations": tolerations}})


def _still_waits(client: Client, key: str) -> bool:
    namespace, _, name = key.partition("/")
    pod = client.get(PODS, name, namespace=namespace)
    return pod is not None and not pod.spec.node_name


def _take_down(client: Client, nodes: Collection[str]) -> None:
    def edit(node: Node) -> NodePatch | None:
        if ROOM_FENCE not in node.spec.taints:
            return None
        return NodePatch(labels={}, annotations={}, remove_taints=(ROOM_FENCE,), add_taints=())

    patch_nodes(client, nodes, edit)
