"""Reads a cluster's state from its API server."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState, Unreachable


def read_state(client: Client, kinds: Iterable[Kind[Any]]) -> ClusterState:
    return ClusterState({kind: client.list(kind) for kind in kinds})


def read_if_healthy(context: str, kinds: Iterable[Kind[Any]], *, health_timeout: float) -> ClusterState | Unreachable:
    """All of the kinds or nothing: a partial state would look like a cluster with fewer pods or budgets."""
    try:
        client = Client(context)
        answer = client.request("GET", "/healthz", timeout=health_timeout, retry=False)
        return read_state(client, kinds) if answer == b"ok" else Unreachable("/healthz did not answer ok")
    except ClusterError as error:
        return Unreachable(error.cause, refused=error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN))
    except SlackwaterError as error:
        return Unreachable(str(error), refused=True)
