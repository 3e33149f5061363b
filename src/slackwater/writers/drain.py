"""Lends nodes: fence them, check them again, evict, wait for the replacements, and only then switch.

Watches other clusters for demand during a drain, which holds the lock that their reclaims wait for.
"""

import contextlib
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Self

from slackwater.declaration.units import format_duration
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, client_for
from slackwater.kube.api.read import read_pods_on, read_state
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from slackwater.text import counted, listed
from slackwater.tide.drain_check import Eviction, recheck, room_needed
from slackwater.tide.model.marks import FENCE_TAINT, marked_pools
from slackwater.tide.model.plan import RolesGoal, Step
from slackwater.tide.model.pods import ONLINE_PODS, UNBOUND_PODS, may_be_demand
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import OPTIONAL_KINDS, TIDE_KINDS
from slackwater.writers.eviction import Evictor
from slackwater.writers.fences import Fences
from slackwater.writers.progress import NodeEvent, Reporter, record_events

_SECONDS_BETWEEN_LOOKS = 1


class DemandMonitor:
    def __init__(self, contexts: Collection[str], *, stack: str) -> None:
        self.alarm: str | None = None
        self._contexts, self._stack = contexts, stack
        self._done = threading.Event()

    def __enter__(self) -> Self:
        for context in self._contexts:
            threading.Thread(target=self._watch, args=[context], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _watch(self, context: str) -> None:
        while not self._done.wait(_SECONDS_BETWEEN_LOOKS):
            # A cluster that cannot be read cannot be reclaimed in either, so it is no reason to stop.
            with contextlib.suppress(SlackwaterError):
                client = client_for(context)
                if any(map(may_be_demand, client.list(PODS, field_selector=UNBOUND_PODS, label_selector=ONLINE_PODS))):
                    state = read_state(client, TIDE_KINDS)
                    pools = marked_pools(state, stack=self._stack)
                    if need := room_needed(state, pools, (), stack=self._stack, now=datetime.now(UTC)):
                        self.alarm = f"in the cluster {context}, {need}"


# A pod that the scheduler had placed just before the fence went up may not be bound yet.
_SECONDS_FOR_BINDINGS = 1.0
_SHORTEST_REST = 0.2
_SLOW_KINDS = (*OPTIONAL_KINDS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)
_SECONDS_FOR_SLOW_KINDS = 5


class Drain:
    """Every round reads the cluster afresh, so nothing is evicted or switched on an earlier round's word."""

    def __init__(
        self, client: Client, goal: RolesGoal, steps: Sequence[Step], reporter: Reporter, *, neighbours: Collection[str]
    ) -> None:
        self._client, self._goal, self._reporter = client, goal, reporter
        self._planned, self._lent = len(steps), 0
        self._timeout = goal.pool.rails.at(datetime.now(UTC)).drain_timeout
        self._deadline = time.monotonic() + _SECONDS_FOR_BINDINGS + self._timeout
        self._fences = Fences(client, goal, steps)
        self._evictor = Evictor(client, deadline=self._deadline)
        self._demand_monitor = DemandMonitor(neighbours, stack=goal.stack)
        self._live, self._slow_kinds_due = ClusterState({}), 0.0
        self._rehearsed: set[str] = set()
        self._said: set[str] = set()

    def run(self) -> dict[str, Role | None]:
        """Returns each node's role. However it ends, it leaves no fence that it can reach."""
        try:
            self._reporter.progress(f"fencing {listed(list(self._fences.up))}")
            if passed_over := self._fences.put_up():
                self._reporter.warn(f"{listed(passed_over)} not lent: gone, or moved by another run since the plan")
            rest = _SECONDS_FOR_BINDINGS
            with self._demand_monitor:
                while self._fences.up and not self._reporter.cancelled.wait(rest):
                    began = time.monotonic()
                    self._round()
                    # Reading a large cluster is dear, so the API server gets as long a rest.
                    rest = max(time.monotonic() - began, _SHORTEST_REST)
            self._give_up(dict.fromkeys(self._fences.up, "the run was cancelled"))
        finally:
            try:
                self._evictor.reattach(self._evictor.disturbed | self._fences.up.keys())
            finally:
                self._fences.take_all_down(disturbed=self._evictor.disturbed)
        return self._fences.roles

    def _round(self) -> None:
        is_late, now = time.monotonic() > self._deadline, datetime.now(UTC)
        live = self._read()
        state = self._evictor.observe(live)
        if end := self._evictor.failure() or self._demand(state, now):
            self._give_up(dict.fromkeys(self._fences.up, end))
            return
        verdict = recheck(state, self._goal, self._fences.up, now=now, started=bool(self._evictor.disturbed))
        if held := verdict.held | self._unfenced(live) or self._unswitchable(live, verdict.evictions):
            self._give_up(held)
            return
        unfinished = self._evictor.unfinished(verdict.evictions)
        self._switch([node for node in self._fences.up if node not in unfinished], live)
        if is_late:
            late = f"drainTimeout ({format_duration(self._timeout)}) has passed"
            self._give_up(
                {node: f"{late}, and {unfinished.get(node, 'pods keep landing')}" for node in self._fences.up}
            )
        else:
            self._evictor.evict_next(verdict.evictions)
            self._report(verdict.evictions, unfinished)

    def _read(self) -> ClusterState:
        """Templates and storage classes change seldom, and are read less often."""
        kinds = [kind for kind in TIDE_KINDS if kind not in _SLOW_KINDS]
        if time.monotonic() >= self._slow_kinds_due:
            kinds, self._slow_kinds_due = list(TIDE_KINDS), time.monotonic() + _SECONDS_FOR_SLOW_KINDS
        self._live = ClusterState({**self._live.objects, **read_state(self._client, kinds).objects})
        return self._live

    def _unswitchable(self, state: ClusterState, evictions: Sequence[Eviction]) -> dict[str, str]:
        """Try each switch as a dry run before the node loses a pod, since a managed cluster may refuse it."""
        new = {eviction.node for eviction in evictions} - self._rehearsed
        self._rehearsed |= new
        return self._fences.objections([node for node in state.nodes if node.name in new])

    def _demand(self, state: ClusterState, now: datetime) -> str | None:
        goal = self._goal
        others = (pool for pool in marked_pools(state, stack=goal.stack) if pool.name != goal.pool.name)
        need = room_needed(
            state, [goal.pool, *others], {*self._fences.up, *self._fences.ahead}, stack=goal.stack, now=now
        )
        return need or self._demand_monitor.alarm

    def _unfenced(self, state: ClusterState) -> dict[str, str]:
        bare = (node.name for node in state.nodes if FENCE_TAINT not in node.spec.taints)
        return {name: "someone took its fence off" for name in bare if name in self._fences.up}

    def _switch(self, nodes: Sequence[str], judged: ClusterState) -> None:
        """The taint deletes whatever it finds, so take a last look for pods that the recheck has not seen."""

        def tenants(state: ClusterState, node: str) -> set[str]:
            return {pod.metadata.uid for pod in state.pods_on(node)}

        latest = read_pods_on(self._client, nodes)
        unchanged = [node for node in nodes if tenants(latest, node) <= tenants(judged, node)]
        events = self._fences.switch(unchanged)
        self._lent += len(events)
        record_events(self._client, events, self._reporter)

    def _give_up(self, reasons: Mapping[str, str]) -> None:
        self._fences.take_down(reasons, disturbed=self._evictor.disturbed)
        self._evictor.reattach(reasons)
        nodes = (node for node in self._live.nodes if node.name in reasons)
        record_events(
            self._client,
            (NodeEvent(node, "LoanGivenUp", reasons[node.name], "Warning") for node in nodes),
            self._reporter,
        )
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
        if message not in self._said:
            self._said.add(message)
            self._reporter.progress(message)
