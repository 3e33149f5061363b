"""The primitives of `threading` and `concurrent.futures`, on the kernel. A thread runs until it waits."""

import concurrent.futures
from collections import deque
from contextlib import suppress

from tests.simulation.runtime.kernel import KERNEL


class _Waiters(list):
    def wait(self, seconds=None):
        if seconds is not None and seconds <= 0:
            return False
        task = KERNEL.current
        self.append(task)
        try:
            return KERNEL.wait(seconds)
        finally:
            if task in self:
                self.remove(task)

    def wait_for(self, predicate, seconds=None):
        deadline = None if seconds is None or seconds < 0 else KERNEL.now + seconds
        while not predicate():
            if deadline is not None and KERNEL.now >= deadline:
                return False
            self.wait(None if deadline is None else deadline - KERNEL.now)
        return True

    def wake(self, most=None):
        for task in self[:most]:
            KERNEL.wake(task)
        del self[:most]


class Lock:
    def __init__(self):
        self._is_held = False
        self._waiters = _Waiters()

    def acquire(self, blocking=True, timeout=-1):
        if self._is_held and not self._waiters.wait_for(lambda: not self._is_held, timeout if blocking else 0):
            return False
        self._is_held = True
        return True

    def release(self, *_):
        self._is_held = False
        if self._waiters:
            self._waiters.wake()

    def locked(self):
        return self._is_held

    def release_fully(self):
        self.release()

    def restore(self, _):
        self.acquire()

    __enter__ = acquire
    __exit__ = release
    _at_fork_reinit = __init__


class RLock:
    def __init__(self):
        self._owner = None
        self._depth = 0
        self._waiters = _Waiters()

    def acquire(self, blocking=True, timeout=-1):
        is_taken = self._depth and self._owner is not KERNEL.current
        if is_taken and not self._waiters.wait_for(lambda: not self._depth, timeout if blocking else 0):
            return False
        self._owner = KERNEL.current
        self._depth += 1
        return True

    def release(self, *_):
        if self._owner is not KERNEL.current or not self._depth:  # it was killed while it waited on a condition
            return
        self._depth -= 1
        if self._waiters and not self._depth:
            self._waiters.wake()

    def release_fully(self):
        depth = self._depth
        self._depth = 1
        self.release()
        return depth

    def restore(self, depth):
        self.acquire()
        self._depth = depth

    __enter__ = acquire
    __exit__ = release
    _at_fork_reinit = __init__


class Condition:
    def __init__(self, lock=None):
        self._lock = lock or RLock()
        self._waiters = _Waiters()
        self.acquire = self._lock.acquire
        self.release = self._lock.release

    def __enter__(self):
        return self.acquire()

    def __exit__(self, *_):
        self.release()

    def wait(self, timeout=None):
        held = self._lock.release_fully()
        was_woken = self._waiters.wait(timeout)
        self._lock.restore(held)
        return was_woken

    def wait_for(self, predicate, timeout=None):
        deadline = None if timeout is None else KERNEL.now + timeout
        while not (result := predicate()):
            if deadline is not None and KERNEL.now >= deadline:
                break
            self.wait(None if deadline is None else deadline - KERNEL.now)
        return result

    def notify(self, n=1):
        self._waiters.wake(n)

    def notify_all(self):
        if self._waiters:
            self._waiters.wake()


class Event:
    def __init__(self):
        self._is_set = False
        self._waiters = _Waiters()

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        if self._waiters:
            self._waiters.wake()

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        return self._is_set or self._waiters.wait(timeout)


class Thread:
    def __init__(self, group=None, target=None, name=None, args=(), kwargs=None, *, daemon=None):
        self.name = name
        self.daemon = daemon
        self._work = lambda: target(*args, **(kwargs or {}))
        self._is_alive = False
        self._ended = Event()

    def start(self):
        self._is_alive = True
        KERNEL.spawn(self._run)

    def is_alive(self):
        return self._is_alive

    def join(self, timeout=None):
        if self._is_alive:
            self._ended.wait(timeout)

    def _run(self):
        try:
            self._work()
        finally:
            self._is_alive = False
            self._ended.set()


class _Future(concurrent.futures.Future):
    """Sets of futures must have the same order in every run, which a hash of the address would not give."""

    def __init__(self, number):
        super().__init__()
        self._number = number

    def __hash__(self):
        return self._number


class ThreadPoolExecutor(concurrent.futures.Executor):
    def __init__(self, max_workers=None, thread_name_prefix=""):
        self._most = max_workers or 32
        self._queue = deque()
        self._workers = 0
        self._submitted = 0
        self._waiters = _Waiters()

    def submit(self, function, /, *args, **kwargs):
        self._submitted += 1
        future = _Future(self._submitted)
        self._queue.append((future, function, args, kwargs))
        if self._workers < self._most:
            self._workers += 1
            KERNEL.spawn(self._work)
        return future

    def shutdown(self, wait=True, *, cancel_futures=False):
        while cancel_futures and self._queue:
            self._queue.pop()[0].cancel()
        if wait:
            self._waiters.wait_for(lambda: not self._workers)

    def _work(self):
        with suppress(IndexError):
            while True:
                future, function, args, kwargs = self._queue.popleft()
                if not future.set_running_or_notify_cancel():
                    continue
                try:
                    future.set_result(function(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)
        self._workers -= 1
        self._waiters.wake()
