"""Reads a cluster's state from its API server."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState, Unreachable

_CONCURRENT_LISTS = 4

Reader = Callable[[Client, Kind[Any]], Sequence[Any]]


def read_state(client: Client, kinds: Iterable[Kind[Any]], *, reader: Reader = Client.list) -> ClusterState:
    kinds = list(kinds)
    with ThreadPoolExecutor(_CONCURRENT_LISTS) as threads:
        return ClusterState(dict(zip(kinds, threads.map(partial(reader, client), kinds), strict=True)))


def read_if_healthy(
    context: str, kinds: Iterable[Kind[Any]], *, health_timeout: float, reader: Reader = Client.list
) -> ClusterState | Unreachable:
    """All of the kinds or nothing: a partial state would look like a cluster with fewer pods or budgets."""
    try:
        client = Client(context)
        return _sickness(client, health_timeout) or read_state(client, kinds, reader=reader)
    except ClusterError as error:
        return Unreachable(error.cause, refused=True)
    except SlackwaterError as error:
        return Unreachable(str(error), refused=True)


def _sickness(client: Client, timeout: float) -> Unreachable | None:
    try:
        answer = client.request("GET", "/healthz", timeout=timeout)
    except ClusterError as error:
        return Unreachable(error.cause, refused=error.refused)
    return None if answer == b"ok" else Unreachable("/healthz did not answer ok")
