"""Reads a cluster's state from its API server, and runs many requests concurrently."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import CONNECTIONS, Client, ClientFactory, ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind, ObjectT
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState, Unreachable

_CONCURRENT_LISTS = 4
# From this many nodes on, one list of everything is cheaper than a request for each.
LIST_FROM = 50
_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")


Reader = Callable[[Client, Collection[Kind[Any]]], ClusterState]


def read_state(client: Client, kinds: Iterable[Kind[Any]]) -> ClusterState:
    kinds = list(kinds)
    with ThreadPoolExecutor(_CONCURRENT_LISTS) as threads:
        return ClusterState(dict(zip(kinds, threads.map(client.list, kinds), strict=True)))


def read_cluster(
    context: str,
    kinds: Collection[Kind[Any]],
    *,
    health_timeout: float,
    reader: Reader = read_state,
    clients: ClientFactory = Client,
) -> ClusterState | Unreachable:
    """Read all kinds or none: a partial state would look like a cluster with fewer pods or PodDisruptionBudgets.

    One failing check of `/healthz`, such as that of a KMS plugin, does not keep nodes and pods from being read.
    """
    try:
        client = clients(context)
        try:
            unhealthy = health_problem(client, health_timeout)
            if unhealthy:
                client.request("GET", NODES.path(), query={"limit": "1"}, timeout=health_timeout)
        except ClusterError as error:
            return Unreachable(error.cause, refused=error.refused)
        state = reader(client, kinds)
    except ClusterError as error:
        return Unreachable(error.cause, refused=True)
    except SlackwaterError as error:
        return Unreachable(str(error), refused=True)
    return state.observed(unhealthy=unhealthy)


def health_problem(client: Client, timeout: float) -> str | None:
    """Return why `/healthz` fails, if it does. Raise if the API server does not answer or rejects our credentials."""
    try:
        answer = client.request("GET", "/healthz", timeout=timeout)
    except ClusterError as error:
        if error.refused or not error.status:
            raise
        return error.cause
    return None if answer == b"ok" else "/healthz did not answer ok"


def read_named(client: Client, kind: Kind[ObjectT], names: Collection[str]) -> dict[str, ObjectT]:
    """Read the named objects, leaving out those that no longer exist."""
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
    """Map on threads. The first failure is raised after all items have run, or early if the cluster is silent."""
    queue = deque(enumerate(items))
    results: dict[int, _ResultT] = {}
    failures: dict[int, Exception] = {}

    # A future for each item would cost a tenth as much as its request.
    def worker() -> None:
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
            threads.submit(worker)
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(results))]
