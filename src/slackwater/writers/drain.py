"""Drains nodes to lend them: fence, recheck, move the pods, wait for their replacements, and only then switch the role.

A drain may take several runs. All that it must remember is in its fences, so each round works from the cluster alone.
"""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from slackwater.declaration.units import format_duration
from slackwater.kube.api.client import ClientFactory, client_for
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.api.read import read_pods_on
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.observe.live import LiveCluster
from slackwater.text import counted, grouped, listed
from slackwater.tide.drain_check import Eviction, has_demand, recheck, room_needed
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import FENCE_TAINT, Moved, marked_pools
from slackwater.tide.model.plan import RolesGoal, Step
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import LOAN_KINDS, TIDE_KINDS
from slackwater.tide.replacements import Replacement, replacements, with_placeholders
from slackwater.writers.demand import DemandMonitor, NeighbourMonitor, why_room_is_needed
from slackwater.writers.fences import Fences
from slackwater.writers.progress import NodeEvent, Reporter, record_events
from slackwater.writers.surges import put_back
from slackwater.writers.waves import Round, Waves

# A pod that the scheduler had placed just before the fence went up may not be bound yet.
_SECONDS_FOR_BINDINGS = 1.0
_MIN_PAUSE_SECONDS = 0.2
# With no event, a round can find only that some time has run out.
_LONGEST_QUIET_SECONDS = 2.0
# Most pods start sooner. Waiting for the others would keep every other update of the stack from running.
_SECONDS_TO_WAIT_FOR_A_START = 30.0
_SECONDS_UNSCHEDULABLE = 10.0
# A Job waits 10 s before it replaces a pod, and an operator may take a while.
_SECONDS_UNMADE = 60.0
_SECONDS_TO_SEE_A_WRITE = 1.0
# How far behind the cache may be: in what decides an eviction, in the rest, and while the drain only waits.
_MAX_AGE, _MAX_AGE_OF_THE_REST, _MAX_AGE_WHILE_WAITING = 2.5, 30.0, 10.0
_DECIDING_KINDS: tuple[Kind[Any], ...] = (NODES, PODS, LEASES, *LOAN_KINDS)

# Two pools of a cluster can share a workload, and must not each take the one pod that it can spare.
_turns: WeakKeyDictionary[LiveCluster, threading.Lock] = WeakKeyDictionary()


class _Wait(NamedTuple):
    workload: str
    cause: str


class Drain:
    """One run's part of a drain. A round writes only from a cache that is proven current, and shows earlier writes."""

    def __init__(
        self,
        live: LiveCluster,
        goal: RolesGoal,
        steps: Sequence[Step],
        reporter: Reporter,
        *,
        neighbours: Collection[str] = (),
        is_watched: bool = True,
        clock: Clock = REAL_CLOCK,
        clients: ClientFactory = client_for,
    ) -> None:
        self._is_watched = is_watched
        """If not, every reclaim needs the stack's lock, which this run holds."""
        self._live = live
        self._cache = live.cache
        self._client = live.client
        self._goal = goal
        self._reporter = reporter
        self._clock = clock
        self._turn = _turns.setdefault(live, threading.Lock())
        self._timeout = goal.pool.rails.at(clock.now()).drain_timeout
        self._deadline = clock.monotonic() + _SECONDS_FOR_BINDINGS + self._timeout
        self._fences = Fences(live.client, goal, steps, clock)
        self._waves = Waves(live.cache, self._fences, clock, stack=goal.stack, deadline=self._deadline)
        self._neighbours = NeighbourMonitor(neighbours, goal.stack, clock, clients)
        self._demand_monitor = DemandMonitor(live, goal, self._fences, clock)
        self._planned = sum(not goal.roles[step.node].serves_online for step in steps)
        self._lent = 0
        self._state = ClusterState({})
        self._fenced_at = 0.0
        self._moved_at = -math.inf
        """When this run last evicted or surged a pod, or saw another drain do so."""
        self._records: dict[str, Moved] | None = None
        """What `_follow_other_drains` last found. A drain that is carried on has nothing to compare with at first."""
        self._hopeful_at = 0.0
        """When it last did that, or saw a replacement starting."""
        self._stuck_since: dict[str, float] = {}
        self._unmade_since: dict[str, float] = {}
        self._is_about_to_write = True
        self._has_news = True
        self._dry_run_done: set[str] = set()
        self._reported: set[str] = set()

    def run(self) -> dict[str, Role | None]:
        """Return each node's role. A fence stays only where the drain is left to the next run, or cannot be removed."""
        try:
            self._reporter.progress(f"fencing {listed(list(self._fences.up))}")
            if skipped := self._fences.put_up():
                self._reporter.warn(f"{listed(skipped)} not lent: gone, or moved by another run since the plan")
            self._records = None if self._fences.has_moved_a_pod else {}
            self._fenced_at = self._clock.monotonic()
            self._hopeful_at = self._fenced_at + _SECONDS_FOR_BINDINGS
            with self._live.listening(self._hear), self._neighbours, self._demand_monitor.running():
                self._run_rounds()
            self._give_up(dict.fromkeys(self._fences.up, "the run was cancelled"), blamed=())
        finally:
            unfinished = list(self._fences.up)
            try:
                self._fences.take_all_down()
            finally:
                self._put_back(unfinished)
        return self._fences.roles

    def _run_rounds(self) -> None:
        pause = _SECONDS_FOR_BINDINGS
        began = -math.inf
        while self._fences.up and not self._clock.wait(self._reporter.cancelled, pause):
            is_quiet = not (self._has_news or self._is_about_to_write or self._demand_monitor.demand)
            if is_quiet and self._clock.monotonic() - began < _LONGEST_QUIET_SECONDS:
                continue
            with self._turn:
                self._read()
                began = self._clock.monotonic()
                self._round()
                # Checking a large cluster is expensive, so pause for as long as the round took.
                pause = max(self._clock.monotonic() - began, _MIN_PAUSE_SECONDS)
                self._await_writes()

    def _round(self) -> None:
        now = self._clock.now()
        disruptions = Disruptions(self._state, now=now)
        awaited = replacements(disruptions, disruptions.moved, now)
        state = with_placeholders(self._state, awaited)
        shared = self._follow_other_drains(disruptions)

        # 1. Give up the nodes that can no longer be lent.
        if self._give_up_for_failures(awaited, disruptions):
            return
        if need := self._demand_monitor.demand or why_room_is_needed(state, self._goal, self._fences, now):
            self._give_up(dict.fromkeys(self._fences.up, need))
            return
        verdict = recheck(
            state,
            self._goal,
            self._fences.up,
            now=now,
            started=self._fences.has_moved_a_pod,
            is_shared=bool(shared),
            named_only=True,
        )
        held = verdict.held | self._unfenced() | self._needless() or self._unswitchable(verdict.evictions)
        if need := self._demand_monitor.demand:  # it may have come during the recheck, which can take seconds
            held = dict.fromkeys(self._fences.up, need)
        if held:
            self._give_up(held)
            return

        # 2. Switch the nodes that are finished, and move the next pods.
        surged = [pod for node in self._fences.up for pod in self._state.pods_on(node) if is_surged(pod)]
        found = Round(disruptions=disruptions, replacements=awaited, evictions=verdict.evictions, surged=surged)
        unfinished = self._unfinished(found)
        finished = self._finished(unfinished)
        wave = self._waves.choose(found)
        is_confirmed = self._is_about_to_write
        self._is_about_to_write = bool(finished or wave)
        if self._is_about_to_write and not is_confirmed:
            return
        self._switch(finished)
        has_moved = self._waves.send(wave, found, may_go_on=self._may_go_on)
        self._report(found, unfinished)

        # 3. Leave the rest to the next run, or give it up, if waiting is all that is left.
        if has_moved:
            self._moved_at = self._clock.monotonic()
            self._hopeful_at = self._moved_at
        self._end_if_idle(found, unfinished, has_moved=has_moved)

    def _follow_other_drains(self, disruptions: Disruptions) -> dict[str, Moved]:
        """Return the records of our workloads that any drain has moved. Another pool's paces this one like its own."""
        nodes = self._fences.up if disruptions.moved else ()
        ours = {workload for node in nodes for workload in self._workloads_of(node, disruptions)}
        records = {workload: record for workload, record in disruptions.moved.items() if workload in ours}
        if self._records is not None and records.items() - self._records.items():
            self._moved_at = self._clock.monotonic()
        self._records = records
        return records

    def _read(self) -> None:
        now = self._clock.monotonic()
        if self._is_about_to_write:
            self._cache.confirm(TIDE_KINDS, since=max(self._fenced_at, now - _MAX_AGE_OF_THE_REST))
            self._cache.confirm(_DECIDING_KINDS, since=max(self._fenced_at, now - _MAX_AGE))
        else:
            self._cache.confirm([PODS], since=now - _MAX_AGE_WHILE_WAITING)
        self._has_news = False
        self._state = ClusterState(self._cache.objects(TIDE_KINDS))

    def _hear(self, kind: Kind[Any], *_: object) -> None:
        # Leases are renewed all the time, and a pause also takes the fences off.
        self._has_news |= kind is not LEASES

    def _await_writes(self) -> None:
        def are_shown() -> bool:
            return self._fences.are_shown(self._cache.informer(NODES).objects) and self._waves.has_seen_its_writes()

        written_at = self._clock.monotonic()
        if self._fences.up and not self._cache.wait_until(are_shown, _SECONDS_TO_SEE_A_WRITE):
            # Either the cache is behind, or someone has undone a write. After this it is not behind.
            self._cache.confirm((NODES, PODS), since=written_at)

    def _may_go_on(self, node: str) -> bool:
        is_ended = self._reporter.cancelled.is_set() or self._demand_monitor.demand
        return not is_ended and node not in self._unfenced()

    def _give_up_for_failures(self, awaited: Mapping[str, Replacement], disruptions: Disruptions) -> bool:
        """Return whether a replacement has failed. One that cannot be scheduled shows that room is short for all."""
        now = self._clock.monotonic()
        ours = {name: awaited[name] for name in self._fences.workloads if name in awaited}
        self._stuck_since = {name: self._stuck_since.get(name, now) for name in ours if ours[name].is_stuck}
        for name, since in self._stuck_since.items():
            if now - since > _SECONDS_UNSCHEDULABLE:
                self._give_up(dict.fromkeys(self._fences.up, str(ours[name])), blamed=[name])
                return True
        causes = {name: str(replacement) for name, replacement in ours.items() if replacement.is_late}
        self._unmade_since = {name: self._unmade_since.get(name, now) for name in ours if ours[name].is_unmade}
        causes |= {name: str(ours[name]) for name, since in self._unmade_since.items() if now - since > _SECONDS_UNMADE}
        for pod in (pod for node in self._fences.up for pod in self._state.pods_on(node)):
            refusal = self._waves.refusals.get(pod.metadata.uid)
            if refusal and refusal.is_final:
                causes[str(disruptions.owners.name_of(pod))] = refusal.cause
        nodes_by_blame: dict[tuple[str, ...], list[str]] = {}
        for node in self._fences.up if causes else ():
            if blamed := sorted(causes.keys() & self._workloads_of(node, disruptions)):
                nodes_by_blame.setdefault(tuple(blamed), []).append(node)
        for names, nodes in nodes_by_blame.items():
            self._give_up(dict.fromkeys(nodes, causes[names[0]]), blamed=names)
        return bool(causes)

    def _workloads_of(self, node: str, disruptions: Disruptions) -> set[str]:
        """The workloads that the node has lost a pod of, or is to."""
        victims = set(self._fences.up[node].victims)
        pods = (pod for pod in self._state.pods_on(node) if pod.key in victims)
        return {*self._fences.moved.get(node, ()), *(str(disruptions.owners.name_of(pod)) for pod in pods)}

    def _unfinished(self, found: Round) -> dict[str, _Wait]:
        """What each node that cannot be switched yet is waiting for. A later cause tells more than an earlier one."""
        waits: dict[str, _Wait] = {}
        pods = [*found.surged, *(move.pod for move in found.evictions)]
        for pod in reversed(pods):
            waits[pod.spec.node_name] = _Wait(found.workload(pod), f"{pod.key} is still to be evicted")
        for move in found.evictions:
            if move.place and (obstacle := found.disruptions.obstacle(move.pod)):
                waits[move.node] = _Wait(found.workload(move.pod), f"{move.pod.key} {obstacle}")
        for node in self._fences.up:
            for name in self._fences.moved.get(node, {}).keys() & found.replacements.keys():
                if not found.replacements[name].is_done:
                    waits[node] = _Wait(name, str(found.replacements[name]))
        for pod in pods:
            if refusal := self._waves.refusals.get(pod.metadata.uid):
                waits[pod.spec.node_name] = _Wait(found.workload(pod), refusal.cause)
        return waits

    def _finished(self, unfinished: Collection[str]) -> list[str]:
        """A node that is emptied and stays online is opened last, or the other nodes' pods would fill it again."""
        finished = [node for node in self._fences.up if node not in unfinished]
        if len(finished) == len(self._fences.up):
            return finished
        return [node for node in finished if not self._goal.roles[node].serves_online]

    def _end_if_idle(self, found: Round, unfinished: Mapping[str, _Wait], *, has_moved: bool) -> None:
        now = self._clock.monotonic()
        waits = {node: unfinished.get(node, _Wait("", "the drain is not finished")) for node in self._fences.up}
        needed = {*self._fences.workloads, *(found.workload(move.pod) for move in found.evictions)}
        awaited = [found.replacements[name] for name in needed & found.replacements.keys()]
        is_starting = any(replacement.is_under_way for replacement in awaited)
        if is_starting:
            self._hopeful_at = now
        has_waited = now - self._moved_at >= _SECONDS_TO_WAIT_FOR_A_START and not self._is_about_to_write
        is_time_up = now > self._deadline
        if (need := self._neighbours.demand or self._demand_in_other_pools()) and not self._fences.has_moved_a_pod:
            self._give_up(dict.fromkeys(waits, need))
        elif need or (is_starting and has_waited) or (is_time_up and (is_starting or has_moved)):
            self._leave({node: need or wait.cause for node, wait in waits.items()})
        elif now - self._hopeful_at > self._timeout:
            late = f"drainTimeout ({format_duration(self._timeout)}) has passed"
            for workload, nodes in grouped((wait.workload, node) for node, wait in waits.items()).items():
                reasons = {node: f"{late}, and {waits[node].cause}" for node in nodes}
                self._give_up(reasons, blamed=[workload] if workload else None)

    def _demand_in_other_pools(self) -> str | None:
        if self._is_watched or not has_demand(self._state):
            return None
        pools = marked_pools(self._state, stack=self._goal.stack)
        others = [pool for pool in pools if pool.name != self._goal.pool.name]
        return room_needed(self._state, others, (), stack=self._goal.stack, now=self._clock.now())

    def _unswitchable(self, evictions: Sequence[Eviction]) -> dict[str, str]:
        """Try each switch as a dry run before the node loses a pod, since a managed cluster may refuse it."""
        new = {eviction.node for eviction in evictions} - self._dry_run_done
        self._dry_run_done |= new
        return self._fences.objections([node for node in self._state.nodes if node.name in new])

    def _needless(self) -> dict[str, str]:
        has_loans = self._lent or not all(self._goal.roles[node].serves_online for node in self._fences.up)
        if has_loans or not self._planned:
            return {}
        return dict.fromkeys(self._fences.up, "the loans that it was to be kept empty for were given up")

    def _unfenced(self) -> dict[str, str]:
        nodes = filter(None, map(self._cache.informer(NODES).objects.get, self._fences.up))
        unfenced = [node.name for node in nodes if FENCE_TAINT not in node.spec.taints]
        return dict.fromkeys(unfenced, "its fence was taken off, by a pause, a reclaim or by hand")

    def _switch(self, nodes: Sequence[str]) -> None:
        """A NoExecute taint deletes the pods that it finds, so skip a node that has gained a pod since the recheck."""

        def pod_uids(state: ClusterState, node: str) -> set[str]:
            return {pod.metadata.uid for pod in state.pods_on(node)}

        latest = read_pods_on(self._client, nodes)
        unchanged = [node for node in nodes if pod_uids(latest, node) <= pod_uids(self._state, node)]
        switched = self._fences.switch(unchanged)
        events = [event for event in switched if not self._goal.roles[event.node.name].serves_online]
        self._lent += len(events)
        record_events(self._client, events, self._reporter)

    def _leave(self, reasons: Mapping[str, str]) -> None:
        self._fences.leave_up()
        for reason, nodes in _by_reason(reasons).items():
            self._reporter.warn(f"{listed(nodes)} still fenced, for the next run to carry on: {reason}")

    def _give_up(self, reasons: Mapping[str, str], *, blamed: Collection[str] | None = None) -> None:
        """Count a failed loan for the `blamed` workloads, or else for each that these nodes have lost a pod of."""
        if not reasons:
            return
        disruptions = Disruptions(self._state, now=self._clock.now())
        failures = None if blamed is None else {name: disruptions.count_failures(name) for name in blamed}
        # Waiting pods need the fences off first. A surged pod without a fence is put back by any later plan.
        self._fences.take_down(reasons, blamed=failures)
        self._put_back(reasons)
        nodes = (node for node in self._state.nodes if node.name in reasons)
        events = (NodeEvent(node, "LoanGivenUp", reasons[node.name], "Warning") for node in nodes)
        record_events(self._client, events, self._reporter)
        for reason, names in _by_reason(reasons).items():
            self._reporter.warn(f"{listed(names)} not lent: {reason}")

    def _put_back(self, nodes: Collection[str]) -> None:
        """An earlier run's surges show in the cluster. This run's may not yet."""
        pods = self._state.pods if self._state.objects else read_pods_on(self._client, nodes).pods
        surged = {pod.metadata.uid: pod for pod in pods if is_surged(pod)} | self._waves.surged
        put_back(self._client, [pod for pod in surged.values() if pod.spec.node_name in nodes])

    def _report(self, found: Round, unfinished: Mapping[str, _Wait]) -> None:
        waiting = next((f"; {node}: {wait.cause}" for node, wait in unfinished.items()), "")
        pods = counted(len(found.evictions) + len(found.surged), "pod")
        message = f"draining: {self._lent} of {counted(self._planned, 'node')} lent, {pods} to evict{waiting}"
        # Outside a terminal, Pulumi prints every message as a line.
        if message not in self._reported:
            self._reported.add(message)
            self._reporter.progress(message)


def _by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    return grouped((reason, node) for node, reason in sorted(reasons.items()))
