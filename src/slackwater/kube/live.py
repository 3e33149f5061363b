"""Reads a cluster's state from its API server."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState, Unreachable

_CONCURRENT_LISTS = 4

Reader = Callable[[Client, Kind[Any]], Sequence[Any]]


def read_state(client: Client, kinds: Iterable[Kind[Any]], *, reader: Reader = Client.list) -> ClusterState:
    kinds = list(kinds)
    with ThreadPoolExecutor(_CONCURRENT_LISTS) as threads:
        return ClusterState(dict(zip(kinds, threads.map(partial(reader, client), kinds), strict=True)))


def read_cluster(
    context: str,
    kinds: Iterable[Kind[Any]],
    *,
    health_timeout: float,
    ask_health: bool = True,
    reader: Reader = Client.list,
) -> ClusterState | Unreachable:
    """All of the kinds or nothing: a partial state would look like a cluster with fewer pods or budgets.

    One failing check of `/healthz`, such as that of a KMS plugin, does not keep nodes and pods from being read.
    """
    try:
        client = Client(context)
        try:
            unhealthy = sickness(client, health_timeout) if ask_health else None
            if unhealthy or not ask_health:
                client.request("GET", NODES.path(), query={"limit": "1"}, timeout=health_timeout)
        except ClusterError as error:
            return Unreachable(error.cause, refused=error.refused)
        state = read_state(client, kinds, reader=reader)
    except ClusterError as error:
        return Unreachable(error.cause, refused=True)
    except SlackwaterError as error:
        return Unreachable(str(error), refused=True)
    state.unhealthy = unhealthy
    return state


def sickness(client: Client, timeout: float) -> str | None:
    """What is wrong with an API server that answers. Raises for one that does not, or that refuses us."""
    try:
        answer = client.request("GET", "/healthz", timeout=timeout)
    except ClusterError as error:
        if error.refused or not error.status:
            raise
        return error.cause
    return None if answer == b"ok" else "/healthz did not answer ok"
