"""Drains nodes to lend them: fence, recheck, evict, wait for the replacement pods, and only then switch the role."""

import contextlib
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from slackwater.declaration.units import format_duration
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClientFactory, client_for
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.api.read import read_pods_on, read_state
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.text import counted, listed
from slackwater.tide.drain_check import Eviction, recheck, room_needed
from slackwater.tide.model.marks import FENCE_TAINT, is_fenced, marked_pools
from slackwater.tide.model.node_patch import unfence_patch
from slackwater.tide.model.plan import RolesGoal, Step
from slackwater.tide.model.pods import ONLINE_PODS, UNBOUND_PODS, may_be_demand
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import TIDE_KINDS
from slackwater.tide.state.index import ClusterIndex
from slackwater.writers.eviction import Evictor
from slackwater.writers.fences import Fences
from slackwater.writers.live import LiveCluster, is_new_demand
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import NodeEvent, Reporter, record_events

# A pod that the scheduler had placed just before the fence went up may not be bound yet.
_SECONDS_FOR_BINDINGS = 1.0
_MIN_PAUSE_SECONDS = 0.2
_DEMAND_POLL_SECONDS = 1
# A watch lasts a second during a drain, so a healthy cache is never this far behind.
_MAX_AGE_SECONDS = 2.5
_INDEX_REFRESH_SECONDS = 5
_SECONDS_TO_SEE_A_WRITE = 1.0


class Drain:
    """Every round starts from a cache that is proven current, and that shows the earlier rounds' writes."""

    def __init__(
        self,
        live: LiveCluster,
        goal: RolesGoal,
        steps: Sequence[Step],
        reporter: Reporter,
        *,
        neighbours: Collection[str] = (),
        clock: Clock = REAL_CLOCK,
        clients: ClientFactory = client_for,
    ) -> None:
        self._cluster, self._goal, self._reporter, self._clock = live, goal, reporter, clock
        self._client = client = live.client
        self._planned, self._lent = len(steps), 0
        self._timeout = goal.pool.rails.at(self._clock.now()).drain_timeout
        self._deadline = self._clock.monotonic() + _SECONDS_FOR_BINDINGS + self._timeout
        self._fences = Fences(client, goal, steps, clock)
        self._evictor = Evictor(client, clock, deadline=self._deadline)
        self._neighbours = NeighbourMonitor(neighbours, goal.stack, clock, clients)
        self._demand_monitor = DemandMonitor(live, goal, self._fences, clock)
        self._live, self._nodes, self._fenced_at = ClusterState({}), [step.node for step in steps], 0.0
        self._dry_run_done: set[str] = set()
        self._reported: set[str] = set()

    def run(self) -> dict[str, Role | None]:
        """Return each node's final role. Fences are removed however the drain ends, if the cluster is reachable."""
        try:
            self._reporter.progress(f"fencing {listed(list(self._fences.up))}")
            if skipped := self._fences.put_up():
                self._reporter.warn(f"{listed(skipped)} not lent: gone, or moved by another run since the plan")
            pause, self._fenced_at = _SECONDS_FOR_BINDINGS, self._clock.monotonic()
            with self._cluster.cache.watching_closely(TIDE_KINDS), self._neighbours, self._demand_monitor.running():
                while self._fences.up and not self._clock.wait(self._reporter.cancelled, pause):
                    began = self._clock.monotonic()
                    self._round()
                    # Checking a large cluster is expensive, so pause for as long as the round took.
                    pause = max(self._clock.monotonic() - began, _MIN_PAUSE_SECONDS)
            self._give_up(dict.fromkeys(self._fences.up, "the run was cancelled"))
        finally:
            try:
                self._evictor.reattach(self._evictor.disturbed | self._fences.up.keys())
            finally:
                self._fences.take_all_down(disturbed=self._evictor.disturbed)
        return self._fences.roles

    def _round(self) -> None:
        live = self._read()
        is_late, now = self._clock.monotonic() > self._deadline, self._clock.now()
        state = self._evictor.observe(live)
        if end := self._evictor.failure() or self._demand(state, now):
            self._give_up(dict.fromkeys(self._fences.up, end))
            return
        verdict = recheck(state, self._goal, self._fences.up, now=now, started=bool(self._evictor.disturbed))
        held = verdict.held | self._unfenced() or self._unswitchable(live, verdict.evictions)
        if need := self._demand_monitor.demand:  # it may have come during the recheck, which can take seconds
            held = dict.fromkeys(self._fences.up, need)
        if held:
            self._give_up(held)
            return
        unfinished = self._evictor.unfinished(verdict.evictions)
        self._switch([node for node in self._fences.up if node not in unfinished], live)
        if is_late:
            late = f"drainTimeout ({format_duration(self._timeout)}) has passed"
            causes = {node: unfinished.get(node, "pods keep landing") for node in self._fences.up}
            self._give_up({node: f"{late}, and {cause}" for node, cause in causes.items()})
        else:
            self._evictor.evict_next(verdict.evictions)
            self._report(verdict.evictions, unfinished)

    def _read(self) -> ClusterState:
        cache = self._cluster.cache
        cache.confirm(TIDE_KINDS, since=max(self._fenced_at, self._clock.monotonic() - _MAX_AGE_SECONDS))
        if not cache.wait_until(self._has_seen_its_writes, _SECONDS_TO_SEE_A_WRITE):
            # Either the cache is behind, or someone has undone a write. A list tells which.
            began = self._clock.monotonic()
            cache.restart(with_list=True)
            cache.confirm(TIDE_KINDS, since=began)
            self._nodes = list(self._fences.up)
        self._live = ClusterState(cache.objects(TIDE_KINDS))
        return self._live

    def _has_seen_its_writes(self) -> bool:
        nodes, pods = self._cluster.cache.informer(NODES).objects, self._cluster.cache.informer(PODS).objects
        self._nodes = [
            name for name in self._nodes if name in self._fences.up or (name in nodes and is_fenced(nodes[name]))
        ]
        return len(self._nodes) == len(self._fences.up) and self._evictor.has_seen_its_writes(pods)

    def _unswitchable(self, state: ClusterState, evictions: Sequence[Eviction]) -> dict[str, str]:
        """Try each switch as a dry run before the node loses a pod, since a managed cluster may refuse it."""
        new = {eviction.node for eviction in evictions} - self._dry_run_done
        self._dry_run_done |= new
        return self._fences.objections([node for node in state.nodes if node.name in new])

    def _demand(self, state: ClusterState, now: datetime) -> str | None:
        return (
            self._demand_monitor.demand or self._neighbours.demand or _room_needed(state, self._goal, self._fences, now)
        )

    def _unfenced(self) -> dict[str, str]:
        bare = (
            node.name for node in self._cluster.cache.objects([NODES])[NODES] if FENCE_TAINT not in node.spec.taints
        )
        return {name: "someone took its fence off" for name in bare if name in self._fences.up}

    def _switch(self, nodes: Sequence[str], checked: ClusterState) -> None:
        """A NoExecute taint deletes the pods that it finds, so skip a node that has gained a pod since the recheck."""

        def pod_uids(state: ClusterState, node: str) -> set[str]:
            return {pod.metadata.uid for pod in state.pods_on(node)}

        latest = read_pods_on(self._client, nodes)
        unchanged = [node for node in nodes if pod_uids(latest, node) <= pod_uids(checked, node)]
        events = self._fences.switch(unchanged)
        self._lent += len(events)
        record_events(self._client, events, self._reporter)

    def _give_up(self, reasons: Mapping[str, str]) -> None:
        self._fences.take_down(reasons, disturbed=self._evictor.disturbed)
        self._evictor.reattach(reasons)
        nodes = (node for node in self._live.nodes if node.name in reasons)
        events = (NodeEvent(node, "LoanGivenUp", reasons[node.name], "Warning") for node in nodes)
        record_events(self._client, events, self._reporter)
        nodes_by_reason: dict[str, list[str]] = {}
        for node, reason in sorted(reasons.items()):
            nodes_by_reason.setdefault(reason, []).append(node)
        for reason, names in nodes_by_reason.items():
            self._reporter.warn(f"{listed(names)} not lent: {reason}")

    def _report(self, evictions: Sequence[Eviction], unfinished: Mapping[str, str]) -> None:
        waiting = next((f"; {node}: {cause}" for node, cause in unfinished.items()), "")
        message = (
            f"draining: {self._lent} of {counted(self._planned, 'node')} lent, "
            f"{counted(len(evictions), 'pod')} to evict{waiting}"
        )
        # Outside a terminal, Pulumi prints every message as a line.
        if message not in self._reported:
            self._reported.add(message)
            self._reporter.progress(message)


class DemandMonitor:
    """Takes the fences off as soon as online pods need the room, without waiting for the drain's round to end."""

    def __init__(self, live: LiveCluster, goal: RolesGoal, fences: Fences, clock: Clock) -> None:
        self.demand: str | None = None
        self._live, self._goal, self._fences, self._clock = live, goal, fences, clock
        self._woken, self._is_running = threading.Event(), False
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
        return _room_needed(state, self._goal, self._fences, self._clock.now(), index)


def _room_needed(
    state: ClusterState, goal: RolesGoal, fences: Fences, now: datetime, index: ClusterIndex | None = None
) -> str | None:
    others = (pool for pool in marked_pools(state, stack=goal.stack) if pool.name != goal.pool.name)
    return room_needed(state, [goal.pool, *others], {*fences.up, *fences.ahead}, stack=goal.stack, now=now, index=index)


class NeighbourMonitor:
    """Polls other clusters for demand. Without a watcher, their reclaims need the Pulumi lock that the drain holds."""

    def __init__(self, contexts: Collection[str], stack: str, clock: Clock, clients: ClientFactory) -> None:
        self.demand: str | None = None
        self._contexts, self._stack, self._clock, self._clients = contexts, stack, clock, clients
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
            if any(map(may_be_demand, client.list(PODS, field_selector=UNBOUND_PODS, label_selector=ONLINE_PODS))):
                state = read_state(client, TIDE_KINDS)
                pools = marked_pools(state, stack=self._stack)
                if need := room_needed(state, pools, (), stack=self._stack, now=self._clock.now()):
                    self.demand = f"in the cluster {context}, {need}"

    def _poll(self, context: str) -> None:
        while not self._clock.wait(self._done, _DEMAND_POLL_SECONDS):
            self.check(context)
