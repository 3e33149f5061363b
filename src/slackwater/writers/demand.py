"""Watches, while a drain runs, for online pods that need its nodes or the stack's lock."""

import contextlib
import math
import threading
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClientFactory
from slackwater.kube.api.clock import Clock
from slackwater.kube.api.read import read_state
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.observe.live import LiveCluster, is_new_demand
from slackwater.tide.drain_check import room_needed
from slackwater.tide.model.marks import marked_pools
from slackwater.tide.model.node_patch import unfence_patch
from slackwater.tide.model.plan import RolesGoal
from slackwater.tide.model.pods import ONLINE_PODS, UNBOUND_PODS, may_be_demand
from slackwater.tide.planner import TIDE_KINDS
from slackwater.tide.state.index import ClusterIndex
from slackwater.writers.fences import Fences
from slackwater.writers.node_patches import patch_nodes

_DEMAND_POLL_SECONDS = 2
# A pod that no reclaim serves may wait for days, and each look at it lists the whole cluster.
_SECONDS_BETWEEN_LOOKS_AT_A_POD = 20
_INDEX_REFRESH_SECONDS = 5


class DemandMonitor:
    """Takes the fences off as soon as online pods need the room, without waiting for the drain's round to end."""

    def __init__(self, live: LiveCluster, goal: RolesGoal, fences: Fences, clock: Clock) -> None:
        self.demand: str | None = None
        self._live = live
        self._goal = goal
        self._fences = fences
        self._clock = clock
        self._woken = threading.Event()
        self._is_running = False
        self._unfencing = threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._is_running = True
        try:
            with self._live.listening(self._hear):
                threading.Thread(target=self._run, daemon=True).start()
                yield
        finally:
            with self._unfencing:
                self._is_running = False
            self._woken.set()

    def _hear(self, kind: Kind[Any], _: str, old: object, new: object) -> None:
        if is_new_demand(kind, old, new):
            self._woken.set()

    def _run(self) -> None:
        while self._is_running and not self.demand:
            with contextlib.suppress(SlackwaterError):  # the drain's own rounds report it
                self.demand = self._live.plan(self._check)
                with self._unfencing:
                    if self.demand and self._is_running:
                        nodes = [*self._fences.up, *self._fences.ahead]
                        known = self._live.known_nodes(nodes, self._goal.pool)
                        patch_nodes(self._live.client, nodes, unfence_patch, known=known)
            self._woken.wait(_INDEX_REFRESH_SECONDS)
            self._woken.clear()

    def _check(self, state: ClusterState, index: ClusterIndex) -> str | None:
        return why_room_is_needed(state, self._goal, self._fences, self._clock.now(), index)


def why_room_is_needed(
    state: ClusterState, goal: RolesGoal, fences: Fences, now: datetime, index: ClusterIndex | None = None
) -> str | None:
    others = (pool for pool in marked_pools(state, stack=goal.stack) if pool.name != goal.pool.name)
    return room_needed(state, [goal.pool, *others], {*fences.up, *fences.ahead}, stack=goal.stack, now=now, index=index)


class NeighbourMonitor:
    """Polls other clusters for demand. Without a watcher, their reclaims need the Pulumi lock that the drain holds."""

    def __init__(self, contexts: Collection[str], stack: str, clock: Clock, clients: ClientFactory) -> None:
        self.demand: str | None = None
        self._contexts = contexts
        self._stack = stack
        self._clock = clock
        self._clients = clients
        self._last_looks: dict[str, tuple[float, set[str]]] = {}
        """By context, when the whole cluster was last read, and the UIDs of the pods that waited then."""
        self._done = threading.Event()

    def __enter__(self) -> None:
        for context in self._contexts:
            threading.Thread(target=self._poll, args=[context], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def check(self, context: str) -> None:
        # A cluster that cannot be read cannot be reclaimed in either, so it is no reason to stop.
        with contextlib.suppress(SlackwaterError):
            client = self._clients(context)
            unbound = client.list(PODS, field_selector=UNBOUND_PODS, label_selector=ONLINE_PODS)
            waiting = {pod.metadata.uid for pod in unbound if may_be_demand(pod)}
            looked_at, known = self._last_looks.get(context, (-math.inf, set()))
            is_recent = self._clock.monotonic() - looked_at < _SECONDS_BETWEEN_LOOKS_AT_A_POD
            if not waiting or (is_recent and waiting <= known):
                return
            state = read_state(client, TIDE_KINDS)
            self._last_looks[context] = (self._clock.monotonic(), waiting)
            pools = marked_pools(state, stack=self._stack)
            if need := room_needed(state, pools, (), stack=self._stack, now=self._clock.now()):
                self.demand = f"in the cluster {context}, {need}"

    def _poll(self, context: str) -> None:
        while not self._clock.wait(self._done, _DEMAND_POLL_SECONDS):
            self.check(context)
