"""Reads and writes many nodes at once."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from slackwater.kube.client import CONNECTIONS, Client, ClusterError
from slackwater.kube.objects import Kind, ObjectT
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

# From this many nodes on, one list of everything is cheaper than a request for each.
LIST_FROM = 50


def read_named(client: Client, kind: Kind[ObjectT], names: Collection[str]) -> dict[str, ObjectT]:
    """Those that still exist."""
    if len(names) >= LIST_FROM:
        wanted = set(names)
        return {item.name: item for item in client.list(kind) if item.name in wanted}
    return {item.name: item for item in concurrently(lambda name: client.get(kind, name), names) if item}


def read_pods_on(client: Client, nodes: Collection[str]) -> ClusterState:
    """A state with at least these nodes' pods."""
    if len(nodes) >= LIST_FROM:
        return ClusterState({PODS: client.list(PODS)})
    lists = concurrently(lambda node: client.list(PODS, field_selector=f"spec.nodeName={node}"), nodes)
    return ClusterState({PODS: [pod for pods in lists for pod in pods]})


def concurrently(
    work: Callable[[_ItemT], _ResultT], items: Iterable[_ItemT], *, at_once: int = CONNECTIONS
) -> list[_ResultT]:
    """One item's failure is raised only after the others have had their turn, unless the cluster does not answer."""
    queue = deque(enumerate(items))
    results: dict[int, _ResultT] = {}
    failures: dict[int, Exception] = {}

    # A future for each item would cost a tenth as much as its request.
    def work_off() -> None:
        with suppress(IndexError):
            while True:
                index, item = queue.popleft()
                try:
                    results[index] = work(item)
                except Exception as error:
                    failures[index] = error
                    if isinstance(error, ClusterError) and not error.status:
                        queue.clear()

    with ThreadPoolExecutor(at_once) as threads:
        for _ in range(min(len(queue), at_once)):
            threads.submit(work_off)
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(results))]
