"""What lies between Slackwater's `Transport` and the API server: delays, refusals and outages."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random
from types import SimpleNamespace

import msgspec
from urllib3.exceptions import ProtocolError, ReadTimeoutError

from tests.simulation.cluster.errors import ApiError
from tests.simulation.cluster.server import Request, Server, parse_url
from tests.simulation.cluster.watches import Watch
from tests.simulation.runtime.kernel import KERNEL, Killed

SERVER = "https://simulated.invalid"
_USUAL_LATENCY = 0.004

_SCOPES: dict[str, Callable[[Request], bool]] = {
    "all": lambda _: True,
    "watches": lambda request: request.is_watch,
    "writes": lambda request: request.is_write,
    "pod writes": lambda request: request.is_write and request.target.plural == "pods",
    "the pool object": lambda request: request.is_write and request.target.plural == "tidenodepools",
}


@dataclass(frozen=True)
class Refusal:
    status: int
    scope: str
    share: float
    retry_after: int = 0
    is_carried_out: bool = False
    """The write is made, and only its answer is an error."""


class Network:
    """Has the one method of urllib3's `PoolManager` that `Transport` calls."""

    def __init__(self, server: Server, random: Random) -> None:
        self.added_latency = 0.0
        self.refusal: Refusal | None = None
        self.outage = ""
        """`refused` for a closed port, or `silent` for a route that drops every packet."""
        self._server = server
        self._random = random
        self._streams: list[_Stream] = []

    @property
    def latency(self) -> float:
        return _USUAL_LATENCY + self.added_latency

    def cut(self, outage: str) -> None:
        self.outage = outage
        for stream in self._streams:
            stream.is_silent = True
            if outage == "refused":
                stream.shutdown()

    def urlopen(self, method: str, url: str, *, body: bytes | None, headers: dict, timeout, **_) -> "_Response":
        if KERNEL.current.process.is_dead:
            raise Killed
        if self.outage:
            KERNEL.wait(timeout.connect_timeout if self.outage == "silent" else _USUAL_LATENCY, is_exact=True)
            raise ProtocolError(f"the connection was {self.outage}")
        patience = timeout.read_timeout
        way_back = self.added_latency / 2
        way_there = self.latency - way_back
        KERNEL.wait(min(way_there, patience), is_exact=True)
        if patience < way_there:
            raise ReadTimeoutError(None, url, "Read timed out.")
        target, query = parse_url(url.removeprefix(SERVER))
        decoded = msgspec.json.decode(body) if body else None
        request = Request(KERNEL.current.process, method, target, query, decoded, headers["Content-Type"], KERNEL.now)
        response = self._answer(request, patience)
        if way_back:
            KERNEL.wait(min(way_back, patience - way_there), is_exact=True)
        if KERNEL.current.process.is_dead:
            raise Killed
        if patience < way_there + way_back:
            raise ReadTimeoutError(None, url, "Read timed out.")
        return response

    def _answer(self, request: Request, patience: float) -> "_Response":
        refusal = self.refusal
        is_refused = refusal and _SCOPES[refusal.scope](request) and self._random.random() < refusal.share
        if is_refused and refusal.is_carried_out:
            self._server.handle(request)
            return _Response(refusal.status, b'{"message": "etcdserver: request timed out"}')
        error = ApiError(refusal.status, "try again later", retry_after=refusal.retry_after) if is_refused else None
        answer = self._server.handle(request, error)
        if isinstance(answer, Watch):
            stream = _Stream(answer, self, patience)
            self._streams = [*(old for old in self._streams if old.is_open), stream]
            return stream
        data = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        return _Response(request.status, data, request.retry_after)


class _Response:
    reason = ""

    def __init__(self, status: int, data: bytes = b"", retry_after: int = 0) -> None:
        self.status = status
        self.data = data
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}


class _Stream(_Response):
    def __init__(self, watch: Watch, network: Network, patience: float) -> None:
        super().__init__(200)
        self.is_open = True
        self.is_silent = False
        self._watch = watch
        self._network = network
        self._patience = patience
        self._lines: deque[bytes | None] = deque()
        self._last_arrival = 0.0
        self._reader = None
        self.connection = SimpleNamespace(sock=SimpleNamespace(settimeout=partial(setattr, self, "_patience")))
        watch.start(self._send)

    def __iter__(self) -> Iterator[bytes]:
        while self.is_open:
            if self._lines:
                if (line := self._lines.popleft()) is None:
                    return
                yield line
                continue
            self._reader = KERNEL.current
            was_woken = KERNEL.wait(self._patience, is_exact=True)
            self._reader = None
            if not was_woken:
                raise ReadTimeoutError(None, SERVER, "Read timed out.")
        raise ProtocolError("the connection was closed")

    def shutdown(self) -> None:
        self.is_open = False
        self._watch.is_open = False
        if self._reader:
            KERNEL.wake(self._reader)

    close = shutdown

    def _send(self, event: dict | None) -> None:
        if self.is_silent:
            return
        # Events keep their order, even when the latency falls.
        self._last_arrival = max(self._last_arrival + 1e-9, KERNEL.now + self._network.latency / 2)
        KERNEL.call_later(self._last_arrival - KERNEL.now, self._arrive, event and msgspec.json.encode(event))

    def _arrive(self, line: bytes | None) -> None:
        self._lines.append(line)
        if self._reader:
            KERNEL.wake(self._reader)
