"""Keeps Slackwater running, as `watch` or as a `pulumi up` every period, and kills it when a history says so."""

import math
from collections.abc import Callable

from tests.simulation.cluster.server import Request
from tests.simulation.histories.model import History
from tests.simulation.product.processes import Product
from tests.simulation.runtime.kernel import KERNEL, Process


class Driver:
    def __init__(self, history: History, product: Product, happen: Callable[[str, Callable[[], None]], None]) -> None:
        self._history = history
        self._product = product
        self._happen = happen
        self._process: Process | None = None
        self._writes_left = 0
        self._down_for = 0.0
        self._down_until = 0.0

    def run(self) -> None:
        is_up = self._history.driver == "up"
        is_running = self._process is not None and not self._process.is_dead
        if is_up:
            KERNEL.call_later(self._history.period, self.run)
        if is_running or KERNEL.now < self._down_until:
            return
        if is_up:
            self._process = self._product.start_up()
            return
        self._product.start_watcher()
        self._process = self._product.watcher

    def stop(self) -> None:
        """A watcher ends at once, and no more runs begin."""
        self._writes_left = 0
        self._down_until = math.inf
        if self._history.driver == "watch" and self._process:
            KERNEL.kill(self._process)

    def kill_after(self, writes: int, *, down_for: float) -> None:
        self._writes_left = writes
        self._down_for = down_for
        if not writes:
            self._kill()

    def hear(self, request: Request) -> None:
        is_counted = request.is_write and request.client is self._process and not self._is_heartbeat(request)
        if is_counted and self._writes_left:
            self._writes_left -= 1
            if not self._writes_left:
                self._happen("kill strikes", self._kill)

    def _is_heartbeat(self, request: Request) -> bool:
        return request.target.plural == "leases"

    def _kill(self) -> None:
        if self._process:
            KERNEL.kill(self._process)
        self._down_until = KERNEL.now + self._down_for
        if self._history.driver == "watch":
            KERNEL.call_later(self._down_for + 0.01, self.run)
