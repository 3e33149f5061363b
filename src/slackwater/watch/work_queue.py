"""A work queue, as in client-go: a task is queued at most once, never runs twice at once, and no request is lost."""

import math
import threading
from collections.abc import Callable
from functools import partial

from slackwater.kube.api.clock import Clock
from slackwater.watch.log import logging_errors

Task = Callable[[], None]


class WorkQueue:
    """A task that is added while it runs is run again afterwards, so it sees whatever it was added for."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock, self._changed = threading.Lock(), threading.Event()
        self._due: dict[Task, float] = {}
        self._running: set[Task] = set()
        self._closed = False

    def add(self, task: Task, *, after: float = 0) -> None:
        """Queue the task. If it is queued already, the earlier time holds."""
        due = self._clock.monotonic() + after
        with self._lock:
            if due < self._due.get(task, math.inf):
                self._due[task] = due
                self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def run(self, start_thread: Callable[[Task], None]) -> None:
        """Dispatch until the queue is closed. Each task gets a thread, so none can hold up another."""
        while True:
            self._changed.clear()
            if self._closed:
                return
            self._clock.wait(self._changed, self.dispatch(start_thread))

    def dispatch(self, start_thread: Callable[[Task], None]) -> float:
        """Start the tasks that are due, and return the seconds until the next is."""
        now = self._clock.monotonic()
        with self._lock:
            waiting = {task: due for task, due in self._due.items() if task not in self._running}
            ready = [task for task in sorted(waiting, key=waiting.__getitem__) if waiting[task] <= now]
            for task in ready:
                del self._due[task], waiting[task]
            self._running.update(ready)
        for task in ready:
            start_thread(partial(self._run, task))
        return min(min(waiting.values(), default=math.inf) - now, threading.TIMEOUT_MAX)

    def _run(self, task: Task) -> None:
        with logging_errors():
            task()
        with self._lock:
            self._running.remove(task)
        self._changed.set()
