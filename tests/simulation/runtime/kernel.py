"""Runs one thread at a time. When all of them wait, the clock jumps to the next timer."""

import heapq
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from greenlet import greenlet

EPOCH = 1_893_974_400
"""Time 0 of every history, in Unix seconds: midnight UTC on a Monday."""

_FOREVER = 1e8
# No timer is exact, and one that were could wake a thread at a rounding error before its deadline, again and again.
_TIMER_ERROR = 1e-6
# A thread that polls would use most of a history's CPU time, so its timers come late, as on a busy machine.
_POLLS_ON_TIME = 3
_LATE_POLL_SECONDS = 2.0


class Killed(BaseException):
    """Unwinds the threads of a dead process. They can neither wait nor send a request."""


@dataclass(eq=False)
class Process:
    name: str
    environment: dict[str, str] = field(default_factory=dict)
    output: list[str] = field(default_factory=list)
    threads: dict["Task", None] = field(default_factory=dict)
    is_dead: bool = False


class Task:
    """A green thread."""

    __slots__ = ("greenlet", "is_waiting", "polls", "process", "waits")

    def __init__(self, process: Process) -> None:
        self.process = process
        self.greenlet: greenlet | None = None
        self.is_waiting = False
        self.waits = 0
        self.polls = 0


class Kernel:
    def __init__(self) -> None:
        self.reset()

    def reset(self, now: float = 0.0) -> None:
        self.now = now
        self.crashes: list[str] = []
        self.printed: list[tuple[float, str]] = []
        self.outside = Task(Process("outside"))
        """Stands for the code that runs on no green thread: the cluster, and the checks."""
        self.current = self.outside
        self._processes: list[Process] = []
        self._ready: deque[tuple[Task, bool]] = deque()
        self._timers: list[tuple[float, int, Callable[..., None], tuple]] = []
        self._order = count()
        self._hub = greenlet.getcurrent()

    def call_later(self, seconds: float, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), action, arguments))

    def start_process(self, name: str, main: Callable[[], object]) -> Process:
        """The process ends when `main` returns."""
        process = Process(name)
        process.environment["KUBECONFIG"] = f"simulated-{next(self._order)}"  # so that no two share a client
        self._processes.append(process)

        def run() -> None:
            try:
                main()
            finally:
                self.kill(process)

        self.spawn(run, process)
        return process

    def spawn(self, function: Callable[[], object], process: Process | None = None) -> None:
        task = Task(process or self.current.process)
        if task.process.is_dead:
            raise Killed

        def run(_: bool) -> None:
            try:
                if not task.process.is_dead:
                    function()
            except Killed:
                pass
            except Exception:
                if not task.process.is_dead:
                    self.crashes.append(traceback.format_exc())
            finally:
                del task.process.threads[task]

        task.greenlet = greenlet(run, self._hub)
        task.process.threads[task] = None
        self._ready.append((task, True))

    def kill(self, process: Process) -> None:
        process.is_dead = True
        for task in process.threads:
            self.wake(task)

    def wait(self, seconds: float | None = None, *, is_exact: bool = False) -> bool:
        """Suspend the current thread. Return whether it was woken before the time had passed."""
        task = self.current
        if task.process.is_dead:
            raise Killed
        if task is self.outside:
            raise RuntimeError("only a green thread can wait")
        task.waits += 1
        task.is_waiting = True
        is_short = seconds is not None and seconds < 1 and not is_exact
        if is_short and task.polls >= _POLLS_ON_TIME:
            seconds = _LATE_POLL_SECONDS
        if seconds is not None and seconds < _FOREVER:
            self.call_later(max(seconds, 0) + _TIMER_ERROR, self._expire, task, task.waits)
        was_woken = self._hub.switch()
        if task.process.is_dead:
            raise Killed
        if not (was_woken or is_exact):
            task.polls = task.polls + 1 if is_short else 0
        return was_woken

    def wake(self, task: Task) -> None:
        if task.is_waiting:
            task.is_waiting = False
            self._ready.append((task, True))

    def run_until(self, end: float) -> None:
        self._run_ready()
        while self._timers and self._timers[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._timers)
            action(*arguments)
            self._run_ready()
        self.now = end

    def shut_down(self) -> None:
        for process in self._processes:
            self.kill(process)
        self._run_ready()

    def _run_ready(self) -> None:
        while self._ready:
            self.current, was_woken = self._ready.popleft()
            self.current.greenlet.switch(was_woken)
        self.current = self.outside

    def _expire(self, task: Task, wait: int) -> None:
        if task.is_waiting and task.waits == wait:
            task.is_waiting = False
            self._ready.append((task, False))


KERNEL = Kernel()
