"""Reads and writes many nodes at once."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from slackwater.kube.client import CONNECTIONS, Client, ClusterError
from slackwater.kube.nodes import NODES, Node

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

_LIST_FROM = 50
_CONFLICT_ATTEMPTS = 20


def read_nodes(client: Client, names: Collection[str]) -> dict[str, Node]:
    """Those that still exist."""
    if len(names) >= _LIST_FROM:
        wanted = set(names)
        return {node.name: node for node in client.list(NODES) if node.name in wanted}
    return {node.name: node for node in concurrently(lambda name: client.get(NODES, name), names) if node}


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
