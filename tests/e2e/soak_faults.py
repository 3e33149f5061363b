"""Draws the soak's faults from a seed, and injects them. A fault counts once it has hit a request or a process."""

import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from testkit import proxy
from testkit.project import eventually
from tests.e2e.soak_watchers import is_engine, is_provider, kill_alone, kill_with_pulumi, terminate

REQUESTS = {
    "evictions": r"POST .*/eviction",
    "node writes": r"PATCH /api/v1/nodes/",
    "pod writes": r"(PATCH|DELETE) /api/v1/namespaces/[^/]+/pods/",
    "the Lease": r"(?!.*watch=true)\w+ .*/leases/",
    "other writes": rf"({proxy.WRITES}) (?!.*/leases)",
    "watches of pods and nodes": r"GET /api/v1/(pods|nodes)\?.*watch=true",
    "other watches": r"GET .*watch=true",
    "reads": r"GET (?!.*(watch=true|/leases/))",
}
# The weights with which a fault picks the requests that it waits for, and what it takes if none of them comes.
_WRITES = {"evictions": 2, "node writes": 6, "pod writes": 4, "the Lease": 2, "other writes": 1}, f"({proxy.WRITES}) "
_WATCHES = {"watches of pods and nodes": 2, "other watches": 1}, REQUESTS["other watches"]
_ANY = _WRITES[0] | _WATCHES[0] | {"reads": 10}, ""

# Each kind's share of a thousand faults, the requests that it may hit, and a function that makes it.
API_FAULTS = {
    "cut watch": (120, _WATCHES, lambda chance: proxy.cut_watch(chance.randrange(4))),
    "silent watch": (60, _WATCHES, lambda _: proxy.silence_watch),
    "410": (90, _WATCHES, lambda _: proxy.expire_watch),
    "429": (120, _ANY, lambda _: proxy.answer(429, "Too many requests", retry_after=1)),
    "500": (120, _ANY, lambda _: proxy.answer(500, "etcdserver: leader changed")),
    "503": (120, _ANY, lambda _: proxy.answer(503, "the server is shutting down")),
    "reset connection": (120, _ANY, lambda _: proxy.reset),
    "slow answer": (120, _ANY, lambda chance: proxy.slow(chance.choice([0.3, 1, 2, 6]))),
    "lost answer": (60, _WRITES, lambda _: proxy.lose_the_answer),
    "504 after the write": (40, _WRITES, lambda _: proxy.time_out_after_acting),
}
WATCHER_FAULTS = {
    "SIGTERM of the leader": (4, terminate),
    "SIGKILL of the leader and its Pulumi": (4, kill_with_pulumi),
    "SIGKILL of the leader alone": (3, kill_alone),
}
PULUMI_FAULTS = {"SIGKILL of the engine": (8, is_engine), "SIGKILL of the provider": (8, is_provider)}
RESTART = "API server restart"
SHARES = {kind: share for kind, (share, *_) in (API_FAULTS | WATCHER_FAULTS | PULUMI_FAULTS).items()} | {RESTART: 3}

_SLOWEST = ("SIGKILL of the leader alone", RESTART)
# No watcher is ended after this share of the faults, so that the rest shows whether one grows.
_SHARE_WITH_WATCHER_FAULTS = 0.35
_MEAN_SECONDS_BETWEEN = 1.0
# A fault waits this long for a move, or for its kind of request, and then takes what there is.
_PATIENCE_SECONDS = 10
# The requests in a row that a fault hits. Seven are more than the client retries.
_BURSTS = {1: 85, 2: 10, 7: 5}


class Fault(NamedTuple):
    kind: str
    pause: float
    """The seconds since the fault before."""
    seed: float


def draw(count, seed):
    """Every kind but the slowest comes at least once, if `count` allows."""
    chance = random.Random(seed)
    kinds = [kind for kind, share in SHARES.items() for _ in range(round(share * count / 1000) or kind not in _SLOWEST)]
    kinds += chance.choices(list(API_FAULTS), k=max(count - len(kinds), 0))
    kinds = chance.sample(kinds, count)
    kinds.sort(key=lambda kind: chance.random() * (_SHARE_WITH_WATCHER_FAULTS if kind in WATCHER_FAULTS else 1))
    return [Fault(kind, chance.expovariate(1 / _MEAN_SECONDS_BETWEEN), chance.random()) for kind in kinds]


class Injector:
    """Faults of requests overlap with all others. Those of processes follow each other."""

    def __init__(self, faults, gateway, watchers, audit):
        self.landed, self.hit, self.during = Counter(), Counter(), Counter()
        """The faults by kind, by the request that they hit first, and by what the cluster was doing."""
        self._faults, self._proxy, self._watchers, self._audit = faults, gateway, watchers, audit
        self._stopped, self._counting = threading.Event(), threading.Lock()
        self._dealer, self._killer, self._jobs = ThreadPoolExecutor(1), ThreadPoolExecutor(1), []
        self._armed = []

    def __enter__(self):
        self._jobs.append(self._dealer.submit(self._deal))
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._dealer.shutdown()
        self._killer.shutdown(cancel_futures=True)
        self._proxy.reset()

    def is_done(self):
        """Raises what an injection has raised."""
        for job in self._jobs.copy():
            if job.done():
                job.result()
        return self.landed.total() == len(self._faults)

    def _deal(self):
        for fault in self._faults:
            if self._stopped.wait(fault.pause):
                return
            if fault.kind in API_FAULTS:
                self._arm(fault.kind, random.Random(fault.seed))
            else:
                self._jobs.append(self._killer.submit(self._strike, fault.kind, random.Random(fault.seed)))
            self._widen()
        while self._armed and not self._stopped.wait(0.2):
            self._widen()

    def _arm(self, kind, chance):
        _, (weights, fallback), make = API_FAULTS[kind]
        fault, first = make(chance), threading.Lock()

        def counted(exchange):
            if first.acquire(blocking=False):
                request = f"{exchange.command} {exchange.path}"
                self._count(
                    kind,
                    self._activity(),
                    next(filter(lambda name: re.match(REQUESTS[name], request), REQUESTS), "the Lease"),
                )
            fault(exchange)

        rule = self._proxy.fail(REQUESTS[_pick(chance, weights)], counted, times=_pick(chance, _BURSTS))
        self._armed.append((rule, fallback, time.monotonic() + _PATIENCE_SECONDS))

    def _widen(self):
        self._armed = [each for each in self._armed if each[0].hits < each[0].times]
        for rule, fallback, deadline in self._armed:
            if time.monotonic() > deadline:
                rule.request = fallback
            if rule.request in map(REQUESTS.get, _WATCHES[0]):
                self._proxy.cut_open_watches(rule.request, most=1)  # or its next watch may be half an hour away

    def _strike(self, kind, chance):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._activity() == "neither" and time.monotonic() < deadline and not self._stopped.wait(0.1):
            pass
        pause, age = chance.uniform(0, 2), chance.uniform(0, 3)
        while not self._stopped.wait(pause):
            activity, pause = self._activity(), 0.3
            if self._try(kind, age):
                self._count(kind, activity, "processes")
                return

    def _try(self, kind, age):
        if kind in WATCHER_FAULTS:
            return self._watchers.replace_leader(WATCHER_FAULTS[kind][1])
        if kind in PULUMI_FAULTS:
            return self._watchers.kill_child(PULUMI_FAULTS[kind][1], age=age)
        self._restart_api_server()
        return True

    def _restart_api_server(self):
        sandbox, context = self._proxy.sandbox, self._proxy.context
        # The watchers get back in after the audit, which therefore misses none of their writes.
        with self._proxy.refusing():
            sandbox.stop_api_server(context)
            stopped = time.monotonic()
            sandbox.start_api_server(context)
            eventually(lambda: self._audit.has_listed(since=stopped), seconds=180)

    def _activity(self):
        if self._audit.fenced():
            return "a fence up"
        return "pods waiting for lent nodes" if self._audit.lent() and self._audit.waiting() else "neither"

    def _count(self, kind, activity, target):
        with self._counting:
            self.hit[target] += 1
            self.during[activity] += 1
            self.landed[kind] += 1


def _pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]
