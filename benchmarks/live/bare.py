"""The yardsticks: the same requests through urllib3 alone, with nothing decoded, checked or retried."""

import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import msgspec

from slackwater.kube.api.client import CONNECTIONS
from slackwater.kube.api.kubeconfig import Connection
from slackwater.kube.objects import Kind

_NEXT_PAGE = re.compile(rb'"continue":"([^"]+)"')


def download(connection: Connection, kinds: Iterable[Kind]) -> float:
    """Seconds to fetch each list, 1,000 objects a page."""
    started = time.perf_counter()
    for kind in kinds:
        query = {"limit": 1000, "fieldSelector": kind.field_selector, "labelSelector": kind.label_selector}
        while True:
            url = f"{connection.server}{kind.path()}?{urlencode(query)}"
            page = connection.pool.request("GET", url, headers=connection.headers).data
            # The list's own metadata comes before its items or after them.
            if not (token := _NEXT_PAGE.search(page[:1000] + page[-1000:])):
                break
            query["continue"] = token[1]
    return time.perf_counter() - started


def patch(connection: Connection, patches: Sequence[tuple[str, dict]]) -> float:
    """Seconds to send each merge patch to its path, as many at once as the provider does."""
    return _send_all(connection, "PATCH", patches)


def create(connection: Connection, objects: Sequence[tuple[str, dict]]) -> float:
    return _send_all(connection, "POST", objects)


def send(connection: Connection, method: str, path: str, body: dict | bytes) -> None:
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = connection.headers | {"Content-Type": content_type}
    content = body if isinstance(body, bytes) else msgspec.json.encode(body)
    answer = connection.pool.request(method, connection.server + path, body=content, headers=headers)
    assert answer.status in (200, 201), answer.data


def _send_all(connection: Connection, method: str, requests: Sequence[tuple[str, dict]]) -> float:
    encoded = [(path, msgspec.json.encode(body)) for path, body in requests]
    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        list(threads.map(lambda request: send(connection, method, *request), encoded))
    return time.perf_counter() - started
