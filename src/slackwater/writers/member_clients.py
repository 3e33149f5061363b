"""What is shared by code that talks to many of a stack's clusters."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from typing import TypeVar

from slackwater.kube.client import Client, ClusterError

ResultT = TypeVar("ResultT")

_ATTEMPTS = 10
_making: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def client_for(context: str) -> Client:
    """One for each cluster, however many workloads go there: making one may run a credential program."""
    with _making[context]:
        return _client(context, os.environ.get("KUBECONFIG"))


@cache
def _client(context: str, kubeconfig: str | None) -> Client:
    return Client(context, kubeconfig=kubeconfig)


def retrying_conflicts(read_and_write: Callable[[], ResultT]) -> ResultT:
    for _ in range(_ATTEMPTS - 1):
        try:
            return read_and_write()
        except ClusterError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
    return read_and_write()
