"""Reads and writes many nodes at once."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from slackwater.kube.client import CONNECTIONS, Client, ClusterError
from slackwater.kube.objects import Kind, ObjectT
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

# From this many nodes on, one list of everything is cheaper than a request for each.
_LIST_FROM = 50


def read_named(client: Client, kind: Kind[ObjectT], names: Collection[str]) -> dict[str, ObjectT]:
    """Those that still exist."""
    if len(names) >= _LIST_FROM:
        wanted = set(names)
        return {item.name: item for item in client.list(kind) if item.name in wanted}
    return {item.name: item for item in concurrently(lambda name: client.get(kind, name), names) if item}


def read_pods_on(client: Client, nodes: Collection[str]) -> ClusterState:
    """A state with at least these nodes' pods."""
    if len(nodes) >= _LIST_FROM:
        return ClusterState({PODS: client.list(PODS)})
    lists = concurrently(lambda node: client.list(PODS, field_selector=f"spec.nodeName={node}"), nodes)
    return ClusterState({PODS: [pod for pods in lists for pod in pods]})


def concurrently(work: Callable[[_ItemT], _ResultT], items: Iterable[_ItemT]) -> list[_ResultT]:
    """One item's failure is raised only after the others have had their turn, unless the cluster does not answer."""
    silence: list[ClusterError] = []

    def attempt(item: _ItemT) -> _ResultT:
        if silence:
            raise silence[0]
        try:
            return work(item)
        except ClusterError as error:
            if not error.status:
                silence.append(error)
            raise

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        futures = [threads.submit(attempt, item) for item in items]
    return [future.result() for future in futures]
