"""Reads the API server's log, keeps what several checks need to remember, and tells the story of a history."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tests.simulation.checks.findings import BaseAudit, BaseCheck
from tests.simulation.checks.nodes import is_fenced, is_lent, is_outside_its_replica_set
from tests.simulation.cluster.objects import (
    Json,
    is_active,
    is_ready,
    is_terminating,
    is_unschedulable,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change
from tests.simulation.histories.model import Workload
from tests.simulation.runtime.kernel import KERNEL

if TYPE_CHECKING:
    from tests.simulation.product.processes import Outcome
    from tests.simulation.world import World

NEVER = -math.inf
_LONGEST_BACK_OFF = 300


@dataclass
class Drain:
    node: str
    fenced_at: float
    moved: dict[str, float] = field(default_factory=dict)
    """When each workload last had a pod evicted from the node, or replaced ahead of that."""


class Check(BaseCheck):
    """Overrides the hooks that it needs. Each is called just after the thing has happened."""

    def __init__(self, audit: "Audit") -> None:
        super().__init__(audit)
        self.store = audit.world.cluster.store

    def on_request(self, request: Request) -> None: ...

    def on_change(self, change: Change) -> None:
        """Anyone's change to a pod or a node."""

    def on_pod_ended(self, pod: Json, request: Request) -> None:
        """Slackwater has evicted or deleted the pod, which is given as it was before."""

    def on_pod_moved(self, pod: Json, drain: Drain) -> None:
        """A drain has evicted the pod, or has had it replaced first."""

    def on_lent(self, node: Json, drain: Drain | None) -> None: ...

    def on_given_up(self, drain: Drain) -> None: ...

    def on_reclaimed(self, node: Json) -> None: ...

    def on_outcome(self, outcome: "Outcome") -> None:
        """A command, or a plain `pulumi up`, has ended."""

    def on_tick(self) -> None:
        """The metrics have been scraped."""

    def on_end(self) -> None: ...


class Audit(BaseAudit):
    hooks = Check

    def __init__(self, world: "World") -> None:
        super().__init__(world)
        self.drains: dict[str, Drain] = {}
        self.last: defaultdict[str, float] = defaultdict(lambda: NEVER)
        """When each thing last happened or held. The keys are the actions of events and those that this class sets."""
        self.bound_at: dict[str, float] = {}
        self._runs: list[float] = []
        """When each plain `pulumi up` began that nothing stood in the way of."""
        self._conditions: list[str] = []
        self._slowest = 0.0
        self._moved: set[str] = set()

    def start(self, checks: Iterable[type[Check]]) -> None:
        super().start(checks)
        self.world.cluster.server.auditors.append(self._hear_request)
        self.world.cluster.store.listeners.append(self._hear_change)

    @property
    def blind_seconds(self) -> float:
        """How old a change can be, and still be unknown to a request as it arrives: an event's way, and a request's."""
        recently = KERNEL.now - self.last["slow"] < 2 * self._slowest
        return 2 * (self._slowest if recently else self.world.network.latency) + 0.25

    def since(self, *happenings: str) -> float:
        """The seconds since any of these last happened or held."""
        if any(happening in self._conditions for happening in happenings):
            return 0.0
        return KERNEL.now - max(self.last[happening] for happening in happenings)

    def has_had_time(self, since: float, seconds: float, *, needs_full_runs=False, even_if_slow=False) -> bool:
        """Whether Slackwater has since then had two updates, or a watcher for so many seconds, and answers."""
        if self.world.history.driver == "up":
            return sum(began > since for began in self._runs) >= 2
        product = self.world.product
        obstacles = ["trouble"]
        if needs_full_runs:
            obstacles.append("blocked")
            seconds += self.world.history.period + _LONGEST_BACK_OFF * (self.since(*obstacles) < math.inf)
        if even_if_slow:
            seconds += 10 * self.blind_seconds
        else:
            obstacles.append("slow")
        seconds += self.world.history.period - 60
        return (
            product.is_watching
            and min(KERNEL.now - max(since, product.watching_since), self.since(*obstacles)) > seconds
        )

    def is_batch(self, pod: Json) -> bool:
        workload = self.workload_of(pod)
        return workload is not None and workload.kind == "Batch"

    def workload_of(self, pod: Json) -> Workload | None:
        return self.world.workloads.get(namespace_of(pod))

    def is_online(self, pod: Json) -> bool:
        workload = self.workload_of(pod)
        return workload is not None and workload.is_online

    def waiting_pods(self) -> list[Json]:
        return [pod for pod in self.world.cluster.store.all("pods") if is_unschedulable(pod) and self.is_online(pod)]

    def note_conditions(self) -> None:
        for condition in self._conditions:
            self.last[condition] = KERNEL.now
        network = self.world.network
        product = self.world.product
        head = product.repository.head
        conditions = {
            "trouble": network.outage or network.refusal,
            "slow": network.added_latency,
            "blocked": head.is_broken or head.violates_policy or product.backend.is_locked_by_another,
        }
        self._conditions = [condition for condition, holds in conditions.items() if holds]
        self._slowest = max(self._slowest, network.latency)

    def hear_event(self, what: str) -> None:
        """`what` begins with the event's action."""
        self.story.append((KERNEL.now, f"* {what}"))
        self.last[what.split()[0]] = KERNEL.now
        self.last["event"] = KERNEL.now

    def hear_outcome(self, outcome: "Outcome") -> None:
        if outcome.arguments != ["up"] or outcome.exit_code:
            self.story.append((KERNEL.now, f"`{' '.join(outcome.arguments)}` exits {outcome.exit_code}"))
        is_unhindered = self.since("trouble", "slow") > KERNEL.now - outcome.began
        if outcome.arguments == ["up"] and is_unhindered and not outcome.exit_code:
            self._runs.append(outcome.began)
        self._tell("on_outcome", outcome)

    def tick(self) -> None:
        if self.waiting_pods():
            self.last["waiting"] = KERNEL.now
        if self.world.product.is_watching and self.world.product.monitoring.firing:
            self.last["alert"] = KERNEL.now
        self._tell("on_tick")

    def _hear_change(self, change: Change) -> None:
        if change.plural not in ("pods", "nodes"):
            return
        self.last["change"] = KERNEL.now
        pod = change.new or change.old
        if change.plural == "pods" and change.old and node_of(pod) and not node_of(change.old):
            self.bound_at[uid_of(pod)] = KERNEL.now
        if change.plural == "pods" and self.is_online(pod):
            was_waiting = change.old is not None and is_unschedulable(change.old)
            if change.old and node_of(pod) and not node_of(change.old):
                self.last["bound"] = KERNEL.now
            if change.old and is_ready(pod) and not is_ready(change.old):
                self.last["became ready"] = KERNEL.now
            if was_waiting or is_unschedulable(pod):
                self.last["waiting"] = KERNEL.now
            if is_unschedulable(pod) and not was_waiting:
                self.story.append((KERNEL.now, f"  {name_of(pod)} is unschedulable"))
        self._tell("on_change", change)

    def _hear_request(self, request: Request) -> None:
        self.counts["requests"] += 1
        self._tell("on_request", request)
        if not (request.before and request.is_write and request.status == 200):
            return
        if request.target.plural == "nodes":
            self._hear_node_write(request.before, request.after)
        elif request.target.plural == "pods":
            self._hear_pod_write(request)

    def _hear_node_write(self, before: Json, node: Json) -> None:
        name = name_of(node)
        if is_lent(node) and not is_lent(before):
            self._note("loan", f"{name} is lent")
            self._tell("on_lent", node, self.drains.pop(name, None))
        elif is_lent(before) and not is_lent(node):
            self._note("reclaim", f"{name} is reclaimed")
            self._tell("on_reclaimed", node)
        elif is_fenced(node) and not is_fenced(before):
            self._note("fence", f"{name} is fenced")
            self.drains[name] = Drain(name, KERNEL.now)
        elif name in self.drains and not is_fenced(node):
            self._note("unfence", f"{name} is unfenced")
            self._tell("on_given_up", self.drains.pop(name))

    def _hear_pod_write(self, request: Request) -> None:
        pod = request.before
        subject = f"{name_of(pod)} on {node_of(pod)}"
        changes_hands = request.after and is_outside_its_replica_set(request.after) != is_outside_its_replica_set(pod)
        if request.ends_pod and is_active(pod):
            verb = "deletion" if request.method == "DELETE" else "eviction"
            self._note(verb, f"{subject}: {verb}")
            self._tell("on_pod_ended", pod, request)
        elif is_terminating(pod) or not changes_hands:
            return
        elif is_outside_its_replica_set(pod):
            self._note("put back", f"{subject} is put back in its ReplicaSet")
            self._moved.discard(uid_of(pod))
            return
        else:
            self._note("surge", f"{subject} is taken out of its ReplicaSet")
        drain = self.drains.get(node_of(pod))
        if drain and self.is_online(pod):
            self.last["pod write"] = KERNEL.now
            if uid_of(pod) not in self._moved:
                self._moved.add(uid_of(pod))
                self._tell("on_pod_moved", pod, drain)
            drain.moved[namespace_of(pod)] = KERNEL.now

    def _note(self, happening: str, line: str) -> None:
        self.counts[happening] += 1
        self.last[happening] = KERNEL.now
        self.story.append((KERNEL.now, line))
