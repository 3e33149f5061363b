"""Gives this process virtual time and green threads, and each simulated process its own environment and output."""

import concurrent.futures
import datetime
import gc
import importlib
import inspect
import io
import os
import pkgutil
import random
import sys
import threading
import time
import uuid
from collections import UserDict

from tests.simulation.runtime import threads
from tests.simulation.runtime.kernel import EPOCH, KERNEL

_UPTIME = 100_000.0
# They keep the real clock and locks, so they are imported first.
_LIBRARIES = ("asyncio", "grpc", "kubernetes.config", "multiprocessing.pool", "numpy", "pulumi", "subprocess")
_NOT_SIMULATED = ("backtest", "demo", "sandbox", "template", "__main__")


def install() -> None:
    if any(name.startswith("slackwater") for name in sys.modules):
        raise RuntimeError("the simulation must be installed before Slackwater is imported")
    for library in _LIBRARIES:
        importlib.import_module(library)
    for name in ("Lock", "RLock", "Condition", "Event", "Thread"):
        setattr(threading, name, getattr(threads, name))
    concurrent.futures.ThreadPoolExecutor = threads.ThreadPoolExecutor
    time.monotonic = lambda: _UPTIME + KERNEL.now
    time.time = lambda: EPOCH + KERNEL.now
    time.time_ns = lambda: int((EPOCH + KERNEL.now) * 1e9)
    time.sleep = lambda seconds: KERNEL.wait(seconds, is_exact=True)
    uuid.uuid4 = lambda: uuid.UUID(int=random.getrandbits(128))
    os.environ = _Environment(os.environ)  # noqa: B003
    sys.stdout = _Output(sys.stdout)
    sys.stderr = _Output(sys.stderr)
    _import_product()
    # The watcher collects once a minute, which would take longer than the rest of a history.
    gc.collect = _without_green_threads(gc.collect)


def _import_product() -> None:
    """Import every module now, since `datetime.now` can only be replaced in each module that calls it."""
    import slackwater.kube.objects

    # Its own hash takes in the address of a class, so sets of kinds would have another order in each run.
    slackwater.kube.objects.Kind.__hash__ = lambda kind: hash(kind.plural)
    for found in pkgutil.walk_packages(slackwater.__path__, "slackwater."):
        if not any(part in _NOT_SIMULATED for part in found.name.split(".")):
            importlib.import_module(found.name)
    importlib.import_module("pulumi_slackwater.provider.handlers")
    importlib.import_module("pulumi_slackwater.run")
    for name, module in list(sys.modules.items()):
        is_ours = name.startswith(("slackwater.", "pulumi_slackwater."))
        if is_ours and hasattr(module, "datetime") and "datetime.now(" in inspect.getsource(module):
            module.datetime = _VirtualDatetime


class _LikeDatetime(type):
    def __instancecheck__(cls, instance):
        return isinstance(instance, datetime.datetime)


class _VirtualDatetime(datetime.datetime, metaclass=_LikeDatetime):
    """Makes only plain datetimes, since msgspec encodes no subclass."""

    def __new__(cls, *arguments, **options):
        return datetime.datetime(*arguments, **options)  # noqa: DTZ001

    @classmethod
    def now(cls, tz=None):
        return datetime.datetime.fromtimestamp(EPOCH + KERNEL.now, tz)


class _Environment(UserDict):
    def get(self, key, default=None):
        return KERNEL.current.process.environment.get(key) or self.data.get(key, default)


class _Output(io.TextIOBase):
    def __init__(self, real):
        self._real = real

    def write(self, text):
        if KERNEL.current is KERNEL.outside:
            return self._real.write(text)
        if not KERNEL.current.process.is_dead:
            KERNEL.current.process.output.append(text)
            KERNEL.printed.append((KERNEL.now, text))
        return len(text)

    def flush(self):
        if KERNEL.current is KERNEL.outside:
            self._real.flush()


def _without_green_threads(collect):
    return lambda *arguments: collect(*arguments) if KERNEL.current is KERNEL.outside else 0
