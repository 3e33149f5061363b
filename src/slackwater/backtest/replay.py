"""Runs one cluster through its history, and records each minute."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import compress

import numpy as np

from slackwater.backtest.cluster import SimulatedCluster, without_past
from slackwater.backtest.result import PoolResult
from slackwater.backtest.triggers import Triggers
from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import is_offline
from slackwater.kube.history import MINUTE, UNKNOWN, History, Integers
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import workload_of
from slackwater.plan.planner import refuse_shared_nodes
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.shapes import Shape
from slackwater.tide.lend.pacing import is_on_demand
from slackwater.tide.planner import plan_tide
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.pools import PoolReader, read_pool_state


class Replay:
    """`start` is in Unix seconds."""

    def __init__(
        self, cluster: Cluster, state: ClusterState, history: History, *, stack: str, start: int, delay: float
    ) -> None:
        refuse_shared_nodes(cluster, state)
        self._declared, self._stack, self._delay = cluster, stack, delay
        self.times = np.arange(start, history.end + 1, MINUTE)
        self._start, state = datetime.fromtimestamp(start, UTC), without_past(state)
        pools = list(map(PoolReader(state.nodes, stack=stack, now=self._start).read, cluster.pools))
        self._context = context = PlanningContext(state, index_pods(state), pools, now=self._start)
        self._cluster = SimulatedCluster(context, history)
        self.unknown = sorted(history.series.keys() - self._cluster.scaled.keys())
        """The workloads that are left out, since the cluster does not show their pods' shape."""
        self._changes = _changes(history, list(self._cluster.scaled), self.times)
        self._rows = [self._cluster.pod_index.rows[resource] for resource in context.headroom_resources]
        self._pools = {pool.name: _PoolRecord(Triggers(context, pool, history), len(self.times)) for pool in pools}
        has_offline_work = any(is_offline(group.example, pool.keys) for group in state.pod_groups for pool in pools)
        self.warnings = [
            f"{cluster.name}/{pool.name} has `lend: onDemand` and no offline pod, so it lends only empty nodes; "
            "`lend: always` shows what it could lend"
            for pool in pools
            if is_on_demand(pool) and not has_offline_work
        ]
        self._homes: dict[Shape, str | None] = {}
        self._pods_row = self._cluster.pod_index.rows["pods"]
        self._running: list[bool] | None = None
        """Whether each workload of the history has any replica."""

    def run(self, progress: Callable[[], None] = lambda: None, *, every_minute: bool = False) -> dict[str, PoolResult]:
        """With `every_minute`, the planner runs whatever the triggers say."""
        waiting = Counter[Shape]()
        for minute, seconds in enumerate(self.times.tolist()):
            now = datetime.fromtimestamp(seconds, UTC)
            for workload, replicas in self._changes.get(minute, ()):
                self._cluster.scale(workload, replicas, now)
            self._cluster.schedule(now)
            earlier, waiting = waiting, self._cluster.waiting()
            self._measure(minute, waiting)
            self._update_sizes()
            work, pods = self._cluster.online_work[self._rows], self._cluster.online_work[self._pods_row]
            due = [
                record.triggers.are_met(record.taken[minute], work, pods, now, pods_wait=bool(record.waiting[minute]))
                for record in self._pools.values()
            ]
            if any(due) or every_minute or waiting - earlier:
                # The snapshot's roles were not made for the first minute's demand, so that waits for no node.
                self._plan(minute, now, delay=self._delay if minute else 0)
                self._cluster.schedule(now)
                self._measure(minute, waiting := self._cluster.waiting())
            progress()
        return {f"{self._declared.name}/{name}": each.result(self._start) for name, each in self._pools.items()}

    def _plan(self, minute: int, now: datetime, *, delay: float) -> None:
        state = self._cluster.state()
        for pool in self._declared.pools:
            if (triggers := self._pools[pool.name].triggers).needs_the_marks:
                triggers.see(read_pool_state(pool, state.nodes, stack=self._stack, now=now))
        plans = plan_tide(self._declared, state, stack=self._stack, now=now, explained=not minute)
        if not minute:
            self.warnings += [
                f"{self._declared.name}, at first: {each}" for plan in plans.values() for each in plan.warnings
            ]
        evictions = self._cluster.apply(plans, now, delay=delay)
        for name, record in self._pools.items():
            record.triggers.note(plans[name], now)
            record.evictions += evictions[name]
            record.lent[minute:] = self._cluster.count_lent(plans[name].goal.pool)

    def _update_sizes(self) -> None:
        """The sizes of a pool's pods change when a workload gets its first replica, or loses its last."""
        scaled, context = self._cluster.scaled, self._context
        running = [bool(workload.members) for workload in scaled.values()]
        if running == self._running:
            return
        self._running = running
        for pool in context.pools:
            triggers = self._pools[pool.name].triggers
            pods = (pod for pool_node in pool.pool_nodes for pod in pool_node.pods.reschedulable)
            shapes = {shape for shape, pod in pods if workload_of(pod).key not in scaled}
            for workload in compress(scaled.values(), running):
                is_admitted = (context.all_online.filter_result(workload.shape).admitted & triggers.nodes).any()
                if is_admitted and context.is_online_pod(workload.template):
                    shapes.add(workload.shape)
            requests = [[shape.requests.get(name, 0) for shape in shapes] for name in context.headroom_resources]
            triggers.set_sizes(np.array(requests, dtype=np.float64))

    def _measure(self, minute: int, waiting: Mapping[Shape, int]) -> None:
        work, requests = self._cluster.online_work[self._rows], self._cluster.pod_index.requests
        for name, record in self._pools.items():
            ours = {shape: pods for shape, pods in waiting.items() if self._home(shape) == name}
            record.waiting[minute] = sum(ours.values())
            if ours:
                waited = (self.times[minute] - self._cluster.waiting_since(ours)) // MINUTE
                record.longest_wait[minute] = min(waited, minute) + 1
            asked = (pods * requests[self._rows, shape.index] for shape, pods in ours.items())
            record.taken[minute] = sum(asked, work @ record.triggers.nodes)

    def _home(self, shape: Shape) -> str | None:
        """The first pool that could take such a pod. One that none could does not wait because of a loan."""
        if shape not in self._homes:
            admitted = self._context.all_online.filter_result(shape).admitted
            asked = self._cluster.pod_index.requests[self._rows, shape.index, None]
            suited = (
                name
                for name, each in self._pools.items()
                if (admitted & each.triggers.nodes & (asked <= each.triggers.room).all(axis=0)).any()
            )
            self._homes[shape] = next(suited, None)
        return self._homes[shape]


class _PoolRecord:
    def __init__(self, triggers: Triggers, minutes: int) -> None:
        self.triggers, self.evictions = triggers, Counter[bool]()
        self.lent, self.waiting, self.longest_wait = np.zeros((3, minutes), dtype=np.int64)
        self.taken = np.zeros((minutes, len(triggers.room)))

    def result(self, start: datetime) -> PoolResult:
        room, nodes = self.triggers.room, int(self.triggers.nodes.sum())
        needed = np.max([_nodes_needed(*each) for each in zip(room, self.taken.T, strict=True)], axis=0)
        return PoolResult(
            start=start,
            nodes=nodes,
            lent=self.lent,
            possible=np.maximum(nodes - needed, self.lent),
            waiting=self.waiting,
            longest_wait=np.where(self.waiting, self.longest_wait, 0),
            demand=(self.taken / np.maximum(room.sum(axis=1), 1)).max(axis=1) * nodes,
            online_evictions=self.evictions[True],
            offline_evictions=self.evictions[False],
        )


def _nodes_needed(room: Numbers, taken: Numbers) -> Integers:
    """For each minute, how many of the largest nodes hold what is taken of one resource."""
    return np.searchsorted(np.cumsum([0, *sorted(room, reverse=True)]), taken - 0.5)


def _changes(history: History, workloads: list[str], times: Integers) -> dict[int, list[tuple[str, int]]]:
    """By minute, the new counts. Those that fall come first, since they make room."""
    changes: dict[int, list[tuple[int, str, int]]] = defaultdict(list)
    for workload in workloads:
        counts = history.series[workload].at(times)
        steps = np.diff(counts, prepend=UNKNOWN)
        for minute in np.flatnonzero(steps).tolist():
            changes[minute].append((steps.item(minute), workload, counts.item(minute)))
    return {minute: [(workload, count) for _, workload, count in sorted(each)] for minute, each in changes.items()}
